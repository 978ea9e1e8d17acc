"""Community detection: the partition of highest modularity, with any number of clusters."""

from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.group_reductions import sum_group_weights
from gpucluster._backends.primitives.local_moves import MoveProblem
from gpucluster._linalg.connected_components import find_connected_components
from gpucluster._linalg.indexing import invert_permutation
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.local_moves.multilevel import (
    TOTAL_MASS,
    contract_groups,
    improve_labels,
    quantize_graph,
    remove_cut_edges,
    run_v_cycle,
)

# A level has about a third of the nodes of the last, so this only ends a cycle that stalls.
MAX_DEPTH = 40


class Communities(NamedTuple):
    n_clusters: int
    labels: Array  # int32, by node, numbered by descending row count
    unbounded_count: int  # what `n_clusters` would be without `max_count`


def _sort_by_size(
    backend: Backend, graph: Graph, labels: Array, count: int
) -> tuple[np.ndarray, Array]:
    """Return the clusters' row counts in descending order, and the labels in that order."""
    sizes = sum_group_weights(backend, labels, graph.counts, count)
    order = backend.xp.argsort(-sizes, kind="stable")
    ranks = invert_permutation(backend, order).astype(np.int32)
    return backend.to_host(sizes[order]), ranks[labels]


def _merge_into_first(
    backend: Backend, problem: MoveProblem, labels: Array, count: int, kept_count: int
) -> Array:
    """Merge each cluster from `kept_count` on into the kept one that it has most weight to.

    Those with no edge to a kept cluster join the first.
    """
    xp, clusters = backend.xp, backend.xp.arange(count, dtype=np.int32)
    affinity, _ = contract_groups(backend, problem.affinity, problem.masses, labels, count)
    # A kept cluster holds all the mass of its label, and so cannot move.
    is_kept = (clusters < kept_count).astype(np.float64)
    merging = MoveProblem(affinity, is_kept, 0.0, xp.ones(kept_count))
    return improve_labels(backend, merging, clusters * (clusters < kept_count))[labels]


def find_communities(
    backend: Backend, graph: Graph, max_count: int | None = None, min_size: int | None = None
) -> Communities:
    """Maximize the modularity of a graph that has an edge.

    Each community is connected, until those under `min_size` rows or beyond `max_count` are merged
    into others. A node without edges joins the largest.
    """
    xp, n = backend.xp, graph.n_nodes
    affinity, masses = quantize_graph(backend, graph)
    problem = MoveProblem(affinity, masses, 1 / TOTAL_MASS, xp.zeros(n))
    labels = run_v_cycle(backend, problem, xp.arange(n, dtype=np.int32), MAX_DEPTH)
    # Splitting a disconnected community raises the modularity.
    count, labels = find_connected_components(backend, remove_cut_edges(backend, affinity, labels))
    sizes, labels = _sort_by_size(backend, graph, labels, count)
    unbounded_count = max(int((sizes >= max(min_size or 0, 2)).sum()), 1)
    k = min(unbounded_count, max_count or count)
    if k == count:
        return Communities(k, labels, unbounded_count)
    labels = _merge_into_first(backend, problem, labels, count, k)
    if k < unbounded_count:
        labels = run_v_cycle(backend, problem._replace(min_masses=xp.ones(k)), labels, MAX_DEPTH)
    return Communities(k, _sort_by_size(backend, graph, labels, k)[1], unbounded_count)
