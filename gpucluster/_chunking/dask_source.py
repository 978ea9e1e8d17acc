"""Dask arrays and data frames as chunks that stay on their workers."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from gpucluster._backends.pytorch import DeviceLike
from gpucluster._chunking.array_source import get_header, load_weights
from gpucluster._kmeans.chunked.chunk import Chunk
from gpucluster._kmeans.chunked.dataset import sum_results
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.model import ChunkMetric, Metric, make_dataset
from gpucluster._kmeans.spherical import SphericalScale
from gpucluster._memory.input_source import (
    count_dask_workers,
    get_frame_dtype,
    is_dask_collection,
)
from gpucluster._validation.arrays import to_host_array, validate_weight_shape
from gpucluster._validation.device_context import enter_device_context
from gpucluster._validation.finiteness import offset_error_rows
from gpucluster._validation.frames import validate_numeric_columns

# The arity of the tree reduction on the workers, so that the client receives only one sum.
FAN_IN = 16


def to_row_blocks(X: Any) -> Any:
    """Return a Dask array or data frame as an array whose blocks span all columns."""
    if hasattr(type(X), "to_dask_array") and X.ndim == 2:
        header = get_header(X)
        validate_numeric_columns(header, "X")
        X = X.astype(get_frame_dtype(header)).to_dask_array()
    is_array = hasattr(type(X), "numblocks")
    if not (is_array and X.ndim == 2 and X.shape[1] > 0):
        description = f"has shape {X.shape}" if is_array else f"is a {type(X).__name__}"
        raise ValueError(
            f"X {description}. Pass a 2D Dask array or data frame, with a known number of columns "
            "(see compute_chunk_sizes)."
        )
    return X.rechunk({1: -1}) if X.numblocks[1] > 1 else X


def _resolve_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape[0]) else array


def _align_weights(X: Any, weights: Any) -> tuple[Any, list[Any]]:
    """Return `X`, and the weights of each of its blocks."""
    if weights is None or np.isscalar(weights):
        return X, [weights] * X.numblocks[0]
    X = _resolve_sizes(X)
    weights = weights.to_dask_array() if hasattr(weights, "to_dask_array") else weights
    if not is_dask_collection(weights):
        weights = sys.modules["dask.array"].from_array(load_weights(weights))
    weights = _resolve_sizes(weights)
    validate_weight_shape(weights, X.shape[0])
    return X, list(weights.rechunk(X.chunks[:1]).to_delayed())


class _BlockChunk(Chunk):
    def __init__(
        self, values: Any, weights: Any, index: int, first_row: float, metric: ChunkMetric,
        device: DeviceLike, workspace_bytes: float,
    ) -> None:  # fmt: skip
        super().__init__(index, workspace_bytes)
        self._arguments = (values, weights, index, first_row, metric, device, workspace_bytes)

    @contextmanager
    def open_reader(self) -> Iterator[Callable[[], WeightedDataset | None]]:
        values, weights, index, first_row, metric, device, _ = self._arguments
        is_empty = values.shape[0] == 0
        with enter_device_context(device, values) as context, offset_error_rows(first_row, index):
            yield lambda: None if is_empty else make_dataset(context, metric, values, weights)

    def copy_with_scale(self, scale: SphericalScale) -> "_BlockChunk":
        values, weights, index, first_row, _, device, workspace_bytes = self._arguments
        return _BlockChunk(values, weights, index, first_row, scale, device, workspace_bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _BlockChunk, self._arguments  # without the cache

    def __sizeof__(self) -> int:
        """Report the block's size, so that the scheduler moves the tasks and not the rows."""
        return int(sys.modules["dask.sizeof"].sizeof(self._arguments[0]))


class _Opaque:
    """A wrapper that keeps Dask from traversing its values."""

    def __init__(self, *values: Any) -> None:
        self.values = values


def _broadcast_values(*values: Any) -> Any:
    """Return a delayed `_Opaque` that each worker receives once, for any number of tasks."""
    return sys.modules["dask"].delayed(_Opaque(*values), traverse=False, pure=False)


def _run_task(chunk: _BlockChunk, request: _Opaque) -> Any:
    return chunk.run_task(*request.values)


def _combine_results(request: _Opaque, *results: Any) -> Any:
    combine, device, argument = request.values
    with enter_device_context(device, np.empty(0)) as context:
        return combine(context, [result for result in results if result is not None], argument)


class DaskExecutor:
    """A `ChunkExecutor` over persisted blocks. Dask rebuilds those of a lost worker."""

    gathers_labels = False

    def __init__(
        self, X: Any, weights: Any, metric: Metric, device: DeviceLike, memory_limit: float | None
    ) -> None:
        self._dask = dask = sys.modules["dask"]
        self._device = device
        X, weights = _align_weights(X, weights)
        workspace_bytes = np.inf
        if memory_limit is not None:
            workspace_bytes = memory_limit * max(count_dask_workers(), 1) / len(weights)
        first_rows = list(accumulate(X.chunks[0], initial=0))
        make_chunk = dask.delayed(_BlockChunk, pure=False)
        self._chunks = dask.persist(
            *(
                make_chunk(block, weights[i], i, first_rows[i], metric, device, workspace_bytes)
                for i, block in enumerate(X.to_delayed().ravel())
            )
        )

    def set_spherical_scale(self, scale: SphericalScale) -> None:
        copy_chunk = self._dask.delayed(partial(_BlockChunk.copy_with_scale, scale=scale))
        self._chunks = self._dask.persist(*map(copy_chunk, self._chunks))

    def _delay_task(self, task: Callable[..., Any], arguments: tuple[Any, ...]) -> list[Any]:
        request = _broadcast_values(task, *arguments)
        return [self._dask.delayed(_run_task, pure=False)(chunk, request) for chunk in self._chunks]

    def map_task(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(self._dask.compute(*self._delay_task(task, arguments)))

    def sum_task(self, task: Callable[..., Any], *arguments: Any) -> Any:
        results = self._delay_task(task, arguments)
        add = self._dask.delayed(sum_results, pure=False)
        while len(results) > 1:
            results = [add(*results[i : i + FAN_IN]) for i in range(0, len(results), FAN_IN)]
        return results[0].compute()

    def shuffle_task(
        self, task: Callable[..., Any], combine: Callable[..., Any], requests: list[Any]
    ) -> list[Any]:
        combine_results = self._dask.delayed(_combine_results, pure=False)
        combined = (
            combine_results(
                _broadcast_values(combine, self._device, request),
                *self._delay_task(task, (request,)),
            )
            for request in requests
        )
        return list(self._dask.compute(*combined))


def _apply_to_block(block: Any, request: _Opaque, block_id: Any = None) -> Any:
    function, meta, n_features = request.values
    if block.shape[0] == 0:
        return meta
    if block.shape[1:] != (n_features,):
        raise ValueError(
            f"Block {block_id[0]} of X has shape {block.shape}, but the Dask array declares "
            f"{n_features} features. Correct its chunks."
        )
    with offset_error_rows(np.nan, block_id[0]):
        return to_host_array(function(block))


def map_blocks(
    X: Any, function: Callable[[Any], Any], meta: np.ndarray, block_sizes: list[int] | None
) -> Any:
    """Apply `function` lazily to each block. `meta` is its result for no rows.

    `block_sizes` replaces the row counts of the blocks, if Dask does not know them.
    """
    row_chunks = tuple(block_sizes) if block_sizes and np.isnan(X.shape[0]) else X.chunks[0]
    return X.map_blocks(
        _apply_to_block,
        _broadcast_values(function, meta, X.shape[1]),
        meta=meta,
        drop_axis=[1] if meta.ndim == 1 else [],
        chunks=(row_chunks, *((size,) for size in meta.shape[1:])),
    )
