"""Streaming the chunks of a host or disk array through one device, with double buffering."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend, split_range
from gpucluster._chunking.array_source import make_sliceable_weights, read_rows, read_slice
from gpucluster._kmeans.chunked.chunk import Chunk
from gpucluster._kmeans.chunked.dataset import sum_results
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.model import Metric, make_dataset
from gpucluster._kmeans.spherical import SphericalScale
from gpucluster._memory.input_source import InputSource
from gpucluster._memory.planner import ChunkAllocation, allocate_chunk_memory, choose_chunk_rows
from gpucluster._validation.device_context import DeviceContext
from gpucluster._validation.finiteness import offset_error_rows


class _StreamedChunk(Chunk):
    """`buffer` holds the rows while a task runs. Unless resident, other chunks share it."""

    def __init__(
        self,
        index: int,
        allocation: ChunkAllocation,
        rows: slice,
        buffer: Array,
        load_dataset: Callable[[Array, slice, SphericalScale | None], WeightedDataset],
        is_loaded: bool,
    ) -> None:
        super().__init__(index, allocation.workspace_bytes)
        self.rows, self.buffer, self._load_dataset = rows, buffer, load_dataset
        self.is_resident, self.is_loaded = allocation.is_resident, is_loaded
        self.scale: SphericalScale | None = None

    def _get_dataset(self) -> WeightedDataset:
        dataset = self._load_dataset(self.buffer, self.rows, self.scale)
        if dataset.points.values is not self.buffer:
            self._workspace_bytes = None  # the budget does not cover caching a normalized copy
        return dataset

    @contextmanager
    def open_reader(self) -> Iterator[Callable[[], WeightedDataset]]:
        with offset_error_rows(self.rows.start):
            yield self._get_dataset


class StreamingExecutor:
    """A `ChunkExecutor` whose thread reads the next chunk while the device processes one."""

    gathers_labels = True

    def __init__(
        self, backend: Backend, source: InputSource, sample_weight: Any, metric: Metric,
        budget: float, n_clusters: int,
    ) -> None:  # fmt: skip
        self._backend, self._source = backend, source
        layout, n_features = source.get_layout(backend), source.data.shape[1]
        weights = make_sliceable_weights(sample_weight, layout.n_rows)
        slices = split_range(layout.n_rows, choose_chunk_rows(layout, budget))
        sizes = [rows.stop - rows.start for rows in slices]
        is_weighted = weights is not None or metric == "cosine"  # which weights by inverse norms
        allocations = allocate_chunk_memory(
            layout, sizes, budget, n_clusters * n_features, is_weighted
        )

        context = DeviceContext(backend, backend)

        def load_dataset(
            buffer: Array, rows: slice, scale: SphericalScale | None
        ) -> WeightedDataset:
            chunk_weights = None if weights is None else read_slice(weights, rows, "sample_weight")
            return make_dataset(context, scale or metric, buffer, chunk_weights)

        if layout.is_zero_copy:
            buffers = [read_rows(source, rows) for rows in slices]
        else:
            buffers = _allocate_buffers(backend, allocations, n_features, layout.dtype)
            self._upload = backend.make_uploader(buffers[0].shape, buffers[0].dtype)
        self._chunks = [
            _StreamedChunk(i, allocations[i], rows, buffers[i], load_dataset, layout.is_zero_copy)
            for i, rows in enumerate(slices)
        ]

    def set_spherical_scale(self, scale: SphericalScale) -> None:
        for chunk in self._chunks:
            chunk.scale = scale
            chunk.clear_cache()

    def _load_chunk(self, chunk: _StreamedChunk) -> None:
        self._upload(chunk.buffer, np.asarray(read_rows(self._source, chunk.rows)))
        chunk.is_loaded = chunk.is_resident

    def _generate_results(self, task: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
        unloaded = iter([chunk for chunk in self._chunks if not chunk.is_loaded])
        pending_loads: dict[int, Callable[[], None]] = {}
        with ThreadPoolExecutor(1, "gpucluster-reader") as reader:

            def prefetch_next() -> None:
                if (chunk := next(unloaded, None)) is not None:
                    self._backend.synchronize()  # queued kernels may still read its buffer
                    try:
                        pending_loads[chunk.index] = reader.submit(self._load_chunk, chunk).result
                    except RuntimeError:  # pools reject work after the main thread has ended
                        pending_loads[chunk.index] = partial(self._load_chunk, chunk)

            prefetch_next()
            for chunk in self._chunks:
                if chunk.index in pending_loads:
                    pending_loads.pop(chunk.index)()
                    prefetch_next()
                yield chunk.run_task(task, *arguments)

    def map_task(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        return list(self._generate_results(task, *arguments))

    def sum_task(self, task: Callable[..., Any], *arguments: Any) -> Any:
        return reduce(sum_results, self._generate_results(task, *arguments))

    def shuffle_task(
        self, task: Callable[..., Any], combine: Callable[..., Any], requests: list[Any]
    ) -> list[Any]:
        context = DeviceContext(self._backend, self._backend.host)
        return [combine(context, self.map_task(task, request), request) for request in requests]


def _allocate_buffers(
    backend: Backend, allocations: list[ChunkAllocation], n_features: int, dtype: np.dtype
) -> list[Array]:
    """Give each resident chunk its own buffer. The others alternate between two."""
    shared = [backend.xp.empty((allocations[0].n_rows, n_features), dtype) for _ in range(2)]
    buffers = []
    for allocation in allocations:
        if allocation.is_resident:
            buffers.append(backend.xp.empty((allocation.n_rows, n_features), dtype))
        else:
            buffers.append(shared[0][: allocation.n_rows])
            shared.reverse()
    return buffers
