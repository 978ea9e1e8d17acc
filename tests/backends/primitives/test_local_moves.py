"""Synchronous local moving."""

import numpy as np
import pytest

from gpucluster._backends.cuda.kernels.graph import local_moves as cuda_kernels
from gpucluster._backends.primitives.local_moves import MoveProblem, move_nodes
from tests.backends.primitives.support import make_graph
from tests.conftest import GPUS

N = 150


def make_problem(k, uses_modularity):
    affinity = make_graph(N, 0.08)
    affinity.data = np.rint(1000 * affinity.data)  # with ties and stored zeros
    masses = affinity @ np.ones(N) + 100 * (np.arange(N) % 3 == 0)
    labels = np.random.default_rng(0).permutation(N).astype(np.int32) % k
    min_masses = 0.8 * np.bincount(labels, masses) * (k < N)
    penalty = 1 / masses.sum() if uses_modularity else None
    return MoveProblem(affinity, masses, penalty, min_masses, must_lower_cut=k == 30), labels


def compute_totals(problem, labels):
    members, weights = np.eye(len(problem.min_masses))[labels], problem.affinity.toarray()
    return np.array([(members * (weights @ (1 - members))).sum(axis=0), problem.masses @ members])


def compute_cost(problem, labels):
    cuts, masses = compute_totals(problem, labels)
    if problem.penalty is None:
        return (cuts / masses).sum()
    return (cuts + problem.penalty * masses**2).sum()


@pytest.mark.parametrize("device", ["cpu-kernels", *GPUS, "fake-reversed"], indirect=True)
@pytest.mark.parametrize(("k", "single_block_entries"), [(4, 10**6), (30, 0), (N, 10**6), (N, 0)])
def test_moves_equal_the_reference(device, monkeypatch, k, single_block_entries):
    for name in ("SINGLE_BLOCK_ENTRIES", "SINGLE_BLOCK_ACTIVE_ENTRIES"):
        monkeypatch.setattr(cuda_kernels, name, single_block_entries)
    problem, labels = make_problem(k, uses_modularity=k == N)
    expected = move_nodes.reference(device.backend.host, problem, labels, (2, 3, 2))
    affinity, masses, min_masses = map(device.put, (*problem[:2], problem.min_masses))
    on_device = problem._replace(affinity=affinity, masses=masses, min_masses=min_masses)
    actual = move_nodes(device.backend, on_device, device.put(labels), (2, 3, 2))
    np.testing.assert_array_equal(device.get(actual.labels), expected.labels)
    totals = [compute_totals(problem, state) for state in (labels, expected.labels)]
    np.testing.assert_array_equal(device.get(actual.totals), totals)
    np.testing.assert_array_equal(expected.totals, totals)
    assert compute_cost(problem, expected.labels) < 0.9 * compute_cost(problem, labels)


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
@pytest.mark.parametrize("uses_modularity", [False, True])
def test_a_node_moves_to_the_neighboring_cluster_of_lowest_cost(device, uses_modularity):
    problem, labels = make_problem(5, uses_modularity)
    expected = labels.copy()
    for node in range(N):  # a stride of N moves one node at a time
        source, row = expected[node], problem.affinity[node]
        if (
            problem.masses[expected == source].sum() - problem.masses[node]
            >= problem.min_masses[source]
        ):
            candidates = [source, *np.unique(expected[row.indices[row.data > 0]])]
            states = [np.where(np.arange(N) == node, label, expected) for label in candidates]
            expected = min(states, key=lambda state: compute_cost(problem, state))
    actual = move_nodes(device.backend, problem, labels, (N,)).labels
    np.testing.assert_array_equal(actual, expected)
