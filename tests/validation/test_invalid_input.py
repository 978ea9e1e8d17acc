"""Each validation error names the cause and the remedy."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

from gpucluster import KMeans, SpectralClustering, graph

pytestmark = pytest.mark.usefixtures("device")
X = np.random.default_rng(0).random((40, 3))
for_each_estimator = pytest.mark.parametrize("estimator", [KMeans, SpectralClustering])


@for_each_estimator
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("value", "value_name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_values(device, estimator, dtype, value, value_name):
    corrupted = X.astype(dtype)
    corrupted[37, 1] = value
    for rows in (corrupted, device.put(corrupted)):
        with pytest.raises(ValueError, match=f"{value_name} in row 37, column 1. Drop or impute"):
            estimator(2).fit(rows)


@for_each_estimator
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (np.empty((0, 3)), "0 sample|at least one row"),
        (np.empty((5, 0)), "0 feature|at least one row and column"),
        (X[:, 0], "2D array"),
        (X[:3], "n_samples=3 should be >= n_clusters=8. Lower n_clusters"),
        (X * 1e160, "overflow.*Rescale"),
        (X * 1e-160, "underflow.*Rescale"),
        (X + 1j, "Complex"),
    ],
)
def test_invalid_data(device, estimator, data, message):
    for rows in (data, device.put(data)):
        with pytest.raises(ValueError, match=message):
            estimator().fit(rows)


@pytest.mark.parametrize(
    ("estimator", "name", "value"),
    [(KMeans, *case) for case in [
        ("n_clusters", 0), ("n_clusters", 2.5), ("init", "best"), ("init", None), ("n_init", 0),
        ("max_iter", 0), ("tol", -1), ("tol", np.nan), ("algorithm", "fast"), ("verbose", -1),
        ("random_state", "x"), ("copy_x", "no"), ("device", "gpu"), ("device", 0)]]
    + [(SpectralClustering, *case) for case in [
        ("n_clusters", "3"), ("affinity", "knn"), ("laplacian", "normalized"), ("gamma", -1),
        ("assign_labels", "qr"), ("eigen_solver", "dense"), ("n_neighbors", 0), ("eigen_tol", -1),
        ("n_components", 0), ("kernel_params", 3)]],
)  # fmt: skip
def test_invalid_parameters(estimator, name, value):
    with pytest.raises(ValueError, match=f"{name}.* must be .*{value}"):
        estimator(**{name: value}).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [(np.zeros(40), "all zero"), (-np.ones(40), "Negative"), (np.ones(39), "one weight per row"),
     (np.full(40, np.nan), "NaN"), (np.full(40, 1e306), "overflow")],
)  # fmt: skip
def test_invalid_weights(weights, message):
    with pytest.raises(ValueError, match=message):
        KMeans(2).fit(X, sample_weight=weights)


@pytest.mark.parametrize("value", ["text", pd.Timestamp(0)])
def test_columns_that_are_not_numbers_are_named(value):
    with pytest.raises(ValueError, match=r"numeric type: 'extra' \(.*\)\. Drop them"):
        KMeans(2).fit(pd.DataFrame(X, columns=list("abc")).assign(extra=value))


def test_an_array_after_a_frame_warns_of_feature_names():
    model = KMeans(2).fit(pd.DataFrame(X, columns=list("abc")))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)


def test_invalid_shapes_of_init_and_queries():
    with pytest.raises(ValueError, match=r"initial centers \(3, 3\) does not match"):
        KMeans(2, init=X[:3]).fit(X)
    with pytest.raises(NotFittedError):
        KMeans(2).predict(X)
    with pytest.raises(ValueError, match="X has 2 features, but KMeans is expecting 3"):
        KMeans(2).fit(X).predict(X[:, :2])


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(
    ("A", "message"),
    [
        (X, "square"),
        (np.corrcoef(X), "Negative"),
        (X @ X.T * 1e200, "Rescale"),
        ([[0, 1], [np.nan, 0]], "NaN in row 1, column 0"),
    ],
)
def test_invalid_affinities(convert, A, message):
    with pytest.raises(ValueError, match=message):
        SpectralClustering(2, affinity="precomputed").fit(convert(A))
    with pytest.raises(ValueError, match=message):
        graph.spectrum(convert(A), 2)


@for_each_estimator
def test_a_failed_fit_leaves_the_model_unchanged(estimator):
    model = estimator(2).fit(X)
    previous_state = dict(vars(model))
    with pytest.raises(ValueError, match="NaN"):
        model.fit(np.full((9, 70), np.nan))
    assert all(value is previous_state[name] for name, value in vars(model).items())


def test_assigned_centers_must_match_the_features():
    model = KMeans(2).fit(X)
    model.cluster_centers_ = np.zeros((2, 1))
    with pytest.raises(ValueError, match=r"cluster_centers_ has shape \(2, 1\)"):
        model.predict(X)


def test_a_kernel_that_underflows():
    with pytest.raises(ValueError, match=r"underflow.*Lower gamma"):
        SpectralClustering(2, affinity="rbf").fit(X * 1e4)


def test_a_dense_affinity_that_cannot_fit(monkeypatch):
    monkeypatch.setattr("gpucluster._spectral.graph.validation.MAX_ENTRIES", 1000)
    affinity = np.random.default_rng(0).random((40, 40))
    with pytest.raises(ValueError, match=r"GiB of memory.*nearest_neighbors"):
        SpectralClustering(2, affinity="precomputed").fit(affinity + affinity.T)
