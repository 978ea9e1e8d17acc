"""Deduplication of rows."""

import numpy as np
import pytest

from gpucluster import KMeans
from gpucluster._kmeans import deduplication
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.coreset import DeduplicatedRows, sample_coreset

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_deduplication_preserves_the_result(device, monkeypatch, metric):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 256, (150, 3), np.uint8)[rng.integers(150, size=2000)]
    expected = KMeans(6, init=X[:6], metric=metric).fit(X)
    monkeypatch.setattr(deduplication, "MIN_ROWS", 0)
    unique, _ = deduplication.deduplicate_rows(WeightedDataset(device.points(X)), 6)
    assert unique.points.n_rows == 150
    without_duplicates = WeightedDataset(device.points(rng.random((2000, 3))))
    assert deduplication.deduplicate_rows(without_duplicates, 6)[1] is None
    deduplicated = KMeans(6, init=X[:6], metric=metric).fit(X)
    np.testing.assert_array_equal(deduplicated.labels_, expected.labels_)
    np.testing.assert_array_equal(deduplicated.cluster_centers_, expected.cluster_centers_)
    assert deduplicated.inertia_ == pytest.approx(expected.inertia_)
    assert deduplicated.n_iter_ == expected.n_iter_


def test_deduplicated_rows_give_the_coreset_of_all_rows(device, monkeypatch):
    X = np.random.default_rng(0).binomial(9, 0.3, (2000, 2)).astype(np.float32)
    monkeypatch.setattr(deduplication, "MIN_ROWS", 0)
    dataset = WeightedDataset(device.points(X))
    source = DeduplicatedRows(dataset, *deduplication.deduplicate_rows(dataset, 3))
    assert source.unique.points.n_rows < 100
    centers = dataset.take_centers(slice(3))
    expected, actual = (
        sample_coreset(rows, centers, 300, np.random.default_rng(0)) for rows in (dataset, source)
    )
    assert device.get(actual.points.values).tolist() == device.get(expected.points.values).tolist()
    assert device.get(actual.weights).tolist() == device.get(expected.weights).tolist()


def test_coreset_deduplication_sums_the_weights(device):
    X = np.float32([[5], [1], [5], [1], [5], [9]])
    weights = device.points(np.array([[1, 2, 4, 8, 16, 1e-30]])).values[0]
    coreset = WeightedDataset(device.points(X), weights)
    unique = deduplication.deduplicate_coreset(coreset, 3)
    assert device.get(unique.points.values).tolist() == [[5], [1], [9]]
    assert device.get(unique.weights).tolist() == [21, 10, 1e-30]
    assert deduplication.deduplicate_coreset(coreset, 4) is coreset
