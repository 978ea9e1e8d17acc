"""The passes of a hierarchical fit over rows in memory, and over chunks."""

import uuid
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.cluster_sums import update_cluster_sums
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.chunked.chunk import Chunk
from gpucluster._kmeans.chunked.dataset import ChunkedDataset, SampleLoader, stack_rows
from gpucluster._kmeans.cluster_sums import ClusterSums
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.hierarchical.groups import (
    GroupSample,
    GroupStatistics,
    LeafRequest,
    LeafResult,
    SamplingRates,
    compute_group_statistics,
    fit_leaves,
    sample_groups,
    select_groups,
)
from gpucluster._kmeans.hierarchical.tree import (
    CenterTree,
    SearchHints,
    TreeAssignment,
    assign_to_leaves,
    find_nearest_parents,
)
from gpucluster._validation.device_context import DeviceContext

# Up to this many nearest parents of each row are kept from the grouping for the final labels.
MAX_CACHED_PROBES = 8


class GroupedRows(Protocol):
    """All rows, each in the group of its nearest parent."""

    def compute_statistics(self) -> GroupStatistics: ...

    def fit_batches(
        self, rates: SamplingRates | None, requests: list[LeafRequest]
    ) -> list[LeafResult]:
        """Gather the sampled rows of each request's groups, and fit their leaves."""

    def assign_rows(self, tree: CenterTree, n_probes: int) -> TreeAssignment:
        """Run `assign_to_leaves` with the fitted tree, which is on the host."""

    def compute_leaf_means(self, tree: CenterTree, n_probes: int) -> Array:
        """Return the float64 mean of the rows that each leaf gets. An empty leaf stays."""


class InMemoryGroups:
    def __init__(self, dataset: WeightedDataset, parents: Array, n_probes: int) -> None:
        self._dataset, self._parents = dataset, parents
        count = min(n_probes, len(parents)) if n_probes <= MAX_CACHED_PROBES else 1
        self._probes = find_nearest_parents(dataset, parents, count)
        self._groups = dataset.xp.ascontiguousarray(self._probes[:, 0])
        # Each row's leaf, among those of its group. None once it is incomplete or outdated.
        self._leaf_ranks: Array | None = dataset.xp.empty(len(self._groups), np.int32)

    def compute_statistics(self) -> GroupStatistics:
        return compute_group_statistics(self._dataset, self._parents, self._groups)

    def fit_batches(
        self, rates: SamplingRates | None, requests: list[LeafRequest]
    ) -> list[LeafResult]:
        sample = sample_groups(self._dataset, self._parents, self._groups, rates)
        if len(sample.rows) < len(self._groups):
            self._leaf_ranks = None

        def fit_batch(request: LeafRequest) -> LeafResult:
            rows, weights, offsets = select_groups(self._dataset, sample, request.groups)
            batch = ProblemBatch(self._dataset.subset(rows, weights), offsets)
            result, ranks = fit_leaves(batch, request)
            if self._leaf_ranks is not None:
                self._leaf_ranks[rows] = ranks
            return result

        return list(map(fit_batch, requests))

    def assign_rows(self, tree: CenterTree, n_probes: int) -> TreeAssignment:
        probes = first_labels = None
        if len(tree.parents) == len(self._parents):  # otherwise the parents were renumbered
            if self._probes.shape[1] == min(n_probes, len(tree.parents)):
                probes = self._probes
            if self._leaf_ranks is not None:
                offsets = self._dataset.xp.asarray(tree.offsets.astype(np.int32))
                first_labels = offsets[self._groups] + self._leaf_ranks
        return assign_to_leaves(self._dataset, tree, n_probes, SearchHints(probes, first_labels))

    def compute_leaf_means(self, tree: CenterTree, n_probes: int) -> Array:
        labels, self._leaf_ranks = self.assign_rows(tree, n_probes).labels, None
        sums = ClusterSums(self._dataset, len(tree.leaves))
        sums.update_labels(labels)
        return sums.compute_means(self._dataset.xp.asarray(tree.leaves, np.float64)).centers


class _Grouping(NamedTuple):
    run_id: str
    parents: np.ndarray
    first_rows: np.ndarray  # of each chunk
    rates: SamplingRates | None = None
    sample_id: str = ""


class _GatheredRows(NamedTuple):
    values: Any  # dense or CSR, on the host
    weights: np.ndarray | None
    groups: np.ndarray  # indices into the request's groups


class ChunkedGroups:
    """Each batch takes one pass over the chunks. With Dask, the workers fit them in parallel."""

    def __init__(self, dataset: ChunkedDataset, parents: Array) -> None:
        parents, self._dataset = dataset.prototype.backend.to_host(parents), dataset
        self._grouping = _Grouping(uuid.uuid4().hex, parents, np.cumsum([0, *dataset.sizes]))

    def compute_statistics(self) -> GroupStatistics:
        return GroupStatistics(*self._dataset.executor.sum_task(_measure_chunk, self._grouping))

    def fit_batches(
        self, rates: SamplingRates | None, requests: list[LeafRequest]
    ) -> list[LeafResult]:
        grouping = self._grouping._replace(rates=rates, sample_id=uuid.uuid4().hex)
        return self._dataset.executor.shuffle_task(
            partial(_gather_from_chunk, grouping=grouping),
            partial(_fit_gathered_rows, self._dataset.sample_loader),
            requests,
        )

    def assign_rows(self, tree: CenterTree, n_probes: int) -> TreeAssignment:
        return assign_chunks(self._dataset, tree, n_probes)

    def compute_leaf_means(self, tree: CenterTree, n_probes: int) -> Array:
        dataset, xp = self._dataset, self._dataset.prototype.xp
        (sums,) = dataset.executor.sum_task(_sum_chunk, tree, n_probes, dataset.split_constants)
        leaves = xp.asarray(tree.leaves, np.float64)
        return dataset.prototype.compute_means(xp.asarray(sums), leaves).centers


def _get_chunk_groups(
    chunk: Chunk, dataset: WeightedDataset, grouping: _Grouping
) -> tuple[Array, Array]:
    parents = dataset.xp.asarray(grouping.parents)
    return parents, chunk.get_nearest_centers(dataset, grouping.run_id, parents)


def _measure_chunk(chunk: Chunk, dataset: WeightedDataset, grouping: _Grouping) -> GroupStatistics:
    return compute_group_statistics(dataset, *_get_chunk_groups(chunk, dataset, grouping))


def _gather_from_chunk(
    chunk: Chunk, dataset: WeightedDataset, request: LeafRequest, grouping: _Grouping
) -> _GatheredRows:
    def sample_chunk() -> GroupSample:
        parents, groups = _get_chunk_groups(chunk, dataset, grouping)
        first_row = int(grouping.first_rows[chunk.index])
        return sample_groups(dataset, parents, groups, grouping.rates, first_row)

    sample, to_host = chunk.memoize(grouping.sample_id, sample_chunk), dataset.backend.to_host
    rows, weights, offsets = select_groups(dataset, sample, request.groups)
    return _GatheredRows(
        to_host(dataset.points.values[rows]),
        None if weights is None else to_host(weights),
        np.repeat(np.arange(len(request.groups), dtype=np.int32), np.diff(offsets)),
    )


def _fit_gathered_rows(
    loader: SampleLoader, context: DeviceContext, parts: list[_GatheredRows], request: LeafRequest
) -> LeafResult:
    values, weights, groups = zip(*parts, strict=True)
    weights = None if weights[0] is None else np.concatenate(weights)
    dataset = loader.upload_rows(context, stack_rows(values), weights)
    groups = dataset.xp.asarray(np.concatenate(groups))
    return fit_leaves(ProblemBatch.from_groups(dataset, groups, len(request.groups)), request)[0]


def _sum_chunk(
    chunk: Chunk, dataset: WeightedDataset, tree: CenterTree, n_probes: int, constants: np.ndarray
) -> tuple[np.ndarray]:
    xp, labels = dataset.xp, assign_to_leaves(dataset, tree, n_probes).labels
    sums, no_labels = xp.zeros((len(tree.leaves), *constants.shape)), xp.full_like(labels, -1)
    update_cluster_sums(
        dataset.points, dataset.factors, xp.asarray(constants), no_labels, labels, sums
    )
    return (dataset.backend.to_host(sums),)


def _assign_chunk(
    chunk: Chunk, dataset: WeightedDataset, tree: CenterTree, n_probes: int, with_labels: bool
) -> tuple[np.ndarray | None, float]:
    chunk.clear_cache()
    labels, inertia = assign_to_leaves(dataset, tree, n_probes)
    return dataset.backend.to_host(labels) if with_labels else None, inertia


def assign_chunks(source: ChunkedDataset, tree: CenterTree, n_probes: int) -> TreeAssignment:
    """Run `assign_to_leaves` with a host `tree`. With Dask, the labels are left empty."""
    with_labels = source.executor.gathers_labels
    results = source.executor.map_task(_assign_chunk, tree, n_probes, with_labels)
    labels, inertias = zip(*filter(None, results), strict=True)
    all_labels = np.concatenate(labels) if with_labels else np.empty(0, np.int32)
    return TreeAssignment(all_labels, sum(inertias))
