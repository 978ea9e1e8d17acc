"""Nearest centers within each problem, in three launches for the whole batch."""

from functools import partial
from typing import cast

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.cuda.kernels.dense.quantization import (
    MAX_FEATURES,
    TILE,
    TILE_THREADS,
    LowPrecisionFilter,
    configure_tiles,
    get_fastest_element,
)
from gpucluster._backends.cuda.launch import WARP_SIZE
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.batch import BatchLayout, estimate_origins, to_offsets


def supports_assigner(points: Points, *_: object) -> bool:
    return points.n_features <= MAX_FEATURES


class TiledBatchAssigner:
    """Keeps a low-precision copy of the rows, sorted by problem. See batch/tiles.cuh."""

    def __init__(self, points: Points, layout: BatchLayout, repeated: bool) -> None:
        backend, values = cast(CudaBackend, points.backend), points.values
        xp, element, (n, d) = backend.xp, get_fastest_element(backend), values.shape
        self._points, self._order, self._stamp = points, layout.order, 0
        get_kernel = partial(
            backend.kernels, "batch/quantization.cu", VALUE=values.dtype, ELEMENT=element
        )
        macros = configure_tiles(backend.architecture, element) | {"VALUE": values.dtype}
        self._quantize_centers = get_kernel("quantize_batch_centers")
        self._assign_rows = backend.kernels("batch/assignment.cu", "assign_batch_rows", **macros)
        self._refine_ties = backend.kernels("batch/assignment.cu", "refine_batch_ties", **macros)

        tile_counts = -(-np.diff(layout.offsets) // TILE)
        problems = np.arange(len(tile_counts), dtype=np.int32)
        segments = np.stack([layout.offsets, layout.center_offsets, to_offsets(tile_counts)], 1)
        self._tiles = (
            xp.asarray(segments.astype(np.int32)),
            xp.asarray(problems.repeat(tile_counts)),
        )
        self._slot_problems = xp.asarray(problems.repeat(layout.cluster_counts + 1))
        self._thread_count = TILE_THREADS * int(tile_counts.sum())

        # The kernels choose each problem's scale, so the filter's own is not used.
        row_filter = LowPrecisionFilter(points, 1.0, element)
        self._depth, self._params = row_filter.depth, xp.tile(row_filter.params, len(problems))
        self._rows, self._centers = map(row_filter.allocate, (n, len(self._slot_problems)))
        exponents, self._overflow_stamps, tie_counts = xp.zeros((3, len(problems)), np.int32)
        self._ties = tie_counts, xp.empty(n, np.int32), xp.empty(n, np.float32)
        self._labels = xp.zeros(n, np.int32)
        self._scaling = d, estimate_origins(points, layout), exponents
        arguments = self._thread_count, *self._tiles, values, layout.order, *self._scaling
        get_kernel("measure_problems")(*arguments)
        get_kernel("quantize_batch_rows")(*arguments, self._depth, *self._rows)

    def __call__(self, centers: Array, is_active: np.ndarray) -> Array:
        xp, slot_count = self._points.backend.xp, len(self._slot_problems)
        centers, self._stamp = xp.ascontiguousarray(centers), self._stamp + 1
        overflows = self._overflow_stamps, self._stamp
        self._quantize_centers(
            WARP_SIZE * slot_count, self._tiles[0], self._slot_problems, slot_count, centers,
            *self._scaling, self._depth, *self._centers, self._params, self._ties[0], *overflows,
        )  # fmt: skip
        arguments = (
            self._thread_count, *self._tiles, self._rows.elements, self._centers.elements,
            self._centers.norms, self._depth, *self._ties, self._order, self._labels,
        )  # fmt: skip
        self._assign_rows(
            *arguments, xp.asarray(is_active.view(np.uint8)), self._rows.norms, self._rows.errors,
            self._params, *overflows,
        )  # fmt: skip
        self._refine_ties(*arguments, self._points.values, centers, centers.shape[1])
        return self._labels
