"""The eigensolver against dense decompositions."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components, laplacian
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from gpucluster import graph
from gpucluster._eigensolver import aggregation, solve
from gpucluster._eigensolver.laplacian import build_laplacian
from tests.conftest import REAL_FILTERS
from tests.support import references
from tests.support.references import chained, make_clique, make_random_graph, path

pytestmark = pytest.mark.usefixtures("device")
KINDS = ["symmetric", "random_walk", "unnormalized"]


def make_star(n):
    A = sp.lil_matrix((n, n))
    A[0, 1:] = 1
    return (A + A.T).tocsr()


GRAPHS = {
    "pair": (path(2), 2),
    "whole spectrum": (make_random_graph(12, 2), 12),
    "20 components": (sp.block_diag([make_random_graph(25, 3, s) for s in range(20)]), 26),
    "20 equal components": (sp.block_diag([make_random_graph(25, 3)] * 20), 30),
    "more components than k": (sp.block_diag([path(9)] * 20), 6),
    "one clique": (make_clique(70), 5),
    "4 cliques": (sp.block_diag([make_clique(30)] * 4), 7),
    "chain of cliques": (chained([make_clique(20)] * 15, 1), 17),
    "weakly joined blobs": (chained([make_random_graph(50, 4, s) for s in range(10)], 1e-6), 12),
    "barely joined blobs": (chained([make_random_graph(50, 4, s) for s in range(10)], 1e-12), 11),
    "weakly attached triangles": (
        chained([make_random_graph(500, 3)] + [make_clique(3)] * 9, 1e-4),
        8,
    ),
    "isolated nodes": (sp.block_diag([make_random_graph(90, 3), sp.csr_matrix((3, 3))]), 6),
    "long path": (path(900), 4),
    "lattice": (sp.kronsum(path(25), path(25)), 6),
    "star": (make_star(400), 3),
    "expander": (make_random_graph(600, 4), 5),
    "wide kernel": (
        sp.csr_matrix(rbf_kernel(make_moons(300, random_state=0)[0], gamma=0.3)) - sp.eye(300),
        5,
    ),
}


@pytest.fixture
def force_multilevel(monkeypatch):
    """Run Lanczos and multigrid on graphs that are small enough for a dense reference."""
    monkeypatch.setattr(solve, "MAX_DENSE_NODES", 0)
    monkeypatch.setattr(aggregation, "MAX_FACTORIZED_NODES", 256)
    monkeypatch.setattr(aggregation, "COARSE_SIZE_FRACTION", 1)


@pytest.fixture(params=["default", "multilevel"])
def solver_path(request):
    if request.param == "multilevel":
        request.getfixturevalue("force_multilevel")


@pytest.mark.usefixtures("solver_path")
@pytest.mark.parametrize(
    ("device", "name", "kind"),
    [
        # The fake GPU is slow, so there each graph gets one Laplacian.
        *itertools.product(["cpu-arrays", "cpu-kernels"], GRAPHS, KINDS),
        *(
            pytest.param(device, name, kind, marks=[pytest.mark.real_gpu] * (device == "gpu"))
            for device in ["fake-arrays", "fake-kernels", *["gpu"] * bool(REAL_FILTERS)]
            for name, kind in zip(GRAPHS, itertools.cycle(KINDS), strict=False)
        ),
    ],
    indirect=["device"],
)
def test_spectrum_matches_dense_eigh(name, kind):
    A, k = GRAPHS[name]
    similar = references.compute_laplacian(A, "symmetric" if kind == "random_walk" else kind)
    expected = np.linalg.eigvalsh(similar)
    result = graph.spectrum(A, k, kind)
    np.testing.assert_allclose(result.eigenvalues, expected[:k], rtol=1e-7, atol=1e-11)
    assert result.n_components == connected_components(A)[0]
    assert not result.eigenvalues[: result.n_components].any()
    assert result.algebraic_connectivity == pytest.approx(expected[1], rel=1e-7, abs=1e-11)

    U = result.eigenvectors
    np.testing.assert_allclose(
        references.compute_laplacian(A, kind) @ U, U * result.eigenvalues, atol=1e-5
    )
    degrees = np.ravel(A.sum(axis=1))
    mass = np.where(degrees > 0, degrees, 1) if kind == "random_walk" else 1
    np.testing.assert_allclose(U.T * mass @ U, np.eye(k), atol=1e-9)


@pytest.mark.usefixtures("solver_path")
@pytest.mark.parametrize("failure", ["nothing", "nan", "one vector many repeat_count"])
def test_solver_recovers_from_failed_eigsh(device, monkeypatch, failure):
    def fail_eigsh(backend, multiply, k, start, max_products):
        shape = (len(start), 0 if failure == "nothing" else k)
        return backend.xp.full(shape, np.nan if failure == "nan" else len(start) ** -0.5)

    monkeypatch.setattr(type(device.backend), "run_eigsh", fail_eigsh)
    A, k = GRAPHS["weakly joined blobs"]
    expected = np.linalg.eigvalsh(references.compute_laplacian(A, "symmetric"))[:k]
    np.testing.assert_allclose(graph.spectrum(A, k).eigenvalues, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.usefixtures("force_multilevel")
@pytest.mark.parametrize("name", ["lattice", "weakly joined blobs"])
def test_a_wide_block_needs_no_lanczos(monkeypatch, name):
    monkeypatch.setattr(solve, "MAX_LANCZOS_VECTORS", 8)
    monkeypatch.setattr(solve, "MIN_NODES_PER_VECTOR", 10)  # no coarse level is large enough
    monkeypatch.setattr(solve, "run_lanczos", None)
    A = GRAPHS[name][0]
    expected = np.linalg.eigvalsh(references.compute_laplacian(A, "symmetric"))[:20]
    np.testing.assert_allclose(graph.spectrum(A, 20).eigenvalues, expected, rtol=1e-6, atol=1e-12)


@pytest.mark.usefixtures("force_multilevel")
def test_nonconvergence_warns(monkeypatch):
    monkeypatch.setattr(solve, "MAX_ITERATIONS", 1)
    monkeypatch.setattr(solve, "MAX_FILTER_PASSES", 1)
    with pytest.warns(ConvergenceWarning, match="residual"):
        graph.spectrum(*GRAPHS["lattice"])


@pytest.mark.parametrize(
    ("A", "regularization"),
    [
        (sp.kronsum(path(60), path(20)), 0),
        (chained([make_random_graph(150, 3, s) for s in range(8)], 1e-3), 0),
        (sp.block_diag([make_random_graph(1100, 2), *map(make_clique, range(3, 14))]), 4),
    ],
    ids=["mesh", "blobs", "regularized"],
)
def test_the_clustering_tolerance_bounds_the_angle(device, A, regularization):
    k, backend, affinity = 6, device.backend, device.put(sp.csr_matrix(A))
    laplacian = build_laplacian(
        backend, affinity, "symmetric", degree_regularization=regularization
    )
    values, vectors = np.linalg.eigh(device.get(laplacian.matrix).toarray())
    rng = np.random.default_rng(0)
    pairs = solve.find_smallest_eigenpairs(backend, affinity, laplacian, k, rng)
    assert pairs.converged
    np.testing.assert_allclose(pairs.values, values[:k], rtol=0.01, atol=1e-12)
    out_of_subspace = vectors[:, k + solve.MIN_GUARD_COUNT :].T @ device.get(pairs.vectors)
    assert np.linalg.norm(out_of_subspace, axis=0).max() < solve.CLUSTERING_TOLERANCE


def make_ring_of_rings(n_rings, size, bridge_weight):
    A = sp.kron(sp.eye(n_rings), np.roll(np.eye(size), 1, 1)).tolil()
    first_nodes = np.arange(n_rings) * size
    A[first_nodes, np.roll(first_nodes, 1) + 1] = bridge_weight
    return (A + A.T).tocsr()


def make_weighted_path(n, seed):
    weights = 10 ** np.random.default_rng(seed).uniform(-8, 0, n - 1)
    return sp.diags([weights, weights], [1, -1]).tocsr()


@pytest.mark.parametrize("device", ["cpu-arrays", "fake-arrays"], indirect=True)
@pytest.mark.parametrize(
    ("A", "k"),
    [
        (make_ring_of_rings(30, 20, 1e-6), 3),
        (make_ring_of_rings(15, 40, 1e-3), 25),
        (make_weighted_path(600, 7), 25),
    ],
)
def test_small_graph_resolves_clustered_eigenvalues(A, k):
    expected = np.linalg.eigvalsh(laplacian(A.toarray(), normed=True))[:k]
    actual = graph.spectrum(A, k, random_state=7).eigenvalues
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-12)


SUBGRAPH_BUILDERS = [
    references.path,
    references.make_clique,
    lambda n: references.make_random_graph(n, 2, n),
]
# Repeating a subgraph repeats its eigenvalues.
subgraphs = st.tuples(st.sampled_from(SUBGRAPH_BUILDERS), st.integers(2, 60), st.integers(1, 4))


@pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
@settings(max_examples=60)
@given(
    st.lists(subgraphs, min_size=1, max_size=4),
    st.sampled_from([0, 1e-9, 1e-4, 1]),
    st.sampled_from([1e-20, 1, 1e20]),
    st.sampled_from(["symmetric", "unnormalized"]),
    st.integers(1, 20),
    st.integers(0, 2**32),
)
def test_no_eigenvalue_is_missed(device, subgraphs, bridge_weight, scale, kind, k, seed):
    A = references.chained(
        [build(n) for build, n, repeat_count in subgraphs for _ in range(repeat_count)],
        bridge_weight,
    )
    order = np.random.default_rng(seed).permutation(A.shape[0])
    A, k = scale * A[order][:, order], min(k, len(order))
    L = references.compute_laplacian(A, kind)
    expected = np.linalg.eigvalsh(L)
    result, norm = graph.spectrum(A, k, kind, random_state=seed), expected[-1]
    values, U = result.eigenvalues, result.eigenvectors
    np.testing.assert_allclose(values, expected[:k], rtol=1e-6, atol=1e-12 * norm)
    np.testing.assert_allclose(L @ U, U * values, atol=1e-5 * norm)
    np.testing.assert_allclose(U.T @ U, np.eye(k), atol=1e-9)
    assert result.n_components == connected_components(A)[0]
