"""The pipeline for a batch of K-Means problems: initialization, and Lloyd iterations."""

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.batch import find_optimal_centers, to_offsets
from gpucluster._kmeans.batch.lloyd import run_batch_lloyd
from gpucluster._kmeans.batch.problems import BatchResult, ProblemBatch
from gpucluster._kmeans.batch.seeding import seed_batch
from gpucluster._kmeans.spherical import SphericalDataset


def fit_problem_batch(
    batch: ProblemBatch,
    cluster_counts: np.ndarray,
    max_iter: int | np.ndarray,
    tol: float,
    rng: Generator,
    centers: Array | None = None,
    dtype: DTypeLike = np.float64,
    use_momentum: bool = True,
) -> BatchResult:
    """Fit `cluster_counts[i]` clusters to each problem i. Each problem stops by itself.

    The counts are a host array: 0 for an empty problem, and otherwise from 1 to its row count.
    `centers` holds the concatenated float64 initial centers; by default they come from
    `seed_batch`. The final centers are rounded to `dtype`, and the labels are the nearest of them.
    Without `centers`, Euclidean problems of one feature get their optimum, with no iteration.
    """
    center_offsets, points = to_offsets(cluster_counts), batch.dataset.points
    is_scalar = points.n_features == 1 and not points.is_sparse
    if centers is None and is_scalar and not isinstance(batch.dataset, SphericalDataset):
        centers, max_iter = _find_optimal_centers(batch, center_offsets), 0
    elif centers is None:
        centers = seed_batch(batch, cluster_counts, rng)
    return run_batch_lloyd(batch, centers, center_offsets, max_iter, tol, dtype, use_momentum)


def _find_optimal_centers(batch: ProblemBatch, center_offsets: np.ndarray) -> Array:
    backend, weights = batch.dataset.backend, batch.dataset.weights
    values = backend.to_host(batch.sort_by_problem(batch.dataset.points.values)).ravel()
    if weights is not None:
        weights = backend.to_host(batch.sort_by_problem(weights))
    centers = find_optimal_centers(backend.host, values, weights, batch.offsets, center_offsets)
    return backend.to_device(centers[:, None])
