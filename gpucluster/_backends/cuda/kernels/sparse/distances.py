"""Distances from CSR rows to dense centers: pairs, matrices and nearest centers.

Nothing here synchronizes with the host.
"""

from typing import Any, cast

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.cuda.kernels.sparse.matrix import (
    get_csr_arrays,
    get_csr_macros,
)
from gpucluster._backends.cuda.launch import WARP_SIZE
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.assignment import Assigner
from gpucluster._backends.primitives.distances import (
    SPARSE_CANCELLATION_FRACTION,
    get_sparse_cancellation_fraction,
)

NORM_THREADS = 256  # see sparse/norms.cu
CENTERS_PER_THREAD = 4  # see sparse/distances.cu


def compute_center_norms(
    backend: CudaBackend, centers: Array, subtrahends: Array | None = None, out: Array | None = None
) -> Array:
    norms = backend.xp.empty(len(centers)) if out is None else out
    backend.kernels("sparse/norms.cu", "compute_center_norms")(
        NORM_THREADS * len(centers), backend.xp.ascontiguousarray(centers), subtrahends,
        centers.shape[1], norms,
    )  # fmt: skip
    return norms


def _launch(
    name: str, thread_count: int, points: Points, centers: Array, *arguments: Any,
    output_dtype: np.dtype | None = None,
) -> None:  # fmt: skip
    """Launch a kernel of sparse/distances.cu, whose first parameters are `Rows` and `Centers`."""
    backend = cast(CudaBackend, points.backend)
    centers = backend.xp.ascontiguousarray(centers)
    entry_dtype = points.result_dtype if output_dtype is None else output_dtype
    macros = get_csr_macros(points.csr) | {"ENTRY": entry_dtype}
    backend.kernels("sparse/distances.cu", name, **macros)(
        thread_count, *get_csr_arrays(backend, points.csr), centers,
        compute_center_norms(backend, centers), points.n_features, *arguments,
    )  # fmt: skip


def _launch_all_pairs(
    name: str, points: Points, centers: Array, cancellation_fraction: float, *arguments: Any,
    output_dtype: np.dtype | None = None,
) -> None:  # fmt: skip
    """Launch a kernel that calls `visit_distances`."""
    quad_count = -(-len(centers) // CENTERS_PER_THREAD)
    # The padding is loaded, but its distances are discarded.
    transposed = points.backend.xp.empty((points.n_features, quad_count * CENTERS_PER_THREAD))
    transposed[:, : len(centers)] = centers.T
    lanes_per_row = min(1 << (quad_count - 1).bit_length(), WARP_SIZE)
    _launch(
        name, lanes_per_row * points.n_rows, points, centers, cancellation_fraction, transposed,
        len(centers), lanes_per_row, points.n_rows, *arguments, output_dtype=output_dtype,
    )  # fmt: skip


def compute_csr_pair_distances(
    points: Points, row_indices: Array, centers: Array, center_indices: Array
) -> Array:
    xp, pair_count = points.backend.xp, len(row_indices)
    pairs = [xp.ascontiguousarray(indices, np.int64) for indices in (row_indices, center_indices)]
    distances = xp.empty(pair_count)
    _launch(
        "compute_sparse_pair_distances", pair_count, points, centers, SPARSE_CANCELLATION_FRACTION,
        *pairs, pair_count, distances,
    )  # fmt: skip
    return distances


def fill_csr_distance_matrix(
    points: Points, centers: Array, out: Array, by_center: bool, squared: bool
) -> None:
    strides = (1, points.n_rows) if by_center else (len(centers), 1)
    _launch_all_pairs(
        "fill_sparse_distance_matrix", points, centers, get_sparse_cancellation_fraction(out.dtype),
        *strides, squared, out, output_dtype=out.dtype,
    )  # fmt: skip


class SparseAssigner:
    def __init__(self, points: Points, keeps_bounds: bool) -> None:
        xp = points.backend.xp
        self._points = points
        self._labels = xp.empty(points.n_rows, np.int32)
        self._bound_gaps = xp.empty(points.n_rows) if keeps_bounds else None
        self._previous_centers: Array | None = None

    def __call__(self, centers: Array, /) -> Array:
        squared_shifts = max_squared_shift = None
        if self._previous_centers is not None:
            backend = cast(CudaBackend, self._points.backend)
            squared_shifts = compute_center_norms(backend, centers, self._previous_centers)
            max_squared_shift = squared_shifts.max()
        if self._bound_gaps is not None:
            self._previous_centers = centers.copy()
        _launch_all_pairs(
            "assign_sparse_rows", self._points, centers, SPARSE_CANCELLATION_FRACTION,
            squared_shifts, max_squared_shift, self._bound_gaps, self._labels,
        )  # fmt: skip
        return self._labels


def make_csr_assigner(points: Points, k: int, repeated: bool) -> Assigner:
    return SparseAssigner(points, keeps_bounds=repeated)
