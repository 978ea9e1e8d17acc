"""KMeans with size limits, against an exact assignment by SciPy."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs

import gpucluster
from gpucluster import KMeans
from gpucluster._kmeans.constrained import pricing
from tests.support.devices import enter_device

X, _ = make_blobs([50, 25, 10, 5], n_features=4, random_state=0)


@pytest.fixture
def cpu():
    with enter_device("cpu-kernels") as device:
        yield device


def compute_optimal_cost(costs, min_size, max_size):
    """Match the rows to `max_size` slots per cluster. Padding rows avoid the mandatory slots."""
    n, k = costs.shape
    padding = np.tile(np.where(np.arange(max_size) < min_size, np.inf, 0), (k * max_size - n, k))
    matrix = np.vstack([costs.repeat(max_size, axis=1), padding])
    return matrix[linear_sum_assignment(matrix)].sum()


def assert_optimal_labels(device, model, rows, weights=1.0):
    centers, labels = device.get(model.cluster_centers_), device.get(model.labels_)
    limits = model.min_cluster_size or 1, model.max_cluster_size or len(rows)
    sizes = np.bincount(labels, minlength=len(centers))
    assert limits[0] <= sizes.min() and sizes.max() <= limits[1]
    costs = cdist(rows, centers, "cosine" if model.metric == "cosine" else "sqeuclidean")
    costs = np.nan_to_num(costs, nan=1) * np.reshape(weights, (-1, 1))
    expected = costs[np.arange(len(rows)), labels].sum(), compute_optimal_cost(costs, *limits)
    np.testing.assert_allclose(expected, model.inertia_, rtol=1e-5)


@pytest.mark.parametrize(
    ("limits", "metric", "is_weighted", "convert"),
    [
        ((22, 23), "euclidean", False, np.asarray),
        ((15, None), "cosine", True, sp.csr_matrix),
        ((None, 30), "euclidean", True, np.asarray),
    ],
)
def test_labels_are_optimal_on_each_device(device, limits, metric, is_weighted, convert):
    weights = np.random.default_rng(0).exponential(size=len(X)) if is_weighted else None
    model = KMeans(4, init=X[:4], min_cluster_size=limits[0], max_cluster_size=limits[1])
    model.set_params(metric=metric, max_iter=3)
    model.fit(device.put(convert(X)), sample_weight=weights)
    assert_optimal_labels(device, model, X, 1.0 if weights is None else weights)


def test_default_initialization_on_a_gpu(gpu):
    model = KMeans(2, max_cluster_size=15, random_state=0).fit(gpu.put(X[::3]))
    assert_optimal_labels(gpu, model, X[::3])


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(cpu, seed, monkeypatch):
    """Duplicates, zero weights, zero rows, extreme scales, and groups that span several blocks."""
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(pricing, "TILES_PER_BLOCK", seed % 3 != 0)
    n, k = int(rng.integers(40, 160)), int(rng.integers(2, 9 if seed % 4 else 30))
    rows = rng.normal(size=(n, 3)) + 5 * rng.normal(size=(4, 3))[rng.binomial(3, 0.2, n)]
    rows = (rows / 3).round() if seed % 2 else rows * 10.0 ** rng.choice([-60, 0, 60])
    weights = rng.exponential(size=n) ** 2 * (rng.random(n) < 0.7) if seed % 5 < 2 else np.ones(n)
    model = KMeans(k, metric="cosine" if seed % 7 < 2 else "euclidean", random_state=seed)
    model.set_params(min_cluster_size=n // k - int(rng.integers(2)))
    model.set_params(max_cluster_size=-(-n // k) + int(rng.integers(3)))
    assert_optimal_labels(cpu, model.fit(rows, sample_weight=weights), rows, weights)


@pytest.mark.parametrize("limits", [(None, 25), (15, None), (18, 18), (None, 18)])
def test_a_distant_outlier_leaves_the_other_labels_optimal(cpu, limits):
    rows = X.copy()
    rows[7] = 1e8
    model = KMeans(5, min_cluster_size=limits[0], max_cluster_size=limits[1], random_state=0)
    labels = model.fit_predict(rows)
    others = labels != labels[7]  # the outlier's cluster would dominate the sum of the costs
    costs = cdist(rows[others], model.cluster_centers_, "sqeuclidean")
    expected = compute_optimal_cost(np.delete(costs, labels[7], 1), limits[0] or 1, limits[1] or 90)
    assert costs[np.arange(len(costs)), labels[others]].sum() == pytest.approx(expected)


def test_converged_centers_are_the_means_of_their_rows(cpu):
    model = KMeans(5, min_cluster_size=18, tol=0, random_state=0).fit(X)
    means = [X[model.labels_ == label].mean(axis=0) for label in range(5)]
    np.testing.assert_allclose(model.cluster_centers_, means)
    assert (model.predict(X) == cdist(X, model.cluster_centers_).argmin(axis=1)).all()
    assert (model.predict(X) != model.labels_).any()


def test_centers_are_allocated_in_proportion_to_the_rows(cpu):
    rows, truth = make_blobs([3000, 1000, 1000], centers=np.eye(3) * 40, random_state=0)
    labels = KMeans(5, max_cluster_size=1000, random_state=0).fit_predict(rows)
    assert len(set(zip(labels, truth, strict=True))) == 5


def test_identical_rows_are_divided(cpu):
    labels = KMeans(7, max_cluster_size=100, random_state=0).fit_predict(np.ones((700, 2)))
    assert np.bincount(labels).tolist() == [100] * 7


def test_a_cluster_of_zero_weight_takes_a_weighted_row(cpu):
    rows, weights = np.array([[0.0], [1], [50], [51]]), [1, 1, 0, 0]
    model = KMeans(2, init=[[0.5], [50]], max_cluster_size=2).fit(rows, sample_weight=weights)
    assert model.inertia_ == 0 and np.bincount(model.labels_).tolist() == [2, 2]


def test_limits_that_do_not_bind_change_nothing(cpu):
    free = KMeans(4, random_state=0).fit(X)
    limited = KMeans(4, min_cluster_size=2, max_cluster_size=80, random_state=0).fit(X)
    assert (limited.cluster_centers_ == free.cluster_centers_).all()


def test_memory_is_far_below_a_distance_matrix(cpu, monkeypatch):
    monkeypatch.setattr(pricing, "TILES_PER_BLOCK", 1)
    rows = np.random.default_rng(0).random((8000, 4))
    model = KMeans(400, init=rows[:400], max_cluster_size=25, max_iter=1)
    model.fit(rows[:800])  # compiles the kernels
    tracemalloc.start()
    model.fit(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.bincount(model.labels_).max() == 25 and peak_bytes < 8 * 8000 * 400 / 3


def test_saving_keeps_the_limits(cpu, tmp_path):
    model = KMeans(3, min_cluster_size=np.int64(30), random_state=0).fit(X)
    gpucluster.save(model, tmp_path / "model")
    loaded = gpucluster.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params() and (loaded.labels_ == model.labels_).all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"min_cluster_size": 23}, "needs 92 rows, but there are 90.*to 22, or n_clusters to 3"),
        ({"max_cluster_size": 22}, "holds 88 rows, but there are 90.*to 23, or n_clusters to 5"),
        ({"min_cluster_size": 9, "max_cluster_size": 8}, "=9 exceeds max_cluster_size=8"),
        ({"max_cluster_size": 0.5}, "'max_cluster_size' parameter must be an integer"),
        ({"max_cluster_size": 30, "memory_limit": 2000}, "but the budget is 2,000"),
    ],
)
def test_invalid_limits(parameters, message):
    model = KMeans(4, **parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(X)
    assert not hasattr(model, "n_features_in_")


def test_dask_input_and_select_k_are_rejected():
    with pytest.raises(ValueError, match="fixed n_clusters"):
        gpucluster.select_k(X, max_cluster_size=50)
    with pytest.raises(ValueError, match=r"X\.compute\(\)"):
        KMeans(4, max_cluster_size=30).fit(pytest.importorskip("dask.array").from_array(X))
