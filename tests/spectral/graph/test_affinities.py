"""The graph that each value of `affinity` builds."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.cluster
from scipy.spatial.distance import cdist
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import normalize

from gpucluster import SpectralClustering
from gpucluster.graph import neighbors_graph
from tests.support.references import make_labeled_blobs
from tests.support.spectral import (
    fit_model,
    make_hub_rows,
    on_reference_devices,
    score_fit,
    score_labels,
)

pytestmark = pytest.mark.usefixtures("device")
BLOBS, BLOB_LABELS = make_labeled_blobs([[1, 1], [4, 1], [1, 4]], 40, 0.35)


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
@pytest.mark.parametrize(
    "options",
    [
        {"affinity": "rbf"},
        {"gamma": 2.0},
        {"affinity": "nearest_neighbors"},
        {"affinity": "nearest_neighbors", "n_neighbors": 25},
        {"affinity": "laplacian", "gamma": 2.0},
        {"affinity": "poly", "degree": 2, "coef0": 0.5},
        {"affinity": "cosine"},
        {"affinity": lambda a, b, s: np.exp(-s * np.abs(a - b).max()), "kernel_params": {"s": 3}},
    ],
)
def test_affinities_match_scikit_learn(options):
    X = np.abs(BLOBS)
    actual, expected = (
        estimator(3, random_state=0, **options).fit(X).affinity_matrix_
        for estimator in (SpectralClustering, sklearn.cluster.SpectralClustering)
    )
    assert sp.issparse(actual) == sp.issparse(expected)
    assert abs(actual - expected).max() < 1e-9


@pytest.mark.parametrize(
    "convert", [np.asarray, np.float32, sp.csr_matrix, sp.coo_array, sp.lil_array]
)
@pytest.mark.parametrize("assign_labels", ["kmeans", "discretize", "cluster_qr"])
def test_precomputed(convert, assign_labels):
    A = convert(np.exp(-cdist(BLOBS, BLOBS, "sqeuclidean")))
    assert score_fit(BLOB_LABELS, A, affinity="precomputed", assign_labels=assign_labels) == 1


@pytest.mark.parametrize("sparse", [False, True])
def test_precomputed_nearest_neighbors(sparse):
    distances = cdist(BLOBS, BLOBS)
    if sparse:
        distances = kneighbors_graph(BLOBS, 20, mode="distance", include_self=True)
    actual = SpectralClustering(3, affinity="precomputed_nearest_neighbors").fit(distances)
    direct = SpectralClustering(3, affinity="nearest_neighbors").fit(BLOBS)
    assert abs(actual.affinity_matrix_ - direct.affinity_matrix_).max() == 0
    assert adjusted_rand_score(BLOB_LABELS, actual.labels_) == 1


@pytest.mark.parametrize("affinity", ["auto", "nearest_neighbors", "rbf", "cosine"])
def test_sparse_features_give_the_dense_graph(affinity):
    X = sp.random(80, 30, density=0.4, format="csr", random_state=0)[np.r_[:80, 3]]
    sparse, dense = (
        SpectralClustering(2, affinity=affinity).fit(data).affinity_matrix_
        for data in (X, X.toarray())
    )
    assert abs(sparse - dense).max() < 1e-9


def test_duplicate_rows_share_a_label():
    X, true_labels = make_moons(4000, noise=0.05, random_state=0)
    assert score_fit(true_labels, X.round(1)) > 0.99


def test_near_duplicates_are_merged():
    jitter = 1e-5 * np.random.default_rng(0).standard_normal((4000, 2))
    X, true_labels = make_moons(4000, noise=0.05, random_state=0)
    assert score_fit(true_labels, X.round(1) + jitter) > 0.99


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
def test_cosine_metric_ignores_row_norms(convert):
    X, true_labels = make_labeled_blobs(np.eye(3, 5), 100, 0.1)
    X *= np.random.default_rng(0).lognormal(0, 3, (300, 1))
    assert score_fit(true_labels, convert(X), metric="cosine") == 1


def test_projection_reduces_hubness():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=450)
    X = 0.5 * rng.standard_normal((3, 400))[true_labels]
    X += (1 + true_labels[:, None] / 2) * rng.standard_normal(X.shape)
    model = fit_model(X[:360], 3)
    assert adjusted_rand_score(true_labels[:360], model.labels_) > 0.95
    assert adjusted_rand_score(true_labels[360:], model.predict(X[360:])) > 0.95
    assert model._projection_axes is not None


@on_reference_devices
def test_empty_documents_are_not_hubs():
    rng, topics = np.random.default_rng(0), np.arange(400) % 4
    terms = rng.zipf(1.3, (400, 8)) % 200 + 200 * topics[:, None]
    counts = sp.csr_matrix((np.ones(3200), (np.arange(400).repeat(8), terms.ravel())), (420, 800))
    model = fit_model(normalize(counts), 4)
    assert model._projection_axes is None
    assert score_labels(model.labels_, topics) > 0.85


@on_reference_devices
def test_only_correlated_neighbors_lose_the_distance_decay():
    rng = np.random.default_rng(0)
    independent = rng.standard_normal((600, 12))
    correlated = independent[:100].repeat(6, axis=0) + 0.45 * rng.standard_normal((600, 12))
    for X, has_decay in (independent, True), (correlated, False):
        assert (np.median(neighbors_graph(X).data) < 0.01) == has_decay


@on_reference_devices
def test_hubness_reduction_tolerates_a_fill_value():
    rows, true_labels = make_hub_rows()
    rows[-1, 0] = -999999
    model = fit_model(rows, 3, affinity="auto")
    assert model._projection_axes is not None
    assert (
        min(
            score_labels(labels, true_labels[:-1])
            for labels in (model.labels_, model.predict(rows))
        )
        > 0.95
    )


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
@pytest.mark.filterwarnings("error")
def test_negative_rounding_errors_are_zeros(convert):
    exact = np.kron(np.eye(3), np.ones((8, 8)))
    errors = np.random.default_rng(0).uniform(-1e-8, 1e-8, exact.shape)
    rounded = convert(np.where(exact, exact, errors))
    model = SpectralClustering(3, affinity="precomputed", random_state=0).fit(rounded)
    assert not model.eigenvalues_.any() and rounded.min() < 0
    np.testing.assert_array_equal(model.labels_[:, None] == model.labels_, exact)
    np.testing.assert_array_equal(model.predict(rounded), model.labels_)
    with pytest.raises(ValueError, match="Negative values"):
        model.fit(convert(np.where(exact, exact, -1e-4)))
