"""Greedy k-means++ in each problem, on a float32 copy of its sample."""

import math

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cpu.kernels.dense.error_bounds import INF, ZERO
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import empty_aligned, round_up, view_input
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.batch import (
    SEEDING_EXPONENT,
    TRIAL_COUNT,
    BatchLayout,
    SeedingSample,
)


@jit.inline
def _pack_sample(values: Array, rows: Array, factors: Array, origin: Array, panels: Array) -> None:
    """Fill the (panel, feature, lane) `panels` with the rows, centered and scaled."""
    d, magnitude = values.shape[1], 0.0
    for index in range(len(rows)):
        for feature in range(d):
            value = simd.to_float64(values[rows[index], feature]) * factors[index]
            magnitude = max(magnitude, abs(value - origin[feature]))
    scale = math.ldexp(1.0, min(SEEDING_EXPONENT - math.frexp(magnitude)[1], 1000))
    for position in range(-(-len(rows) // LANES) * LANES):
        index = min(position, len(rows) - 1)
        for feature in range(d):
            value = simd.to_float64(values[rows[index], feature]) * factors[index]
            panels[position // LANES, feature, position % LANES] = (value - origin[feature]) * scale


@jit.inline
def _draw_row(cdf: Array, costs: Array, quantile: float) -> int:
    """Return the index at `quantile` of `costs`, whose running sums by panel are `cdf`."""
    target, panel, size = quantile * cdf[-1], 0, len(cdf) - 1
    while size > 1:
        half = size >> 1
        panel, size = panel + half * (cdf[np.uint64(panel + half)] <= target), size - half
    index, total = panel * LANES, cdf[panel]
    for lane in range(LANES - 1):
        total += costs[np.uint64(panel * LANES + lane)]
        index += total <= target
    return index


@jit.inline
def _accumulate_squares(
    x: Array, trials: Array, sums: tuple[Array, ...]
) -> tuple[Array, Array, Array, Array]:
    a, b, c, d = x - trials[0], x - trials[1], x - trials[2], x - trials[3]
    return (
        simd.multiply_add(a, a, sums[0]), simd.multiply_add(b, b, sums[1]),
        simd.multiply_add(c, c, sums[2]), simd.multiply_add(d, d, sums[3]),
    )  # fmt: skip


@jit.kernel
def _select_seeds(
    values: Array, sample: SeedingSample, offsets: Array, center_offsets: Array, origins: Array,
    quantiles: Array, workspace: tuple[Array, ...], chosen: Array,
) -> None:  # fmt: skip
    panels, distances, row_arrays, trials, totals, candidates, all_cdf = workspace
    d, zero = values.shape[1], simd.splat(ZERO)
    weights, min_distances, costs = row_arrays[0], row_arrays[1], row_arrays[2]
    for problem in range(len(offsets) - 1):
        start, stop = offsets[problem], offsets[problem + 1]
        rows, panel_count = sample.rows[start:stop], -(-(stop - start) // LANES)
        _pack_sample(values, rows, sample.factors[start:stop], origins[problem], panels)
        for index in range(panel_count * LANES):
            weights[index] = costs[index] = (
                sample.weights[start + index] if index < len(rows) else 0
            )
            min_distances[index] = INF
        cdf = all_cdf[: panel_count + 1]
        for center in range(center_offsets[problem + 1] - center_offsets[problem]):
            total = cdf[0] = 0.0
            for panel in range(panel_count):
                total += simd.reduce_sum(simd.load(costs, panel * LANES))
                cdf[panel + 1] = total
            for trial in range(TRIAL_COUNT):
                index = _draw_row(cdf, costs, quantiles[center, trial if center else 0])
                candidates[trial] = index = min(index, len(rows) - 1)
                simd.store(totals, trial * LANES, zero)
                for feature in range(d):
                    trials[feature, trial] = panels[index // LANES, feature, index % LANES]
            for panel in range(panel_count):
                lower = upper = zero, zero, zero, zero
                for feature in range(d):
                    x = simd.load(panels, (panel * d + feature) * LANES)
                    lower = _accumulate_squares(x, trials[feature], lower)
                    upper = _accumulate_squares(x, trials[feature, TRIAL_COUNT // 2 :], upper)
                previous = simd.load(min_distances, panel * LANES)
                weight = simd.load(weights, panel * LANES)
                for trial, squares in enumerate(lower + upper):
                    distance = simd.minimum(squares, previous)
                    simd.store(distances, (panel * TRIAL_COUNT + trial) * LANES, distance)
                    cost = simd.multiply_add(distance, weight, simd.load(totals, trial * LANES))
                    simd.store(totals, trial * LANES, cost)
            best, min_total = 0, INF
            for trial in range(TRIAL_COUNT):
                trial_total = simd.reduce_sum(simd.load(totals, trial * LANES))
                if trial_total < min_total:
                    best, min_total = trial, trial_total
            chosen[center_offsets[problem] + center] = rows[candidates[best]]
            for panel in range(panel_count):
                distance = simd.load(distances, (panel * TRIAL_COUNT + best) * LANES)
                simd.store(min_distances, panel * LANES, distance)
                simd.store(costs, panel * LANES, distance * simd.load(weights, panel * LANES))


def select_batch_seeds(
    points: Points, layout: BatchLayout, sample: SeedingSample, origins: Array,
    quantiles: np.ndarray,
) -> Array:  # fmt: skip
    values, d, sizes = view_input(points.values), points.n_features, np.diff(layout.offsets)
    chosen = np.empty(layout.center_offsets[-1], np.int32)

    def seed_block(block: slice) -> None:
        size, ends = round_up(int(sizes[block].max())), slice(block.start, block.stop + 1)
        workspace = (
            empty_aligned(size // LANES, d, LANES), empty_aligned(size * TRIAL_COUNT),
            empty_aligned(3, size), empty_aligned(d, TRIAL_COUNT),
            empty_aligned(TRIAL_COUNT, LANES), np.empty(TRIAL_COUNT, np.int64),
            np.empty(size // LANES + 1),
        )  # fmt: skip
        offsets = layout.offsets[ends], layout.center_offsets[ends]
        _select_seeds(values, sample, *offsets, origins[block], quantiles, workspace, chosen)

    work = float(sizes @ (layout.cluster_counts + 4)) * (d + 2)
    run_blocks(seed_block, len(sizes), work / len(sizes), min_rows=1)
    return chosen
