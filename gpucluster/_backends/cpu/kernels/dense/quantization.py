"""Scalar quantization of rows to int16, which multiplies twice as fast as float32.

Each row is centered, scaled to a fixed norm and rounded. A quantized row is a sequence of float32
words: a header, and then pairs of int16.
"""

import math
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import empty_aligned, round_up, view_input
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks
from gpucluster._backends.points import Points

# Header fields: the quantization step, the quantized row's squared norm, and the quantization
# error, which bounds the distance between the row and its quantized value.
STEP, NORM, ERROR, HEADER_WORDS = 0, 1, 2, 3
# After rounding, a row's norm stays under 2**15, so no element or dot product overflows.
TARGET_NORM = 32_400
MAX_FEATURES = 2**18
# The data's largest value is scaled to about 2**32, which leaves float32 range for larger centers
# above it, and for the squares of small values below it.
TARGET_EXPONENT, CENTER_HEADROOM = 32, 2.0**16
MIN_STEP = 2.0**-50
# The prefetch distance in rows, and the number of cache lines prefetched from each row.
PREFETCH_ROWS, PREFETCH_LINES = 16, 4


class QuantizationParams(NamedTuple):
    """The affine map x -> x * scale - shift, zero-padded to a multiple of LANES."""

    scale: Array
    shift: Array


def choose_scale(points: Points, other_magnitude: float | np.floating) -> float:
    """Return a power-of-two scale for `points` and for other rows up to `other_magnitude`."""
    magnitude = max(points.magnitude, float(other_magnitude) / CENTER_HEADROOM)
    max_exponent = np.finfo(points.result_dtype).maxexp - TARGET_EXPONENT
    return math.ldexp(1.0, min(TARGET_EXPONENT - math.frexp(magnitude)[1], max_exponent))


def make_params(values: Array, origin: Array, scale: float) -> QuantizationParams:
    """Return float32 parameters if that type holds `values` and `origin` exactly, else float64."""
    shift = origin * scale
    use_float32 = values.dtype != np.float64 and 2.0**-100 < scale < 2.0**100
    use_float32 = use_float32 and np.array_equal(shift, shift.astype(np.float32))
    params = np.zeros((2, round_up(len(origin))), np.float32 if use_float32 else np.float64)
    params[0, : len(origin)], params[1, : len(origin)] = scale, shift
    return QuantizationParams(params[0], params[1])


def count_words(n_features: int) -> int:
    return HEADER_WORDS + (n_features + 1) // 2


def allocate_quantized(n_rows: int, n_features: int) -> Array:
    """Return uninitialized quantized rows, followed by padding for a vector load past the end."""
    n_words = count_words(n_features)
    return empty_aligned(n_rows * n_words + LANES)[:-LANES].reshape(n_rows, n_words)


@jit.inline
def prefetch_row(values: Array, row: int) -> None:
    d, line_size = values.shape[1], 64 // values.itemsize
    for line in range(PREFETCH_LINES):
        simd.prefetch(values, row * d + min(line * line_size, d - 1))


@jit.kernel
def _quantize_rows(
    values: Array, rows: Array, params: QuantizationParams, out: Array, centered: Array
) -> None:
    d, n_words, zero = values.shape[1], out.shape[1], simd.splat(np.float32(0))
    for index in range(len(out)):
        prefetch_row(values, rows[min(index + PREFETCH_ROWS, len(out) - 1)])
        squares, next_row = zero, rows[min(index + 1, len(out) - 1)]
        for feature in range(0, d, LANES):
            simd.prefetch(values, next_row * d + feature)  # the rest of a wide row
            raw = simd.load_as(values, rows[index] * d + feature, params.scale[0])
            scale, shift = simd.load(params.scale, feature), simd.load(params.shift, feature)
            vector = simd.to_float32(raw * scale - shift)
            simd.store(centered, feature, vector)
            squares = simd.multiply_add(vector, vector, squares)
        norm = simd.sqrt(simd.reduce_sum(squares))
        step = simd.maximum(norm * np.float32(1 / TARGET_NORM), np.float32(MIN_STEP))
        squares = errors = zero
        for feature in range(0, d, LANES):
            scaled = simd.load(centered, feature) * (np.float32(1) / step)
            rounded = simd.rint(scaled)
            simd.store_pairs(out, index * n_words + HEADER_WORDS + feature // 2, rounded)
            squares = simd.multiply_add(rounded, rounded, squares)
            errors = simd.multiply_add(scaled - rounded, scaled - rounded, errors)
        out[index, STEP] = step
        out[index, NORM] = simd.reduce_sum(squares) * step * step
        # The float32 operations above add an error of under 2**-22 of the norm.
        error = simd.sqrt(simd.reduce_sum(errors)) * np.float32(1.002)
        out[index, ERROR] = (error + np.float32(TARGET_NORM * 2**-22)) * step


def quantize_rows(
    values: Array, rows: Array, params: QuantizationParams, out: Array | None = None
) -> Array:
    """Quantize `values[rows]` on the calling thread. `rows` is uint32."""
    out = allocate_quantized(len(rows), values.shape[1]) if out is None else out
    _quantize_rows(view_input(values), rows, params, out, empty_aligned(len(params.scale)))
    return out


def _quantize_all(values: Array, params: QuantizationParams) -> Array:
    out = allocate_quantized(*values.shape)

    def quantize_block(rows: slice) -> None:
        quantize_rows(values, np.arange(rows.start, rows.stop, dtype=np.uint32), params, out[rows])

    run_blocks(quantize_block, len(values), values.shape[1] / 2 + 16)
    return out


def should_cache(points: Points, bound_bytes: int = 0) -> bool:
    """Return whether the quantized rows, plus `bound_bytes` per row, fit the memory budget.

    They always may take 8 MiB. Beyond that the limit is the data's size plus 40 bytes per row,
    which with the labels is within 64 bytes per row.
    """
    n_rows, row_bytes = points.n_rows, 4 * count_words(points.n_features)
    max_bytes = max(points.values.nbytes + n_rows * (40 - bound_bytes), 2**23)
    is_available = n_rows * (row_bytes + bound_bytes) <= points.workspace_bytes
    return is_available and n_rows * row_bytes <= max_bytes


class QuantizedRows:
    """The quantized rows of `points`: cached if `cache` is true, or else computed on demand."""

    # The size of a block that is quantized on demand, so that it stays in the L2 cache.
    BLOCK_BYTES = 2**20

    def __init__(self, points: Points, origin: Array, scale: float, cache: bool) -> None:
        self._values, key = points.values, (scale, origin.tobytes())
        self._params = make_params(points.values, origin, scale)
        if cache and key not in points.cache.quantized_rows:
            points.cache.clear()
            points.cache.quantized_rows[key] = _quantize_all(points.values, self._params)
        self.cached = points.cache.quantized_rows.get(key)
        block_rows = max(self.BLOCK_BYTES // (4 * count_words(points.n_features)), 64)
        self.max_block_rows = block_rows if self.cached is None else 2**17

    def get_rows(self, rows: Array, start: int = 0) -> tuple[Array, Array]:
        """Return quantized rows, and the index in them of each of `start + rows`, as uint32."""
        if self.cached is not None:
            return self.cached[start:], rows
        quantized = quantize_rows(self._values[start:], rows, self._params)
        return quantized, np.arange(len(rows), dtype=np.uint32)

    def get_block(self, rows: slice) -> Array:
        """Return a contiguous range of quantized rows."""
        if self.cached is not None:
            return self.cached[rows]
        values = self._values[rows]
        return quantize_rows(values, np.arange(len(values), dtype=np.uint32), self._params)
