"""Initialization for large k: about sqrt(k) groups of rows, each fitted as a problem of one batch.

Two rounds of breathing follow, whose Lloyd iterations stay within the groups. The Ward merges are
global, so they correct the allocation among the groups, and join the clusters that a border cut.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.batch import expand_segment_indices
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.batch.allocation import allocate_centers
from gpucluster._kmeans.batch.pipeline import fit_problem_batch
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.batch.seeding import seed_batch
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.breathing import (
    INITIAL_DEPTH_FRACTION,
    ITERATIONS_AFTER_SPLIT,
    split_clusters,
)
from gpucluster._kmeans.init.random_rows import sample_random_centers
from gpucluster._kmeans.init.ward_merge import WeightedCentroids, merge_ward
from gpucluster._kmeans.lloyd import run_lloyd

PARENT_ITERATIONS = 4
# Splitting repeats while it divides the inertia by more than this: clusters still lacked a center.
MAX_SPLIT_GAIN, MAX_SPLITS = 1.45, 8


class InitialCenters(NamedTuple):
    centers: Array
    inertia: float  # an upper bound


def seed_parents(dataset: WeightedDataset, k: int, rng: Generator) -> Array:
    """Return k-means++ seeds for the groups of a fit with k clusters."""
    n = dataset.points.n_rows
    return seed_batch(
        ProblemBatch(dataset, np.array([0, n])), np.array([min(math.isqrt(k), n)]), rng
    )


def fit_two_levels(
    dataset: WeightedDataset, parents: Array, k: int, rng: Generator, fast: bool
) -> InitialCenters:
    """Return k centers, given the result of `seed_parents`. `fast` omits the second round."""
    backend, xp, n = dataset.backend, dataset.xp, dataset.points.n_rows
    if n <= k:  # as in a sample of few heavy rows
        return InitialCenters(dataset.take_centers(xp.arange(k) % n), 0.0)
    groups = run_lloyd(dataset, parents, PARENT_ITERATIONS, 0)
    batch = ProblemBatch.from_groups(dataset, groups.labels, len(parents))
    weights, costs = backend.download_arrays(
        batch.sum_weighted(xp.ones(n)), batch.sum_weighted(groups.distances)
    )
    # The weight times the radius, which minimizes the inertia of rows that lie on a surface.
    counts = allocate_centers(k, np.sqrt(weights) * np.sqrt(costs), batch.sizes)
    result, center_groups = _fit_groups(batch, counts, None, rng)
    initial = _breathe_in_groups(batch, result, center_groups, rng)
    if fast:
        return initial

    # New groups of whole clusters have other borders.
    result = KMeansResult.from_centers(dataset, dataset.project_centers(initial.centers))
    center_set = WeightedDataset(as_points(backend, result.centers))
    parents = sample_random_centers(center_set, len(parents), rng)
    center_groups = run_lloyd(center_set, parents, PARENT_ITERATIONS, 0).labels
    batch = ProblemBatch.from_groups(dataset, center_groups[result.labels], len(parents))
    return _breathe_in_groups(batch, result, center_groups, rng)


def _fit_groups(
    batch: ProblemBatch, counts: np.ndarray, centers: Array | None, rng: Generator
) -> tuple[KMeansResult, Array]:
    """Return the clusters of all groups as one result, and the group of each."""
    fitted = fit_problem_batch(batch, counts, ITERATIONS_AFTER_SPLIT, 0, rng, centers)
    inertia = float(fitted.inertia.sum())
    result = KMeansResult(fitted.centers, fitted.labels, fitted.distances, inertia, 0)
    return result, expand_segment_indices(batch.dataset.backend, fitted.center_offsets)


def _breathe_in_groups(
    batch: ProblemBatch, result: KMeansResult, center_groups: Array, rng: Generator
) -> InitialCenters:
    """Split the clusters of highest cost, refit the groups, and merge back to as many clusters."""
    dataset, k = batch.dataset, len(result.centers)
    backend, xp, n = dataset.backend, dataset.xp, dataset.points.n_rows
    for _ in range(MAX_SPLITS):
        count, inertia = (
            min(int(INITIAL_DEPTH_FRACTION * k), n - len(result.centers)),
            result.inertia,
        )
        if count == 0 or inertia == 0:
            break
        clusters, added = split_clusters(dataset, result, count, rng)
        center_groups = xp.concatenate([center_groups, center_groups[clusters]])
        centers = xp.concatenate([result.centers, added])[xp.argsort(center_groups, kind="stable")]
        counts = np.bincount(backend.to_host(center_groups), minlength=len(batch.sizes))
        result, center_groups = _fit_groups(batch, counts, centers, rng)
        if inertia <= MAX_SPLIT_GAIN * result.inertia:
            break
    merged = merge_ward(backend, k, WeightedCentroids.from_result(dataset, result))
    return InitialCenters(merged.clusters.centers, result.inertia + merged.cost)
