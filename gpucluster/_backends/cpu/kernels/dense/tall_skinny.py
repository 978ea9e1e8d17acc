"""Tall-skinny matrix products, for which BLAS spends most of its time packing the operands."""

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import empty_aligned, round_up, view_input
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks

# Kernels always receive this many blocks, padded with empty ones, so that they compile once.
MAX_BLOCKS = 5
# This many rows stay in the cache while all columns are processed.
STRIP_ROWS = 64
# Four vector accumulators fit only in AVX-512 registers. Elsewhere BLAS is faster on wide blocks,
# as it is once the small matrix exceeds the L2 cache.
MAX_COLUMNS = 256 if simd.TILE_ROWS == 8 else LANES


def _is_supported(blocks: list[Array], width: int) -> bool:
    has_layout = all(block.flags.c_contiguous and block.dtype == np.float64 for block in blocks)
    return has_layout and 1 < width <= MAX_COLUMNS


def _pad_blocks(blocks: list[Array]) -> tuple[Array, ...]:
    return tuple(map(view_input, blocks + [np.empty((0, 0))] * (MAX_BLOCKS - len(blocks))))


@jit.inline
def _get_four_indices(first: int, stop: int) -> tuple[np.uint64, ...]:
    """Return four consecutive indices from `first`, clamped to `stop - 1`."""
    return (
        np.uint64(first),
        np.uint64(min(first + 1, stop - 1)),
        np.uint64(min(first + 2, stop - 1)),
        np.uint64(min(first + 3, stop - 1)),
    )


@jit.kernel
def _add_inner_products(
    blocks: tuple[Array, ...], right: Array, first: int, panel: Array, out: Array
) -> None:
    """Add `hstack(blocks)[first:].T @ right` to `out`, whose width is a multiple of LANES."""
    width, stride = right.shape[1], out.shape[1]
    for top in range(0, len(right), STRIP_ROWS):
        height = min(STRIP_ROWS, len(right) - top)
        for lane in range(0, width, LANES):
            for row in range(height):
                simd.store(panel, row * LANES, simd.load_as(right, (top + row) * width + lane, 0.0))
            offset = lane
            for block in blocks:
                for column in range(0, block.shape[1], 4):
                    i, j, k, m = _get_four_indices(column, block.shape[1])
                    a = simd.load(out, offset + np.int64(i) * stride)
                    b = simd.load(out, offset + np.int64(j) * stride)
                    c = simd.load(out, offset + np.int64(k) * stride)
                    d = simd.load(out, offset + np.int64(m) * stride)
                    for row in range(height):
                        vector, source = simd.load(panel, row * LANES), np.uint64(first + top + row)
                        a = simd.multiply_add(block[source, i], vector, a)
                        b = simd.multiply_add(block[source, j], vector, b)
                        c = simd.multiply_add(block[source, k], vector, c)
                        d = simd.multiply_add(block[source, m], vector, d)
                    for index, sums in ((i, a), (j, b), (k, c), (m, d)):
                        simd.store(out, offset + np.int64(index) * stride, sums)
                offset += block.shape[1] * stride


def supports_inner_product(backend: Backend, blocks: list[Array], right: Array) -> bool:
    return len(blocks) <= MAX_BLOCKS and _is_supported([*blocks, right], right.shape[1])


def compute_tall_inner_product(backend: Backend, blocks: list[Array], right: Array) -> Array:
    width, height = right.shape[1], sum(block.shape[1] for block in blocks)
    padded, right = _pad_blocks(blocks), view_input(right)

    def multiply_tile(tile: slice) -> Array:
        out = np.zeros((height, round_up(width)))
        panel = empty_aligned(STRIP_ROWS, LANES, dtype=np.float64)
        _add_inner_products(padded, right[tile], tile.start, panel, out)
        return out

    # The tiles fix the summation order, so they must not depend on the thread count.
    return np.sum(backend.map_tiles(multiply_tile, len(right), min(width, 32)), axis=0)[:, :width]


@jit.kernel
def _multiply_panels(blocks: tuple[Array, ...], panels: Array, first: int, out: Array) -> None:
    """Write `hstack(blocks)[first:] @ hstack(panels)` to `out`. A panel has LANES columns."""
    width = out.shape[1]
    for top in range(0, len(out), STRIP_ROWS):
        # A store past the end of a row overwrites the next row, so the last panel goes first.
        for panel in range(len(panels) - 1, -1, -1):
            for row in range(top, min(top + STRIP_ROWS, len(out)), 4):
                i, j, k, m = _get_four_indices(first + row, first + len(out))
                a = b = c = d = simd.splat(0.0)
                offset = panel * panels.shape[1] * LANES
                for block in blocks:
                    for column in range(np.uint64(block.shape[1])):
                        factors = simd.load(panels, offset)
                        a = simd.multiply_add(block[i, column], factors, a)
                        b = simd.multiply_add(block[j, column], factors, b)
                        c = simd.multiply_add(block[k, column], factors, c)
                        d = simd.multiply_add(block[m, column], factors, d)
                        offset += LANES
                for index, sums in ((i, a), (j, b), (k, c), (m, d)):
                    out_row = np.int64(index) - first
                    if out_row * width + (panel + 1) * LANES <= out.size:
                        simd.store(out, out_row * width + panel * LANES, sums)
                    else:
                        for lane in range(min(LANES, width - panel * LANES)):
                            out[out_row, panel * LANES + lane] = simd.get_lane(sums, lane)


def supports_product(backend: Backend, blocks: list[Array], factors: Array) -> bool:
    return len(blocks) <= MAX_BLOCKS and _is_supported(blocks, factors.shape[1])


def multiply_tall_blocks(backend: Backend, blocks: list[Array], factors: Array) -> Array:
    height, width = factors.shape
    panels = empty_aligned(round_up(width) // LANES, height, LANES, dtype=np.float64)
    panels[-1] = 0
    for panel, start in zip(panels, range(0, width, LANES), strict=True):
        panel[:, : width - start] = factors[:, start : start + LANES]
    padded, out, work = _pad_blocks(blocks), np.empty((len(blocks[0]), width)), panels.size / 16 + 4
    run_blocks(lambda rows: _multiply_panels(padded, panels, rows.start, out[rows]), len(out), work)
    return out
