"""The optimal K-Means of one feature, in about n log n steps for any k.

An optimal partition cuts the sorted values at k - 1 boundaries, and the cost of an interval has the
Monge property. Unlike the usual dynamic program (Wang and Song, 2011), which tries every position
for every boundary, a pass here moves each boundary only between its two neighbors. A partition that
no pass improves is a global optimum: uncrossing it with a better one, shifted by one boundary,
gives a better one within those limits. The passes start from the optimum of coarsened values.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.cpu.kernels.runtime import jit
from gpucluster._backends.cpu.threads import run_blocks

# Each level merges this many values of the finer one, while this many per cluster remain.
COARSENING, MIN_VALUES_PER_CLUSTER = 4, 3
MAX_LEVELS = 32
# Added to each cost, as a fraction of its terms, so that cancellation never makes it too low.
ROUNDING = 2.0**-46
# A gap is narrowed if it is this many times as wide as one that would raise the cost if spanned.
MAX_GAP_RATIO = 64


class Workspace(NamedTuple):
    distinct: Array  # the sorted values, without duplicates or zero weights
    values: Array  # each level's, one after another
    weights: Array
    levels: Array  # the offsets of the levels
    sums: Array  # by position: three prefix sums, and the least costs up to a stop and a start
    choices: Array  # each cluster's best start for each of its stops
    bases: Array  # the index in `choices` of each cluster's stop 0
    boundaries: Array


@jit.inline
def _fill_prefix_sums(
    values: Array, weights: Array, first: int, middle: int, last: int, sums: Array
) -> None:
    """Sum w, w x and w x^2 outward from `middle`, so that distant values absorb no near one."""
    for sign, stop in ((1, last), (-1, first)):
        weight = moment = squares = 0.0
        for step in range(sign * (stop - middle) + 1):
            index = np.uint64(middle + sign * step)
            sums[0, index], sums[1, index], sums[2, index] = weight, moment, squares
            index = np.uint64(min(max(middle + sign * step - (sign < 0), 0), len(values) - 1))
            offset, term = values[index] - values[middle], sign * weights[index]
            weight, moment = weight + term, moment + term * offset
            squares += term * offset * offset


@jit.inline
def _compute_gain(sums: Array, start: int, stop: int) -> float:
    """Return the sum of squares that centering removes from the values in [start, stop)."""
    i, j = np.uint64(stop), np.uint64(start)
    moment = sums[1, i] - sums[1, j]
    return moment * (moment / (sums[0, i] + ROUNDING * abs(sums[0, i]) - sums[0, j]))


@jit.kernel
def _move_boundaries(
    values: Array, weights: Array, boundaries: Array, workspace: Workspace
) -> bool:
    """Run one pass of the dynamic program, and return whether it lowered the cost."""
    sums, choices, bases = workspace.sums, workspace.choices, workspace.bases
    k, n, costs, start_costs = len(boundaries) - 1, len(values), sums[3], sums[4]
    first_start = last_start = used = 0
    costs[0] = previous_cost = 0.0
    for cluster in range(k):
        begin, end = boundaries[cluster], boundaries[cluster + 1]
        first_stop = max(begin, first_start + 1) if cluster < k - 1 else n
        last_stop = boundaries[min(cluster + 2, k)]
        _fill_prefix_sums(values, weights, first_start, (begin + end) // 2, last_stop, sums)
        for start in range(first_start, last_start + 1):
            index = np.uint64(start)
            start_costs[index] = costs[index] - sums[2, index] + ROUNDING * abs(sums[2, index])
        previous_cost += sums[2, end] - sums[2, begin] - _compute_gain(sums, begin, end)
        # The best start is monotone in the stop, which divide and conquer exploits, level by level.
        count, step = last_stop - first_stop + 1, 1
        best_starts, bases[cluster] = choices[used : used + count + 2], used + 1 - first_stop
        best_starts[0], best_starts[count + 1], used = first_start, last_start, used + count + 2
        while 2 * step <= count:
            step *= 2
        while step:
            for rank in range(step, count + 1, 2 * step):
                stop, best = first_stop + rank - 1, best_starts[np.uint64(rank - step)]
                limit = min(best_starts[np.uint64(min(rank + step, count + 1))], stop - 1)
                min_cost = start_costs[np.uint64(best)] - _compute_gain(sums, best, stop)
                for start in range(best + 1, limit + 1):
                    cost = start_costs[np.uint64(start)] - _compute_gain(sums, start, stop)
                    best, min_cost = start if cost < min_cost else best, min(cost, min_cost)
                squares, best_starts[np.uint64(rank)] = sums[2, np.uint64(stop)], best
                costs[np.uint64(stop)] = min_cost + squares + ROUNDING * abs(squares)
            step //= 2
        first_start, last_start = first_stop, last_stop
    if not costs[n] < previous_cost * (1 - ROUNDING):
        return False
    has_moved = False
    for cluster in range(k - 1, 0, -1):
        start = choices[bases[cluster] + boundaries[cluster + 1]]
        has_moved, boundaries[cluster] = has_moved or start != boundaries[cluster], start
    return has_moved


@jit.inline
def _merge_values(values: Array, weights: Array, start: int, stop: int) -> tuple[float, float]:
    """Return the mean and the weight of a range."""
    weight = moment = 0.0
    for index in range(start, stop):
        weight += weights[np.uint64(index)]
        moment += weights[np.uint64(index)] * (values[np.uint64(index)] - values[start])
    return values[start] + moment / weight, weight


@jit.inline
def _guess_boundaries(values: Array, weights: Array, boundaries: Array, cdf: Array) -> None:
    """Space the boundaries by the cube root of the density (Panter and Dite, 1951)."""
    k, n, cdf[0] = len(boundaries) - 1, len(values), 0.0
    for index in range(n):
        below, above = values[max(index - 1, 0)], values[min(index + 1, n - 1)]
        width = above - below
        if 0 < index < n - 1:  # an empty gap needs no center
            width = min(width, 8 * (values[index] - below), 8 * (above - values[index]))
        cdf[index + 1] = np.cbrt(weights[index]) * np.cbrt(width) ** 2
    # No value can use more than one cluster's mass. Find that mass by water-filling.
    limit = np.inf
    for _ in range(MAX_LEVELS):
        total, capped_count = 0.0, 0
        for mass in cdf[1 : n + 1]:
            total, capped_count = total + mass * (mass <= limit), capped_count + (mass > limit)
        previous_limit, limit = limit, total / max(k - capped_count, 1)
        if limit >= previous_limit:
            break
    for index in range(n):
        cdf[index + 1] = cdf[index] + min(cdf[index + 1], limit)
    boundaries[0] = 0
    for cluster in range(1, k):
        index = boundaries[cluster - 1] + 1
        while index < n - k + cluster and cdf[index] < cdf[n] * cluster / k:
            index += 1
        boundaries[cluster] = index


@jit.inline
def _solve_levels(n: int, boundaries: Array, workspace: Workspace) -> None:
    """Find the `boundaries` of the first n values in `workspace`, from coarse levels to fine."""
    k, values, weights, levels = (
        len(boundaries) - 1,
        workspace.values,
        workspace.weights,
        workspace.levels,
    )
    coarsest, levels[0], levels[1] = 0, 0, n
    while levels[coarsest + 1] - levels[coarsest] >= COARSENING * MIN_VALUES_PER_CLUSTER * k:
        end = index = levels[coarsest + 1]
        for start in range(levels[coarsest], end, COARSENING):
            stop = min(start + COARSENING, end)
            values[index], weights[index] = _merge_values(values, weights, start, stop)
            index += 1
        coarsest += 1
        levels[coarsest + 1] = index
    for level in range(coarsest, -1, -1):
        start, stop = levels[level], levels[level + 1]
        level_values, level_weights = values[start:stop], weights[start:stop]
        if level == coarsest:
            _guess_boundaries(level_values, level_weights, boundaries, workspace.sums[0])
        else:
            for cluster in range(k):
                boundaries[cluster] *= COARSENING
        boundaries[k] = stop - start
        # Each pass brings the boundaries one cluster closer to the optimum. The levels between the
        # coarsest and the finest only provide a start.
        for _ in range(1 if 0 < level < coarsest else k + 1):
            if not _move_boundaries(level_values, level_weights, boundaries, workspace):
                break


@jit.inline
def _shrink_gaps(values: Array, weights: Array, boundaries: Array) -> bool:
    """Narrow the gaps that no better partition can span, if they are wide enough to lose digits."""
    cost = 0.0
    for cluster in range(len(boundaries) - 1):
        mean = _merge_values(values, weights, boundaries[cluster], boundaries[cluster + 1])[0]
        for index in range(boundaries[cluster], boundaries[cluster + 1]):
            cost += weights[np.uint64(index)] * (values[np.uint64(index)] - mean) ** 2
    for boundary in boundaries[1:-1]:
        max_gap = 2 * np.sqrt(cost / min(weights[boundary - 1], weights[boundary]))
        if values[boundary] - values[boundary - 1] > MAX_GAP_RATIO * max_gap > 0:
            break
    else:
        return False
    previous, values[0] = values[0], 0.0
    for index in range(1, boundaries[-1]):
        max_gap = 2 * np.sqrt(cost / min(weights[index - 1], weights[index]))
        gap, previous = values[index] - previous, values[index]
        values[index] = values[index - 1] + min(gap, max_gap)
    return True


@jit.kernel
def _find_centers(
    sorted_values: Array, sorted_weights: Array, offsets: Array, center_offsets: Array,
    workspace: Workspace, centers: Array,
) -> None:  # fmt: skip
    values, weights, distinct = workspace.values, workspace.weights, workspace.distinct
    for problem in range(len(offsets) - 1):
        own, n = centers[center_offsets[problem] : center_offsets[problem + 1]], 0
        k, distinct[0] = len(own), 0
        for index in range(offsets[problem], offsets[problem + 1]):
            weight = sorted_weights[index] if len(sorted_weights) else 1.0
            if n and sorted_values[index] == distinct[n - 1]:
                weights[n - 1] += weight
            elif weight > 0:
                values[n] = distinct[n] = sorted_values[index]
                weights[n], n = weight, n + 1
        if n <= k:
            for cluster in range(k):
                own[cluster] = distinct[max(min(cluster, n - 1), 0)]
            continue
        boundaries = workspace.boundaries[: k + 1]
        for _ in range(MAX_LEVELS):
            _solve_levels(n, boundaries, workspace)
            if not _shrink_gaps(values, weights, boundaries):
                break
        for cluster in range(k):
            start, stop = boundaries[cluster], boundaries[cluster + 1]
            own[cluster] = _merge_values(distinct, weights, start, stop)[0]


def find_optimal_centers(
    backend: Backend, values: Array, weights: Array | None, offsets: np.ndarray,
    center_offsets: np.ndarray,
) -> Array:  # fmt: skip
    centers = np.empty(center_offsets[-1])

    def solve_block(block: slice) -> None:
        ends = slice(block.start, block.stop + 1)
        rows, local_offsets = (
            slice(*offsets[[block.start, block.stop]]),
            offsets[ends] - offsets[block.start],
        )
        sorted_values = values[rows].astype(np.result_type(values.dtype, np.float32))
        sorted_weights = np.empty(0) if weights is None else weights[rows].copy()
        for start, stop in pairwise(local_offsets.tolist()):
            if weights is not None:
                order = sorted_values[start:stop].argsort()
                sorted_weights[start:stop] = sorted_weights[start:stop][order]
            sorted_values[start:stop].sort()
        n, k = int(np.diff(local_offsets).max()), int(np.diff(center_offsets[ends]).max())
        workspace = Workspace(
            distinct=np.empty(n + 1),
            values=np.empty(2 * n + MAX_LEVELS),
            weights=np.empty(2 * n + MAX_LEVELS),
            levels=np.empty(MAX_LEVELS, np.int64),
            sums=np.empty((5, n + 1)),
            choices=np.empty(2 * n + 3 * k + 1, np.int64),
            bases=np.empty(k, np.int64),
            boundaries=np.empty(k + 1, np.int64),
        )
        inputs = sorted_values.astype(np.float64, copy=False), sorted_weights, local_offsets
        _find_centers(*inputs, center_offsets[ends], workspace, centers)

    run_blocks(solve_block, len(offsets) - 1, 200 * len(values) / (len(offsets) - 1), min_rows=1)
    return centers
