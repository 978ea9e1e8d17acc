"""Nearest centers within each problem: a float32 filter, with exact distances for near ties.

A tile is 16 rows of one problem. After the first assignment the rows are sorted by label, and each
tile keeps a bound for each center, as Elkan's method does for each row: a lower bound on how much
farther that center is from any of the rows than the row's own. It expires at zero.
"""

from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cpu.kernels.dense import quantization
from gpucluster._backends.cpu.kernels.dense.distances import compute_distance
from gpucluster._backends.cpu.kernels.dense.error_bounds import INF, ONE, ROUND_DOWN, ROUND_UP, ZERO
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import empty_aligned, round_up, view_input
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.batch import BatchLayout, estimate_origins, to_offsets

CENTER_UNROLL = 8
# The cache may take this multiple of the data's size, or this many bytes, whichever is more.
MAX_CACHE_RATIO, MIN_CACHE_BYTES = 4, 2**29
# Longer rows are packed for each assignment, which costs little beside their products.
MAX_CACHED_FEATURES = 32
_LANE_INDICES = np.arange(LANES, dtype=np.uint32)


class Tiles(NamedTuple):
    """Each problem's segment of the positions in `order`, the centers, the tiles and the bounds."""

    order: Array
    offsets: Array
    center_offsets: Array
    tile_offsets: Array
    bound_offsets: Array


class Centers(NamedTuple):
    exact: Array  # (k, d) float64, as of each problem's last assignment
    terms: Array  # -2c and |c|^2, centered and scaled
    shifts: Array  # upper bounds on the scaled distances that the centers moved


class TileCache(NamedTuple):
    """What is kept between assignments. An array that exceeds the memory budget is empty."""

    bounds: Array
    panels: Array  # (tiles, (d + 2) * LANES)
    is_filled: Array  # for each problem


class Workspace(NamedTuple):
    panel: Array
    scores: Array
    expired: Array
    lanes: Array


@jit.kernel
def _update_centers(
    problems: Array, center_offsets: Array, values: Array, origins: Array, scale: float,
    centers: Centers,
) -> None:  # fmt: skip
    d = values.shape[1]
    for problem in problems:
        for center in range(center_offsets[problem], center_offsets[problem + 1]):
            shift = np.sqrt(compute_distance(values, center, centers.exact, center)) + 1e-155
            centers.shifts[center] = shift * scale * ROUND_UP + 2.0**-100
            norm = 0.0
            for feature in range(d):
                centers.exact[center, feature] = values[center, feature]
                value = values[center, feature] * scale - origins[problem, feature]
                centers.terms[center, feature] = -2 * value
                norm += value * value
            centers.terms[center, d] = norm


@jit.kernel
def _sort_by_label(problems: Array, tiles: Tiles, labels: Array, starts: Array, out: Array) -> None:
    for problem in problems:
        rows = tiles.order[tiles.offsets[problem] : tiles.offsets[problem + 1]]
        for row in rows:
            starts[np.uint64(labels[row])] += 1
        position = tiles.offsets[problem]
        for center in range(tiles.center_offsets[problem], tiles.center_offsets[problem + 1]):
            starts[center], position = position, position + starts[center]
        for row in rows:
            label = np.uint64(labels[row])
            out[np.uint64(starts[label])] = row
            starts[label] += 1


@jit.inline
def _list_expired(bounds: Array, shifts: Array, expired: Array) -> int:
    """Lower a tile's bounds by its problem's center `shifts`, and list those that reach zero."""
    own_shifts = zero = simd.splat(ZERO)
    for base in range(0, len(shifts), LANES):
        is_own = simd.less_equal(simd.load(bounds, base), ZERO)  # or had a near tie with it
        own_shifts = simd.maximum(own_shifts, simd.select(is_own, simd.load(shifts, base), zero))
    own_shift, count = ZERO - simd.reduce_min(zero - own_shifts), 0
    for base in range(0, len(shifts), LANES):
        bound = simd.load(bounds, base) * ROUND_DOWN - (simd.load(shifts, base) + own_shift)
        simd.store(bounds, base, bound)
        count += simd.store_lane_indices(expired, count, simd.less_equal(bound, ZERO), base)
    return count


@jit.inline
def _pack_panel(
    values: Array, rows: Array, count: int, scales: Array, origin: Array, tile: Array, panel: Array
) -> None:
    """Store the first `count` of `rows`, centered: one vector per feature, then their norms."""
    d = values.shape[1]
    for feature in range(0, d, LANES):
        scale, shift = simd.load(scales, feature), simd.load(origin, feature)
        for lane in range(LANES):
            simd.prefetch(values, rows[np.uint64(min(LANES + lane, len(rows) - 1))] * d + feature)
            raw = simd.load_as(
                values, rows[np.uint64(min(lane, count - 1))] * d + feature, scales[0]
            )
            simd.store(tile, lane * LANES, simd.to_float32(raw * scale - shift))
        simd.transpose_tile(tile, LANES * LANES, tile, _LANE_INDICES, 0, 0)
        for index in range(min(d - feature, LANES)):
            simd.store(panel, (feature + index) * LANES, simd.load(tile, (LANES + index) * LANES))
    norms = simd.splat(ZERO)
    for feature in range(d):
        column = simd.load(panel, feature * LANES)
        norms = simd.multiply_add(column, column, norms)
    simd.store(panel, d * LANES, norms)


@jit.inline
def _compute_scores(panel: Array, terms: Array, expired: Array, count: int, scores: Array) -> Array:
    """Store |c|^2 - 2 x.c for the `expired` centers, and return each row's minimum."""
    d, best = np.uint64(terms.shape[1] - 1), simd.splat(INF)
    for base in range(0, count, CENTER_UNROLL):
        p, q = terms[expired[np.uint64(base)]], terms[expired[np.uint64(base + 1)]]
        r, s = terms[expired[np.uint64(base + 2)]], terms[expired[np.uint64(base + 3)]]
        t, u = terms[expired[np.uint64(base + 4)]], terms[expired[np.uint64(base + 5)]]
        v, w = terms[expired[np.uint64(base + 6)]], terms[expired[np.uint64(base + 7)]]
        a, b, c, e = simd.splat(p[d]), simd.splat(q[d]), simd.splat(r[d]), simd.splat(s[d])
        f, g, h, i = simd.splat(t[d]), simd.splat(u[d]), simd.splat(v[d]), simd.splat(w[d])
        for feature in range(terms.shape[1] - 1):
            x = simd.load(panel, feature * LANES)
            a, b = simd.multiply_add(x, p[feature], a), simd.multiply_add(x, q[feature], b)
            c, e = simd.multiply_add(x, r[feature], c), simd.multiply_add(x, s[feature], e)
            f, g = simd.multiply_add(x, t[feature], f), simd.multiply_add(x, u[feature], g)
            h, i = simd.multiply_add(x, v[feature], h), simd.multiply_add(x, w[feature], i)
        for slot, score in enumerate((a, b, c, e, f, g, h, i)):
            simd.store(scores, (base + slot) * LANES, score)
        lower = simd.minimum(simd.minimum(a, b), simd.minimum(c, e))
        upper = simd.minimum(simd.minimum(f, g), simd.minimum(h, i))
        best = simd.minimum(best, simd.minimum(lower, upper))
    return best


@jit.kernel
def _assign_tiles(
    values: Array, tiles: Tiles, first_tile: int, stop_tile: int, problems: Array, scales: Array,
    origins: Array, centers: Centers, cache: TileCache, workspace: Workspace, labels: Array,
) -> None:  # fmt: skip
    d, has_bounds, (_, scores, expired, lanes) = values.shape[1], len(cache.bounds) > 0, workspace
    # As in `assign_panels`.
    error = np.float32(20 * (d + 8) * 2.0**-24)
    underflow = np.float32(2.0**-90 + min(1e-160 * scales[0], 1e15) ** 2 * d)
    for problem in problems:
        first_center, end = tiles.center_offsets[problem], tiles.center_offsets[problem + 1]
        terms, shifts = centers.terms[first_center:end], centers.shifts[first_center:end]
        count, tile_offset = len(terms), tiles.tile_offsets[problem]
        for slot in range(count):
            expired[slot] = slot
        width = -(-count // LANES) * LANES
        is_new = has_bounds and not cache.is_filled[problem]
        for tile in range(
            max(first_tile, tile_offset), min(stop_tile, tiles.tile_offsets[problem + 1])
        ):
            bounds = cache.bounds[tiles.bound_offsets[problem] + (tile - tile_offset) * width :]
            if has_bounds:
                if is_new:
                    for center in range(width):
                        bounds[center] = ZERO if center < len(terms) else INF
                count = _list_expired(bounds, shifts, expired)
                if count <= 1 and not is_new:
                    continue
            for slot in range(CENTER_UNROLL):
                expired[np.uint64(count + slot)] = expired[np.uint64(count - 1)]
            first = tiles.offsets[problem] + (tile - tile_offset) * LANES
            rows, row_count = tiles.order[first:], min(tiles.offsets[problem + 1] - first, LANES)
            panel = cache.panels[tile] if len(cache.panels) else workspace.panel
            is_packed_now = is_new or len(cache.panels) == 0
            if is_packed_now:
                _pack_panel(values, rows, row_count, scales, origins[problem], scores, panel)
            best, norms = (
                _compute_scores(panel, terms, expired, count, scores),
                simd.load(panel, d * LANES),
            )
            threshold = best + ((norms + simd.maximum(best, ZERO - best)) * error + underflow)
            # An upper bound on the squared distance from any row to its own center.
            squared_radius = simd.maximum(ZERO - simd.reduce_min(ZERO - (threshold + norms)), ZERO)
            radius = simd.sqrt(squared_radius) * ROUND_UP

            nearest, is_labeled, near_ties = simd.splat(ZERO), 0, 0
            for base in range(0, count, LANES):
                margins = simd.reduce_row_minima(scores, base * LANES, threshold)
                winners = simd.less_equal(margins, ZERO) & ((1 << min(count - base, LANES)) - 1)
                while winners:
                    slot = base + simd.find_first_lane(winners)
                    winners &= winners - 1
                    mask = simd.less_equal(simd.load(scores, slot * LANES), threshold)
                    near_ties, is_labeled = near_ties | (is_labeled & mask), is_labeled | mask
                    nearest = simd.select(
                        mask, simd.splat(np.float32(expired[np.uint64(slot)])), nearest
                    )
                if has_bounds:
                    squares = simd.maximum(margins, ZERO) * (ONE - error) + squared_radius
                    simd.store(lanes, base, simd.sqrt(squares) * ROUND_DOWN - radius)
            for base in range(0, count * has_bounds, CENTER_UNROLL):
                for slot in range(CENTER_UNROLL):
                    bounds[expired[np.uint64(base + slot)]] = lanes[np.uint64(base + slot)]

            # A cached panel ends with its rows' labels, or with -1 for a near tie.
            changed = valid = (1 << row_count) - 1
            if not is_packed_now:
                previous = simd.load(panel, (d + 1) * LANES)
                changed &= simd.less(previous, nearest) | simd.less(nearest, previous)
            simd.store(panel, (d + 1) * LANES, simd.select(near_ties, simd.splat(-ONE), nearest))
            simd.store(lanes, 0, nearest)
            while changed:
                lane = np.uint64(simd.find_first_lane(changed))
                changed &= changed - 1
                labels[rows[lane]] = first_center + np.int32(lanes[lane])

            near_ties &= valid
            while near_ties:
                lane = np.uint64(simd.find_first_lane(near_ties))
                near_ties &= near_ties - 1
                min_distance = np.inf
                for slot in range(count):
                    if scores[slot, lane] <= simd.get_lane(threshold, lane):
                        center = first_center + expired[slot]
                        distance = compute_distance(values, rows[lane], centers.exact, center)
                        if distance < min_distance:
                            labels[rows[lane]], min_distance = center, distance


def supports_assigner(points: Points, layout: BatchLayout, repeated: bool) -> bool:
    """The error bound must stay well under 1, and float32 must count the centers."""
    return points.n_features <= 2**16 and int(np.diff(layout.center_offsets).max()) <= 2**24


class TiledBatchAssigner:
    def __init__(self, points: Points, layout: BatchLayout, repeated: bool) -> None:
        n, d = points.values.shape
        self._points, self._layout, self._values = points, layout, view_input(points.values)
        self._labels, self._call_count = np.zeros(n, np.int32), 0
        self._cache, self._repeated = (
            TileCache(
                empty_aligned(0), empty_aligned(0, 0), np.zeros(len(layout.cluster_counts), bool)
            ),
            repeated,
        )
        order = np.arange(n, dtype=np.uint32) if layout.order is None else layout.order
        tile_counts, cluster_counts = -(-np.diff(layout.offsets) // LANES), layout.cluster_counts
        self._tiles = Tiles(
            order.view(np.uint32), layout.offsets, layout.center_offsets, to_offsets(tile_counts),
            to_offsets(tile_counts * -(-cluster_counts // LANES) * LANES),
        )  # fmt: skip
        self._max_k = int(cluster_counts.max())
        k = int(layout.center_offsets[-1])
        terms, shifts = np.zeros((k, d + 1), np.float32), np.zeros(k + LANES, np.float32)
        self._centers = Centers(np.zeros((k, d)), terms, shifts)

    def _choose_scale(self, centers: Array) -> None:
        points, d = self._points, self._points.n_features
        self._scale = quantization.choose_scale(points, max(centers.max(), -centers.min()))
        self._scales = quantization.make_params(points.values, np.zeros(d), self._scale).scale
        self._origins = np.zeros((len(self._layout.offsets) - 1, round_up(d)), self._scales.dtype)
        self._origins[:, :d] = estimate_origins(points, self._layout) * self._scale

    def _start_bounds(self, problems: Array) -> None:
        points, tiles = self._points, self._tiles
        budget = max(MAX_CACHE_RATIO * points.values.nbytes, MIN_CACHE_BYTES)
        free_words = min(budget, points.workspace_bytes) / 4 - tiles.bound_offsets[-1]
        if free_words < 0:
            return
        order, starts = tiles.order.copy(), np.zeros(len(self._centers.exact), np.int64)
        run_blocks(
            lambda block: _sort_by_label(problems[block], tiles, self._labels, starts, order),
            len(problems), 4 * len(order) / len(problems), min_rows=1,
        )  # fmt: skip
        self._tiles = tiles._replace(order=order)
        tile_count, width = int(tiles.tile_offsets[-1]), (points.n_features + 2) * LANES
        keeps_panels = points.n_features <= MAX_CACHED_FEATURES and tile_count * width <= free_words
        panels = empty_aligned(tile_count * keeps_panels, width)
        self._cache = TileCache(
            empty_aligned(int(tiles.bound_offsets[-1])), panels, self._cache.is_filled
        )

    def __call__(self, centers: Array, is_active: np.ndarray) -> Array:
        problems, d, centers = np.flatnonzero(is_active), centers.shape[1], view_input(centers)
        if self._call_count == 0:
            self._choose_scale(centers)
        elif self._call_count == 1 and self._repeated:
            self._start_bounds(problems)
        self._call_count += 1
        tiles, mean_k = self._tiles, len(centers) / len(is_active)
        arguments = tiles.center_offsets, centers, self._origins, self._scale, self._centers
        run_blocks(
            lambda block: _update_centers(problems[block], *arguments),
            len(problems), mean_k * (d + 8), min_rows=1,
        )  # fmt: skip
        starts, stops = tiles.tile_offsets[problems], tiles.tile_offsets[problems + 1]
        active_offsets = to_offsets(stops - starts)

        def assign_block(block: slice) -> None:
            """Assign a range of the active problems' tiles."""
            first, last = active_offsets.searchsorted([block.start, block.stop - 1], "right") - 1
            slot_count = round_up(self._max_k) + LANES
            workspace = Workspace(
                empty_aligned((d + 2) * LANES), empty_aligned(slot_count, LANES),
                np.empty(slot_count, np.uint32), empty_aligned(slot_count),
            )  # fmt: skip
            _assign_tiles(
                self._values, tiles, starts[first] + block.start - active_offsets[first],
                starts[last] + block.stop - active_offsets[last], problems[first : last + 1],
                self._scales, self._origins, self._centers, self._cache, workspace, self._labels,
            )  # fmt: skip

        run_blocks(assign_block, int(active_offsets[-1]), (d + 8) * (mean_k + 16) / 4, min_rows=4)
        self._cache.is_filled[problems] = len(self._cache.bounds) > 0
        return self._labels
