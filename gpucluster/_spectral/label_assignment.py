"""Cluster labels from the rows of an embedding."""

from functools import partial
from typing import Literal

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.assignment import find_nearest_centers
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._backends.primitives.tall_skinny import find_nearest_axes, select_pivot_rows
from gpucluster._eigensolver.laplacian import LaplacianKind
from gpucluster._kmeans.cluster_sums import ClusterSums
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.host_offload import run_on_host_if_small
from gpucluster._kmeans.init.initialize import initialize_centers
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._kmeans.spherical import normalize_rows

type AssignmentMethod = Literal["kmeans", "discretize", "cluster_qr"]

MAX_DISCRETIZE_ITERATIONS = 30
# One seeding followed by breathing k-means replaces this many plain restarts.
RESTARTS_PER_SEEDING = 5


def assign_labels(
    backend: Backend, vectors: Array, weights: Array | None, k: int, kind: LaplacianKind,
    method: AssignmentMethod, n_init: int, rng: np.random.Generator,
) -> Array:  # fmt: skip
    # These two rotate k vectors onto k indicators, so further vectors would only add noise.
    if method == "cluster_qr":
        return assign_by_qr(backend, vectors[:, :k].copy(), k)
    if method == "discretize":
        return _assign_by_discretization(backend, vectors[:, :k].copy(), weights, k)
    rows = as_points(backend, normalize_embedding(backend, vectors, kind))
    dataset = WeightedDataset(rows, weights)
    initialize = partial(
        initialize_centers, k=k, n_init=-(-n_init // RESTARTS_PER_SEEDING), rng=rng
    )
    return run_lloyd(dataset, run_on_host_if_small(initialize, dataset, k)).labels


def normalize_embedding(backend: Backend, vectors: Array, kind: LaplacianKind) -> Array:
    """Scale the rows to unit length for the symmetric Laplacian (Ng, Jordan and Weiss, 2001)."""
    return normalize_rows(backend, vectors) if kind == "symmetric" else vectors


def assign_by_qr(backend: Backend, vectors: Array, k: int) -> Array:
    return find_nearest_axes(backend, vectors, find_qr_axes(backend, vectors, k))


def find_qr_axes(backend: Backend, vectors: Array, k: int) -> Array:
    """Return an axis per cluster, by column-pivoted QR (Damle, Minden and Ying, 2019)."""
    return _compute_polar_factor(backend, select_pivot_rows(backend, vectors, k))


def _assign_by_discretization(
    backend: Backend, vectors: Array, weights: Array | None, k: int
) -> Array:
    """Alternate assignment and rotation (Yu and Shi, 2003), starting from the pivoted QR axes."""
    dataset = WeightedDataset(as_points(backend, normalize_rows(backend, vectors)), weights)
    axes = find_qr_axes(backend, vectors, k)
    clusters = ClusterSums(dataset, k)
    for _ in range(MAX_DISCRETIZE_ITERATIONS):
        if int(clusters.update_labels(find_nearest_centers(dataset.points, axes))) == 0:
            break
        means, sizes, _ = clusters.compute_means(axes)
        axes = _compute_polar_factor(backend, means * sizes[:, None])
    return clusters.labels


def _compute_polar_factor(backend: Backend, rows: Array) -> Array:
    """Return the matrix with orthonormal rows that is nearest to `rows`."""
    left, _, right = np.linalg.svd(backend.to_host(rows), full_matrices=False)
    return backend.xp.asarray(left @ right)
