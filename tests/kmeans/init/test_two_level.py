"""The default initialization at large k."""

import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpucluster import KMeans, MiniBatchKMeans
from gpucluster._kmeans.init import initialize, ward_merge
from gpucluster._kmeans.init.ward_merge import WeightedCentroids, merge_ward

K = 36


@pytest.fixture(autouse=True)
def use_large_k_methods(monkeypatch):
    monkeypatch.setattr(initialize, "MIN_TWO_LEVEL_CLUSTERS", 0)
    monkeypatch.setattr(initialize, "MIN_TWO_LEVEL_PAIRS", 0)
    monkeypatch.setattr(ward_merge, "MAX_ALL_PAIRS_CLUSTERS", 0)


def make_unequal_blobs(n, small_size=2):
    """Return blobs of which a few hold most rows, so that the first allocation is far off."""
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.append(np.arange(K).repeat(small_size), rng.integers(4, size=n)))
    X = 300 * rng.standard_normal((K, 5))[labels] + rng.standard_normal((len(labels), 5))
    return X.astype(np.float32), labels


def assert_same_partition(expected, labels):
    assert adjusted_rand_score(expected, labels) == 1


def test_every_blob_gets_a_center(device):
    X, expected = make_unequal_blobs(400)
    assert_same_partition(expected, KMeans(K, random_state=0).fit_predict(X))


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
@pytest.mark.parametrize(
    ("model", "convert"),
    [
        (KMeans(K, n_init=2), np.asarray),
        (KMeans(K, metric="cosine"), np.asarray),
        (KMeans(K), sp.csr_matrix),
        (MiniBatchKMeans(K), np.asarray),
    ],
)
def test_every_blob_gets_a_center_from_a_sample(device, model, convert):
    X, expected = make_unequal_blobs(9000, small_size=20)
    assert_same_partition(expected, model.set_params(random_state=0).fit_predict(convert(X)))


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
def test_distant_rows_hide_no_other_from_the_coreset(device):
    X = np.random.default_rng(0).standard_normal((30_000, 2), np.float32)
    X[[5, 10_005, 20_005], 0] = 1e4, 1e9, 1e14
    centers = KMeans(K, max_iter=1, random_state=0).fit(X).cluster_centers_
    np.testing.assert_array_equal(np.sort(centers[:, 0])[-3:], X[[5, 10_005, 20_005], 0])


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
@pytest.mark.parametrize("n", [K, 500, 9000])
def test_fewer_weighted_rows_than_clusters(device, n):
    X = np.random.default_rng(0).random((n, 2), np.float32)
    model = KMeans(K, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        assert model.fit(X, sample_weight=np.arange(n) < 9).inertia_ == 0


@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
@pytest.mark.parametrize("weight", [0, 1])
def test_equal_centers_merge_in_few_rounds(device, monkeypatch, weight):
    choose_targets = Mock(wraps=ward_merge._choose_targets)
    monkeypatch.setattr(ward_merge, "_choose_targets", choose_targets)
    centers, weights = np.zeros((200, 2)), np.full(200, float(weight))
    centers[:9, 0], weights[:9] = np.arange(1, 10), 1
    assert merge_ward(device.backend, 10, WeightedCentroids(centers, weights)).cost == 0
    assert choose_targets.call_count <= 4


@pytest.mark.parametrize("device", ["cpu-arrays", "fake-arrays"], indirect=True)
def test_merges_among_neighbors_conserve_the_weights_and_the_means(device):
    X, labels = make_unequal_blobs(60)
    X, weights = X.astype(np.float64), np.random.default_rng(0).integers(1, 5, len(X)) ** 3.0
    merged = merge_ward(device.backend, K, WeightedCentroids(device.put(X), device.put(weights)))
    blobs, totals = labels[device.get(merged.source_indices)], np.bincount(labels, weights)
    means = np.stack([np.bincount(labels, weights * column) for column in X.T], 1) / totals[:, None]
    np.testing.assert_allclose(device.get(merged.clusters.weights), totals[blobs])
    np.testing.assert_allclose(device.get(merged.clusters.centers), means[blobs])
    assert merged.cost == pytest.approx(weights @ np.square(X - means[labels]).sum(axis=1), 0.02)
