"""The choice of initial centers and prices under size limits: successive halving on a sample."""

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array
from gpucluster._kmeans.constrained.limits import SizeLimits
from gpucluster._kmeans.constrained.lloyd_state import ConstrainedDataset, ConstrainedResult
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.host_offload import run_on_host_if_small
from gpucluster._kmeans.init.kmeans_plusplus import seed_kmeans_plusplus
from gpucluster._kmeans.lloyd import run_lloyd

SAMPLE_ROWS_PER_CLUSTER, MIN_SAMPLE_SIZE = 64, 2000
# Seedings compete with the unconstrained optimum. Beyond a few dozen clusters, none wins.
MAX_SEEDINGS, MAX_SEEDED_CENTERS = 6, 128
# In each round: the number of runs that continue, and their iterations.
ROUNDS = ((None, 4), (2, 10))
SEARCH_TOL = 1e-3


def search_initial_centers(
    dataset: WeightedDataset, limits: SizeLimits, start: KMeansResult, n_init: int, rng: Generator
) -> tuple[Array, np.ndarray]:
    """Return the centers and prices of the best run from `start` or from a k-means++ seeding."""
    xp, centers = dataset.xp, start.centers
    n, k = dataset.points.n_rows, len(centers)
    size, prices = max(SAMPLE_ROWS_PER_CLUSTER * k, MIN_SAMPLE_SIZE), np.zeros(k)
    if n > 2 * size:
        # Stratified by cluster, because the prices depend on the clusters' exact proportions.
        positions = ((np.arange(size) + rng.random()) * (n / size)).astype(np.int64)
        rows = xp.sort(
            xp.argsort(start.labels, kind="stable")[xp.asarray(positions.clip(0, n - 1))]
        )
        weights = None if dataset.weights is None else dataset.weights[rows]
        if weights is not None and not weights.any():
            return centers, prices
        dataset, limits = dataset.subset(rows, weights), limits.scale_to_sample(size, n)
    seeding_count = min(MAX_SEEDINGS, MAX_SEEDED_CENTERS // k) + n_init - 1

    def search_sample(sample: WeightedDataset, centers: Array) -> Array:
        nonlocal prices
        seedings = [seed_kmeans_plusplus(sample, k, rng) for _ in range(seeding_count)]
        runs = [(each, prices) for each in (centers, *seedings)]
        for count, max_iter in ROUNDS:
            results = [_run_briefly(sample, limits, *run, max_iter) for run in runs[:count]]
            results.sort(key=lambda result: result.inertia)
            runs = [(result.centers, result.prices) for result in results]
        centers, prices = runs[0]
        return centers

    centers = run_on_host_if_small(search_sample, dataset, k, centers)
    return centers, prices


def _run_briefly(
    sample: WeightedDataset, limits: SizeLimits, centers: Array, prices: np.ndarray, max_iter: int
) -> ConstrainedResult:
    source = ConstrainedDataset(sample, limits, prices, final_rounds=0)
    result = run_lloyd(source, centers, max_iter, SEARCH_TOL)
    assert isinstance(result, ConstrainedResult)
    return result
