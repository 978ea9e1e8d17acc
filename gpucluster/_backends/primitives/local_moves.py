"""Synchronous local moving (Hamann, Strasser, Wagner and Zeitz, 2018) of nodes between clusters.

A sweep visits the nodes in rounds. In a round, every `stride`-th node chooses the best cluster
among its neighbors', and then all of them move at once. A node is visited again only after a
neighbor has moved to a cluster other than its own.

Weights and masses are integers stored as float64, with totals under 2**53. So every sum is exact
in any order, and all implementations are bitwise identical.
"""

from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.dispatch import primitive
from gpucluster._backends.primitives.graphs import expand_row_indices

CUT, MASS = 0, 1


class MoveProblem(NamedTuple):
    """Minimize the sum over clusters of cut / mass or, with a `penalty`, cut + penalty * mass**2.

    These are the normalized cut and, up to an affine map, the negated modularity.
    """

    affinity: Sparse  # symmetric, with a zero diagonal
    masses: Array
    penalty: float | None
    min_masses: Array  # by cluster: a node stays if its cluster would be left with less
    must_lower_cut: bool = False  # whether a move also needs more weight to the new cluster


class MoveResult(NamedTuple):
    labels: Array  # int32
    totals: Array  # (2, 2, clusters): before and after the sweeps, by CUT and MASS


def _add_cuts(backend: Backend, cuts: Array, first: Array, second: Array, weights: Array) -> None:
    """Add the weight of each edge between two clusters, `first` and `second`, to the first."""
    backend.xp.add.at(cuts, first, weights * (first != second))


def _select_edges(backend: Backend, matrix: Sparse, nodes: Array) -> tuple[Array, Array, Array]:
    """Return the edges of `nodes`: an index into `nodes`, the neighbor and the weight."""
    rows = matrix[nodes]
    return expand_row_indices(backend, rows), rows.indices, rows.data


def _choose_targets(
    backend: Backend, problem: MoveProblem, labels: Array, totals: Array, nodes: Array
) -> Array:
    """Return the cluster that lowers the cost most for each node. Ties go to the lowest index."""
    xp, k = backend.xp, totals.shape[1]
    rows, neighbors, weights = _select_edges(backend, problem.affinity, nodes)
    keys, inverse = xp.unique(rows.astype(np.int64) * k + labels[neighbors], return_inverse=True)
    links, degrees, own_links = xp.zeros(len(keys)), xp.zeros(len(nodes)), xp.zeros(len(nodes))
    xp.add.at(links, inverse, weights)
    xp.add.at(degrees, rows, weights)
    rows, targets = keys // k, keys % k
    sources, masses = labels[nodes][rows], problem.masses[nodes][rows]
    xp.add.at(own_links, rows, links * (sources == targets))
    degrees, own_links = degrees[rows], own_links[rows]
    source_cuts, source_masses = totals[CUT][sources], totals[MASS][sources]
    target_cuts, target_masses = totals[CUT][targets], totals[MASS][targets]
    remainders = source_masses - masses
    if problem.penalty is None:
        gains = (
            source_cuts / xp.maximum(source_masses, 1)
            - (source_cuts - degrees + 2 * own_links) / xp.maximum(remainders, 1)
        ) + (
            target_cuts / xp.maximum(target_masses, 1)
            - (target_cuts + degrees - 2 * links) / xp.maximum(target_masses + masses, 1)
        )
    else:
        gains = (links - own_links) - problem.penalty * masses * (target_masses - remainders)
    min_links = own_links if problem.must_lower_cut else 0
    is_valid = (
        (sources != targets) & (links > min_links) & (remainders >= problem.min_masses[sources])
    )
    best_gains, best_targets = xp.zeros(len(nodes)), xp.full(len(nodes), k, np.int64)
    xp.maximum.at(best_gains, rows, xp.where(is_valid, gains, 0.0))
    xp.minimum.at(best_targets, rows, xp.where(is_valid & (gains == best_gains[rows]), targets, k))
    return xp.where(best_gains > 0, best_targets, labels[nodes]).astype(np.int32)


def _apply_moves(
    backend: Backend, problem: MoveProblem, labels: Array, totals: Array, is_active: Array,
    nodes: Array, targets: Array,
) -> None:  # fmt: skip
    xp, previous = backend.xp, labels.copy()
    labels[nodes] = targets
    rows, neighbors, weights = _select_edges(backend, problem.affinity, nodes)
    # A neighbor that also moves accounts for its own direction of the edge.
    reverse_weights = weights * (labels[neighbors] == previous[neighbors])
    for sign, state in ((-1, previous), (1, labels)):
        first, second = state[nodes][rows], state[neighbors]
        _add_cuts(backend, totals[CUT], first, second, sign * weights)
        _add_cuts(backend, totals[CUT], second, first, sign * reverse_weights)
        xp.add.at(totals[MASS], state[nodes], sign * problem.masses[nodes])
    is_active[neighbors[labels[neighbors] != targets[rows]]] = True


@primitive(work=lambda backend, problem, labels, strides: 30 * problem.affinity.nnz + 1e6)
def move_nodes(
    backend: Backend, problem: MoveProblem, labels: Array, strides: tuple[int, ...]
) -> MoveResult:
    """Run a sweep for each of `strides` from the int32 `labels`, which are not modified.

    Simultaneous moves can raise the cost or empty a cluster, so the caller must test `totals`.
    """
    xp, matrix, labels = backend.xp, problem.affinity, labels.copy()
    totals, is_active = xp.zeros((2, len(problem.min_masses))), xp.zeros(len(labels), bool)
    rows = expand_row_indices(backend, matrix)
    first, second = labels[rows], labels[matrix.indices]
    _add_cuts(backend, totals[CUT], first, second, matrix.data)
    xp.add.at(totals[MASS], labels, problem.masses)
    is_active[rows[first != second]] = True
    initial_totals = totals.copy()
    for stride in strides:
        if not bool(is_active.any()):
            break
        for offset in range(stride):
            nodes = offset + stride * xp.flatnonzero(is_active[offset::stride])
            if len(nodes) == 0:
                continue
            is_active[nodes] = False
            targets = _choose_targets(backend, problem, labels, totals, nodes)
            is_moved = targets != labels[nodes]
            if len(nodes := nodes[is_moved]):
                _apply_moves(backend, problem, labels, totals, is_active, nodes, targets[is_moved])
    return MoveResult(labels, xp.stack([initial_totals, totals]))
