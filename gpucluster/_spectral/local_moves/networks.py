"""`n_clusters="auto"` for a network: communities by modularity, with no eigensolve."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.csr import assemble_from_lists
from gpucluster._backends.primitives.graphs import expand_row_indices, sum_rows
from gpucluster._backends.primitives.group_reductions import find_group_argmax, sum_group_weights
from gpucluster._spectral.config import ClusteringConfig
from gpucluster._spectral.embedding import Embedding, compute_embedding
from gpucluster._spectral.graph.affinities import AffinityConfig, AffinityGraph
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.local_moves.communities import Communities, find_communities
from gpucluster._spectral.local_moves.multilevel import contract_groups, quantize_graph
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import DeviceContext

# Contracting the communities raises every eigenvalue. Real ones, on which the eigenvectors are
# nearly constant, raise them by less than this factor. The pieces of a mesh raise them by more.
MAX_EIGENVALUE_GROWTH = 1.5


@dataclass(frozen=True)
class NetworkResult:
    affinity: AffinityGraph
    degree_regularization: float
    communities: Communities
    volume_fractions: Array  # by community
    compute_spectrum: Callable[[], Embedding]  # solves on the first call


def fit_network(
    backend: Backend, affinity: AffinityGraph, config: ClusteringConfig, rng: np.random.Generator
) -> NetworkResult:
    graph, eigensolver, seed = affinity.graph, config.eigensolver, rng.integers(2**63)
    max_count = config.n_clusters if config.has_explicit_bound else None
    communities = find_communities(backend, graph, max_count, config.min_cluster_size)
    degrees = sum_rows(backend, graph.affinity)
    volumes = sum_group_weights(backend, communities.labels, degrees, communities.n_clusters)

    @cache
    def compute_spectrum() -> Embedding:
        rng = np.random.default_rng(seed)
        return compute_embedding(backend, graph, config.n_clusters + 1, eigensolver, rng)

    return NetworkResult(
        affinity, eigensolver.degree_regularization, communities, volumes / volumes.sum(),
        compute_spectrum,
    )  # fmt: skip


def refit_beyond_bound(
    backend: Backend, affinity: AffinityGraph, k: int, values: np.ndarray,
    config: ClusteringConfig, rng: np.random.Generator,
) -> NetworkResult | None:  # fmt: skip
    """Return the communities, if they outnumber and explain the `values` that k was chosen from."""
    if config.eigensolver.kind == "unnormalized":
        return None
    if k == config.n_clusters and not config.has_explicit_bound:
        return fit_network(backend, affinity, config, rng)
    if len(values) <= config.n_clusters:
        return None
    count, labels, _ = find_communities(backend, affinity.graph, None, config.min_cluster_size)
    contracted = _contract_communities(backend, affinity.graph, labels, count)
    if contracted is None or contracted.n_nodes < len(values):
        return None
    spectrum = compute_embedding(backend, contracted, len(values), config.eigensolver, rng)
    if spectrum.values[-1] > MAX_EIGENVALUE_GROWTH * values[-1]:
        return None
    return fit_network(backend, affinity, config, rng)


def _contract_communities(
    backend: Backend, graph: Graph, labels: Array, count: int
) -> Graph | None:
    """Return the graph of the communities that have an edge to another, or None if none has."""
    affinity, masses = contract_groups(backend, *quantize_graph(backend, graph), labels, count)
    if affinity.nnz == 0:
        return None
    cuts = sum_rows(backend, affinity)
    return Graph(affinity, loops=masses - cuts).select_subgraph(
        backend, backend.xp.flatnonzero(cuts)
    )


@dataclass(frozen=True)
class NetworkModel:
    """The fitted state that labels new nodes. Arrays are on any device."""

    affinity: AffinityConfig
    node_labels: Array
    volume_fractions: Array

    def __reduce__(self) -> tuple[Any, ...]:
        return NetworkModel, tuple(map(to_host_array, vars(self).values()))

    def predict(self, context: DeviceContext, matrix: Array | Sparse) -> Array:
        """Return the neighboring community that gains most modularity, or 0 if there is none."""
        backend, xp = context.backend, context.backend.xp
        labels, fractions = map(context.to_device, (self.node_labels, self.volume_fractions))
        compute_query_weights = self.affinity.method.compute_query_weights
        assert compute_query_weights is not None
        weights = compute_query_weights(context, matrix, self.affinity, None)
        members = assemble_from_lists(
            backend, xp.ones(len(labels)), labels[:, None], len(fractions)
        )
        links = backend.sparse.csr_matrix(weights, dtype=np.float64) @ members
        links.eliminate_zeros()
        links.sort_indices()
        if links.nnz == 0:
            return xp.zeros(matrix.shape[0], np.int32)
        rows = expand_row_indices(backend, links)
        gains = links.data - sum_rows(backend, links)[rows] * fractions[links.indices]
        best = find_group_argmax(backend, rows, gains, matrix.shape[0])
        return xp.where(best < 0, 0, links.indices[best]).astype(np.int32)
