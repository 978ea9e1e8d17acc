"""The connected components that remain after a graph's weak edges are removed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.graphs import compute_neighbor_max
from gpucluster._backends.primitives.group_reductions import find_group_argmax, sum_group_weights
from gpucluster._linalg.connected_components import find_connected_components
from gpucluster._linalg.csr import select_rows
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.graph.affinity_graph import Graph

# Fractions of the largest weight at either endpoint. Edges below the first leave a near-zero
# eigenvalue. Below the second, their effect on the eigenvalues is at rounding level.
WEAK_EDGE_THRESHOLD, NEGLIGIBLE_EDGE_THRESHOLD = 1e-3, 1e-7
# A component is large from this fraction of a typical cluster.
MIN_LARGE_FRACTION = 0.2


@dataclass(frozen=True)
class Components:
    labels: Array  # each node's component
    sizes: np.ndarray  # in rows

    @classmethod
    def from_labels(cls, backend: Backend, graph: Graph, labels: Array, count: int) -> Self:
        return cls(labels, backend.to_host(sum_group_weights(backend, labels, graph.counts, count)))

    def select_nodes(self, backend: Backend, selected: np.ndarray) -> Array:
        if len(selected) == len(self.sizes):
            return backend.xp.arange(len(self.labels))
        return backend.xp.flatnonzero(self.label_nodes(backend, selected) >= 0)

    def label_nodes(self, backend: Backend, selected: np.ndarray) -> Array:
        """Return the index in `selected` of each node's component, or -1."""
        indices = np.full(len(self.sizes), -1)
        indices[selected] = np.arange(len(selected))
        return backend.xp.asarray(indices)[self.labels]


def find_components(backend: Backend, graph: Graph, weak_edge_threshold: float) -> Components:
    max_weights = compute_neighbor_max(backend, graph.affinity, None, None, False)
    count, labels = find_connected_components(
        backend, graph.affinity, weak_edge_threshold * max_weights
    )
    return Components.from_labels(backend, graph, labels, count)


def find_anchors(
    backend: Backend,
    graph: Graph,
    components: Components,
    core_nodes: Array,
    search: NeighborSearch,
) -> Array:
    """Return each node's index in the ascending `core_nodes`, or that of its component's anchor.

    The anchor is reached by the component's heaviest edge, else is the nearest point, else is -1.
    """
    xp, labels, count = backend.xp, components.labels, len(components.sizes)
    if len(core_nodes) == graph.n_nodes:
        return core_nodes
    anchors = xp.full(graph.n_nodes, -1, np.int64)
    anchors[core_nodes] = xp.arange(len(core_nodes))
    # Their count is known, so this avoids the synchronization of `flatnonzero`.
    nodes = xp.argsort(anchors >= 0, kind="stable")[: graph.n_nodes - len(core_nodes)]
    edges, node_labels = select_rows(backend, graph.affinity, nodes), labels[nodes]
    weights, core_targets, targets, host_nodes, host_labels, indptr = backend.download_arrays(
        edges.data, anchors[edges.indices], labels[edges.indices], nodes, node_labels, edges.indptr
    )
    sources, component_anchors = host_labels.repeat(np.diff(indptr)), np.full(count, -1)
    while True:  # each round anchors the components that are adjacent to an anchored node
        reached = np.where(core_targets >= 0, core_targets, component_anchors[targets])
        usable = np.flatnonzero((reached >= 0) & (component_anchors[sources] < 0))
        if len(usable) == 0:
            break
        best = find_group_argmax(backend.host, sources[usable], weights[usable], count)
        component_anchors[best >= 0] = reached[usable[best[best >= 0]]]
    detached, firsts = np.unique(host_labels, return_index=True)
    is_detached = component_anchors[detached] < 0
    component_anchors = xp.asarray(component_anchors)
    if graph.points is not None and is_detached.any():
        queries = graph.points.subset(xp.asarray(host_nodes[firsts[is_detached]]))
        neighbors = search.find_neighbors(queries, graph.points.subset(core_nodes), 1)
        component_anchors[xp.asarray(detached[is_detached])] = neighbors.indices[:, 0]
    anchors[nodes] = component_anchors[node_labels]
    return anchors
