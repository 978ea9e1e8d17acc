"""The fitted state that `predict` and `transform` need, and their choice of extension method."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse, split_range
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.assignment import find_nearest_centers
from gpucluster._backends.primitives.neighbors import Neighbors
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._eigensolver.laplacian import LaplacianKind
from gpucluster._linalg.pca import Projection
from gpucluster._memory.estimates import QUERY_NEIGHBOR_BYTES
from gpucluster._neighbors.search import CachedNeighborSearch
from gpucluster._spectral.graph.affinities import AffinityConfig
from gpucluster._spectral.out_of_sample import (
    assign_by_centroid,
    assign_by_vote,
    extend_by_nystrom,
    interpolate_vectors,
)
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import DeviceContext

QUERY_NEIGHBORS = 8
QUERY_WORKSPACE_ROW_BYTES = QUERY_NEIGHBOR_BYTES * QUERY_NEIGHBORS
# The number of weights from queries to nodes that are computed at once: each is read six times.
WEIGHT_BLOCK_TILES, WEIGHT_BLOCK_ELEMENTS = 16, 2**24


@dataclass
class SearchCache:
    """A search over the nodes, with the nodes and the (backend, exact) that it is valid for."""

    entry: tuple[object, tuple[Backend, bool], CachedNeighborSearch] | None = None


@dataclass(frozen=True)
class SpectralModel:
    """Arrays are on any device, or None if unused. Each `matrix` is already validated."""

    affinity: AffinityConfig
    laplacian: LaplacianKind
    degree_regularization: float
    eigenvalues: np.ndarray
    node_vectors: Array | None
    node_points: Array | Sparse | None
    node_labels: Array | None
    centers: Array | None
    projection_mean: Array | None
    projection_axes: Array | None
    search_cache: SearchCache

    def __reduce__(self) -> tuple[Any, ...]:
        *values, _ = vars(self).values()
        return SpectralModel, (*map(to_host_array, values), SearchCache())

    def predict(self, context: DeviceContext, matrix: Array | Sparse) -> Array:
        if self.centers is not None:
            return find_nearest_centers(
                self._project(context, matrix), context.to_device(self.centers)
            )
        backend, labels = context.backend, context.to_device(self.node_labels)
        if not self.affinity.uses_nystrom:
            return assign_by_vote(backend, self._find_neighbors(context, matrix), labels)
        vectors = context.to_device(self.node_vectors)
        extended = self._extend_vectors(context, matrix, vectors)
        return assign_by_centroid(backend, extended, vectors, labels, self.laplacian)

    def transform(self, context: DeviceContext, matrix: Array | Sparse) -> Array:
        extended = self._extend_vectors(context, matrix, context.to_device(self.node_vectors))
        return extended.astype(np.result_type(matrix.dtype, np.float32), copy=False)

    def _extend_vectors(
        self, context: DeviceContext, matrix: Array | Sparse, vectors: Array
    ) -> Array:
        backend, n_rows = context.backend, matrix.shape[0]
        if (compute_query_weights := self.affinity.method.compute_query_weights) is None:
            return interpolate_vectors(backend, self._find_neighbors(context, matrix), vectors)
        nodes = None if self.node_points is None else self._upload_nodes(context)
        values = backend.xp.asarray(self.eigenvalues)
        has_sparse_weights = nodes is None and backend.sparse.issparse(matrix)
        block_elements = min(
            WEIGHT_BLOCK_TILES * backend.get_tile_elements(), WEIGHT_BLOCK_ELEMENTS
        )
        block_rows = n_rows if has_sparse_weights else block_elements // len(vectors)
        blocks = [
            extend_by_nystrom(
                backend, compute_query_weights(context, matrix[rows], self.affinity, nodes),
                vectors, values, self.laplacian, self.degree_regularization, nodes is not None,
            )
            for rows in split_range(n_rows, block_rows)
        ]  # fmt: skip
        return backend.xp.concatenate(blocks)

    def _upload_nodes(self, context: DeviceContext) -> Points:
        return as_points(context.backend, context.to_device(self.node_points))

    def _project(self, context: DeviceContext, matrix: Array | Sparse) -> Points:
        """Return the queries in the coordinates of the nodes."""
        points = self.affinity.make_points(context, matrix)
        if self.projection_axes is None:
            return points
        mean, axes = map(context.to_device, (self.projection_mean, self.projection_axes))
        return Projection(mean, axes)(points)

    def _find_neighbors(self, context: DeviceContext, matrix: Array | Sparse) -> Neighbors:
        queries, exact = self._project(context, matrix), self.affinity.exact_neighbors
        entry, key = self.search_cache.entry, (context.backend, exact)
        if entry is None or entry[0] is not self.node_points or entry[1] != key:
            nodes = self._upload_nodes(context)
            search = CachedNeighborSearch(nodes, min(QUERY_NEIGHBORS, nodes.n_rows), exact)
            entry = self.search_cache.entry = self.node_points, key, search
        return entry[2].query(queries)
