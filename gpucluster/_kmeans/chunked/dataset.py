"""A dataset in chunks, and its state during a Lloyd run.

All chunks split their sums into the same limbs, which add without rounding. The centers are
therefore independent of the chunk boundaries, and equal to those of an in-memory fit.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse

from gpucluster._backends.base import Array
from gpucluster._backends.points import ColumnRanges
from gpucluster._backends.primitives.cluster_sums import (
    compute_split_constants,
    update_cluster_sums,
)
from gpucluster._kmeans.chunked.chunk import (
    Chunk,
    ChunkStatistics,
    CoresetRequest,
    Distribution,
    IterationRequest,
    WeightedSample,
)
from gpucluster._kmeans.dataset import ClusterMeans, KMeansResult, WeightedDataset
from gpucluster._kmeans.lloyd_state import IterationResult, LloydState, summarize_iteration
from gpucluster._kmeans.model import ChunkMetric, make_dataset
from gpucluster._kmeans.sampling import round_sums, to_mass_offsets
from gpucluster._kmeans.spherical import SphericalScale
from gpucluster._linalg.indexing import draw_stratified_quantiles
from gpucluster._validation.device_context import DeviceContext


class ChunkExecutor(Protocol):
    """Runs a task of `Chunk` on every chunk. An empty chunk returns None."""

    gathers_labels: bool

    def set_spherical_scale(self, scale: SphericalScale) -> None:
        """Make all later tasks load their chunks at `scale`."""

    def map_task(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        """Return the results in chunk order."""

    def sum_task(self, task: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
        """Reduce the results with `sum_results`, without holding them all."""

    def shuffle_task(
        self, task: Callable[..., Any], combine: Callable[..., Any], requests: list[Any]
    ) -> list[Any]:
        """Return `combine(context, results, request)` for each request, computed on any device.

        `results` are those of `map_task(task, request)`, without the empty chunks.
        """


def sum_results(*results: tuple[Any, ...] | None) -> tuple[Any, ...] | None:
    """Add tuples elementwise, skipping None."""
    present = [result for result in results if result is not None]
    return tuple(sum(terms[1:], terms[0]) for terms in zip(*present, strict=True)) or None


@dataclass(frozen=True)
class ChunkedKMeansResult(KMeansResult):
    """`labels` is on the host, or empty if the executor leaves them. `distances` is empty."""

    zero_row_weight: float
    n_distinct_labels: int


class SampleLoader(NamedTuple):
    """What any device needs to load rows that were taken from the chunks."""

    metric: ChunkMetric
    ranges: ColumnRanges

    def upload_rows(
        self, context: DeviceContext, values: Any, weights: np.ndarray | None
    ) -> WeightedDataset:
        """Return the dataset that `take_sample` gives for the same rows in memory."""
        sample = make_dataset(context, self.metric, values, None)
        sample = replace(sample, points=replace(sample.points, ranges=self.ranges))
        return sample.subset(slice(None), None if weights is None else sample.xp.asarray(weights))


class ChunkedDataset:
    """Implements `SampledRows` and `LloydSource`. `context` is that of the centers and samples."""

    def __init__(
        self, executor: ChunkExecutor, context: DeviceContext, metric: ChunkMetric
    ) -> None:
        self.executor, self._context, self._metric = executor, context, metric
        self.make_dataset = partial(make_dataset, context, metric)
        results = executor.map_task(Chunk.compute_statistics)
        self.sizes = [0 if result is None else result.n_rows for result in results]
        self.statistics: list[ChunkStatistics] = list(filter(None, results))
        self.n_rows = sum(self.sizes)
        n_values = sum(chunk.n_values for chunk in self.statistics)
        self.row_size = max(-(-n_values // max(self.n_rows, 1)), 1)
        self.is_weighted = any(chunk.is_weighted for chunk in self.statistics)
        self.total_weight = sum(chunk.total_weight for chunk in self.statistics)
        self.result_dtype = np.result_type(np.float32, *(chunk.dtype for chunk in self.statistics))

    @cached_property
    def ranges(self) -> ColumnRanges:
        return _merge_ranges([chunk.ranges for chunk in self.statistics])

    @property
    def sample_loader(self) -> SampleLoader:
        return SampleLoader(self._metric, self.ranges)

    @property
    def row_bytes(self) -> int:
        return len(self.ranges.largest) * self.result_dtype.itemsize

    @cached_property
    def prototype(self) -> WeightedDataset:
        """A one-row dataset with the metric, the dtype and the column ranges of the whole."""
        return self._upload_sample(np.ones((1, len(self.ranges.largest)), self.result_dtype), None)

    @cached_property
    def split_constants(self) -> np.ndarray:
        """Those of an in-memory dataset of all rows."""
        factor_ranges = [chunk.factor_ranges for chunk in self.statistics if chunk.factor_ranges]
        dtype = np.result_type(*(chunk.dtype for chunk in self.statistics))
        merged_ranges = _merge_ranges(factor_ranges) if factor_ranges else None
        return compute_split_constants(self.ranges, dtype, self.n_rows, merged_ranges)

    def draw_sample(
        self,
        size: int,
        rng: np.random.Generator,
        centers: Array | None = None,
        min_ratio: float = 0,
    ) -> WeightedSample:
        """Return host rows: a coreset if host `centers` are given, else a sample by weight.

        A dataset of at most `size` rows is returned whole.
        """
        if size >= self.n_rows:
            return self._take_rows(np.arange(self.n_rows))
        quantiles = draw_stratified_quantiles(size, rng)
        if centers is not None:
            request = CoresetRequest(uuid.uuid4().hex, centers, np.empty(0), min_ratio)
            (terms,) = self.executor.sum_task(Chunk.sum_coreset_terms, request)
            return self._draw_rows(request._replace(terms=terms), quantiles)
        if not self.is_weighted:
            return self._take_rows((quantiles * self.n_rows).astype(np.int64))
        total_weight = round_sums(self.prototype.backend.host, np.array(self.total_weight))
        return self._draw_rows(float(total_weight), quantiles)._replace(weights=np.ones(size))

    def _take_rows(self, rows: np.ndarray) -> WeightedSample:
        local_rows = _split_offsets(rows, self.sizes)
        return _stack_samples(self.executor.map_task(Chunk.take_rows, local_rows))

    def _draw_rows(self, distribution: Distribution, quantiles: np.ndarray) -> WeightedSample:
        masses = [mass or 0 for mass in self.executor.map_task(Chunk.sum_masses, distribution)]
        offsets = to_mass_offsets(self.prototype.backend.host, quantiles, np.array(sum(masses)))
        local_offsets = _split_offsets(offsets, masses)
        return _stack_samples(self.executor.map_task(Chunk.draw_rows, distribution, local_offsets))

    def _upload_sample(self, values: Any, weights: np.ndarray | None) -> WeightedDataset:
        return self.sample_loader.upload_rows(self._context, values, weights)

    def load_all_rows(self) -> WeightedDataset:
        values, weights = self._take_rows(np.arange(self.n_rows))
        return self._upload_sample(values, weights if self.is_weighted else None)

    def sample_by_weight(self, size: int, rng: np.random.Generator) -> WeightedDataset:
        return self._upload_sample(self.draw_sample(size, rng).values, None)

    def sample_coreset(
        self, centers: Array, size: int, rng: np.random.Generator, min_ratio: float
    ) -> WeightedDataset:
        centers = self.prototype.backend.to_host(centers)
        return self._upload_sample(*self.draw_sample(size, rng, centers, min_ratio))

    def compute_public_inertia(self, centers: np.ndarray) -> float:
        task, centers = Chunk.compute_public_inertia, centers.astype(np.float64)
        return sum(filter(None, self.executor.map_task(task, centers)))

    def make_lloyd_state(self, k: int) -> LloydState:
        return ChunkedLloydState(self, k)


class ChunkedLloydState:
    """The `LloydState` of a `ChunkedDataset`. It holds the sums, and the chunks the labels."""

    def __init__(self, dataset: ChunkedDataset, k: int) -> None:
        self._executor, self._make_dataset = dataset.executor, dataset.make_dataset
        self.total_weight, ranges = dataset.total_weight, dataset.ranges
        self.dataset, constants = replace(dataset.prototype), dataset.split_constants
        self._request = IterationRequest(
            uuid.uuid4().hex, 0, np.empty(0), np.empty(0), ranges, constants
        )
        self._sums = self._relocated_sums = self.dataset.xp.zeros((k, *constants.shape))

    def _advance_request(self, centers: Array) -> IterationRequest:
        self._request = self._request._replace(
            iteration=self._request.iteration + 1,
            centers=self.dataset.backend.to_host(centers),
            previous_centers=self._request.centers,
        )
        return self._request

    def run_iteration(self, centers: Array, max_shift: float, max_fused: int) -> IterationResult:
        moved, delta = self._executor.sum_task(Chunk.run_iteration, self._advance_request(centers))
        self._sums = self._relocated_sums = self._sums + self.dataset.xp.asarray(delta)
        means = self.compute_means(centers)
        return summarize_iteration(self.dataset.backend, centers, means, moved)

    def compute_means(self, centers: Array) -> ClusterMeans:
        return self.dataset.compute_means(self._relocated_sums, centers)

    def relocate_empty_clusters(self, centers: Array, weights: Array) -> int:
        """Move the farthest rows in this iteration's sums only. Chunks follow in the next."""
        xp = self.dataset.xp
        empty = np.flatnonzero(self.dataset.backend.to_host(weights) == 0).astype(np.int32)
        results = self._executor.map_task(Chunk.find_farthest, self._request, len(empty))
        candidates = list(filter(None, results))
        distances, labels, values, row_weights = map(stack_rows, zip(*candidates, strict=True))
        farthest = np.argsort(-distances, kind="stable")[: len(empty)]
        self._relocated_sums = sums = self._sums.copy()
        if len(farthest):
            moved = self._make_dataset(values[farthest], row_weights[farthest])
            old_labels, new_labels = map(xp.asarray, (labels[farthest], empty[: len(farthest)]))
            constants = xp.asarray(self._request.split_constants)
            update_cluster_sums(
                moved.points, moved.factors, constants, old_labels, new_labels, sums
            )
        return len(farthest)

    def compute_inertia(self, centers: Array) -> float:
        centers = self.dataset.backend.to_host(centers)
        results = self._executor.map_task(Chunk.compute_inertia, self._request, centers)
        return sum(filter(None, results))

    def finalize(self, centers: Array, n_iter: int) -> ChunkedKMeansResult:
        request, with_labels = self._advance_request(centers), self._executor.gathers_labels
        results = self._executor.map_task(Chunk.finish_run, request, with_labels)
        inertias, zero_row_weights, is_used, labels = zip(*filter(None, results), strict=True)
        return ChunkedKMeansResult(
            centers=centers,
            labels=np.concatenate(labels) if with_labels else np.empty(0, np.int32),
            distances=np.empty(0),
            total_distance=sum(inertias),
            n_iter=n_iter,
            zero_row_weight=sum(zero_row_weights),
            n_distinct_labels=int(np.any(is_used, axis=0).sum()),
        )


def _merge_ranges(ranges: list[ColumnRanges]) -> ColumnRanges:
    largest, smallest = zip(*ranges, strict=True)
    return ColumnRanges(np.max(largest, axis=0), np.min(smallest, axis=0))


def _split_offsets(offsets: np.ndarray, lengths: list[int]) -> list[np.ndarray]:
    """Return the ascending `offsets` that fall in each consecutive range, relative to its start."""
    starts = np.cumsum([0, *lengths[:-1]])
    parts = np.split(offsets, np.searchsorted(offsets, starts[1:]))
    return [part - start for part, start in zip(parts, starts, strict=True)]


def _stack_samples(samples: list[WeightedSample | None]) -> WeightedSample:
    return WeightedSample(*map(stack_rows, zip(*filter(None, samples), strict=True)))


def stack_rows(parts: tuple[Any, ...]) -> Any:
    is_sparse = scipy.sparse.issparse(parts[0])
    return scipy.sparse.vstack(parts, format="csr") if is_sparse else np.concatenate(parts)
