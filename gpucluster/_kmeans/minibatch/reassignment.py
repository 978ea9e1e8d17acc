"""Reassignment of centers: add trial clusters among the outliers, then Ward-merge back to k."""

import math

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.group_reductions import sum_group_weights
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.initialize import initialize_centers, uses_two_levels
from gpucluster._kmeans.init.kmeans_plusplus import seed_kmeans_plusplus
from gpucluster._kmeans.init.ward_merge import WeightedCentroids, find_merge_partners, merge_ward
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._kmeans.sampling import sample_indices
from gpucluster._linalg.indexing import draw_stratified_quantiles

# An outlier's squared distance exceeds Q3 + 3 IQR (Tukey's outer fence), estimated on a sample.
IQR_FACTOR, QUARTILE_SAMPLE_SIZE = 3, 256
TRIAL_FRACTION, MIN_TRIALS, ROWS_PER_TRIAL, TRIAL_ITERATIONS = 1 / 8, 8, 32, 2
# A reassignment reads every row again, so it must save this fraction of the mean cluster cost.
MIN_REASSIGNMENT_GAIN = 0.5
MAX_REASSIGNMENTS, ITERATIONS_AFTER_REASSIGNMENT = 8, 2
# A row this many RMS distances from every center can displace a center within one batch.
DISPLACEMENT_DISTANCE = 16


def compute_outlier_threshold(dataset: WeightedDataset, distances: Array) -> float:
    if dataset.weights is not None:
        distances = distances[dataset.weights > 0]
    stride = len(distances) // QUARTILE_SAMPLE_SIZE + 1
    sample = np.sort(dataset.backend.to_host(distances[::stride]))
    q1, q3 = sample[len(sample) // 4], sample[3 * len(sample) // 4]
    return float(q3 + IQR_FACTOR * (q3 - q1))


def get_trial_count(weights: Array, reassignment_ratio: float) -> int:
    """Return a fraction of k, plus one per weight under `reassignment_ratio` times the largest."""
    underweight_count = int((weights < reassignment_ratio * weights.max()).sum())
    return max(int(TRIAL_FRACTION * len(weights)), MIN_TRIALS) + underweight_count


def fit_trial_clusters(
    dataset: WeightedDataset, distances: Array, threshold: float, count: int, rng: Generator
) -> tuple[WeightedCentroids, float]:
    """Fit up to `count` clusters to the rows beyond `threshold`. Also return the inertia saved."""
    backend, xp, size = dataset.backend, dataset.xp, ROWS_PER_TRIAL * count
    outliers = xp.flatnonzero(distances > threshold)
    costs = distances[outliers]
    if dataset.weights is not None:
        costs *= dataset.weights[outliers]
    if (total_cost := float(costs.sum())) == 0:
        return WeightedCentroids(xp.empty((0, dataset.points.n_features)), xp.empty(0)), 0.0
    sampled = sample_indices(backend, costs, draw_stratified_quantiles(size, rng))
    rows, counts = xp.unique(outliers[sampled], return_counts=True)
    sample = dataset.subset(rows, counts * (total_cost / size) / distances[rows])
    if uses_two_levels(len(rows), count := min(count, len(rows))):
        seeds = initialize_centers(sample, count, 1, rng, fast=True)
    else:
        seeds = seed_kmeans_plusplus(sample, count, rng)
    trial = run_lloyd(sample, seeds, TRIAL_ITERATIONS, 0)
    gains = xp.maximum(distances[rows] - trial.distances, 0)
    weights = sum_group_weights(backend, trial.labels, sample.apply_weights(gains > 0), len(seeds))
    return WeightedCentroids(trial.centers, weights), float(sample.apply_weights(gains).sum())


def _has_displaced_center(
    dataset: WeightedDataset, result: KMeansResult, clusters: WeightedCentroids, ratio: float
) -> bool:
    """Return whether an underweight cluster is distant enough to have displaced its center."""
    weights = dataset.backend.to_host(clusters.weights)
    if not (is_underweight := weights < ratio * weights.max()).any():
        return False
    _, merge_costs = find_merge_partners(dataset.backend, clusters)
    threshold = DISPLACEMENT_DISTANCE**2 * (result.inertia / dataset.total_weight)
    return bool((merge_costs[is_underweight] / weights[is_underweight] > threshold).any())


def _propose_centers(
    dataset: WeightedDataset,
    result: KMeansResult,
    clusters: WeightedCentroids,
    ratio: float,
    rng: Generator,
) -> Array | None:
    """Return centers that include trial clusters, or None if the merges outweigh their gain."""
    k, has_empty = len(result.centers), float(clusters.weights.min()) == 0
    if ratio == 0 or k == 1:
        return result.centers if has_empty else None  # Lloyd relocates the empty clusters
    thresholds = [] if has_empty else [compute_outlier_threshold(dataset, result.distances)]
    if has_empty or _has_displaced_center(dataset, result, clusters, ratio):
        thresholds.append(0.0)  # the rows that lack a center are numerous, and are not outliers
    for threshold in thresholds:
        count = get_trial_count(clusters.weights, ratio)
        trials, gain = fit_trial_clusters(dataset, result.distances, threshold, count, rng)
        max_cost = math.inf if has_empty else gain - MIN_REASSIGNMENT_GAIN * result.inertia / k
        if max_cost > 0:
            merged = merge_ward(dataset.backend, k, clusters, trials)
            if merged.cost < max_cost:
                return merged.clusters.centers
    return None


def reassign_centers(
    dataset: WeightedDataset, result: KMeansResult, reassignment_ratio: float, rng: Generator
) -> tuple[KMeansResult, Array]:
    """Fill empty clusters and, unless `reassignment_ratio` is 0, move centers to outlier groups.

    Returns the result and its cluster weights.
    """
    clusters, dtype = WeightedCentroids.from_result(dataset, result), dataset.points.result_dtype
    for _ in range(MAX_REASSIGNMENTS):
        centers = _propose_centers(dataset, result, clusters, reassignment_ratio, rng)
        if centers is None:
            break
        trial = run_lloyd(dataset, centers, ITERATIONS_AFTER_REASSIGNMENT, 0, dtype)
        if trial.inertia >= result.inertia:
            break
        result, clusters = trial, WeightedCentroids.from_result(dataset, trial)
    return result, clusters.weights
