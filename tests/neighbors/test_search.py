"""The exact indexes, and the choice of an index."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._neighbors.ivf import IVFIndex
from gpucluster._neighbors.search import BruteForceIndex, KDTreeIndex, NeighborSearch
from tests.backends.primitives.support import DATA_KINDS, make_ill_conditioned_rows
from tests.support import references

kinds, seeds = st.sampled_from(DATA_KINDS), st.integers(0, 2**32)


def assert_exact(device, neighbors, distance_matrix):
    expected = np.argsort(distance_matrix, axis=1, kind="stable")[:, : neighbors.indices.shape[1]]
    np.testing.assert_array_equal(device.get(neighbors.indices), expected)
    distances = np.take_along_axis(distance_matrix, expected, axis=1)
    np.testing.assert_allclose(device.get(neighbors.distances), distances, rtol=1e-10)


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (257, 2, 8), (700, 3, 20), (300, 10, 5)])
@pytest.mark.parametrize("ties", [False, True])
def test_kd_tree_matches_brute_force_on_new_queries(device, rng, n, d, k, ties):
    X, Q = rng.standard_normal((n, d)).astype("f4"), rng.standard_normal((150, d)) * 2
    X, Q = (X.round(), Q.round()) if ties else (X, Q)
    Q[0], Q[1] = X[-1], 1e6
    neighbors = KDTreeIndex(device.points(X), k).query(device.points(Q))
    assert_exact(device, neighbors, references.compute_squared_distances(Q, X))


@pytest.mark.parametrize("dtype", ["f8", "f2", "u1"])
def test_brute_force_is_exact_on_large_inputs(cpu, rng, dtype):
    X, Q = rng.integers(4, size=(2100, 9)).astype(dtype), rng.integers(5, size=(2060, 9)) * 1.0
    index = BruteForceIndex(cpu.points(X), 7)
    assert_exact(cpu, index.query_self()[1], cdist(X, X, "sqeuclidean"))
    assert_exact(cpu, index.query(cpu.points(Q)), cdist(Q, X, "sqeuclidean"))


@settings(max_examples=12)
@given(kinds, st.integers(1, 400), st.integers(1, 8), st.integers(1, 40), seeds)
def test_exact_searches_agree_with_sorting(device, kind, n, d, k, seed):
    rng = np.random.default_rng(seed)
    pool = make_ill_conditioned_rows(kind, (n + 20, d), rng)
    X, Q, k = pool[rng.integers(n, size=n)], pool[-40:], min(k, n)  # duplicates and new rows
    distance_matrix = references.compute_squared_distances(Q, X)
    for search in (BruteForceIndex, KDTreeIndex):
        assert_exact(device, search(device.points(X), k).query(device.points(Q)), distance_matrix)


@pytest.mark.parametrize(
    ("d", "n_queries", "exact", "expected"),
    [
        (2, 10, False, BruteForceIndex),
        (2, 10**7, False, KDTreeIndex),
        (8, 10**7, False, IVFIndex),
        (8, 10**7, True, KDTreeIndex),
        (20, 10**3, False, BruteForceIndex),
        (20, 10**4, False, IVFIndex),
        (20, 10**7, True, BruteForceIndex),
    ],
)
def test_choice_of_index(cpu, rng, d, n_queries, exact, expected):
    index = NeighborSearch(rng, exact).build_index(cpu.points(rng.random((9000, d))), 8, n_queries)
    assert type(index) is expected


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("counts", [False, True])
def test_sparse_rows(device, rng, dtype, counts):
    X = rng.random((90, 300)) * (rng.random((90, 300)) < 0.03)
    X[1], X[2], X[3] = 0, X[40], X[50] * (1 + 1e-6)
    X = (np.ceil(2 * X) if counts else X).astype(dtype)
    distance_matrix = references.compute_squared_distances(X, X)
    points = as_points(device.backend, device.put(sp.csr_matrix(X)))
    assert_exact(device, NeighborSearch(rng).find_all_neighbors(points, 9)[1], distance_matrix)
    assert_exact(
        device, search_brute_force(device.points(X[:20]), points, 90), distance_matrix[:20]
    )


def test_sparse_rows_in_several_blocks_with_unsorted_columns(cpu, rng):
    X = sp.random(9000, 400, density=0.02, format="csr", random_state=0)[:, rng.permutation(400)]
    columns, points = X.indices.copy(), as_points(cpu.backend, X)
    neighbors = search_brute_force(points.subset(slice(8950, None)), points, 5)
    assert_exact(cpu, neighbors, cdist(X[8950:].toarray(), X.toarray(), "sqeuclidean"))
    np.testing.assert_array_equal(X.indices, columns)


def test_sparse_rows_too_wide_to_be_dense(device, rng):
    columns = np.sort(rng.choice(2**21, 40, replace=False))
    X = rng.random((200, 40)) * (rng.random((200, 40)) < 0.3)
    narrow = sp.csr_matrix(X)
    wide = sp.csr_matrix((narrow.data, columns[narrow.indices], narrow.indptr), (200, 2**21))
    points = as_points(device.backend, device.put(wide))
    neighbors = NeighborSearch(rng).find_all_neighbors(points, 6)[1]
    assert_exact(device, neighbors, cdist(X, X, "sqeuclidean"))
