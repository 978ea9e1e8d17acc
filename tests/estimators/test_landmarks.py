"""Spectral fits of graphs and kernels that exceed the memory budget."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_moons
from sklearn.metrics.pairwise import rbf_kernel

import gpucluster
from gpucluster import SpectralEmbedding
from gpucluster._memory import estimates, planner
from tests.support.spectral import fit_model, on_reference_devices, score_labels

MOONS, MOON_LABELS = make_moons(3000, noise=0.05, random_state=0)
# The budget of a kernel of 400 rows.
KERNEL_LIMIT = 400**2 * estimates.DENSE_ENTRY_BYTES


def make_distant_cluster():
    """Return two large blobs and 6 rows that are far from both, in distance and in angle."""
    labels = np.repeat([0, 1, 2], [10_000, 10_000, 6])
    centers = np.array([[30, 0, 0], [30, 20, 0], [0, 0, 300]])
    return centers[labels] + np.random.default_rng(0).standard_normal((len(labels), 3)), labels


@on_reference_devices
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_small_distant_cluster_gets_landmarks(device, metric):
    X, true_labels = make_distant_cluster()
    model = fit_model(X, 3, metric=metric, memory_limit=3e6)
    assert model.n_samples_fit_ == len(model.embedding_) < 2500
    assert score_labels(model.labels_, true_labels) == 1


def test_a_distant_cluster_precedes_larger_fragments_of_a_tail():
    X, true_labels = make_distant_cluster()
    for memory_limit in (None, 2e6, 3e6, 5e6):
        assert score_labels(fit_model(X, 3, memory_limit=memory_limit).labels_, true_labels) == 1


def test_min_cluster_size_counts_input_rows():
    X, true_labels = make_distant_cluster()
    for min_cluster_size, has_cluster in (4, True), (50, False):
        labels = fit_model(X, 3, memory_limit=6e5, min_cluster_size=min_cluster_size).labels_
        assert (score_labels(labels, true_labels) == 1) == has_cluster


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_wide_kernel_uses_landmarks(device, is_sparse):
    X = device.put(sp.csr_matrix(MOONS) if is_sparse else MOONS)
    model = fit_model(X, 2, gamma=30, memory_limit=KERNEL_LIMIT)
    assert 380 < model.n_samples_fit_ == len(model.affinity_matrix_) <= 400
    assert isinstance(model.embedding_, device.backend.xp.ndarray)
    assert score_labels(device.get(model.labels_), MOON_LABELS) > 0.99


def test_a_narrow_kernel_is_truncated(device):
    X = MOONS[:1000]
    model = fit_model(X, 2, gamma=500, memory_limit=KERNEL_LIMIT)
    assert model.n_samples_fit_ == 1000 and model.affinity_matrix_.nnz < 50 * 1000
    assert abs(model.affinity_matrix_.toarray() - rbf_kernel(X, gamma=500)).max() < 0.05
    assert score_labels(model.labels_, MOON_LABELS[:1000]) > 0.99
    assert score_labels(model.predict(MOONS[1000:1200]), MOON_LABELS[1000:1200]) > 0.97


def test_a_kernel_that_fits_is_exact():
    model = fit_model(MOONS[:400], 2, gamma=30, memory_limit=KERNEL_LIMIT)
    np.testing.assert_allclose(model.affinity_matrix_, rbf_kernel(MOONS[:400], gamma=30))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_nystrom_embedding_approximates_the_exact_one(monkeypatch, tmp_path, kernel):
    table = pd.DataFrame(MOONS[:900], columns=["x", "y"])
    expected = SpectralEmbedding(1, affinity=kernel, random_state=0).fit_transform(table)
    monkeypatch.setattr(estimates, "MAX_DENSE_ROWS", 800)
    monkeypatch.setattr(planner, "MAX_KERNEL_LANDMARKS", 300)
    gpucluster.save(
        SpectralEmbedding(1, affinity=kernel, random_state=0).fit(table), tmp_path / "m"
    )
    model = gpucluster.load(tmp_path / "m")
    assert model.n_samples_fit_ <= 300 and list(model.feature_names_in_) == ["x", "y"]
    assert abs(np.corrcoef(model.embedding_[:, 0], expected[:, 0])[0, 1]) > 0.99
    np.testing.assert_allclose(model.transform(table), model.embedding_)
