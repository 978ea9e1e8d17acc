"""Nearest centers by the tiled product: a low-precision filter, then exact refinement of near ties.

The first iterations keep Hamerly's bound. With many centers, the rows are then sorted by label, and
each tile of 128 rows keeps a bound for each center, as Elkan's method does for each row.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucluster._backends.base import MIN_CHECKED_BYTES, Array, split_range
from gpucluster._backends.cuda.kernels.assignment.fused_lloyd import BATCH_ITERATIONS
from gpucluster._backends.cuda.kernels.assignment.hamerly import FilteredAssigner
from gpucluster._backends.cuda.kernels.dense.quantization import (
    FLOAT32,
    TILE,
    TILE_THREADS,
    QuantizedRows,
    get_fastest_element,
)
from gpucluster._backends.cuda.launch import WARP_SIZE, Launch
from gpucluster._backends.points import Points

MAX_CANDIDATES = 16  # recorded for one near tie
# The temporaries of a row: its candidates, and its entries in four lists.
WORKSPACE_ROW_BYTES = 4 * (MAX_CANDIDATES + 4)
# Labels change too much in the first assignments to be worth sorting by.
ASSIGNMENTS_BEFORE_SORT = 2
# Tile bounds amortize their sort from this many multiply-adds and remaining iterations on. A
# caller that queues one iteration at a time is expected to run as many more as it has run.
MIN_TILE_BOUND_WORK, MIN_TILE_BOUND_ITERATIONS = 2**33, 6
MIN_TILE_BOUND_CENTERS = TILE + 1
CENTERS_PER_PIVOT, MAX_PIVOTS = 16, 256
# Renewing bounds slows the product. A tile with more than this fraction of its centers expired
# gains little from them, so it renews them only in every few iterations.
MAX_RENEWED_FRACTION, RENEWAL_PERIOD = 7 / 8, 4


class TileBounds(NamedTuple):
    order: Array  # int32: the slab's rows, sorted by label
    bounds: Array  # (tiles, k) float32
    launch_counter: Iterator[int]


@dataclass
class Slab:
    """Consecutive rows that share one launch, and what is kept for them between assignments."""

    rows: slice
    quantized: QuantizedRows | None = None
    tiles: TileBounds | None = None

    def __len__(self) -> int:
        return self.rows.stop - self.rows.start


def _compute_spatial_keys(xp: Any, centers: Array) -> Array:
    """Return sort keys that put nearby centers together, so that tiles mix only nearby clusters."""
    k = len(centers)
    pivots = centers[:: max(CENTERS_PER_PIVOT, k // MAX_PIVOTS)]
    groups = ((pivots * pivots).sum(axis=1) - 2 * centers @ pivots.T).argmin(axis=1)
    return xp.argsort(xp.argsort(groups, kind="stable"), kind="stable").astype(np.int32)


class TiledAssigner(FilteredAssigner):
    _overflow_count: Array

    def __init__(self, points: Points, k: int, repeated: bool) -> None:
        super().__init__(points, k, repeated)
        self._k, self._element = k, get_fastest_element(self._backend)
        self._overflow_count = self._backend.xp.zeros(1, np.int32)
        self._checked_assignment_count = self._checked_overflow_count = 0
        self._has_tile_bounds = False

    def _choose_element(self) -> np.dtype:
        return self._element

    def _reset_filter(self) -> None:
        super()._reset_filter()
        points, row_filter = self._points, self._filter
        quantized_row_bytes = row_filter.depth * row_filter.element.itemsize + 8
        row_bytes = quantized_row_bytes + WORKSPACE_ROW_BYTES + 4 * self._k // TILE
        is_small = points.n_rows * row_bytes < MIN_CHECKED_BYTES
        free_bytes = 4 * MIN_CHECKED_BYTES if is_small else self._backend.get_free_bytes()
        # Labels are exact, so they cannot depend on the slab size, which follows free memory.
        slab_size = max(free_bytes // (4 * row_bytes), TILE)
        # Larger slabs benefit only the bounds, and no memory budget covers their temporaries.
        if self._bound_gaps is None or points.workspace_bytes < np.inf:
            slab_size = min(slab_size, row_filter.choose_slab_size(row_bytes - quantized_row_bytes))
        self._slabs = [Slab(rows) for rows in split_range(points.n_rows, slab_size)]
        self._budget_bytes = (
            0 if self._bound_gaps is None else min(points.workspace_bytes, free_bytes / 2)
        )
        self._has_tile_bounds = False
        for slab in self._slabs:
            if self._reserve_bytes(len(slab) * quantized_row_bytes):
                slab.quantized = row_filter.quantize(points.values[slab.rows])

    def _reserve_bytes(self, byte_count: int) -> bool:
        if fits := byte_count <= self._budget_bytes:
            self._budget_bytes -= byte_count
        return fits

    def _choose_batch_size(self) -> int:
        return max(ASSIGNMENTS_BEFORE_SORT - self._assignment_count, 0) or BATCH_ITERATIONS

    def _has_many_overflows(self) -> bool:
        """Check the assignments since the last call."""
        if (total_count := self._host_overflow_count) is None:
            total_count = int(self._overflow_count[0])  # the host synchronizes
        overflow_count = total_count - self._checked_overflow_count
        row_count = self._points.n_rows * (self._assignment_count - self._checked_assignment_count)
        self._checked_overflow_count = total_count
        self._checked_assignment_count = self._assignment_count
        return self._filter.is_too_coarse(overflow_count, row_count)

    def _adapt(self, remaining_count: float) -> None:
        if self._bound_gaps is None or self._assignment_count == 0:
            return
        if self._has_many_overflows():
            self._element = FLOAT32
            self._slabs.clear()
            self._bound_gaps.fill(0)
            self._reset_filter()
        elif (
            not self._has_tile_bounds
            and self._assignment_count >= ASSIGNMENTS_BEFORE_SORT
            and max(remaining_count, self._assignment_count) >= MIN_TILE_BOUND_ITERATIONS
            and self._k >= MIN_TILE_BOUND_CENTERS
            and self._points.size * self._k >= MIN_TILE_BOUND_WORK
        ):
            self._start_tile_bounds()

    def _start_tile_bounds(self) -> None:
        xp, self._has_tile_bounds = self._backend.xp, True
        center_keys = _compute_spatial_keys(xp, self._previous_centers - self._points.origin)
        for slab in self._slabs:
            tile_count = -(-len(slab) // TILE)
            if self._reserve_bytes(4 * (len(slab) + tile_count * self._k)):
                keys = center_keys[self._labels[slab.rows]]
                order = xp.argsort(keys, kind="stable").astype(np.int32)
                bounds = xp.zeros((tile_count, self._k), np.float32)
                slab.tiles = TileBounds(order, bounds, itertools.count())

    def _plan_assignment(self, centers: Array, status: Array | None) -> list[Launch]:
        backend, xp, k = self._backend, self._backend.xp, self._k
        if self._assignment_count == 0:
            self._start_filter(centers)
        counters = xp.empty((len(self._slabs), 2), np.int32)
        columns, launches = self._plan_quantization(centers, status, counters)
        # The slabs run one after another, and share their temporaries.
        row_filter, max_row_count = self._filter, len(self._slabs[0])
        tie_rows, candidate_counts = (xp.empty(max_row_count, np.int32) for _ in range(2))
        thresholds = xp.empty(max_row_count, np.float32)
        candidates = xp.empty((max_row_count, MAX_CANDIDATES), np.int32)
        scratch_rows = row_filter.allocate(
            max(len(slab) * (slab.quantized is None) for slab in self._slabs)
        )
        work_list = xp.empty(max(map(self._count_work_items, self._slabs)), np.int32)

        for slab, slab_counters in zip(self._slabs, counters, strict=True):
            values, labels = self._points.values[slab.rows], self._labels[slab.rows]
            active_count, tie_count = slab_counters[:1], slab_counters[1:]
            quantized = slab.quantized or scratch_rows
            if slab.quantized is None:
                launches.append(row_filter.bind_quantize(values, None, quantized, False))
            arguments = (
                *quantized, len(slab), columns.elements, columns.norms, k, row_filter.depth,
                row_filter.params, labels, tie_rows, tie_count, candidate_counts, thresholds,
            )  # fmt: skip
            if slab.tiles is None:
                active = self._plan_active_rows(
                    slab.rows, status, work_list, active_count, launches
                )
                kernel = row_filter.get_kernel("assignment/tiled.cu", "assign_rows")
                launches.append(
                    kernel.bind(row_filter.count_threads(len(slab)), *arguments, *active)
                )
            else:
                launches += self._plan_tiles(slab.tiles, labels, status, work_list, arguments)
            launches.append(
                row_filter.bind_candidates(
                    quantized, tie_rows, tie_count, columns, k, thresholds, candidate_counts,
                    candidates, self._overflow_count,
                )
            )  # fmt: skip
            kernel = backend.kernels(
                "neighbors/refinement.cu",
                "refine_candidates",
                VALUE=values.dtype,
                OTHER=centers.dtype,
                LANE_SLOTS=1,
            )
            launches.append(
                kernel.bind(
                    min(WARP_SIZE * len(slab), backend.resident_threads), values, tie_rows,
                    tie_count, centers, *centers.shape, MAX_CANDIDATES, candidate_counts,
                    candidates, labels,
                )
            )  # fmt: skip
        return launches

    def _count_work_items(self, slab: Slab) -> int:
        """Return the length of the slab's list of active rows, or of expired centers."""
        if slab.tiles is not None:
            return int(slab.tiles.bounds.size + len(slab.tiles.bounds))
        return 0 if self._bound_gaps is None else len(slab)

    def _plan_tiles(
        self, tiles: TileBounds, labels: Array, status: Array | None, work_list: Array,
        arguments: tuple[object, ...],
    ) -> list[Launch]:  # fmt: skip
        tile_count, k = tiles.bounds.shape
        expired_counts, expired = work_list[:tile_count], work_list[tile_count:]
        expire = self._backend.kernels("assignment/bounds.cu", "list_expired_centers").bind(
            WARP_SIZE * tile_count, status, labels, tiles.order, len(labels), self._center_shifts,
            k, tiles.bounds, expired, expired_counts,
        )  # fmt: skip
        renew_some, renew_all = (
            self._filter.get_kernel("assignment/tiled.cu", "assign_tiles").bind(
                TILE_THREADS * tile_count, *arguments, tiles.order, expired, expired_counts,
                max_renewed_count, tiles.bounds,
            )
            for max_renewed_count in (int(MAX_RENEWED_FRACTION * k), k)
        )  # fmt: skip

        def assign() -> None:
            (renew_some if next(tiles.launch_counter) % RENEWAL_PERIOD else renew_all)()

        return [expire, assign]
