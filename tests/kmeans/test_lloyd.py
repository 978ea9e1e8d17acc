"""Lloyd's algorithm."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpucluster import KMeans
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.lloyd import run_lloyd
from tests.support import references

pytestmark = pytest.mark.usefixtures("device")
THREE_CENTERS = [[0, 0], [9, 0], [0, 9]]


@given(
    n=st.integers(100, 300),
    d=st.sampled_from([1, 2, 3, 16, 17, 70]),
    k=st.sampled_from([1, 2, 7, 40]),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e3]),
    weighted=st.booleans(),
    max_iter=st.integers(1, 6),
    seed=st.integers(0, 2**32),
)
def test_same_initial_centers_match_reference_lloyd(
    n, d, k, dtype, offset, weighted, max_iter, seed
):
    rng = np.random.default_rng(seed)
    X = (rng.standard_normal((n, d)) + offset).astype(dtype)
    weights = rng.uniform(0.1, 3, n) if weighted else None
    expected = references.run_lloyd(X, X[:k].astype(np.float64), max_iter, weights)
    assume(expected is not None)
    model = KMeans(k, init=X[:k], max_iter=max_iter, tol=0).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(model.labels_, references.find_nearest(X, expected.astype(dtype)))
    np.testing.assert_allclose(model.cluster_centers_, expected.astype(dtype), 1e-12, 1e-12)


@pytest.mark.parametrize("tol", [0, 1e-4, 1e-2])
def test_stops_when_scikit_learn_does(tol):
    X = np.random.default_rng(0).standard_normal((800, 4))
    model = KMeans(6, init=X[:6], tol=tol).fit(X)
    reference = sklearn.cluster.KMeans(6, init=X[:6], tol=tol).fit(X)
    assert model.n_iter_ == reference.n_iter_
    assert model.inertia_ == pytest.approx(reference.inertia_)
    np.testing.assert_array_equal(model.labels_, reference.labels_)


def test_momentum_saves_iterations(device):
    dataset = WeightedDataset(device.points(np.linspace(0, 1, 2000)[:, None]))
    centers = dataset.take_centers(slice(0, 600, 100))
    plain, fast = (run_lloyd(dataset, centers, use_momentum=flag) for flag in (False, True))
    assert fast.n_iter < 0.6 * plain.n_iter
    assert fast.inertia < 1.001 * plain.inertia


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
def test_momentum_ends_at_a_fixed_point(device):
    # With few rows, the labels often repeat at extrapolated centers and then change at the means.
    for seed in range(100):
        X = np.random.default_rng(seed).random((60, 1))
        centers = np.sort(X, axis=0)[:4]
        result = run_lloyd(WeightedDataset(device.points(X)), centers, tol=0, use_momentum=True)
        np.testing.assert_allclose(references.run_lloyd(X, result.centers, 1), result.centers)


def test_distant_groups_do_not_stop_the_fit_early():
    X, true_labels = references.make_labeled_blobs([[0, 0], [4, 0], [8, 0], [1e6, 0]], 100)
    model = KMeans(4, init=[[0, 0], [1, 0], [5, 0], [1e6, 0]]).fit(X)
    assert adjusted_rand_score(true_labels, model.labels_) == 1


def test_integer_weights_equal_duplicate_rows():
    rng = np.random.default_rng(0)
    X, counts = rng.random((200, 3), dtype=np.float32), rng.integers(4, size=200)
    weighted = KMeans(5, init=X[:5]).fit(X, sample_weight=counts)
    duplicated = KMeans(5, init=X[:5]).fit(X.repeat(counts, axis=0))
    np.testing.assert_array_equal(weighted.cluster_centers_, duplicated.cluster_centers_)


def test_empty_clusters_are_relocated():
    X, true_labels = references.make_labeled_blobs(THREE_CENTERS, 50)
    model = KMeans(3, init=[[0, 0], [9, 0], [-900, 900]]).fit(X)
    assert adjusted_rand_score(true_labels, model.labels_) == 1


def test_fewer_distinct_rows_than_clusters():
    X = np.random.default_rng(0).random((5, 3)).repeat(41, axis=0)
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(5\)"):
        model = KMeans(9, random_state=0).fit(X)
    assert model.n_iter_ <= 3
    assert model.inertia_ < 1e-25


@pytest.mark.parametrize("convert", [sp.csr_matrix, sp.csc_array, sp.coo_matrix])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_rows_give_the_dense_result(convert, dtype):
    X = sp.random(300, 90, density=0.03, random_state=0, dtype=dtype)  # some rows are empty
    weights, initial_centers = np.arange(300) % 3, X.toarray()[:6] + 0.01 * np.eye(6, 90)
    sparse, dense = (
        KMeans(6, init=initial_centers).fit(data, sample_weight=weights)
        for data in (convert(X), X.toarray())
    )
    np.testing.assert_array_equal(sparse.labels_, dense.labels_)
    np.testing.assert_array_equal(sparse.cluster_centers_, dense.cluster_centers_)
    assert sparse.inertia_ == pytest.approx(dense.inertia_, rel=1e-10)
    np.testing.assert_allclose(sparse.transform(X), dense.transform(X.toarray()), rtol=1e-4)


def test_full_distance_matrix_is_not_allocated(device, monkeypatch):
    if device.name.startswith("gpu"):
        pytest.skip("tracemalloc does not see a GPU's memory")
    monkeypatch.setattr(type(device.backend), "get_tile_elements", lambda _: 2**16)
    X = np.random.default_rng(0).random((30_000, 2), dtype=np.float32)
    model = KMeans(1000, init=X[:1000], max_iter=1)
    model.fit(X[:1000])  # compiles
    tracemalloc.start()
    model.fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30_000 * 1000
