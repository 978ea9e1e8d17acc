"""The exact indexes, and the choice of an index by estimated cost."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Protocol

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.kdtree import TreeRowIds, assign_row_ids, build_tree
from gpucluster._backends.primitives.neighbors import (
    LEAF_ROWS,
    Neighbors,
    TreeQueries,
    search_brute_force,
    search_tree,
)
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._neighbors.ivf import IVFIndex, restore_query_order
from gpucluster._neighbors.pca_rerank import build_rerank_index

# A k-d tree prunes little in more dimensions, and needs enough work to repay its construction.
MAX_TREE_FEATURES, MIN_TREE_ROWS, MIN_TREE_QUERIES = 6, 2048, 1024
MAX_LARGE_TREE_FEATURES = 8  # where brute force is expensive
# Queries are sorted spatially down to groups of this size.
QUERY_LEAF_ROWS = 128
# Top-k selection costs about as much per pair as this many features of a distance.
SELECTION_COST = 16
# Below these, a k-d tree is nearly as fast as IVF, ranking the centers costs as much as an exact
# query, and training costs as much as all the queries.
MIN_IVF_FEATURES, MIN_IVF_ROWS, MIN_IVF_QUERIES = 7, 8192, 4096
# With fewer values, fitting a PCA costs more than its shorter rows save in the IVF scans.
MIN_RERANK_VALUES = 4_000_000
# CSR rows with a density of at least 1 in this many are searched far faster as a dense array,
# which takes at most four times their memory.
MAX_DENSIFY_RATIO = 8

type SearchAlgorithm = Literal["sparse_brute_force", "brute_force", "kd_tree", "ivf"]


class NeighborIndex(Protocol):
    """Rows prepared for repeated k-nearest-neighbor queries."""

    def query_self(self) -> tuple[Array, Neighbors]:
        """Return a permutation `order`, and the neighbors of `rows[order]` among `rows[order]`.

        Each row is its own neighbor. On large data, `order` keeps neighbors close in memory.
        """

    def query(self, queries: Points) -> Neighbors:
        """Return each query's nearest rows. A row that equals the query is always found."""


@dataclass(frozen=True)
class BruteForceIndex:
    points: Points
    k: int

    def query_self(self) -> tuple[Array, Neighbors]:
        return self.points.backend.xp.arange(self.points.n_rows), self.query(self.points)

    def query(self, queries: Points) -> Neighbors:
        return search_brute_force(queries, self.points, self.k)


class KDTreeIndex:
    def __init__(self, points: Points, k: int) -> None:
        self._backend, self._tree, self._k = points.backend, build_tree(points, LEAF_ROWS), k

    @cached_property
    def _row_ids(self) -> TreeRowIds:
        return assign_row_ids(self._backend, self._tree, self._tree.order)

    def query_self(self) -> tuple[Array, Neighbors]:
        return self._tree.order, search_tree(self._backend, self._tree, self._k, None)

    def query(self, queries: Points) -> Neighbors:
        queries = _densify_points(queries)
        # Nearby queries traverse the same nodes, so sorting them improves cache locality.
        order = build_tree(queries, QUERY_LEAF_ROWS).order
        batch = TreeQueries(queries.take(order), self._row_ids)
        neighbors = search_tree(self._backend, self._tree, self._k, batch)
        return restore_query_order(self._backend, neighbors, order)


def _densify_points(points: Points) -> Points:
    return as_points(points.backend, points.csr.toarray()) if points.is_sparse else points


@dataclass(frozen=True)
class NeighborSearch:
    """Search options. Unless `exact`, recall may fall to 0.9 where that is much faster."""

    rng: np.random.Generator
    exact: bool = False

    def choose_algorithm(self, points: Points, query_count: int) -> SearchAlgorithm:
        n, d, has_many_queries = points.n_rows, points.n_features, query_count >= MIN_TREE_QUERIES
        if points.is_sparse and (d > MAX_DENSIFY_RATIO * points.row_size or not has_many_queries):
            return "sparse_brute_force"
        is_expensive = query_count * n * (d + SELECTION_COST) > points.backend.max_brute_force_work
        suits_ivf = d >= MIN_IVF_FEATURES and n >= MIN_IVF_ROWS and query_count >= MIN_IVF_QUERIES
        if is_expensive and suits_ivf and not self.exact:
            return "ivf"
        max_features = MAX_LARGE_TREE_FEATURES if is_expensive else MAX_TREE_FEATURES
        if d <= max_features and n >= MIN_TREE_ROWS and has_many_queries:
            return "kd_tree"
        return "brute_force"

    def build_index(self, points: Points, k: int, query_count: int) -> NeighborIndex:
        """Return the index that is fastest for about `query_count` queries in total."""
        algorithm = self.choose_algorithm(points, query_count)
        points = points if algorithm == "sparse_brute_force" else _densify_points(points)
        if algorithm == "ivf":
            index = points.size >= MIN_RERANK_VALUES and build_rerank_index(points, k, self.rng)
            return index or IVFIndex(points, k, self.rng)
        return KDTreeIndex(points, k) if algorithm == "kd_tree" else BruteForceIndex(points, k)

    def find_all_neighbors(self, points: Points, k: int) -> tuple[Array, Neighbors]:
        return self.build_index(points, k, points.n_rows).query_self()

    def find_neighbors(self, queries: Points, points: Points, k: int) -> Neighbors:
        return self.build_index(points, k, queries.n_rows).query(queries)


class CachedNeighborSearch:
    """Answers repeated queries against the same rows, and caches the most recent index."""

    def __init__(self, points: Points, k: int, exact: bool) -> None:
        self._points, self._k, self._exact = points, k, exact
        self._cached: tuple[SearchAlgorithm, NeighborIndex] | None = None

    def query(self, queries: Points) -> Neighbors:
        # The seed is fixed and the algorithm depends on this call alone, so results are repeatable.
        search, points = NeighborSearch(np.random.default_rng(0), self._exact), self._points
        # A k-d tree is exact, and caching amortizes its construction.
        query_count = queries.n_rows if points.is_sparse else max(queries.n_rows, MIN_TREE_QUERIES)
        algorithm, cached = search.choose_algorithm(points, query_count), self._cached
        if cached is None or cached[0] != algorithm:
            cached = self._cached = algorithm, search.build_index(points, self._k, query_count)
        return cached[1].query(queries)
