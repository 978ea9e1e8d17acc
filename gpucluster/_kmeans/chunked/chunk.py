"""One chunk of a dataset, and the tasks that run on it. Tasks take and return host values.

A chunk's state is only a cache: every task returns the same result without it, so Dask may rebuild
a chunk on another worker at any time.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.points import ColumnRanges
from gpucluster._backends.primitives.assignment import Assigner
from gpucluster._backends.primitives.cluster_sums import update_cluster_sums
from gpucluster._kmeans.cluster_sums import find_farthest_rows
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.coreset import compute_sensitivity, sum_coreset_terms
from gpucluster._kmeans.sampling import to_masses
from gpucluster._kmeans.spherical import NormStatistics, SphericalDataset


class ChunkStatistics(NamedTuple):
    n_rows: int
    n_values: int
    total_weight: float
    is_weighted: bool
    dtype: np.dtype
    ranges: ColumnRanges
    factor_ranges: ColumnRanges | None
    device_name: str


class WeightedSample(NamedTuple):
    values: Any  # dense or CSR
    weights: np.ndarray


class CoresetRequest(NamedTuple):
    run_id: str
    centers: np.ndarray
    terms: np.ndarray  # `sum_coreset_terms` of all chunks; empty until they are known
    min_ratio: float  # see `compute_sensitivity`


# The distribution of a sample: sensitivity, or else the weights, given their total.
type Distribution = CoresetRequest | float


class ChunkResult(NamedTuple):
    inertia: float
    zero_row_weight: float
    is_label_used: np.ndarray
    labels: np.ndarray | None


class IterationRequest(NamedTuple):
    """Everything that a chunk needs to compute, or recompute, one iteration's labels."""

    run_id: str
    iteration: int
    centers: np.ndarray
    previous_centers: np.ndarray  # empty in iteration 1
    ranges: ColumnRanges  # of the whole dataset
    split_constants: np.ndarray


@dataclass
class _Cache:
    dataset: WeightedDataset | None = None
    assigner: Assigner | None = None
    labels: Array | None = None
    run_id: str = ""  # of `assigner` and `labels`
    iteration: int | None = None  # of `labels`
    memoized: dict[str, Any] = field(default_factory=dict)  # at most one entry


class Chunk(ABC):
    def __init__(self, index: int, workspace_bytes: float | None) -> None:
        """`workspace_bytes` is for bounds and working copies. With None, only labels are cached."""
        self.index, self._workspace_bytes, self._cache = index, workspace_bytes, _Cache()

    @abstractmethod
    def open_reader(self) -> AbstractContextManager[Callable[[], WeightedDataset | None]]:
        """Activate the chunk's device, and yield a function that loads it, or None if empty."""

    def clear_cache(self) -> None:
        self._cache = _Cache()

    def run_task[T](self, task: Callable[..., T], *arguments: Any) -> T | None:
        """Return `task(self, dataset, *arguments)` for one of the methods below."""
        with self.open_reader() as read:
            self._cache.dataset = dataset = self._cache.dataset or read()
            try:
                return None if dataset is None else task(self, dataset, *arguments)
            finally:
                if self._workspace_bytes is None:
                    self._cache.dataset = self._cache.assigner = None

    def memoize[T](self, key: str, compute: Callable[[], T]) -> T:
        """Return `compute()`, and cache it until another key or a Lloyd run replaces it."""
        if (value := self._cache.memoized.get(key)) is None:
            self._cache.memoized = {key: (value := compute())}
        return value

    def get_nearest_centers(self, dataset: WeightedDataset, key: str, centers: Array) -> Array:
        return self.memoize(key, lambda: _drop_cache(dataset).assign_labels(centers))

    def compute_statistics(self, dataset: WeightedDataset) -> ChunkStatistics:
        points = dataset.points
        return ChunkStatistics(
            points.n_rows, points.size, dataset.total_weight, dataset.weights is not None,
            points.values.dtype, points.ranges, dataset.factor_ranges, dataset.backend.name,
        )  # fmt: skip

    def get_norm_statistics(self, dataset: SphericalDataset) -> NormStatistics | None:
        return dataset.norm_statistics

    def take_rows(self, dataset: WeightedDataset, rows: list[np.ndarray]) -> WeightedSample:
        """`rows` has the local indices for every chunk."""
        return _download_rows(dataset, dataset.xp.asarray(rows[self.index]))

    def sum_coreset_terms(
        self, dataset: WeightedDataset, request: CoresetRequest
    ) -> tuple[np.ndarray]:
        labels, distances = self._assign_for_coreset(dataset, request)
        terms = sum_coreset_terms(dataset, labels, distances, len(request.centers))
        return (dataset.backend.to_host(terms),)

    def sum_masses(self, dataset: WeightedDataset, distribution: Distribution) -> int:
        return int(self._compute_masses(dataset, distribution)[0].sum())

    def draw_rows(
        self, dataset: WeightedDataset, distribution: Distribution, offsets: list[np.ndarray]
    ) -> WeightedSample:
        """Return the rows at this chunk's `offsets` into its cumulative masses."""
        xp, to_host = dataset.xp, dataset.backend.to_host
        masses, sensitivity = self._compute_masses(dataset, distribution)
        rows = xp.searchsorted(xp.cumsum(masses), xp.asarray(offsets[self.index]), side="right")
        if sensitivity is None:
            return _download_rows(dataset, rows)
        rows, counts = map(xp.asarray, np.unique(to_host(rows), return_counts=True))
        return _download_rows(dataset, rows)._replace(weights=to_host(counts / sensitivity[rows]))

    def _compute_masses(
        self, dataset: WeightedDataset, distribution: Distribution
    ) -> tuple[Array, Array | None]:
        """Return each row's integer mass, and its sensitivity if the sample is a coreset."""
        if not isinstance(distribution, CoresetRequest):
            assert dataset.weights is not None
            return to_masses(dataset.weights / distribution), None
        labels, distances = self._assign_for_coreset(dataset, distribution)
        terms = dataset.xp.asarray(distribution.terms)
        sensitivity = compute_sensitivity(
            dataset.backend, labels, distances, terms, distribution.min_ratio
        )
        return to_masses(dataset.apply_weights(sensitivity)), sensitivity

    def _assign_for_coreset(
        self, dataset: WeightedDataset, request: CoresetRequest
    ) -> tuple[Array, Array]:
        centers = dataset.xp.asarray(request.centers)
        labels = self.get_nearest_centers(dataset, request.run_id, centers)
        return labels, dataset.compute_distances(centers, labels)

    def compute_public_inertia(self, dataset: WeightedDataset, centers: np.ndarray) -> float:
        """Return the inertia in the metric's units, with every row at its nearest center."""
        result = KMeansResult.from_centers(dataset, dataset.xp.asarray(centers))
        return dataset.to_public_inertia(result.inertia)

    def run_iteration(
        self, dataset: WeightedDataset, request: IterationRequest
    ) -> tuple[int, np.ndarray]:
        """Return the number of reassigned rows, and the change in the cluster sums."""
        xp, cache = dataset.xp, self._cache
        previous = request._replace(
            iteration=request.iteration - 1, centers=request.previous_centers
        )
        previous_labels = self._get_labels(dataset, previous)
        labels = self._assign_labels(dataset, request)
        delta = xp.zeros((len(request.centers), *request.split_constants.shape))
        constants = xp.asarray(request.split_constants)
        cache.iteration = None  # previous_labels is updated in place, and invalid until that ends
        moved = update_cluster_sums(
            dataset.points, dataset.factors, constants, previous_labels, labels, delta
        )
        cache.iteration = request.iteration
        return int(moved), dataset.backend.to_host(delta)

    def compute_inertia(
        self, dataset: WeightedDataset, request: IterationRequest, centers: np.ndarray
    ) -> float:
        """Return the inertia of `centers` under the labels of `request`."""
        labels = self._get_labels(dataset, request)
        return KMeansResult.from_labels(dataset, dataset.xp.asarray(centers), labels).inertia

    def find_farthest(
        self, dataset: WeightedDataset, request: IterationRequest, count: int
    ) -> tuple[Any, ...]:
        """Return the distances, labels, values and weights of the rows farthest from a center."""
        labels, to_host = self._get_labels(dataset, request), dataset.backend.to_host
        centers = dataset.xp.asarray(request.centers)
        rows, distances = find_farthest_rows(dataset, centers, labels, count)
        return to_host(distances), to_host(labels[rows]), *_download_rows(dataset, rows)

    def finish_run(
        self, dataset: WeightedDataset, request: IterationRequest, with_labels: bool
    ) -> ChunkResult:
        xp, to_host = dataset.xp, dataset.backend.to_host
        labels = self._get_labels(dataset, request)
        self.clear_cache()
        return ChunkResult(
            KMeansResult.from_labels(dataset, xp.asarray(request.centers), labels).inertia,
            dataset.to_public_inertia(0.0),
            to_host(xp.bincount(labels, minlength=len(request.centers)) > 0),
            to_host(labels) if with_labels else None,
        )

    def _assign_labels(self, dataset: WeightedDataset, request: IterationRequest) -> Array:
        cache = self._cache
        if cache.assigner is None:
            # A center may lie among any chunk's rows, so error bounds need the global ranges.
            workspace_bytes = self._workspace_bytes or 0.0
            points = replace(dataset.points, ranges=request.ranges, workspace_bytes=workspace_bytes)
            is_reused = self._workspace_bytes is not None
            k = len(request.centers)
            cache.assigner = replace(dataset, points=points).make_assigner(k, is_reused)
        return cache.assigner(dataset.xp.asarray(request.centers))

    def _get_labels(self, dataset: WeightedDataset, request: IterationRequest) -> Array:
        """Return the labels of `request`, from the cache if possible. Iteration 0 has only -1."""
        cache = self._cache
        if cache.run_id != request.run_id:
            cache.assigner, cache.labels, cache.run_id = None, None, request.run_id
            cache.memoized = {}
        if cache.labels is None or cache.iteration != request.iteration:
            cache.iteration = None
            if request.iteration == 0:
                cache.labels = dataset.xp.full(dataset.points.n_rows, -1, np.int32)
            else:
                cache.labels = self._assign_labels(dataset, request).copy()
            cache.iteration = request.iteration
        return cache.labels


def _drop_cache(dataset: WeightedDataset) -> WeightedDataset:
    """Return the same rows as new `Points`, so that working copies do not stay with the chunk."""
    return replace(dataset, points=replace(dataset.points))


def _download_rows(dataset: WeightedDataset, rows: Array) -> WeightedSample:
    to_host, values = dataset.backend.to_host, dataset.points.values[rows]
    if dataset.weights is None:
        return WeightedSample(to_host(values), np.ones(values.shape[0]))
    return WeightedSample(to_host(values), to_host(dataset.weights[rows]))
