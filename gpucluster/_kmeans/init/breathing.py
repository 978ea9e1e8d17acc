"""Breathing k-means (Fritzke, 2020): a local search that adds centers and removes them again.

Each round splits the clusters of highest cost, runs Lloyd, returns to k clusters, and keeps the
result if its inertia is lower. Unlike the paper, it removes centers by Ward merges, not by
utility, and its breathing depth (the count of added centers) is proportional to k.
"""

import math
from typing import Literal

from numpy.random import Generator

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.group_reductions import find_group_argmax, sum_group_weights
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.hartigan import apply_hartigan_transfers
from gpucluster._kmeans.init.ward_merge import merge_clusters
from gpucluster._kmeans.lloyd import run_lloyd

# The depth starts at this fraction of k, and each failed round divides it. A cluster's cost
# predicts the gain of a split poorly, so many are split and the merges select among them.
INITIAL_DEPTH_FRACTION, DEPTH_DIVISOR, MIN_DEPTH = 0.4, 4, 3
ITERATIONS_AFTER_SPLIT, ITERATIONS_AFTER_MERGE = 4, 15
SEARCH_TOL = 1e-4
# A round succeeds if it saves this fraction of the mean cluster cost per added center.
MIN_GAIN = 0.005
MAX_ROUNDS, MAX_NO_IMPROVEMENT, MAX_HARTIGAN_ROUNDS = 16, 5, 3
# Under this n * k * d, a search takes negligible time.
SMALL_WORK = 1e5

# "low" stops at the first failed round, and "normal" when the depth reaches zero. "high", and
# "normal" under SMALL_WORK, stay at MIN_DEPTH until MAX_NO_IMPROVEMENT rounds have failed.
type SearchEffort = Literal["low", "normal", "high"]


def run_breathing_kmeans(
    dataset: WeightedDataset, best: KMeansResult, rng: Generator, effort: SearchEffort
) -> KMeansResult:
    """Return a result whose inertia is at most that of `best`."""
    k, n = len(best.centers), dataset.points.n_rows
    depth = min(max(int(INITIAL_DEPTH_FRACTION * k), MIN_DEPTH), k, n - k)
    is_small = effort == "normal" and n * best.centers.size < SMALL_WORK
    retries = MAX_NO_IMPROVEMENT if effort == "high" or is_small else 0
    for _ in range(MAX_ROUNDS):
        if depth < 1 or k == 1 or best.inertia == 0:
            break
        _, added = split_clusters(dataset, best, depth, rng)
        centers = dataset.xp.concatenate([best.centers, added])
        expanded = run_lloyd(dataset, centers, ITERATIONS_AFTER_SPLIT, SEARCH_TOL)
        centers = merge_clusters(dataset, expanded, k)
        trial = run_lloyd(dataset, centers, ITERATIONS_AFTER_MERGE, SEARCH_TOL)
        if trial.inertia > best.inertia * (1 - MIN_GAIN * depth / k):
            is_same_optimum = math.isclose(trial.inertia, best.inertia, rel_tol=SEARCH_TOL)
            retries = 0 if is_small and is_same_optimum else retries - 1
            min_depth = min(depth, MIN_DEPTH) if retries > 0 else 0
            depth = 0 if effort == "low" else max(depth // DEPTH_DIVISOR, min_depth)
        best = min(best, trial, key=lambda result: result.inertia)
    return _refine_hartigan(dataset, best) if is_small and k > 1 else best


def split_clusters(
    dataset: WeightedDataset, result: KMeansResult, count: int, rng: Generator
) -> tuple[Array, Array]:
    """Return the indices of the `count` clusters of highest cost, and a new center inside each."""
    backend, xp, k = dataset.backend, dataset.xp, len(result.centers)
    row_costs = dataset.apply_weights(result.distances)
    costs = sum_group_weights(backend, result.labels, row_costs, k)
    weights = dataset.compute_cluster_weights(result.labels, k)
    # The jitter makes a later round try other clusters than a failed round did.
    clusters = xp.argsort(-costs * xp.asarray(rng.uniform(0.7, 1, k)), kind="stable")[:count]
    # Exponential keys select one row of each cluster with probability proportional to its cost.
    keys = row_costs / xp.asarray(rng.exponential(size=len(row_costs)))
    rows = find_group_argmax(backend, result.labels, keys, k)[clusters]
    # An outlier becomes a center. A typical row only gives the direction of a split near the
    # mean: in high dimensions, a center at that row would attract no other row.
    scaled_distances = weights[clusters] * result.distances[rows]
    divisors = xp.where(scaled_distances > 0, scaled_distances, 1)
    fractions = xp.maximum(1 - costs[clusters] / divisors, 0.01)
    centers = result.centers[clusters]
    added = centers + fractions[:, None] * (dataset.take_centers(rows) - centers)
    return clusters, added


def _refine_hartigan(dataset: WeightedDataset, best: KMeansResult) -> KMeansResult:
    for _ in range(MAX_HARTIGAN_ROUNDS):
        if (centers := apply_hartigan_transfers(dataset, best)) is None:
            break
        trial = run_lloyd(dataset, centers, ITERATIONS_AFTER_MERGE, SEARCH_TOL)
        if trial.inertia >= best.inertia:
            break
        best = trial
    return best
