"""Exact squared distances, in the order of operations that `primitives.distances` defines."""

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import SCAN_LOOKAHEAD, view_input
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks
from gpucluster._backends.points import Points

# Fewer pairs, such as near ties, do not repay compiling a kernel.
MIN_PAIRS = 1024


@jit.inline
def compute_distance(a: Array, i: int, b: Array, j: int, lookahead: int = 0) -> float:
    """Return the exact squared distance from a[i] to b[j]. Prefetch `lookahead` values ahead."""
    d = a.shape[1]
    distance = 0.0
    if d < LANES:
        for feature in range(d):
            difference = simd.to_float64(a[i, feature]) - simd.to_float64(b[j, feature])
            distance += difference * difference
        return distance
    sums = zero = simd.splat(0.0)
    for feature in range(0, d, LANES):
        if lookahead:
            simd.prefetch(a, i * d + feature + lookahead)
        delta = simd.load_as(a, i * d + feature, 0.0) - simd.load_as(b, j * d + feature, 0.0)
        if feature + LANES > d:
            delta = simd.select((1 << (d - feature)) - 1, delta, zero)
        sums = sums + delta * delta
    for lane in range(LANES):
        distance += simd.get_lane(sums, lane)
    return distance


@jit.kernel
def _fill_distances(values: Array, centers: Array, labels: Array, out: Array) -> None:
    for row in range(len(values)):
        out[row] = compute_distance(values, row, centers, labels[row], SCAN_LOOKAHEAD)


def compute_row_distances(values: Array, centers: Array, labels: Array) -> Array:
    """Return the exact squared distance from each `values[i]` to `centers[labels[i]]`."""
    values, centers, out = view_input(values), view_input(centers), np.empty(len(values))
    run_blocks(
        lambda rows: _fill_distances(values[rows], centers, labels[rows], out[rows]),
        len(values),
        values.shape[1] / 4 + 4,
    )
    return out


def compute_assigned_distances(points: Points, centers: Array, labels: Array) -> Array:
    return compute_row_distances(points.values, centers, labels)


@jit.kernel
def _fill_pair_distances(
    values: Array, rows: Array, centers: Array, columns: Array, out: Array
) -> None:
    for pair in range(len(out)):
        out[pair] = compute_distance(values, rows[pair], centers, columns[pair])


def supports_pairs(points: Points, rows: Array, centers: Array, columns: Array) -> bool:
    return len(rows) >= MIN_PAIRS and centers.flags.c_contiguous


def compute_pair_distances(points: Points, rows: Array, centers: Array, columns: Array) -> Array:
    values, centers, out = view_input(points.values), view_input(centers), np.empty(len(rows))

    def fill_block(pairs: slice) -> None:
        indices = rows[pairs].astype(np.int64), columns[pairs].astype(np.int64)
        _fill_pair_distances(values, indices[0], centers, indices[1], out[pairs])

    run_blocks(fill_block, len(rows), points.n_features / 4 + 4)
    return out
