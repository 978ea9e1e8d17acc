"""Local moving. The rounds visit few nodes each, so one thread runs them all."""

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.cpu.kernels.runtime import jit
from gpucluster._backends.cpu.kernels.runtime.arrays import CSRView, view_csr, view_input
from gpucluster._backends.primitives.local_moves import CUT, MASS, MoveProblem, MoveResult


@jit.kernel
def _sum_clusters(
    matrix: CSRView, masses: Array, labels: Array, totals: Array, is_active: Array
) -> None:
    indptr, indices, weights = matrix
    for node in range(len(labels)):
        label, cut, count = labels[node], 0.0, 0
        for edge in range(indptr[node], indptr[node + 1]):
            if labels[indices[edge]] != label:
                cut += weights[edge]
                count += 1
        totals[CUT, label] += cut
        totals[MASS, label] += masses[node]
        is_active[node] = count > 0


@jit.inline
def _choose_target(
    matrix: CSRView, node: int, mass: float, penalty: float, must_lower_cut: bool, labels: Array,
    totals: Array, links: Array, candidates: Array,
) -> int:  # fmt: skip
    """`links` is a dense row of weights by cluster, all zero on entry and on return."""
    indptr, indices, weights = matrix
    source, count, degree = labels[node], 0, 0.0
    for edge in range(indptr[node], indptr[node + 1]):
        label, weight = labels[indices[edge]], weights[edge]
        candidates[count] = label  # overwritten unless the cluster is new in this row
        count += (links[label] == 0) & (weight > 0)
        links[label] += weight
        degree += weight
    own_link, remainder = links[source], totals[MASS, source] - mass
    source_gain, best_gain, best_target = 0.0, 0.0, source
    if penalty < 0:
        cut = totals[CUT, source]
        source_gain = cut / max(totals[MASS, source], 1.0)
        source_gain -= (cut - degree + 2 * own_link) / max(remainder, 1.0)
    for index in range(count):
        target = candidates[index]
        link, target_mass = links[target], totals[MASS, target]
        links[target] = 0
        if must_lower_cut and link <= own_link:
            continue
        if penalty < 0:
            cut = totals[CUT, target]
            new_cost = (cut + degree - 2 * link) / max(target_mass + mass, 1.0)
            gain = source_gain + (cut / max(target_mass, 1.0) - new_cost)
        else:
            gain = (link - own_link) - penalty * mass * (target_mass - remainder)
        if target != source and (gain > best_gain or (gain == best_gain and target < best_target)):
            best_gain, best_target = gain, target
    return best_target if best_gain > 0 else source


@jit.kernel
def _run_sweep(
    matrix: CSRView, masses: Array, penalty: float, min_masses: Array, must_lower_cut: bool,
    stride: int, labels: Array, totals: Array, is_active: Array, links: Array, candidates: Array,
    movers: Array, targets: Array,
) -> None:  # fmt: skip
    """A negative `penalty` selects the normalized cut. `targets` equals `labels` between rounds."""
    indptr, indices, weights = matrix
    for offset in range(stride):
        count = 0
        for node in range(offset, len(labels), stride):
            if not is_active[node]:
                continue
            is_active[node], source, mass = False, labels[node], masses[node]
            if totals[MASS, source] - mass >= min_masses[source]:
                target = _choose_target(
                    matrix, node, mass, penalty, must_lower_cut, labels, totals, links, candidates
                )
                targets[node], movers[count] = target, node
                count += target != source
        # The totals depend on the final labels alone, so the moves can be applied in sequence.
        for index in range(count):
            node = movers[index]
            source, target = labels[node], targets[node]
            source_change = target_change = 0.0
            for edge in range(indptr[node], indptr[node + 1]):
                neighbor, weight = indices[edge], weights[edge]
                source_change += weight if labels[neighbor] == source else -weight
                target_change += -weight if labels[neighbor] == target else weight
                is_active[neighbor] |= targets[neighbor] != target
            labels[node] = target
            totals[CUT, source] += source_change
            totals[CUT, target] += target_change
            totals[MASS, source] -= masses[node]
            totals[MASS, target] += masses[node]


def move_nodes(
    backend: Backend, problem: MoveProblem, labels: Array, strides: tuple[int, ...]
) -> MoveResult:
    matrix, masses = view_csr(problem.affinity), view_input(problem.masses)
    n, k, min_masses = len(labels), len(problem.min_masses), view_input(problem.min_masses)
    labels, totals, is_active = labels.astype(np.uint32), np.zeros((2, 2, k)), np.empty(n, bool)
    _sum_clusters(matrix, masses, labels, totals[0], is_active)
    totals[1] = totals[0]
    penalty = -1.0 if problem.penalty is None else problem.penalty
    constants = matrix, masses, penalty, min_masses, problem.must_lower_cut
    workspace = np.zeros(k), np.empty(k + 1, np.uint32), np.empty(n, np.uint32), labels.copy()
    for stride in strides:
        if not is_active.any():
            break
        _run_sweep(*constants, stride, labels, totals[1], is_active, *workspace)
    return MoveResult(labels.view(np.int32), totals)
