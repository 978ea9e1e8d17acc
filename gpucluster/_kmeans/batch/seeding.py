"""Greedy k-means++ for every problem of a batch, on an importance sample of its rows."""

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.batch import (
    TRIAL_COUNT,
    BatchLayout,
    SeedingSample,
    estimate_origins,
    expand_segment_indices,
    select_batch_seeds,
    sum_segments,
    to_offsets,
)
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.init.kmeans_plusplus import seed_kmeans_plusplus
from gpucluster._kmeans.spherical import SphericalDataset

SAMPLE_ROWS_PER_CLUSTER, MIN_SAMPLE_SIZE = 12, 256
# The integer mass of probability 1/2. The running sum over 2**29 problems fits int64.
HALF_MASS = 2.0**32


def seed_batch(
    batch: ProblemBatch,
    cluster_counts: np.ndarray,
    rng: Generator,
    rows_per_cluster: int = SAMPLE_ROWS_PER_CLUSTER,
) -> Array:
    """Return `cluster_counts[i]` rows of each problem i, concatenated, as float64 centers.

    The time is proportional to `rows_per_cluster`, the size of the sample that is searched. All
    problems use the same random numbers, so that a problem's index cannot change its result.
    """
    dataset, center_offsets = batch.dataset, to_offsets(cluster_counts)
    if dataset.points.is_sparse:
        return _seed_sparse_problems(batch, center_offsets, rng)
    sample_rng, trial_rng = map(np.random.default_rng, rng.integers(2**63, size=2))
    sizes = np.minimum(np.maximum(rows_per_cluster * cluster_counts, MIN_SAMPLE_SIZE), batch.sizes)
    offsets = to_offsets(sizes)
    rows, weights = _sample_rows(batch, offsets, sample_rng)
    layout, xp = BatchLayout(offsets, rows, center_offsets), dataset.xp
    factors, origins = xp.ones(len(rows)), estimate_origins(dataset.points, layout)
    if isinstance(dataset, SphericalDataset):
        factors = 1 / xp.where(dataset.norms > 0, dataset.norms, np.inf)[rows]
        origins = dataset.project_centers(origins)
    quantiles = trial_rng.random((int(cluster_counts.max()), TRIAL_COUNT))
    sample = SeedingSample(rows, factors, weights)
    chosen = select_batch_seeds(dataset.points, layout, sample, origins, quantiles)
    return dataset.project_centers(dataset.points.take(chosen))


def _compute_masses(batch: ProblemBatch, weights: Array, rng: Generator) -> Array:
    """Return each position's sampling probability within its problem, in integer units.

    Part of it follows the squared distance to one random row, as in AFK-MC^2 (Bachem et al., 2016),
    so that a small distant cluster is drawn. Part follows a capped distance, so that the most
    distant cluster hides no other.
    """
    dataset, backend, xp = batch.dataset, batch.dataset.backend, batch.dataset.xp
    pivots = (batch.offsets[:-1] + rng.random() * batch.sizes).astype(np.int64)
    pivots = xp.asarray(np.minimum(pivots, dataset.points.n_rows - 1))
    centers = dataset.points.take(pivots if batch.order is None else batch.order[pivots])
    distances = dataset.compute_distances(dataset.project_centers(centers), batch.row_problems)
    distances, problems = map(batch.sort_by_problem, (distances, batch.row_problems))

    def sum_problems(values: Array) -> Array:
        totals = sum_segments(backend, values, batch.offsets)
        return xp.where(totals == 0, 1.0, totals)

    # The cap is the problem's cost if every row were at the geometric mean of the distances.
    exponents = sum_problems(xp.frexp(distances)[1].astype(np.float64))
    total_weights, costs = sum_problems(weights), weights * distances
    caps = total_weights * 2.0 ** (exponents / sum_problems(xp.sign(distances)))
    masses = weights * (HALF_MASS / total_weights)[problems]
    for values in (costs, xp.minimum(costs, caps[problems])):
        masses += values / sum_problems(values)[problems] * (HALF_MASS / 2)
    return xp.ceil(masses).astype(np.int64)


def _sample_rows(batch: ProblemBatch, offsets: np.ndarray, rng: Generator) -> tuple[Array, Array]:
    """Return the row indices and normalized weights of samples, which may be whole problems."""
    dataset, backend, xp = batch.dataset, batch.dataset.backend, batch.dataset.xp
    sizes, problems = np.diff(offsets), expand_segment_indices(backend, offsets)
    ranks, starts = (
        xp.arange(len(problems)) - xp.asarray(offsets)[problems],
        xp.asarray(batch.offsets),
    )
    positions = starts[problems] + ranks
    weights = xp.ones(dataset.points.n_rows) if dataset.weights is None else dataset.weights
    weights = batch.sort_by_problem(weights)
    if (sizes < batch.sizes).any():
        masses = _compute_masses(batch, weights, rng)
        cdf = xp.concatenate([xp.zeros(1, np.int64), xp.cumsum(masses)])
        bases, jitter = cdf[starts], xp.asarray(rng.random(int(sizes.max())))[ranks]
        totals = (bases[1:] - bases[:-1])[problems]
        targets = ((ranks + jitter) / xp.asarray(sizes)[problems] * totals).astype(np.int64)
        targets = bases[problems] + xp.minimum(targets, totals - 1)
        is_drawn = xp.asarray(sizes < batch.sizes)[problems] & (totals > 0)
        positions = xp.where(is_drawn, xp.searchsorted(cdf, targets, side="right") - 1, positions)
        weights = weights[positions] / xp.where(is_drawn, masses[positions], 1)
    rows = positions.astype(np.int32) if batch.order is None else batch.order[positions]
    totals = sum_segments(backend, weights, offsets)
    return rows, weights / xp.where(totals > 0, totals, 1.0)[problems]


def _seed_sparse_problems(batch: ProblemBatch, center_offsets: np.ndarray, rng: Generator) -> Array:
    dataset, layout = batch.dataset, BatchLayout(batch.offsets, batch.order, center_offsets)
    centers, seed = [], rng.integers(2**63)
    for problem in np.flatnonzero(batch.sizes).tolist():
        rows, own = layout.get_rows(problem), layout.get_centers(problem)
        weights = None if dataset.weights is None else dataset.weights[rows]
        subset = dataset.subset(rows, weights if weights is not None and weights.any() else None)
        centers.append(
            seed_kmeans_plusplus(subset, own.stop - own.start, np.random.default_rng(seed))
        )
    return dataset.project_centers(dataset.xp.concatenate(centers))
