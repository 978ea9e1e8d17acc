"""Hierarchical K-Means (Nistér and Stewénius, 2006) with two levels.

Unlike in the paper, the parents get different numbers of leaves, and a row may take a leaf of any
of its nearest parents.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.batch import to_offsets
from gpucluster._kmeans.batch.allocation import allocate_centers
from gpucluster._kmeans.chunked.dataset import ChunkedDataset
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.hierarchical.groups import GroupStatistics, LeafRequest, SamplingRates
from gpucluster._kmeans.hierarchical.sources import (
    ChunkedGroups,
    GroupedRows,
    InMemoryGroups,
)
from gpucluster._kmeans.hierarchical.tree import CenterTree, TreeAssignment
from gpucluster._kmeans.init.random_rows import sample_random_centers
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._kmeans.sampling import round_sums, sample_if_large

# Each parent and each leaf is trained on about this many rows, if there are more.
ROWS_PER_PARENT, ROWS_PER_LEAF = 64, 256
# With p probes, sqrt(p k) parents minimize the distances per row; this is for the default p.
# Parents with few leaves would save no time, and constrain the leaves.
PARENTS_PER_SQRT_LEAVES, MIN_LEAVES_PER_PARENT = 2, 16
# A group's radius counts up to this multiple of the median, so that an outlier cannot take the
# leaves of all other groups.
MAX_RADIUS_RATIO = 4
# Leaves that stay empty, as among duplicate rows, move to other groups in this many further rounds.
MAX_REALLOCATIONS = 4

type Allocation = Literal["inertia", "size"]
ALLOCATIONS = ("inertia", "size")


@dataclass(frozen=True)
class HierarchicalConfig:
    n_clusters: int
    n_parents: int | None
    n_probes: int
    allocation: Allocation
    max_iter: int
    n_refinements: int


class HierarchicalResult(NamedTuple):
    tree: CenterTree  # on the host, in the public dtype
    assignment: TreeAssignment
    n_iter: int
    n_distinct: int  # the leaves that have training rows


class _Leaves(NamedTuple):
    by_group: list[np.ndarray]
    n_iter: int
    n_distinct: int


def fit_hierarchical_kmeans(
    source: WeightedDataset | ChunkedDataset,
    config: HierarchicalConfig,
    max_batch_rows: int,
    rng: Generator,
) -> HierarchicalResult:
    """`max_batch_rows` bounds the rows that are copied at a time. It cannot change the result."""
    if isinstance(source, ChunkedDataset):
        dtype, backend = source.result_dtype, source.prototype.backend
        parents = _fit_parents(source, config, dtype, rng)
        groups: GroupedRows = ChunkedGroups(source, parents)
    else:
        dtype, backend = source.points.result_dtype, source.backend
        parents = _fit_parents(source, config, dtype, rng)
        groups = InMemoryGroups(source, parents, config.n_probes)
    leaves = _fit_leaves(backend.host, groups, config, dtype, max_batch_rows, rng)
    tree = _build_tree(backend.to_host(parents).astype(dtype), leaves.by_group, config.n_clusters)
    for _ in range(config.n_refinements):
        means = groups.compute_leaf_means(tree, config.n_probes)
        tree = tree._replace(leaves=backend.to_host(means).astype(dtype))
    assignment = groups.assign_rows(tree, config.n_probes)
    return HierarchicalResult(tree, assignment, leaves.n_iter, leaves.n_distinct)


def _fit_parents(
    source: WeightedDataset | ChunkedDataset,
    config: HierarchicalConfig,
    dtype: np.dtype,
    rng: Generator,
) -> Array:
    k = config.n_clusters
    default_count = min(round(PARENTS_PER_SQRT_LEAVES * math.sqrt(k)), k // MIN_LEAVES_PER_PARENT)
    count = min(config.n_parents or default_count or 1, k)
    sample = sample_if_large(source, ROWS_PER_PARENT * count, rng)
    # Random rows give groups of similar weight. k-means++ would spend the parents on outliers, and
    # leave nearly all rows and leaves in one group.
    centers = sample_random_centers(sample, count, rng)
    return run_lloyd(sample, centers, config.max_iter, 0, dtype).centers


def _score_groups(statistics: GroupStatistics, allocation: Allocation) -> np.ndarray:
    """Return each group's weight, times its root-mean-square radius for the lowest inertia."""
    _, weights, costs = statistics
    if allocation == "size" or not costs.any():
        return weights
    radii = np.sqrt(costs / np.where(weights > 0, weights, 1))
    median = np.quantile(radii, 0.5, weights=weights * (radii > 0), method="inverted_cdf")
    return weights / weights.max() * np.minimum(radii, MAX_RADIUS_RATIO * median)


def _choose_sampling_rates(
    statistics: GroupStatistics, leaf_counts: np.ndarray, phase: float
) -> SamplingRates:
    """Give a third of each group's expected sample to each of its statistics."""
    totals, sample_sizes = np.stack(statistics), ROWS_PER_LEAF * leaf_counts
    coefficients = sample_sizes / 3 / np.where(totals > np.finfo(float).tiny ** 0.9, totals, np.inf)
    coefficients[0, statistics.sizes <= sample_sizes] = 1
    return SamplingRates(coefficients, phase)


def _split_batches(groups: np.ndarray, sizes: np.ndarray, max_rows: int) -> list[np.ndarray]:
    """Split `groups` into runs of about `max_rows` rows."""
    starts = np.cumsum(sizes[groups]) - sizes[groups]
    return np.split(groups, np.flatnonzero(np.diff(starts // max_rows)) + 1)


def _fit_leaves(
    host: Backend,
    groups: GroupedRows,
    config: HierarchicalConfig,
    dtype: np.dtype,
    max_batch_rows: int,
    rng: Generator,
) -> _Leaves:
    sizes, *sums = groups.compute_statistics()
    statistics = GroupStatistics(sizes, *(round_sums(host, values) for values in sums))
    scores, capacities = _score_groups(statistics, config.allocation), sizes.astype(np.int64)
    is_sampled = sizes.sum() > ROWS_PER_LEAF * config.n_clusters
    seed, phase = int(rng.integers(2**63)), rng.random()
    counts, used_counts = np.zeros((2, len(sizes)), np.int64)
    leaves, n_iter = [np.empty(0)] * len(sizes), 0
    for _ in range(1 + MAX_REALLOCATIONS):
        previous_counts = counts
        counts = allocate_centers(min(config.n_clusters, int(capacities.sum())), scores, capacities)
        rates = _choose_sampling_rates(statistics, counts, phase) if is_sampled else None
        sample_sizes = np.minimum(sizes, ROWS_PER_LEAF * counts) if is_sampled else sizes
        changed = np.flatnonzero(counts != previous_counts)
        requests = [
            LeafRequest(
                batch, counts[batch], config.allocation == "inertia", config.max_iter, seed, dtype
            )
            for batch in _split_batches(changed, sample_sizes, max_batch_rows)
        ]
        for request, result in zip(requests, groups.fit_batches(rates, requests), strict=True):
            parts = np.split(result.leaves, np.cumsum(request.leaf_counts)[:-1])
            for group, part in zip(request.groups, parts, strict=True):
                leaves[group] = part
            used_counts[request.groups], n_iter = result.used_counts, max(n_iter, result.n_iter)
        if (used_counts == counts).all():
            break
        capacities = np.where(used_counts < counts, used_counts, capacities)
    return _Leaves(leaves, n_iter, int(used_counts.sum()))


def _build_tree(parents: np.ndarray, leaves: list[np.ndarray], k: int) -> CenterTree:
    """Drop the parents without leaves. With fewer than k leaves, the last one is repeated."""
    counts = np.array(list(map(len, leaves)))
    leaves = [part for part in leaves if len(part)]
    padding = np.repeat(leaves[-1][-1:], k - counts.sum(), axis=0)
    offsets = to_offsets(counts[counts > 0])
    offsets[-1] = k
    return CenterTree(parents[counts > 0], np.concatenate([*leaves, padding]), offsets)
