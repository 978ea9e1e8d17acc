"""Exact cluster sums, and the means computed from them."""

from typing import cast

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.cuda.kernels.sparse.distances import compute_center_norms
from gpucluster._backends.cuda.launch import Launch
from gpucluster._backends.points import Points

SOURCE = "assignment/cluster_sums.cu"


def bind_cluster_sums_update(
    points: Points, weights: Array | None, split_constants: Array, previous_labels: Array,
    labels: Array, sums: Array, moved_count: Array,
) -> Launch:  # fmt: skip
    backend = cast(CudaBackend, points.backend)
    n, d = points.values.shape
    kernel = backend.kernels(SOURCE, "update_cluster_sums", VALUE=points.values.dtype)
    return kernel.bind(
        min(n, backend.resident_threads), points.values, n, d, weights, split_constants,
        len(split_constants), previous_labels, labels, len(sums), sums, moved_count,
    )  # fmt: skip


def update_cluster_sums(
    points: Points,
    weights: Array | None,
    split_constants: Array,
    previous_labels: Array,
    labels: Array,
    sums: Array,
) -> Array:
    moved_count = points.backend.xp.zeros((), np.int32)
    bind_cluster_sums_update(
        points, weights, split_constants, previous_labels, labels, sums, moved_count
    )()
    return moved_count


def compute_cluster_means(backend: CudaBackend, sums: Array, centers: Array) -> tuple[Array, Array]:
    xp, (k, d) = backend.xp, centers.shape
    centers, means, statistics = xp.ascontiguousarray(centers), xp.empty((k, d)), xp.empty((2, k))
    kernel = backend.kernels(SOURCE, "divide_cluster_sums", VALUE=sums.dtype)
    kernel(k * d, sums, k, sums.shape[1], d, centers, means, statistics[0])
    compute_center_norms(backend, means, centers, statistics[1])
    return means, statistics
