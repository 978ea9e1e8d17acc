"""The selection made by `n_clusters="auto"`."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from gpucluster._backends.primitives.ranges import as_points
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.valleys import has_density_valley
from tests.support.references import make_labeled_blobs, make_network
from tests.support.spectral import fit_model, on_reference_devices

pytestmark = pytest.mark.usefixtures("device")
MOONS, _ = make_moons(1200, noise=0.07, random_state=0)


@pytest.mark.parametrize(("k", "spread"), [(2, 0.3), (5, 1.0), (9, 1.3)])
def test_auto_counts_blobs(k, spread):
    X, true_labels = make_labeled_blobs([[8 * (i % 3), 8 * (i // 3)] for i in range(k)], 80, spread)
    model = fit_model(X, "auto", max_clusters=15)
    assert model.n_clusters_ == k == model.embedding_.shape[1]
    assert model.eigenvalues_.shape == model.residuals_.shape == (16,)
    assert adjusted_rand_score(true_labels, model.labels_) > 0.97


def test_auto_counts_moons_and_communities():
    assert fit_model(MOONS, "auto").n_clusters_ == 2
    assert (
        fit_model(
            make_network(5, 100)[0], "auto", affinity="precomputed", max_clusters=12
        ).n_clusters_
        == 5
    )


def test_auto_keeps_small_clusters_beside_one_blob():
    X, true_labels = make_labeled_blobs(15 * np.eye(3, 2), [1500, 10, 10], 1)
    model = fit_model(X, "auto", max_clusters=12)
    assert adjusted_rand_score(true_labels, model.labels_) == 1
    assert model.n_clusters_ == 3 == model.embedding_.shape[1] and len(model.eigenvalues_) == 13


def test_auto_respects_max_clusters():
    X, _ = make_labeled_blobs(30 * np.arange(6)[:, None], 30, 0.5)
    with pytest.warns(UserWarning, match="reached its bound, max_clusters=4"):
        assert fit_model(X, "auto", max_clusters=4).n_clusters_ == 4
    assert fit_model(X[:3], "auto").n_clusters_ == 1


@on_reference_devices
@pytest.mark.parametrize(
    ("distribution", "n_features"),
    [("standard_normal", 16), ("random", 2), ("standard_normal", 80)],
)
def test_auto_finds_a_single_cluster(distribution, n_features):
    X = getattr(np.random.default_rng(0), distribution)((400, n_features))
    model = fit_model(X, "auto", max_clusters=10)
    assert model.n_clusters_ == 1 and not model.labels_.any()
    assert not model.predict(X).any()


@on_reference_devices
def test_auto_counts_topics_that_have_no_eigengap():
    X, true_labels = make_labeled_blobs(3.6 * np.eye(8, 60), 100, 1)
    model = fit_model(X, "auto", max_clusters=12)
    assert model.n_clusters_ == 8
    assert adjusted_rand_score(true_labels, model.labels_) > 0.8


@on_reference_devices
@pytest.mark.parametrize("k", [2, 5])
def test_auto_gives_each_category_a_cluster(k):
    X = np.eye(k).repeat(30, axis=0)
    model = fit_model(X, "auto")
    assert model.n_clusters_ == k
    assert adjusted_rand_score(X.argmax(axis=1), model.labels_) == 1
    assert fit_model(np.eye(k), "auto").n_clusters_ == fit_model(X[:1], "auto").n_clusters_ == 1


@on_reference_devices
def test_duplicates_do_not_divide_a_single_cluster():
    X = np.random.default_rng(0).standard_normal((400, 16)).repeat(5, axis=0)
    assert fit_model(X, "auto", max_clusters=10).n_clusters_ == 1


@on_reference_devices
def test_three_collinear_blobs_have_a_density_valley(device):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = 8.0 * np.arange(3).repeat(200)[:, None] + rng.standard_normal((600, 1))
        graph = Graph(sp.csr_matrix((600, 600)), points=as_points(device.backend, device.put(X)))
        assert has_density_valley(graph, rng)
