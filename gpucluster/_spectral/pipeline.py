"""The spectral fits. von Luxburg (2007), "A Tutorial on Spectral Clustering", has the theory."""

import sys
import warnings
from dataclasses import dataclass, replace

import numpy as np

from gpucluster._backends.base import Array, Sparse
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.config import ClusteringConfig
from gpucluster._spectral.eigenmap import compute_eigenmap
from gpucluster._spectral.embedding import EigensolverConfig, resolve_regularization
from gpucluster._spectral.graph.affinities import (
    AffinityConfig,
    AffinityGraph,
    build_affinity_graph,
)
from gpucluster._spectral.local_moves.networks import NetworkResult, fit_network, refit_beyond_bound
from gpucluster._spectral.local_moves.refinement import refine_with_local_moves
from gpucluster._spectral.partition import attach_small_components, partition_core
from gpucluster._spectral.refinement import refine_with_kmeans
from gpucluster._spectral.small_components.core import remove_small_components
from gpucluster._validation.device_context import DeviceContext


@dataclass(frozen=True)
class SpectralResult:
    affinity: AffinityGraph
    degree_regularization: float
    vectors: Array  # a row per graph node
    values: np.ndarray  # all that were computed, which may outnumber `vectors`
    residuals: np.ndarray


@dataclass(frozen=True)
class SpectralClusteringResult(SpectralResult):
    n_clusters: int
    labels: Array  # per graph node
    centers: Array | None  # set if the K-Means refinement was accepted


def fit_spectral_clustering(
    context: DeviceContext,
    matrix: Array | Sparse,
    config: ClusteringConfig,
    rng: np.random.Generator,
    row_weights: np.ndarray | None = None,
) -> SpectralClusteringResult | NetworkResult:
    """Cluster the rows of a validated `matrix`, or the nodes of a precomputed one."""
    backend, search = context.backend, NeighborSearch(rng, config.affinity.exact_neighbors)
    _log_stage(config, "building the graph")
    affinity = build_affinity_graph(
        context, matrix, config.affinity, config.expected_n_clusters, search, row_weights
    )
    graph, is_precomputed = affinity.graph, config.affinity.kind == "precomputed"
    eigensolver = resolve_regularization(backend, graph, config.eigensolver, is_precomputed)
    config = replace(config, eigensolver=eigensolver)
    can_find_communities = is_precomputed and config.selects_n_clusters
    if can_find_communities and eigensolver.degree_regularization:
        _log_stage(config, f"finding communities of {graph.n_nodes:,} nodes on {backend.name}")
        return fit_network(backend, affinity, config, rng)

    _log_stage(config, f"finding eigenvectors of {graph.n_nodes:,} nodes on {backend.name}")
    core = remove_small_components(backend, graph, config)
    core, partition = partition_core(core, config, search)  # embeds, then assigns labels
    partition = attach_small_components(core, partition, search)
    if can_find_communities and (
        network := refit_beyond_bound(
            backend, affinity, partition.n_clusters, partition.values, config, rng
        )
    ):
        return network

    labels, k, centers = partition.labels, partition.n_clusters, None
    is_default = config.affinity.kind == "auto" and config.assignment == "kmeans"
    if is_default and (
        refined := refine_with_kmeans(graph, labels, k, config.min_cluster_size, rng)
    ):
        labels, centers = refined.labels, refined.centers
    elif config.assignment == "kmeans":
        labels = refine_with_local_moves(backend, graph, labels, k, eigensolver)
    return SpectralClusteringResult(
        affinity, eigensolver.degree_regularization, partition.vectors, partition.values,
        partition.residuals, k, labels, centers,
    )  # fmt: skip


def fit_spectral_embedding(
    context: DeviceContext,
    matrix: Array | Sparse,
    n_components: int,
    affinity_config: AffinityConfig,
    eigensolver: EigensolverConfig,
    rng: np.random.Generator,
) -> SpectralResult:
    """Embed the rows of a validated `matrix`, or the nodes of a precomputed one."""
    backend, search = context.backend, NeighborSearch(rng, affinity_config.exact_neighbors)
    affinity = build_affinity_graph(context, matrix, affinity_config, n_components + 1, search)
    is_precomputed = affinity_config.kind == "precomputed"
    eigensolver = resolve_regularization(backend, affinity.graph, eigensolver, is_precomputed)
    eigenmap = compute_eigenmap(backend, affinity.graph, n_components, eigensolver, search)
    if eigenmap.n_large_components > 1:
        warnings.warn(
            f"Graph is not fully connected: it has {eigenmap.n_large_components} large components, "
            "and the first coordinates only separate them. Raise n_neighbors to connect them, or "
            "n_components to resolve their structure.",
            stacklevel=3,
        )
    if eigenmap.n_computed < n_components:
        warnings.warn(
            f"Only {eigenmap.n_computed} of n_components={n_components} coordinates exist, and the "
            f"others are 0: the graph has {eigenmap.n_computed + 1} node(s), without duplicate "
            "rows and small components. Lower n_components, or pass more distinct rows.",
            stacklevel=3,
        )
    return SpectralResult(
        affinity, eigensolver.degree_regularization, eigenmap.vectors, eigenmap.values,
        eigenmap.residuals,
    )  # fmt: skip


def _log_stage(config: ClusteringConfig, stage: str) -> None:
    if config.verbose:
        print(f"Spectral clustering: {stage}", file=sys.stderr)
