"""The multilevel scheme of Leiden (Traag, Waltman and van Eck, 2019), for either objective.

Nodes move, each cluster is divided into small groups, and the groups move as the nodes of a
coarser graph. Unlike in Leiden, nodes move again on the way back to the finest level.
"""

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.coarsening import build_transfer, contract_graph
from gpucluster._backends.primitives.graphs import expand_row_indices, sum_rows
from gpucluster._backends.primitives.local_moves import CUT, MASS, MoveProblem, move_nodes
from gpucluster._linalg.csr import replace_values
from gpucluster._spectral.graph.affinity_graph import Graph

# Weights are rounded to integers whose total is this, so that their sums are exact in float64.
TOTAL_MASS = 2.0**50
# The strides are coprime, so that neighbors that moved at once do not do so again.
MOVE_STRIDES = (8, 7, 9, 5, 11, 13)
GROUP_STRIDES = (7,)


def quantize_graph(backend: Backend, graph: Graph) -> tuple[Sparse, Array]:
    """Return the affinity and the node volumes as integers. The graph must have an edge."""
    xp, weights = backend.xp, graph.affinity.data
    total = weights.sum() if graph.loops is None else weights.sum() + graph.loops.sum()
    scaled = weights / total  # TOTAL_MASS / total could overflow
    scaled *= TOTAL_MASS
    affinity = replace_values(backend, graph.affinity, xp.rint(scaled, out=scaled))
    masses = sum_rows(backend, affinity)
    if graph.loops is not None:
        masses += xp.rint(graph.loops / total * TOTAL_MASS)
    return affinity, masses


def sum_masses(backend: Backend, groups: Array, masses: Array, group_count: int) -> Array:
    """Sum integer masses by group, which is exact in any order."""
    totals = backend.xp.zeros(group_count)
    backend.xp.add.at(totals, groups, masses)
    return totals


def remove_cut_edges(backend: Backend, affinity: Sparse, labels: Array) -> Sparse:
    """Return the matrix with a stored zero for each edge between two clusters."""
    is_internal = labels[expand_row_indices(backend, affinity)] == labels[affinity.indices]
    return replace_values(backend, affinity, affinity.data * is_internal)


def compact_labels(backend: Backend, labels: Array) -> tuple[int, Array]:
    """Renumber labels that are below len(labels) from 0. Return their count too. Synchronizes."""
    is_used = backend.xp.zeros(len(labels), np.int32)
    is_used[labels] = 1
    counts = backend.xp.cumsum(is_used, dtype=np.int32)
    return int(counts[-1]), counts.take(labels) - 1


def contract_groups(
    backend: Backend, affinity: Sparse, masses: Array, groups: Array, group_count: int
) -> tuple[Sparse, Array]:
    """Return the affinity and the masses of the graph whose nodes are `groups`. Synchronizes."""
    # Only the structure of the transfer is used, and unit masses avoid a division by zero.
    ones = backend.xp.ones(len(groups))
    transfer = build_transfer(backend, groups.astype(np.int64), group_count, ones)
    contracted = contract_graph(backend, affinity, transfer.prolong, transfer.restrict)
    return contracted, sum_masses(backend, groups, masses, group_count)


def improve_labels(backend: Backend, problem: MoveProblem, labels: Array) -> Array:
    """Return the labels after local moves, or `labels` if those are no better."""
    xp = backend.xp
    moved, totals = move_nodes(backend, problem, labels, MOVE_STRIDES)
    cuts, masses = totals[:, CUT], totals[:, MASS]
    if problem.penalty is None:
        costs = (cuts / xp.maximum(masses, 1)).sum(axis=1)
    else:
        costs = (cuts + problem.penalty * masses * masses).sum(axis=1)
    keeps_clusters = ((masses[1] > 0) | (problem.min_masses == 0)).all()
    return xp.where(keeps_clusters & (costs[1] < costs[0]), moved, labels)


def _find_groups(backend: Backend, problem: MoveProblem, labels: Array) -> tuple[int, Array]:
    """Divide each cluster by modularity, starting from single nodes."""
    xp, n = backend.xp, len(labels)
    internal = remove_cut_edges(backend, problem.affinity, labels)
    grouping = MoveProblem(internal, problem.masses, problem.penalty or 1 / TOTAL_MASS, xp.zeros(n))
    groups = move_nodes(backend, grouping, xp.arange(n, dtype=np.int32), GROUP_STRIDES).labels
    return compact_labels(backend, groups)


def run_v_cycle(backend: Backend, problem: MoveProblem, labels: Array, depth: int) -> Array:
    """Improve the int32 `labels`, on up to `depth` coarser levels. Each synchronizes twice."""
    labels = improve_labels(backend, problem, labels)
    if depth == 0:
        return labels
    group_count, groups = _find_groups(backend, problem, labels)
    if group_count == len(labels):
        return labels
    coarse_labels = backend.xp.empty(group_count, np.int32)
    coarse_labels[groups] = labels
    affinity, masses = contract_groups(
        backend, problem.affinity, problem.masses, groups, group_count
    )
    coarse = problem._replace(affinity=affinity, masses=masses)
    coarse_labels = run_v_cycle(backend, coarse, coarse_labels, depth - 1)
    return improve_labels(backend, problem, coarse_labels.take(groups))
