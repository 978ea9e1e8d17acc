"""Laplacian eigenmaps (Belkin and Niyogi, 2003), with no coordinate spent on a small component."""

from dataclasses import dataclass

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.embedding import EigensolverConfig, compute_embedding
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.small_components.components import (
    NEGLIGIBLE_EDGE_THRESHOLD,
    find_anchors,
    find_components,
)

# A component below this fraction of the largest gets the coordinates of its anchor node.
MIN_COMPONENT_FRACTION = 0.02


@dataclass(frozen=True)
class Eigenmap:
    vectors: Array
    values: np.ndarray
    residuals: np.ndarray
    n_large_components: int
    n_computed: int  # the columns of `vectors` that are eigenvectors; the others are padding


def compute_eigenmap(
    backend: Backend, graph: Graph, count: int, config: EigensolverConfig, search: NeighborSearch
) -> Eigenmap:
    """Return `count` eigenvectors after the first, padded with zeros if there are too few nodes."""
    components = find_components(backend, graph, NEGLIGIBLE_EDGE_THRESHOLD)
    is_large = components.sizes >= MIN_COMPONENT_FRACTION * components.sizes.max()
    core_nodes = components.select_nodes(backend, np.flatnonzero(is_large))
    embedding = compute_embedding(
        backend, graph.select_subgraph(backend, core_nodes), count + 1, config, search.rng
    )
    anchors = find_anchors(backend, graph, components, core_nodes, search)
    vectors, n_computed = backend.xp.zeros((graph.n_nodes, count)), len(embedding.values) - 1
    vectors[:, :n_computed] = embedding.vectors[anchors, 1:] * (anchors >= 0)[:, None]
    # The largest eigenvalue is repeated, because a zero would denote another connected component.
    values = np.pad(embedding.values, (0, count - n_computed), "edge")[1:]
    residuals = np.pad(embedding.residuals[1:], (0, count - n_computed))
    return Eigenmap(vectors, values, residuals, int(is_large.sum()), n_computed)
