"""Opening an input as a `ChunkedDataset`, streamed or on Dask workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from gpucluster._backends.borrowing import synchronize_borrowed
from gpucluster._backends.primitives.distances import DISTANCE_SAMPLE_SIZE, sample_distances
from gpucluster._backends.selection import CPU, select_backend
from gpucluster._chunking.array_source import get_header
from gpucluster._chunking.dask_source import DaskExecutor, to_row_blocks
from gpucluster._chunking.streaming import StreamingExecutor
from gpucluster._kmeans.chunked.chunk import Chunk
from gpucluster._kmeans.chunked.dataset import ChunkedDataset, ChunkExecutor
from gpucluster._kmeans.model import ChunkMetric, Metric
from gpucluster._kmeans.spherical import choose_spherical_scale
from gpucluster._memory.estimates import validate_center_memory, validate_output_memory
from gpucluster._memory.planner import ExecutionPlan
from gpucluster._validation.arrays import validate_features
from gpucluster._validation.device_context import (
    MIN_MAGNITUDE,
    DeviceContext,
    make_weight_range_error,
    validate_no_underflow,
)


@contextmanager
def open_chunked_dataset(
    plan: ExecutionPlan,
    estimator: Any,
    sample_weight: Any = None,
    metric: Metric = "euclidean",
    n_clusters: int = 0,
    reset: bool = True,
) -> Iterator[tuple[DeviceContext, ChunkedDataset]]:
    """Validate the input in one pass, and yield it with the context of the centers and samples.

    `reset` marks a fit, which records the features in `estimator`. Otherwise they are validated.
    """
    source, budget = plan.source, plan.budget
    backend = CPU if budget is None else select_backend(plan.device).backend
    if source.is_dask:
        source = replace(source, data=to_row_blocks(source.data))
    validate_features(estimator, get_header(plan.source.data), reset)
    with backend.activate(), synchronize_borrowed(backend):
        executor: ChunkExecutor
        if budget is None:
            executor = DaskExecutor(
                source.data, sample_weight, metric, plan.device, plan.memory_limit
            )
        else:
            if reset:
                validate_output_memory(source.data, None)
                validate_center_memory(backend, n_clusters, source.data.shape[1])
            executor = StreamingExecutor(backend, source, sample_weight, metric, budget, n_clusters)
        context = DeviceContext(backend, CPU)
        sample_metric = _share_spherical_scale(executor) if reset and metric == "cosine" else metric
        dataset = ChunkedDataset(executor, context, sample_metric)
        if dataset.n_rows == 0:
            raise ValueError("X has no rows. Pass at least one.")
        if reset and dataset.total_weight > 0:
            _validate_scale(dataset)
        yield context, dataset


def _share_spherical_scale(executor: ChunkExecutor) -> ChunkMetric:
    """Give every chunk the scale of an in-memory fit, and return that of rows taken from them."""
    if not (statistics := list(filter(None, executor.map_task(Chunk.get_norm_statistics)))):
        return "cosine"
    executor.set_spherical_scale(scale := choose_spherical_scale(*statistics))
    return scale._replace(needs_normalization=False)


def _validate_scale(dataset: ChunkedDataset) -> None:
    """Reject rows or weights that are all near underflow, which no single chunk can detect."""
    if dataset.total_weight < MIN_MAGNITUDE:
        raise make_weight_range_error(dataset.total_weight)

    def sample_squared_distances() -> np.ndarray:
        sample = dataset.draw_sample(DISTANCE_SAMPLE_SIZE, np.random.default_rng(0))
        points = dataset.make_dataset(sample.values, None).points
        return points.backend.to_host(sample_distances(points))

    validate_no_underflow(dataset.ranges, sample_squared_distances)
