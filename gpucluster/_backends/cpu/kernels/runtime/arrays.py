"""Views and buffers in the memory layouts that kernels require."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array, Sparse
from gpucluster._backends.cpu.kernels.runtime.simd import HAS_FLOAT16, LANES
from gpucluster._backends.dtypes import BFLOAT16

# A sequential scan prefetches this many values ahead: the hardware stops at each page boundary.
SCAN_LOOKAHEAD = 1024

CACHE_LINE_BYTES = 64
_UNSIGNED_DTYPES: dict[int, np.dtype] = {4: np.dtype(np.uint32), 8: np.dtype(np.uint64)}


def round_up(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def empty_aligned(*shape: int, dtype: DTypeLike = np.float32) -> Array:
    """Return an uninitialized array that starts at a cache line boundary."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.__array_interface__["data"][0] % CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def view_input(values: Array) -> Array:
    """Return a read-only view of a kernel input, with 16-bit floats viewed as integers."""
    if not values.flags.c_contiguous:
        raise ValueError(f"CPU kernels need C-contiguous arrays, got strides={values.strides}.")
    if values.dtype == np.float16:
        values = values.view(np.uint16) if HAS_FLOAT16 else values.astype(np.float32)
    elif values.dtype == BFLOAT16:
        values = values.view(np.int16)
    # Numba would otherwise compile separate versions for writable and read-only inputs.
    values = values.view()
    values.setflags(write=False)
    return values


class CSRView(NamedTuple):
    """A CSR matrix with unsigned indices, for which Numba emits no wraparound check."""

    indptr: Array
    indices: Array
    data: Array


def view_csr(matrix: Sparse, rows: slice | None = None) -> CSRView:
    """Return a read-only view of `matrix[rows]`. Its `indptr` still indexes all the entries."""
    indptr = matrix.indptr if rows is None else matrix.indptr[rows.start : rows.stop + 1]
    indptr = np.ascontiguousarray(indptr).view(_UNSIGNED_DTYPES[indptr.itemsize])
    indices = np.ascontiguousarray(matrix.indices).view(_UNSIGNED_DTYPES[matrix.indices.itemsize])
    data = np.ascontiguousarray(matrix.data).view()
    for array in (indptr, indices, data):  # `view_input` would add 10% to a small SpMV
        array.setflags(write=False)
    return CSRView(indptr, indices, data)
