"""Approximate search in many dimensions: IVF on a PCA projection, then exact re-ranking."""

from dataclasses import dataclass

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.distances import fits_float32
from gpucluster._backends.primitives.neighbors import (
    Neighbors,
    rerank_candidates,
    search_brute_force,
)
from gpucluster._linalg.indexing import draw_sorted_indices, invert_permutation, subsample_rows
from gpucluster._linalg.pca import Projection, fit_randomized_pca
from gpucluster._neighbors.ivf import IVFIndex

AXIS_COUNT, MIN_FEATURES = 96, 256
# Approximate axes suffice, since the number of candidates is calibrated afterward.
PCA_SAMPLE_SIZE, PCA_ITERATIONS = 3000, 2
# The recall of the candidate lists. It is high because the IVF search loses further neighbors.
TARGET_RECALL, CALIBRATION_SAMPLE_SIZE = 0.975, 256
# Re-ranking more candidates would cost what the projection saves.
MAX_CANDIDATES_PER_NEIGHBOR = 3
# Calibration takes the true neighbors from this many candidates, and so reads few whole rows. If
# the nearest of them are nearly all among the first few, hardly any lie beyond the last.
POOL_PER_NEIGHBOR = 8


@dataclass(frozen=True)
class PCARerankIndex:
    """An approximate `NeighborIndex` of dense rows."""

    points: Points
    k: int
    projection: Projection
    candidate_index: IVFIndex  # of the projected rows

    def query_self(self) -> tuple[Array, Neighbors]:
        order, candidates = self.candidate_index.query_self()
        rows, inverse = order.astype(np.int32), invert_permutation(self.points.backend, order)
        result = rerank_candidates(self.points, rows, self.points, rows[candidates.indices], self.k)
        return order, Neighbors(result.distances, inverse.astype(np.int32)[result.indices])

    def query(self, queries: Points) -> Neighbors:
        dtype = _choose_projection_dtype(self.points, queries)
        candidates = self.candidate_index.query(self.projection(queries, dtype)).indices
        query_indices = queries.backend.xp.arange(queries.n_rows, dtype=np.int32)
        return rerank_candidates(queries, query_indices, self.points, candidates, self.k)


def _choose_projection_dtype(points: Points, queries: Points) -> np.dtype:
    is_in_range = fits_float32(points, queries.magnitude)
    return np.result_type(points.result_dtype, queries.result_dtype if is_in_range else np.float64)


def _calibrate_candidate_count(
    points: Points, projected: Points, k: int, rng: np.random.Generator
) -> int | None:
    """Return the number of candidates that reaches TARGET_RECALL, or None if it is too large."""
    xp, n = points.backend.xp, points.n_rows
    sample = draw_sorted_indices(points, min(CALIBRATION_SAMPLE_SIZE, n), rng)
    pool = search_brute_force(
        projected.subset(sample), projected, min(POOL_PER_NEIGHBOR * (k + 1), n)
    )
    # A row's first neighbor is itself, which does not count toward recall.
    reranked = rerank_candidates(
        points, sample.astype(np.int32), points, pool.indices, min(k + 1, n)
    )
    exact, candidates = (
        reranked.indices[:, 1:],
        pool.indices[:, : MAX_CANDIDATES_PER_NEIGHBOR * (k + 1)],
    )
    # Encode (query, neighbor) pairs as integers, so that one binary search tests them all.
    offsets = xp.arange(len(sample))[:, None] * n
    exact_keys, keys = xp.sort((exact + offsets).ravel()), candidates + offsets
    matches = xp.minimum(xp.searchsorted(exact_keys, keys), len(exact_keys) - 1)
    hits_by_rank = points.backend.to_host((exact_keys[matches] == keys).sum(axis=0))
    ranks = np.flatnonzero(hits_by_rank.cumsum() >= TARGET_RECALL * len(exact_keys))
    return max(int(ranks[0]) + 1, k) if len(ranks) else None


def build_rerank_index(points: Points, k: int, rng: np.random.Generator) -> PCARerankIndex | None:
    """Return the index, or None if the rows have few features or PCA loses their neighbors."""
    if points.n_features < MIN_FEATURES:
        return None
    sample = subsample_rows(points, PCA_SAMPLE_SIZE, rng)
    if not bool((sample.values != sample.values[0]).any()):
        return None
    projection = fit_randomized_pca(sample, AXIS_COUNT, PCA_ITERATIONS, rng)
    projected = projection(points, _choose_projection_dtype(points, points))
    candidate_count = _calibrate_candidate_count(points, projected, k, rng)
    if candidate_count is None:
        return None
    return PCARerankIndex(points, k, projection, IVFIndex(projected, candidate_count, rng))
