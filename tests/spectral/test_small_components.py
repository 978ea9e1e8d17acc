"""Removal, admission, merging and attachment of small components."""

from unittest.mock import Mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_circles, make_moons
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import rbf_kernel

from gpucluster import SpectralClustering
from gpucluster._spectral import partition
from gpucluster._spectral.embedding import compute_embedding
from tests.support import references
from tests.support.references import make_labeled_blobs, make_network
from tests.support.spectral import fit_model, on_reference_devices, score_fit, score_labels

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("per_group", [4, 20])
def test_surplus_components_merge_by_distance(per_group):
    centers = [
        [1000 * side + 20 * (i % 5), 20 * (i // 5)] for side in (0, 1) for i in range(per_group)
    ]
    X, blob_labels = make_labeled_blobs(centers, 25, 0.5)
    assert score_fit(blob_labels // per_group, X) == 1


def test_surplus_components_of_a_precomputed_graph():
    sizes = [40, 150, 30, 50, 35]
    A = sp.block_diag([np.ones((size, size)) for size in sizes], format="csr")
    model = fit_model(A, 3, affinity="precomputed")
    np.testing.assert_array_equal(model.labels_, np.repeat([2, 0, 2, 1, 2], sizes))
    np.testing.assert_array_equal(model.predict(A), model.labels_)


@on_reference_devices
def test_surplus_components_merge_along_weak_edges():
    points, blob_labels = make_labeled_blobs(
        [[0], [9], [30], [39], [48]], [30, 10, 25, 12, 12], 0.3
    )
    assert (
        score_labels(
            fit_model(rbf_kernel(points), 2, affinity="precomputed").labels_, blob_labels > 1
        )
        == 1
    )


@pytest.mark.parametrize("noise", [0.05, 0.09])
def test_outlier_components_get_no_cluster(noise):
    X, true_labels = make_moons(2000, noise=noise, random_state=0)
    outliers, _ = make_labeled_blobs([[9, 9], [-12, 4], [3, -20]], [3, 8, 18], 0.02)
    assert score_fit(true_labels, np.vstack([X, outliers, [[50, 50]]])) > 0.96


@pytest.mark.parametrize("gap", [5, 14])
def test_low_degree_nodes_get_no_cluster(gap):
    X, true_labels = make_labeled_blobs(gap * np.eye(3, 2), 300, 1)
    outliers = np.random.default_rng(0).uniform(-500, 500, (100, 2))
    assert score_fit(true_labels, np.vstack([X, outliers])) > 0.93


@pytest.mark.parametrize(("count", "gap"), [(1, 0), (3, 500), (2, 150)])
def test_low_density_clusters_are_not_outliers(count, gap):
    dense, true_labels = make_labeled_blobs([[0, 0], [14, 0]], 600, 1)
    sparse, sparse_labels = make_labeled_blobs(
        [[500, gap * i] for i in range(count)], 240 // count, 30
    )
    assert score_fit(np.r_[true_labels, 2 + sparse_labels], np.vstack([dense, sparse])) > 0.99


@pytest.mark.parametrize("count", [1, 2, 6])
def test_small_clusters_are_admitted(count):
    X, true_labels = make_labeled_blobs(15 * np.eye(7)[: count + 1], [2000] + [25] * count, 1)
    assert score_fit(true_labels, X) == 1


@on_reference_devices
def test_outlier_component_is_admitted_only_beside_a_single_gaussian():
    points, true_labels = make_labeled_blobs([[0, 0], [0, 30]], [300, 3], 1)
    assert score_labels(fit_model(points, 2).labels_, true_labels) == 1
    overlapping = make_labeled_blobs([[0, 0], [3.5, 0]], 150, 1)
    for rows, true_labels in (
        overlapping,
        make_circles(300, noise=0.07, factor=0.5, random_state=0),
    ):
        assert score_labels(fit_model(np.r_[rows, points[-3:]], 2).labels_, true_labels) > 0.7


def test_min_cluster_size_overrides_admission():
    X = np.vstack(
        [make_moons(1200, noise=0.1, random_state=0)[0], make_labeled_blobs([[9, 9]], 20, 0.02)[0]]
    )
    assert np.bincount(fit_model(X, 2, min_cluster_size=20).labels_).min() == 20
    assert np.bincount(fit_model(X, 2, min_cluster_size=21).labels_).min() > 400


def test_small_components_and_isolated_nodes_get_labels():
    A, true_labels = make_network(3, 150)
    A = sp.block_diag([A, *[references.path(3)] * 5, sp.csr_matrix((4, 4))], format="csr")
    labels = fit_model(A, 3, affinity="precomputed").labels_
    assert adjusted_rand_score(true_labels, labels[: len(true_labels)]) > 0.9
    assert set(labels[len(true_labels) :]) <= {0, 1, 2}


@on_reference_devices
def test_small_component_can_hold_two_clusters():
    centers = np.pad([[0, 0], [12, 0], [12, 6.5]], [(0, 0), (0, 3)])
    X, true_labels = make_labeled_blobs(centers, [1000, 30, 30], 1)
    assert score_fit(true_labels, X) > 0.95


@on_reference_devices
def test_outlier_component_takes_no_second_solve(monkeypatch):
    monkeypatch.setattr(partition, "compute_embedding", spy := Mock(wraps=compute_embedding))
    X, true_labels = make_moons(600, noise=0.09, random_state=0)
    model = fit_model(np.r_[X, make_labeled_blobs([[9, 9]], 8, 0.02)[0]], 2)
    assert spy.call_count == 1
    assert model.embedding_.shape == (608, 2) and score_labels(model.labels_, true_labels) > 0.95


@on_reference_devices
@pytest.mark.parametrize(("sizes", "link"), [([120, 8], 5e-4), ([60, 50], 1e-9)])
def test_eigenvalues_of_weak_components_are_true(sizes, link):
    groups = np.repeat([0, 1], sizes)
    A = np.where(groups[:, None] == groups, 1, link) - np.eye(len(groups))
    model = fit_model(A, 2, affinity="precomputed")
    expected = np.linalg.eigvalsh(references.compute_laplacian(sp.csr_matrix(A), "symmetric"))[:2]
    assert score_labels(model.labels_, groups) == 1 and model.eigenvalues_[1] > 0
    assert (abs(model.eigenvalues_ - expected) <= 1.01 * model.residuals_ + 1e-14).all()


@on_reference_devices
def test_small_clique_beside_a_network_gets_a_cluster():
    A, true_labels = make_network(3, 150)
    A = sp.block_diag([A, references.make_clique(15)], format="csr")
    assert score_fit(np.r_[true_labels, [3] * 15], A, affinity="precomputed") > 0.9


@pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
@pytest.mark.parametrize("seed", [3, 8])
def test_a_tiny_distant_cluster_precedes_a_cut_through_a_sampled_blob(seed):
    labels = np.repeat([0, 1, 2], [10_000, 10_000, 8])
    noise = np.random.default_rng(seed).standard_normal((len(labels), 2))
    model = SpectralClustering(3, memory_limit=4e6, random_state=seed)
    X = np.array([[0, 0], [30, 0], [0, 3000]])[labels] + noise
    assert adjusted_rand_score(labels, model.fit_predict(X)) == 1
