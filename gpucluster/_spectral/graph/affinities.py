"""The values of the `affinity` parameter.

To add one, write a function like `_build_self_tuning`, and list an `AffinityMethod` of it in
`AFFINITIES` below. It then serves both spectral estimators. Without `compute_query_weights` it is
a neighbor graph: it must set `node_points`, and `SpectralClustering` may fit it to landmarks.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.dtypes import upcast_bfloat16
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.graphs import expand_row_indices
from gpucluster._backends.primitives.group_reductions import sum_group_weights
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._kmeans.spherical import compute_row_norms, normalize_points
from gpucluster._linalg.csr import (
    build_csr_from_lists,
    is_sparse,
    remove_self_loops,
    symmetrize_csr,
    symmetrize_neighbors,
)
from gpucluster._linalg.indexing import invert_permutation
from gpucluster._linalg.pca import Projection
from gpucluster._neighbors.hubness import reduce_hubness
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.graph import degeneracy, validation
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.graph.kernels import TRUNCATED_ROW_ENTRIES
from gpucluster._spectral.graph.unique_points import find_unique_points
from gpucluster._spectral.graph.weights import build_self_tuning_graph, compute_rbf_kernel
from gpucluster._validation import parameters
from gpucluster._validation.device_context import DeviceContext

type AffinityLike = str | Callable[..., Any]
type QueryWeightFunction = Callable[
    [DeviceContext, Array | Sparse, AffinityConfig, Points | None], Array | Sparse
]


@dataclass(frozen=True)
class AffinityConfig:
    """Validated parameters, with every default resolved."""

    kind: AffinityLike
    n_neighbors: int
    metric: Literal["euclidean", "cosine"] = "euclidean"
    exact_neighbors: bool = False
    gamma: float = 1.0
    # For `pairwise_kernels`. None if a callable `kind` maps all rows to the whole matrix, as in
    # `SpectralEmbedding`; that of `SpectralClustering` maps two rows to one weight.
    kernel_options: dict[str, Any] | None = None
    n_jobs: int | None = None
    truncates_kernel: bool = False  # whether "rbf" is evaluated only between nearest neighbors

    def __post_init__(self) -> None:
        if not (callable(self.kind) or (isinstance(self.kind, str) and self.kind in AFFINITIES)):
            from sklearn.metrics.pairwise import kernel_metrics  # slow to import

            names = AFFINITIES | kernel_metrics()
            parameters.validate_option("affinity", self.kind, names, also="a callable")
        parameters.validate_option("metric", self.metric, ("euclidean", "cosine"))
        if self.metric == "cosine" and not self.method.uses_metric:
            raise ValueError(
                f'metric="cosine" has no meaning with affinity={self.kind!r}. Use the default '
                'metric, or affinity="auto", "nearest_neighbors" or "rbf".'
            )

    @property
    def method(self) -> "AffinityMethod":
        if not callable(self.kind):
            return AFFINITIES.get(self.kind, KERNEL)
        return AffinityMethod(_build_kernel) if self.kernel_options is None else KERNEL

    @property
    def uses_nystrom(self) -> bool:
        return self.method.compute_query_weights is not None

    def make_points(self, context: DeviceContext, matrix: Array | Sparse) -> Points:
        """Return points whose Euclidean distances rank as `metric` does."""
        points = context.make_points(matrix)
        if self.metric == "cosine":
            return normalize_points(points, compute_row_norms(points))
        return points


@dataclass(frozen=True)
class GraphInput:
    context: DeviceContext
    matrix: Array | Sparse  # validated X
    config: AffinityConfig
    n_clusters: int  # an estimate
    search: NeighborSearch

    def make_points(self) -> Points:
        return self.config.make_points(self.context, self.matrix)


@dataclass(frozen=True)
class AffinityGraph:
    graph: Graph
    build_matrix: Callable[[], Array | Sparse]  # returns `affinity_matrix_`
    node_points: Array | Sparse | None = None  # the rows that queries are compared with
    projection: Projection | None = None  # maps queries to the coordinates of `node_points`


@dataclass(frozen=True)
class AffinityMethod:
    build_graph: Callable[[Backend, GraphInput], AffinityGraph]
    # Weights from query rows to nodes, for Nyström. If None, queries use their nearest nodes.
    compute_query_weights: QueryWeightFunction | None = None
    uses_metric: bool = False
    is_pairwise: bool = False  # whether X has a column per node


def build_affinity_graph(
    context: DeviceContext,
    matrix: Array | Sparse,
    config: AffinityConfig,
    n_clusters: int,
    search: NeighborSearch,
    row_weights: np.ndarray | None = None,
) -> AffinityGraph:
    """Build the graph. `row_weights` count toward the sizes of clusters, but not toward edges."""
    backend, source = context.backend, GraphInput(context, matrix, config, n_clusters, search)
    affinity = config.method.build_graph(backend, source)
    if row_weights is None:
        return affinity
    graph, counts = affinity.graph, backend.xp.asarray(row_weights)
    if graph.node_of_row is not None:
        counts = sum_group_weights(backend, graph.node_of_row, counts, graph.n_nodes)
    return replace(affinity, graph=replace(graph, counts=counts))


def _build_self_tuning(backend: Backend, source: GraphInput) -> AffinityGraph:
    k, search = source.config.n_neighbors, source.search
    validation.validate_neighbor_graph_memory(backend, source.matrix.shape[0], k)
    points = source.make_points()
    projection = None if search.exact else reduce_hubness(points, source.n_clusters, search.rng)
    points = points if projection is None else projection(points)
    unique = find_unique_points(points, k, source.n_clusters, search)
    graph = build_self_tuning_graph(unique)
    return AffinityGraph(
        graph, lambda: graph.to_row_affinity(backend), unique.points.values, projection
    )


def _build_connectivity(backend: Backend, source: GraphInput) -> AffinityGraph:
    """Build scikit-learn's graph, in which each row is one of its own neighbors."""
    k, matrix = source.config.n_neighbors, source.matrix
    parameters.validate_sample_count(matrix.shape[0], "n_neighbors", k)
    validation.validate_neighbor_graph_memory(backend, matrix.shape[0], k)
    if source.config.method.is_pairwise:
        validation.validate_square(matrix, "X", "distances")
        # Unlike a search's lists, these may repeat a column, which `symmetrize_neighbors` forbids.
        with_loops = Graph(symmetrize_csr(_select_nearest(source.context, matrix, source.config)))
    else:
        with_loops = _connect_neighbors(source, k, backend.xp.ones_like)
    return _remove_loops(backend, with_loops)


def _connect_neighbors(
    source: GraphInput, k: int, compute_weights: Callable[[Array], Array]
) -> Graph:
    """Connect each row to its k nearest, itself included, with weights from squared distances."""
    backend, points = source.context.backend, source.make_points()
    order, (distances, indices) = source.search.find_all_neighbors(points, k)
    affinity = symmetrize_neighbors(backend, compute_weights(distances), indices)
    return Graph(affinity, order, invert_permutation(backend, order), points=points.subset(order))


def _remove_loops(backend: Backend, with_loops: Graph) -> AffinityGraph:
    graph = replace(with_loops, affinity=remove_self_loops(backend, with_loops.affinity))
    node_points = None if graph.points is None else graph.points.values
    return AffinityGraph(graph, lambda: with_loops.to_row_affinity(backend), node_points)


def _build_truncated_rbf(backend: Backend, source: GraphInput) -> AffinityGraph:
    n_rows, gamma = source.matrix.shape[0], source.config.gamma
    k = min(TRUNCATED_ROW_ENTRIES, n_rows)
    validation.validate_neighbor_graph_memory(backend, n_rows, k)

    def compute_weights(distances: Array) -> Array:
        weights = backend.xp.exp(-gamma * distances)
        degeneracy.validate_rbf_width(weights, gamma)
        return weights

    return _remove_loops(backend, _connect_neighbors(source, k, compute_weights))


def _build_precomputed(backend: Backend, source: GraphInput) -> AffinityGraph:
    matrix = source.matrix
    graph = Graph(validation.validate_affinity(backend, matrix, "X"))
    degeneracy.validate_informative(
        backend, matrix, graph, "The affinity matrix", source.n_clusters
    )
    return AffinityGraph(graph, lambda: matrix)


def _build_kernel(backend: Backend, source: GraphInput) -> AffinityGraph:
    if source.config.truncates_kernel:
        return _build_truncated_rbf(backend, source)
    n_rows, is_rbf = source.matrix.shape[0], source.config.kind == "rbf"
    validation.validate_dense_affinity_memory(backend, n_rows, n_rows**2)
    points = source.make_points()
    kernel = _evaluate_kernel(source.context, source.config, points, None)
    if is_rbf:
        degeneracy.validate_rbf_width(kernel, source.config.gamma)
    affinity = validation.validate_affinity(backend, kernel, "The kernel matrix")
    graph = Graph(affinity, points=points if is_rbf else None)
    degeneracy.validate_informative(backend, kernel, graph, "The kernel matrix", source.n_clusters)
    dtype = points.result_dtype if is_rbf else kernel.dtype
    return AffinityGraph(graph, lambda: kernel.astype(dtype, copy=False), points.values.copy())


def _evaluate_kernel(
    context: DeviceContext, config: AffinityConfig, points: Points, others: Points | None
) -> Array:
    if config.kind == "rbf":
        return compute_rbf_kernel(points, others or points, config.gamma)
    if config.kernel_options is None:
        assert callable(config.kind)
        return context.validate_function_result(config.kind(context.to_output(points.values)))
    from sklearn.metrics.pairwise import pairwise_kernels

    sides = [points] if others is None else [points, others]
    rows = [context.backend.to_host(side.values).astype(np.float64) for side in sides]
    kernel = pairwise_kernels(
        *rows, metric=config.kind, filter_params=True, n_jobs=config.n_jobs, **config.kernel_options
    )
    return context.backend.to_device(kernel)


def _compute_kernel_weights(
    context: DeviceContext, matrix: Array | Sparse, config: AffinityConfig, nodes: Points | None
) -> Array:
    assert nodes is not None
    xp, points = context.backend.xp, config.make_points(context, matrix)
    kernel = _evaluate_kernel(context, config, points, nodes)
    # A row whose weights all underflow is connected to its nearest node.
    if config.kind == "rbf" and len(rows := xp.flatnonzero(~kernel.any(axis=1))):
        nearest = search_brute_force(points.subset(rows), nodes, 1).indices[:, 0]
        kernel[rows, nearest] = degeneracy.NEGLIGIBLE_WEIGHT
    return kernel


def _validate_weights(context: DeviceContext, matrix: Array | Sparse, *_: object) -> Array | Sparse:
    matrix = validation.validate_non_negative(context.backend, matrix, "X", "affinities")[0]
    return matrix.astype(np.float64)


def _select_nearest(
    context: DeviceContext, distances: Array | Sparse, config: AffinityConfig, *_: object
) -> Sparse:
    """Return weight 1 at the `n_neighbors` smallest stored entries of each dense or sparse row."""
    backend, xp, k = context.backend, context.backend.xp, config.n_neighbors
    validation.validate_non_negative(backend, distances, "X", "distances")
    if not is_sparse(distances, backend):

        def sort_tile(tile: slice) -> Array:
            keys = upcast_bfloat16(distances[tile])  # CuPy 14.2 cannot sort bfloat16
            return xp.argsort(keys, axis=1, kind="stable")[:, :k].copy()

        nearest = xp.concatenate(backend.map_tiles(sort_tile, *distances.shape))
    elif (min_count := int(xp.diff(distances.indptr).min())) < k:
        raise ValueError(
            f"n_neighbors={k}, but a row of X stores only {min_count} distances. Lower "
            "n_neighbors, or store more."
        )
    else:
        order = xp.lexsort(xp.stack([distances.data, expand_row_indices(backend, distances)]))
        nearest = distances.indices[order[distances.indptr[:-1, None] + xp.arange(k)]]
    return build_csr_from_lists(backend, xp.ones(nearest.shape), nearest, distances.shape[1])


KERNEL = AffinityMethod(_build_kernel, _compute_kernel_weights)
AFFINITIES: dict[str, AffinityMethod] = {
    "auto": AffinityMethod(_build_self_tuning, uses_metric=True),
    "nearest_neighbors": AffinityMethod(_build_connectivity, uses_metric=True),
    "precomputed": AffinityMethod(_build_precomputed, _validate_weights, is_pairwise=True),
    "precomputed_nearest_neighbors": AffinityMethod(
        _build_connectivity, _select_nearest, is_pairwise=True
    ),
    "rbf": replace(KERNEL, uses_metric=True),  # scikit-learn's other kernels get KERNEL
}
NEIGHBOR_AFFINITIES = [
    name for name, method in AFFINITIES.items() if method.compute_query_weights is None
]
PAIRWISE_AFFINITIES = [name for name, method in AFFINITIES.items() if method.is_pairwise]


def is_kernel_name(kind: AffinityLike) -> bool:
    """Return whether `kind` is "rbf", or any other name that is left to `pairwise_kernels`."""
    return isinstance(kind, str) and AFFINITIES.get(kind, KERNEL).build_graph is _build_kernel
