"""The largest and the smallest non-zero magnitude of each column, in one pass."""

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import (
    SCAN_LOOKAHEAD,
    empty_aligned,
    round_up,
    view_input,
)
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks
from gpucluster._backends.primitives.ranges import merge_ranges

# Short rows are processed several at a time, in periods of at least this many values.
MIN_PERIOD = 256


@jit.kernel
def _update_ranges(values: Array, period: int, largest: Array, smallest: Array) -> None:
    """Reduce the flat `values` by index modulo `period`. Excess lanes write to padding."""
    zero, inf = simd.splat(largest[0]), simd.splat(smallest[0])
    for start in range(0, values.size, period):
        for offset in range(0, min(period, values.size - start), LANES):
            simd.prefetch(values, start + offset + SCAN_LOOKAHEAD)
            value = simd.load_as(values, start + offset, largest[0])
            magnitude = simd.maximum(value, zero - value)
            # NaN fails every comparison, so it counts as infinite.
            magnitude = simd.select(simd.less_equal(zero, magnitude), magnitude, inf)
            simd.store(largest, offset, simd.maximum(simd.load(largest, offset), magnitude))
            magnitude = simd.select(simd.less(zero, magnitude), magnitude, inf)
            simd.store(smallest, offset, simd.minimum(simd.load(smallest, offset), magnitude))


def compute_column_ranges(backend: Backend, values: Array) -> Array:
    n_rows, d = values.shape
    dtype = np.result_type(values.dtype, np.float32)
    values, period = view_input(values), round_up(MIN_PERIOD, d)

    def scan_block(rows: slice) -> Array:
        ranges = empty_aligned(2, round_up(period), dtype=dtype)
        ranges[0], ranges[1] = 0, np.inf
        _update_ranges(values[rows], period, *ranges)
        return ranges[:, :period].reshape(2, -1, d).swapaxes(0, 1)

    block_ranges = run_blocks(scan_block, n_rows, d / 4, max_rows=n_rows)
    return merge_ranges(backend, np.concatenate(block_ranges))
