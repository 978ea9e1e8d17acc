"""The SpectralEmbedding estimator."""

import numpy as np
import pytest
import sklearn.manifold
from sklearn.datasets import make_swiss_roll
from sklearn.metrics.pairwise import rbf_kernel

from gpucluster import SpectralEmbedding
from tests.support.references import make_labeled_blobs

pytestmark = pytest.mark.usefixtures("device")
BLOBS, BLOB_LABELS = make_labeled_blobs([[1, 1], [5, 1], [1, 5]], [120, 40, 40], 0.4)
ROLL, ROLL_POSITIONS = make_swiss_roll(900, random_state=0)


@pytest.mark.parametrize(
    "options",
    [
        {"affinity": "nearest_neighbors"},
        {"affinity": "nearest_neighbors", "n_neighbors": 12},
        {"affinity": "rbf"},
        {"affinity": "rbf", "gamma": 0.05},
        {"affinity": lambda X: rbf_kernel(X, gamma=0.1)},
    ],
)
def test_embedding_matches_scikit_learn(options):
    X = ROLL[:300] / 2
    actual, expected = (
        estimator(3, random_state=0, **options).fit_transform(X)
        for estimator in (SpectralEmbedding, sklearn.manifold.SpectralEmbedding)
    )
    np.testing.assert_allclose(actual, expected, atol=2e-3 * abs(expected).max())


def test_small_component_gets_no_coordinate():
    X = np.vstack([ROLL, make_labeled_blobs([[90, 0, 0]], 17, 0.1)[0]])
    coordinate = SpectralEmbedding(1, random_state=0).fit_transform(X)[: len(ROLL), 0]
    assert abs(np.corrcoef(coordinate, ROLL_POSITIONS)[0, 1]) > 0.95


def test_disconnected_graph_warns():
    with pytest.warns(UserWarning, match="not fully connected: it has 3"):
        SpectralEmbedding().fit(BLOBS)


@pytest.mark.parametrize("node_count", [1, 3])
def test_padding_warns_and_adds_no_zero_eigenvalue(node_count):
    X = np.repeat([[0.0, 0], [1, 0], [0, 2]][:node_count], 30, axis=0)
    with pytest.warns(UserWarning, match=f"Only {node_count - 1} of n_components=4"):
        model = SpectralEmbedding(4, random_state=0).fit(X)
    is_eigenvector = np.arange(4) < node_count - 1
    for coordinates in model.embedding_, model.transform(X + 0.1):
        np.testing.assert_array_equal(coordinates.any(axis=0), is_eigenvector)
    assert (model.eigenvalues_[~is_eigenvector] == model.eigenvalues_.max()).all()
    assert model.eigenvalues_.all() == (node_count > 1)
