"""Validation of affinity and distance matrices, and of the memory that a graph needs."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.graphs import is_simple_graph
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._linalg.csr import (
    MAX_ENTRIES,
    is_sparse,
    remove_self_loops,
    symmetrize_csr,
    symmetrize_dense,
    validate_entry_count,
)
from gpucluster._memory.estimates import DENSE_ENTRY_BYTES, NEIGHBOR_BYTES
from gpucluster._validation.device_context import DeviceContext, enter_device_context
from gpucluster._validation.finiteness import make_not_finite_error

# Asymmetry, or a negative value, below this fraction of the largest weight is float32 rounding.
ROUNDING_TOLERANCE = 1e-6
# The eigensolver squares sums of weights.
MAX_WEIGHT = 1e100
# The limit on mean(w**2) / mean(w)**2, above which planted log-normal communities are lost.
MAX_WEIGHT_SKEW = 20


def validate_dense_affinity_memory(backend: Backend, n_rows: int, n_entries: int) -> None:
    n_bytes = DENSE_ENTRY_BYTES * n_entries
    if n_bytes > backend.get_free_bytes() or 2 * n_entries > MAX_ENTRIES:
        raise ValueError(
            f"A dense affinity of {n_rows:,} rows needs about {n_bytes / 2**30:,.1f} GiB of "
            f'memory, which is too much for {backend.name}. Use affinity="nearest_neighbors", or '
            '"auto" without gamma, which are sparse.'
        )


def validate_neighbor_graph_memory(backend: Backend, n_rows: int, n_neighbors: int) -> None:
    n_edges = n_rows * min(n_neighbors, n_rows)
    if (n_bytes := NEIGHBOR_BYTES * n_edges) > backend.get_free_bytes():
        raise ValueError(
            f"A graph of {n_rows:,} rows with {n_neighbors:,} neighbors each needs about "
            f"{n_bytes / 2**30:,.1f} GiB of memory, which is too much for {backend.name}. "
            "Lower n_neighbors."
        )
    validate_entry_count(2 * n_edges)


def is_networkx_graph(X: Any) -> bool:
    networkx = sys.modules.get("networkx")  # already imported if X is such a graph
    return networkx is not None and isinstance(X, networkx.Graph)


def convert_networkx_graph(X: Any) -> Any:
    """Return a NetworkX graph's adjacency matrix, in node order, and any other `X` unchanged."""
    if not is_networkx_graph(X):
        return X
    if len(X) == 0:
        raise ValueError("The graph has no nodes. Pass at least one.")
    return sys.modules["networkx"].to_scipy_sparse_array(X, dtype=np.float64)


def validate_square(matrix: Array | Sparse, name: str, contents: str) -> None:
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            f"{name} must be a square matrix of {contents}, but has shape {matrix.shape}. "
            'For a feature matrix, use affinity="auto" or graph.neighbors_graph.'
        )


def validate_non_negative(
    backend: Backend, matrix: Array | Sparse, name: str, contents: str
) -> tuple[Array | Sparse, float]:
    """Return a finite dense or sparse matrix without negative rounding errors, and its maximum."""
    values = matrix.data if is_sparse(matrix, backend) else matrix
    minimum, maximum = (
        backend.download_scalars(values.min(), values.max()) if values.size else (0, 0)
    )
    if not np.isfinite([minimum, maximum]).all():
        raise make_not_finite_error(backend, matrix, name)
    is_exact = values.dtype.kind in "iu"
    if minimum < (0 if is_exact else -ROUNDING_TOLERANCE * maximum):
        raise ValueError(
            f"Negative values in data passed as {contents}: {name} has {minimum:.3g}. "
            "Shift the values, or clip them at zero."
        )
    if minimum < 0:
        # Errors of the other sign become zero too, or they would make the pattern asymmetric.
        values = backend.xp.where(values > -2 * float(minimum), values, values.dtype.type(0))
        if is_sparse(matrix, backend):
            matrix = matrix.copy()
            matrix.data = values
        else:
            matrix = values
    return matrix, float(maximum)


def _symmetrize_sparse(backend: Backend, matrix: Sparse) -> tuple[Sparse, float, bool]:
    """The sparse version of `symmetrize_dense`. A matrix that needs no change is not copied."""
    validate_entry_count(2 * matrix.nnz)
    dtypes = (matrix.data, np.float64), (matrix.indices, np.int32), (matrix.indptr, np.int32)
    arrays = tuple(backend.xp.ascontiguousarray(array, dtype) for array, dtype in dtypes)
    matrix = backend.sparse.csr_matrix(arrays, shape=matrix.shape)
    if matrix.nnz == 0 or is_simple_graph(backend, matrix):
        return matrix, 0.0, False
    matrix = remove_self_loops(backend, matrix)
    matrix.sum_duplicates()
    symmetric = symmetrize_csr(matrix) if matrix.nnz else matrix
    if matrix.nnz == 0 or symmetric.nnz != matrix.nnz:
        return symmetric, 0.0, matrix.nnz > 0
    return symmetric, float(backend.xp.abs(symmetric.data - matrix.data).max()), False


def validate_affinity(backend: Backend, matrix: Array | Sparse, name: str) -> Sparse:
    """Return a dense or CSR affinity as a symmetric float64 CSR matrix without self-loops."""
    validate_square(matrix, name, "affinities")
    if not is_sparse(matrix, backend):  # before the whole matrix is read
        backend.require_memory(matrix.size, f"{name}, a dense affinity,", "Pass a sparse matrix.")
    matrix, maximum = validate_non_negative(backend, matrix, name, "affinities")
    if maximum > MAX_WEIGHT or 0 < maximum < 1 / MAX_WEIGHT:
        raise ValueError(
            f"The largest value of {name} is {maximum:.1e}, whose square would overflow or "
            "underflow. Rescale it."
        )
    if is_sparse(matrix, backend):
        affinity, max_change, has_new_entries = _symmetrize_sparse(backend, matrix)
    else:
        counts = backend.map_tiles(
            lambda tile: int(backend.xp.count_nonzero(matrix[tile] > 0)), *matrix.shape
        )
        validate_dense_affinity_memory(backend, len(matrix), sum(counts))
        affinity, max_change, has_new_entries = symmetrize_dense(backend, matrix)
    if has_new_entries or (
        max_change and max_change > ROUNDING_TOLERANCE * float(affinity.data.max())
    ):
        warnings.warn(
            f"{name} is not symmetric, so it is averaged with its transpose.", stacklevel=3
        )
    return affinity


@contextmanager
def enter_affinity_context(A: Any, device: DeviceLike) -> Iterator[tuple[DeviceContext, Sparse]]:
    """Activate the device, and yield the validated argument `A` of a public function."""
    A = convert_networkx_graph(A)
    with enter_device_context(device, A) as context:
        yield context, validate_affinity(context.backend, context.validate_matrix(A, name="A"), "A")


def warn_if_weights_are_skewed(affinity: Sparse) -> None:
    weights = affinity.data
    if float((weights * weights).mean()) > MAX_WEIGHT_SKEW * float(weights.mean()) ** 2:
        warnings.warn(
            "A few edges carry most of the network's weight, and will dominate the result. To "
            "compress the range, take the logarithm of 1 + each weight.",
            stacklevel=3,
        )
