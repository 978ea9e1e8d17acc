"""The rows of each parent center (a group): their statistics, their samples, and their leaves.

These functions take all rows or one chunk. No result depends on the chunk boundaries.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.batch import to_offsets
from gpucluster._backends.primitives.group_reductions import sum_by_group
from gpucluster._kmeans.batch.pipeline import fit_problem_batch
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.batch.seeding import HALF_MASS, seed_batch
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.hierarchical.tree import select_segments
from gpucluster._kmeans.minibatch.batch_fit import GOLDEN_SECTION

# k-means++ chooses a group's leaves among this many rows each.
SEEDING_ROWS_PER_LEAF = 8


class GroupStatistics(NamedTuple):
    """One float64 host value per group. Those of chunks add up."""

    sizes: np.ndarray  # rows of positive weight
    weights: np.ndarray
    costs: np.ndarray  # weighted squared distances to the parent


class SamplingRates(NamedTuple):
    """Poisson sampling: a row's probability is `per_row + w * (per_weight + per_cost * d)`.

    The coefficients are those of its group, w is its weight, and d its squared distance to the
    parent. This is a lightweight coreset (Bachem, Lucic and Krause, 2018) with a uniform term.
    """

    coefficients: np.ndarray  # (3, groups)
    phase: float  # of the low-discrepancy sequence that replaces random numbers


class GroupSample(NamedTuple):
    """The training rows of group i are `rows[offsets[i]:offsets[i + 1]]`, ascending."""

    rows: Array
    weights: Array | None
    offsets: np.ndarray


class LeafRequest(NamedTuple):
    """A batch of groups that are fitted together."""

    groups: np.ndarray
    leaf_counts: np.ndarray
    uses_kmeans_plusplus: bool
    max_iter: int
    seed: int
    dtype: DTypeLike


class LeafResult(NamedTuple):
    leaves: np.ndarray  # on the host, in the request's dtype
    used_counts: np.ndarray  # the leaves of each group that have rows
    n_iter: int


def compute_group_statistics(
    dataset: WeightedDataset, parents: Array, groups: Array
) -> GroupStatistics:
    xp, backend = dataset.xp, dataset.backend
    weights = xp.ones(len(groups)) if dataset.weights is None else dataset.weights
    costs = weights * dataset.compute_distances(parents, groups)
    terms = xp.stack([xp.sign(weights), weights, costs], axis=1)
    return GroupStatistics(*backend.to_host(sum_by_group(backend, groups, len(parents), terms)).T)


def sample_groups(
    dataset: WeightedDataset,
    parents: Array,
    groups: Array,
    rates: SamplingRates | None,
    first_row: int = 0,
) -> GroupSample:
    """Sample at `rates`, or keep all rows of positive weight. `first_row` locates a chunk."""
    xp, weights = dataset.xp, dataset.weights
    is_kept = None if weights is None else weights > 0
    if rates is not None:
        per_row, per_weight, per_cost = xp.asarray(rates.coefficients)
        densities = per_weight[groups] + per_cost[groups] * dataset.compute_distances(
            parents, groups
        )
        probabilities = xp.minimum(per_row[groups] + dataset.apply_weights(densities), 1)
        uniforms = (
            GOLDEN_SECTION * xp.arange(first_row, first_row + len(groups)) + rates.phase
        ) % 1
        weights = dataset.apply_weights(1 / probabilities)
        is_kept = (uniforms < probabilities) & (weights > 0)
    keys = groups if is_kept is None else xp.where(is_kept, groups, len(parents))
    batch = ProblemBatch.from_groups(dataset, keys, len(parents) + 1)
    assert batch.order is not None
    rows = batch.order[: batch.offsets[-2]].copy()
    return GroupSample(rows, None if weights is None else weights[rows], batch.offsets[:-1])


def select_groups(dataset: WeightedDataset, sample: GroupSample, groups: np.ndarray) -> GroupSample:
    """Return the part of `sample` that belongs to `groups`, which are renumbered from 0."""
    positions, offsets = select_segments(sample.offsets, groups)
    positions = dataset.xp.asarray(positions)
    weights = None if sample.weights is None else sample.weights[positions]
    return GroupSample(sample.rows[positions], weights, offsets)


def _sample_random_leaves(batch: ProblemBatch, counts: np.ndarray, phase: float) -> Array:
    """Return evenly spaced rows of each group, by weight (systematic sampling)."""
    dataset, xp, offsets = batch.dataset, batch.dataset.xp, to_offsets(counts)
    groups = np.repeat(np.arange(len(counts)), counts)
    quantiles = xp.asarray((np.arange(len(groups)) - offsets[groups] + phase) / counts[groups])
    ones = xp.ones(dataset.points.n_rows)
    fractions = dataset.apply_weights(ones) / batch.sum_weighted(ones)[batch.row_problems]
    masses = xp.ceil(batch.sort_by_problem(fractions) * HALF_MASS).astype(np.int64)
    cdf = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(masses)])
    starts, stops = (cdf[xp.asarray(batch.offsets[indices])] for indices in (groups, groups + 1))
    targets = xp.minimum(starts + (quantiles * (stops - starts)).astype(np.int64), stops - 1)
    positions = xp.searchsorted(cdf, targets, side="right") - 1
    return dataset.points.take(positions if batch.order is None else batch.order[positions])


def fit_leaves(batch: ProblemBatch, request: LeafRequest) -> tuple[LeafResult, Array]:
    """Fit each group by itself, and also return each row's index among its group's leaves.

    A group's result does not depend on which others are in the batch.
    """
    backend, rng = batch.dataset.backend, np.random.default_rng(request.seed)
    counts, centers = request.leaf_counts, None
    if not request.uses_kmeans_plusplus:
        centers = _sample_random_leaves(batch, counts, rng.random())
    elif batch.dataset.points.n_features > 1:  # one feature gets its optimum
        centers = seed_batch(batch, counts, rng, SEEDING_ROWS_PER_LEAF)
    result = fit_problem_batch(batch, counts, request.max_iter, 0, rng, centers, request.dtype)
    is_used = backend.xp.zeros(len(result.centers), bool)
    is_used[result.labels] = True
    leaves, is_used = backend.download_arrays(result.centers.astype(request.dtype), is_used)
    used_counts = np.add.reduceat(is_used.astype(np.int64), result.center_offsets[:-1])
    first_leaves = backend.xp.asarray(result.center_offsets.astype(np.int32))[batch.row_problems]
    return LeafResult(leaves, used_counts, int(result.n_iter.max())), result.labels - first_leaves
