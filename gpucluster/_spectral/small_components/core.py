"""A graph's core: the nodes that are embedded. The others take the labels of their anchors.

A weakly connected component has an eigenvalue near zero, however small it is. So the eigensolver
gets only the large components, and as many small ones (the candidates) as could get a cluster.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.graphs import sum_cut_weights, sum_rows
from gpucluster._backends.primitives.group_reductions import sum_by_group, sum_group_weights
from gpucluster._spectral.config import ClusteringConfig
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.small_components.components import (
    MIN_LARGE_FRACTION,
    WEAK_EDGE_THRESHOLD,
    Components,
    find_components,
)

MIN_CANDIDATE_ROWS = 3
# Below this fraction of a large component's size, candidates are ranked by conductance, so that a
# distant cluster precedes the fragments of a large cluster's tail.
TINY_FRACTION = 0.015
# With n_clusters="auto" there are no candidates, and a component of this size is a cluster.
MIN_SELECTED_FRACTION, MIN_SELECTED_ROWS = 0.005, 5
# Scattered outliers are each other's neighbors, and can form a component of many rows. So a row
# counts as 1 / n_clusters if its degree is below this fraction of the median. Such rows then make
# a large component only if they are MIN_LARGE_FRACTION of all rows.
LOW_DEGREE_FRACTION = 0.01


@dataclass(frozen=True)
class Core:
    backend: Backend
    graph: Graph  # with all components
    components: Components
    nodes: Array
    node_sizes: Array  # of all nodes, in rows
    min_large_size: float
    large_components: np.ndarray
    candidates: np.ndarray

    @cached_property
    def subgraph(self) -> Graph:
        return self.graph.select_subgraph(self.backend, self.nodes)


def remove_small_components(backend: Backend, graph: Graph, config: ClusteringConfig) -> Core:
    components = find_components(backend, graph, WEAK_EDGE_THRESHOLD)
    row_counts, k = components.sizes, config.n_clusters
    node_sizes = backend.xp.ones(graph.n_nodes) if graph.counts is None else graph.counts
    sizes, has_candidates = row_counts, not (config.min_cluster_size or config.selects_n_clusters)
    if has_candidates and graph.points is not None:
        node_sizes = _discount_low_degrees(backend, graph, node_sizes, k)
        if len(sizes) > 1:
            sums = sum_group_weights(backend, components.labels, node_sizes, len(sizes))
            sizes = backend.to_host(sums)
    min_size = min(config.min_cluster_size or _infer_min_size(sizes, config), sizes.max())
    large, small = np.split(np.argsort(-sizes, kind="stable"), [(sizes >= min_size).sum()])
    candidates = small[row_counts[small] >= MIN_CANDIDATE_ROWS]
    if 0 < (count := max(k - len(large), 0) * has_candidates) < len(candidates):
        conductances = _measure_conductances(backend, graph, components)[candidates]
        clipped_sizes = np.maximum(sizes[candidates], TINY_FRACTION * min_size)
        candidates = candidates[np.lexsort([conductances, -clipped_sizes])]
    candidates = candidates[:count]
    nodes = components.select_nodes(backend, np.r_[large, candidates])
    if len(nodes) < max(k, config.n_vectors or 0):
        large, candidates, nodes = np.r_[large, small], small[:0], backend.xp.arange(graph.n_nodes)
    return Core(backend, graph, components, nodes, node_sizes, min_size, large, candidates)


def _measure_conductances(backend: Backend, graph: Graph, components: Components) -> np.ndarray:
    labels = components.labels
    weights = sum_cut_weights(backend, graph.affinity, labels, labels)
    cuts, volumes = backend.to_host(sum_by_group(backend, labels, len(components.sizes), weights)).T
    return cuts / np.where(volumes > 0, volumes, 1)


def _infer_min_size(sizes: np.ndarray, config: ClusteringConfig) -> float:
    if config.selects_n_clusters:
        min_size = max(MIN_SELECTED_FRACTION * sizes.sum(), MIN_SELECTED_ROWS)
        # Smaller components that hold many of the rows are numerous clusters, not outliers.
        removed_count = sizes[(sizes >= MIN_SELECTED_ROWS) & (sizes < min_size)].sum()
        are_outliers = removed_count <= MIN_LARGE_FRACTION * sizes.sum()
        return float(min_size if are_outliers else MIN_SELECTED_ROWS)
    return float(MIN_LARGE_FRACTION * min(sizes.sum() / config.n_clusters, sizes.max()))


def _discount_low_degrees(backend: Backend, graph: Graph, node_sizes: Array, k: int) -> Array:
    xp, degrees = backend.xp, sum_rows(backend, graph.affinity)
    is_low = degrees < LOW_DEGREE_FRACTION * xp.sort(degrees)[graph.n_nodes // 2]
    if graph.loops is not None:  # the edges among a node's duplicate rows are not in its degree
        is_low &= graph.loops == 0
    return xp.where(is_low, node_sizes / k, node_sizes)
