"""Partitioning a graph: embed its core, assign labels to the rows, and attach the other nodes."""

from dataclasses import dataclass, replace

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.group_reductions import sum_group_weights
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.config import ClusteringConfig
from gpucluster._spectral.embedding import compute_embedding
from gpucluster._spectral.indicators import build_indicators
from gpucluster._spectral.label_assignment import assign_labels
from gpucluster._spectral.n_clusters import select_n_clusters
from gpucluster._spectral.small_components.components import (
    NEGLIGIBLE_EDGE_THRESHOLD,
    find_anchors,
    find_components,
)
from gpucluster._spectral.small_components.core import Core
from gpucluster._spectral.small_components.merging import merge_components
from gpucluster._spectral.small_components.selection import (
    remove_small_clusters,
    select_regularized_vectors,
)


@dataclass(frozen=True)
class Partition:
    n_clusters: int
    labels: Array
    vectors: Array  # as in `Embedding`
    values: np.ndarray  # all that were computed, if `n_clusters` was selected
    residuals: np.ndarray


def partition_core(
    core: Core, config: ClusteringConfig, search: NeighborSearch
) -> tuple[Core, Partition]:
    """Return the core without the small clusters that get no label, and its partition."""
    backend, graph, rng = core.backend, core.subgraph, search.rng
    k, eigensolver = min(config.n_clusters, graph.n_nodes), config.eigensolver
    n_vectors = config.n_vectors or k
    if len(core.large_components) >= k:
        eigensolver = replace(eigensolver, degree_regularization=0.0)
        if n_vectors <= k and (partition := _label_components(core, k, config, search)):
            return core, partition

    extra_count = 1 if config.selects_n_clusters else len(core.candidates)
    spectrum = compute_embedding(backend, graph, max(n_vectors, k) + extra_count, eigensolver, rng)
    if config.selects_n_clusters:
        k = n_vectors = select_n_clusters(core, spectrum, k, rng)
    if eigensolver.degree_regularization:
        core, embedding = select_regularized_vectors(core, spectrum, n_vectors, config)
    else:
        core, embedding = remove_small_clusters(core, spectrum, k, rng)
    embedding = embedding.truncate(n_vectors)
    counts = None if core.graph.counts is None else core.graph.counts[core.nodes]
    labels = assign_labels(
        backend, embedding.vectors, counts, k, eigensolver.kind, config.assignment, config.n_init,
        rng,
    )  # fmt: skip
    reported = spectrum if config.selects_n_clusters else embedding
    return core, Partition(k, labels, embedding.vectors, reported.values, reported.residuals)


def _label_components(
    core: Core, k: int, config: ClusteringConfig, search: NeighborSearch
) -> Partition | None:
    """Label without an eigensolve, if k or more components have negligible edges between them."""
    backend, graph = core.backend, core.subgraph
    components = find_components(backend, graph, NEGLIGIBLE_EDGE_THRESHOLD)
    if len(components.sizes) > k:
        points = core.graph.points and core.graph.points.subset(core.nodes)
        labels = merge_components(backend, replace(graph, points=points), components, k, search)
    elif len(components.sizes) == k and config.eigensolver.tol and not config.selects_n_clusters:
        labels = components.labels.astype(np.int32)
    else:
        return None
    eigensolver = replace(config.eigensolver, degree_regularization=0.0)
    indicators = build_indicators(backend, graph, eigensolver, labels, k)
    return Partition(k, labels, indicators.vectors, indicators.values, indicators.residuals)


def attach_small_components(core: Core, partition: Partition, search: NeighborSearch) -> Partition:
    """Give each node outside the core its anchor's label, or else that of the largest cluster."""
    backend, xp, labels = core.backend, core.backend.xp, partition.labels
    if len(core.nodes) == core.graph.n_nodes:
        return partition
    anchors = find_anchors(backend, core.graph, core.components, core.nodes, search)
    largest = sum_group_weights(backend, labels, None, partition.n_clusters).argmax()
    return replace(
        partition,
        labels=xp.where(anchors < 0, largest.astype(np.int32), labels[anchors]),
        vectors=partition.vectors[anchors] * (anchors >= 0)[:, None],
    )
