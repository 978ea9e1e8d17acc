"""The K-Means refinement of spectral labels."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import radius_neighbors_graph

from gpucluster import KMeans
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._spectral import refinement
from gpucluster._spectral.graph.affinity_graph import Graph
from tests.support.references import make_labeled_blobs
from tests.support.spectral import on_reference_devices, score_fit

pytestmark = pytest.mark.usefixtures("device")


def test_refinement_is_rejected_for_moons_with_background_noise():
    X, true_labels = make_moons(600, noise=0.05, random_state=0)
    for seed in range(4):
        noise = np.random.default_rng(seed).uniform(-3, 3, (120, 2))
        assert score_fit(true_labels, np.vstack([X, noise])) > 0.98


@on_reference_devices
@pytest.mark.parametrize("max_ratio", [refinement.MAX_CUT_EDGE_RATIO, np.inf])
def test_a_small_cluster_does_not_hide_a_longer_boundary(device, monkeypatch, max_ratio):
    """Nearest means grow a grid's corner, which lowers the normalized cut but cuts more edges."""
    X = np.argwhere(np.ones((30, 30))).astype(float)
    graph = Graph(device.backend.to_device(sp.csr_matrix(radius_neighbors_graph(X, 1.1))))
    labels = device.put(np.int32((X < 3).all(axis=1)))
    monkeypatch.setattr(refinement, "MAX_CUT_EDGE_RATIO", max_ratio)
    result = refinement.linearize_boundaries(graph, WeightedDataset(device.points(X)), labels, 2)
    assert (result is None) == (max_ratio < np.inf)


def test_binary_features_match_kmeans():
    rng = np.random.default_rng(0)
    true_labels = rng.integers(4, size=1200)
    X = rng.random((1200, 30)) < rng.uniform(0.15, 0.85, (4, 30))[true_labels]
    kmeans_score = adjusted_rand_score(true_labels, KMeans(4, random_state=0).fit_predict(X))
    assert score_fit(true_labels, X) > kmeans_score - 0.01


def test_binary_column_does_not_replace_the_clusters():
    X, true_labels = make_labeled_blobs([[0], [6]], 300, 1)
    column = np.random.default_rng(0).integers(2, size=len(X))
    assert score_fit(true_labels, np.c_[X, column]) > 0.95


@on_reference_devices
def test_distant_group_outweighs_a_small_gap():
    X, true_labels = make_labeled_blobs([[0, 0], [5, 0], [300, 300]], [300, 300, 45], 1)
    assert score_fit(true_labels // 2, X) == 1
