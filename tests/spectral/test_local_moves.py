"""Refinement by local moves, and community detection."""

import pickle
import warnings

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import gpucluster
from gpucluster import SpectralClustering, metrics
from gpucluster._backends.primitives.local_moves import MoveProblem
from gpucluster._spectral.embedding import EigensolverConfig
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.local_moves import multilevel, networks
from gpucluster._spectral.local_moves.communities import find_communities
from gpucluster._spectral.local_moves.refinement import refine_with_local_moves
from tests.support.devices import enter_device
from tests.support.references import chained, make_random_graph

on_cpu = pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)


def make_clique_chain(sizes):
    cliques = [sp.csr_matrix(1 - np.eye(size)) for size in sizes]
    return sp.csr_matrix(chained(cliques, 1.0)), np.repeat(np.arange(len(sizes)), sizes)


def refine_labels(device, affinity, labels, regularization=0.0):
    graph, k = Graph(device.put(affinity)), int(labels.max()) + 1
    config = EigensolverConfig(degree_regularization=regularization)
    refined = refine_with_local_moves(device.backend, graph, device.put(labels), k, config)
    return device.get(refined)


def detect_communities(device, affinity, **bounds):
    result = find_communities(device.backend, Graph(device.put(affinity)), **bounds)
    return result._replace(labels=device.get(result.labels))


@pytest.mark.parametrize("regularization", [0.0, 1.0], ids=["normalized cut", "modularity"])
def test_mislabeled_nodes_return_to_their_cliques(device, regularization):
    affinity, expected = make_clique_chain([12, 20, 16])
    labels = np.where(np.arange(48) % 5 == 0, (expected + 1) % 3, expected)
    np.testing.assert_array_equal(refine_labels(device, affinity, labels, regularization), expected)


@on_cpu
def test_a_coarse_level_moves_nodes_that_cannot_move_alone(device):
    affinity, expected = make_clique_chain([20, 20])
    affinity = affinity.tolil()
    affinity[3, 4] = affinity[4, 3] = 25
    affinity, labels = affinity.tocsr(), np.where(np.isin(np.arange(40), [3, 4]), 1, expected)
    problem = MoveProblem(affinity, affinity @ np.ones(40), None, np.ones(2))
    assert multilevel.improve_labels(device.backend, problem, labels.astype(np.int32))[3] == 1
    np.testing.assert_array_equal(refine_labels(device, affinity, labels), expected)


@on_cpu
@pytest.mark.parametrize("scale", [1e-300, 1.0, 1e300])
def test_refinement_lowers_the_cut_and_empties_no_cluster(device, scale):
    for seed, k in enumerate([2, 5, 20, 40]):
        affinity = make_random_graph(80, 3, seed)
        labels = np.random.default_rng(seed).permutation(80) % k
        refined = refine_labels(device, affinity * scale, labels)
        assert metrics.normalized_cut(affinity, refined) < metrics.normalized_cut(affinity, labels)
        assert len(np.unique(refined)) == k


@on_cpu
@pytest.mark.parametrize(
    ("edges", "labels", "min_mass"),
    [
        ([(0, 2), (1, 3)], [0, 1, 1, 0], 0.0),
        ([(0, 2), (1, 3), (0, 4), (1, 4)], [0, 0, 1, 1, 1], 1.0),
    ],
    ids=["no lower cost", "empty cluster"],
)
def test_simultaneous_moves_can_be_rejected(device, monkeypatch, edges, labels, min_mass):
    monkeypatch.setattr(multilevel, "MOVE_STRIDES", (1,))
    n, labels = len(labels), np.array(labels, np.int32)
    affinity = sp.csr_matrix(nx.to_numpy_array(nx.Graph(edges), range(n)))
    masses = np.where(np.arange(n) < 2, 1.0, 0.0) if min_mass else np.ones(n)
    problem = MoveProblem(affinity, masses, 0.0, np.full(2, min_mass))
    assert (multilevel.move_nodes(device.backend, problem, labels, (1,)).labels != labels).any()
    np.testing.assert_array_equal(
        multilevel.improve_labels(device.backend, problem, labels), labels
    )


def test_refinement_on_a_gpu_synchronizes_three_times():
    with enter_device("fake-kernels") as device:
        graph, labels = Graph(device.put(make_random_graph(90, 3))), device.put(np.arange(90) % 3)
        device.counters.reset()
        refine_with_local_moves(device.backend, graph, labels, 3, EigensolverConfig())
        assert device.counters.waits == 3
        assert device.counters.operation_count < 110


def test_communities_of_the_karate_club_have_the_optimal_modularity(device):
    affinity = sp.csr_matrix(nx.to_numpy_array(nx.karate_club_graph(), weight=None))
    k, labels, _ = detect_communities(device, affinity)
    assert k == 4 and (np.diff(np.bincount(labels)) <= 0).all()
    assert metrics.modularity(affinity, labels) == pytest.approx(0.4198, abs=1e-4)


@on_cpu
def test_small_communities_join_a_neighbor(device):
    affinity, cliques = make_clique_chain([12, 5, 11, 10, 6])
    assert adjusted_rand_score(cliques, detect_communities(device, affinity).labels) == 1
    k, labels, unbounded_count = detect_communities(device, affinity, min_size=7)
    assert k == unbounded_count == 3
    assert adjusted_rand_score(np.array([0, 0, 1, 2, 2])[cliques], labels) == 1


@on_cpu
def test_bounded_communities_are_unions_of_the_others(device):
    affinity, cliques = make_clique_chain([8] * 12)
    k, labels, unbounded_count = detect_communities(device, affinity, max_count=4)
    assert (k, len(np.unique(labels)), unbounded_count) == (4, 4, 12)
    assert len(set(zip(cliques, labels, strict=True))) == 12
    assert metrics.modularity(affinity, labels) > 0.7


def make_wheel_chain(count):
    """Return a chain of wheel graphs, and the wheel of each node."""
    wheels = [sp.csr_matrix(nx.to_numpy_array(nx.wheel_graph(12))) for _ in range(count)]
    return sp.csr_matrix(chained(wheels, 0.5)), np.arange(12 * count) // 12


def fit_network(affinity, **parameters):
    model = SpectralClustering("auto", affinity="precomputed", random_state=0, **parameters)
    return model.fit(affinity)


@on_cpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("has_hubs", [True, False])
def test_auto_finds_more_communities_than_the_default_bound(device, has_hubs):
    if has_hubs:
        affinity, expected = make_wheel_chain(60)
    else:
        affinity, expected = make_clique_chain([9] * 60)
    model = fit_network(affinity, regularization=float(has_hubs))
    assert model.n_clusters_ == 60 and adjusted_rand_score(expected, model.labels_) == 1
    np.testing.assert_array_equal(model.predict(affinity), model.labels_)


@on_cpu
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sizes", [[6] * 60, [5] * 250 + [12] * 3], ids=["equal", "unequal"])
def test_auto_finds_more_components_than_the_default_bound(device, sizes):
    cliques = np.arange(len(sizes)).repeat(sizes)
    model = fit_network(sp.csr_matrix(cliques[:, None] == cliques, dtype=float))
    assert adjusted_rand_score(cliques, model.labels_) == 1


@on_cpu
def test_auto_counts_the_communities_of_a_network_without_an_eigengap(device):
    affinity = nx.to_scipy_sparse_array(nx.connected_caveman_graph(60, 5), dtype=float)
    assert metrics.modularity(affinity, fit_network(affinity).labels_) > 0.89


def test_the_eigenpairs_of_a_network_are_solved_on_first_use(device, monkeypatch, tmp_path):
    affinity, _ = make_wheel_chain(4)
    calls, solve = [], networks.compute_embedding
    monkeypatch.setattr(networks, "compute_embedding", lambda *a: calls.append(a) or solve(*a))
    model = fit_network(affinity, regularization=1, max_clusters=6, laplacian="random_walk")
    queries = np.r_[affinity[[3, 40]].toarray(), np.zeros((1, 48))]
    expected_labels = [*model.labels_[[3, 40]], 0]
    assert model.predict(queries).tolist() == expected_labels and not calls
    assert model.predict(queries[2:]).tolist() == [0]

    degrees = affinity @ np.ones(48) + affinity.sum() / 48
    walk = np.eye(48) - affinity.toarray() / degrees[:, None]
    np.testing.assert_allclose(model.eigenvalues_, np.sort(np.linalg.eigvals(walk).real)[:7])
    assert model.embedding_.shape == (48, 4) and model.residuals_.max() < 1e-9
    np.testing.assert_allclose(
        walk @ model.embedding_, model.embedding_ * model.eigenvalues_[:4], atol=1e-9
    )
    gpucluster.save(model, tmp_path / "network.model")
    for copy in (gpucluster.load(tmp_path / "network.model"), pickle.loads(pickle.dumps(model))):
        assert copy.predict(queries).tolist() == expected_labels
        np.testing.assert_array_equal(copy.eigenvalues_, model.eigenvalues_)
    assert len(calls) == 1


@on_cpu
@pytest.mark.parametrize("regularization", [0, 1])
def test_auto_warns_only_if_max_clusters_decides(device, regularization):
    affinity = sp.block_diag([sp.csr_matrix(1 - np.eye(9))] * 6, format="csr")
    with pytest.warns(UserWarning, match="reached its bound, max_clusters=4"):
        model = fit_network(affinity, regularization=regularization, max_clusters=4)
    assert model.n_clusters_ == 4 == len(np.unique(model.labels_))
    with warnings.catch_warnings(action="error"):
        assert fit_network(affinity, regularization=regularization, max_clusters=9).n_clusters_ == 6


@on_cpu
def test_auto_does_not_divide_a_mesh_into_communities(device):
    affinity = nx.to_scipy_sparse_array(nx.grid_2d_graph(20, 20), dtype=float)
    assert detect_communities(device, sp.csr_matrix(affinity)).n_clusters > 8
    with warnings.catch_warnings(action="ignore"):  # an eigengap may lie at the bound
        assert not isinstance(
            fit_network(affinity, max_clusters=8)._get_model(), networks.NetworkModel
        )


@on_cpu
def test_refinement_does_not_move_a_node_only_to_balance_the_volumes(device):
    affinity, labels = make_clique_chain([12, 1, 5])  # node 12 has one edge to each clique
    labels = labels // 2
    np.testing.assert_array_equal(refine_labels(device, affinity, labels, 1.0), labels)
