"""Choosing k: the choice, its scores, its model and its warning."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.metrics import silhouette_score

from gpucluster import KMeans, metrics, select_k

pytestmark = pytest.mark.filterwarnings("error:X shows no cluster structure")
RNG = np.random.default_rng


def make_equidistant_blobs(n=200, d=5, k=4, gap=12.0):
    """Unit Gaussians whose centers are all `gap` apart."""
    return RNG(0).standard_normal((n, d)) + gap / 2**0.5 * np.eye(k, d)[np.arange(n) % k]


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
def test_finds_k_and_reports_its_model(device, metric, layout):
    X = make_equidistant_blobs()
    choice = select_k(device.put(layout(X)), [5, 1, 4, 3, 4], metric=metric, random_state=0)
    assert (choice.k, choice.k_values, choice.scores[0]) == (4, (1, 3, 4, 5), 0)
    labels = device.get(choice.model.labels_)
    assert choice.scores[2] == pytest.approx(silhouette_score(X, labels, metric=metric))
    assert choice.inertias[2] == choice.model.inertia_ == pytest.approx(-choice.model.score(X))
    np.testing.assert_array_equal(choice.model.predict(X), labels)


def test_model_is_like_any_other():
    X = pd.DataFrame(make_equidistant_blobs(), columns=list("abcde"))
    choice = select_k(X, random_state=0, tol=1e-5)
    assert choice.k_values == tuple(range(2, 16))
    plain = KMeans(4, random_state=0, tol=1e-5).fit(X)
    assert vars(choice.model).keys() == vars(plain).keys()
    assert clone(choice.model).get_params() == plain.get_params()
    assert pickle.loads(pickle.dumps(choice)).model.score(X) == pytest.approx(plain.score(X))
    assert select_k(X, random_state=0, tol=1e-5).scores == choice.scores


def test_warm_starts_are_as_good_as_fresh_fits():
    X = load_digits().data
    choice = select_k(X, [4, 8, 9, 10, 20], random_state=0)
    fresh = [KMeans(k, random_state=0).fit(X).inertia_ for k in choice.k_values]
    np.testing.assert_allclose(choice.inertias, fresh, rtol=0.015)


def test_sampled_score_holds_at_large_k():
    X = RNG(0).standard_normal((6000, 8)) + 4 * RNG(1).standard_normal((150, 8)).repeat(40, axis=0)
    choice = select_k(X, [75, 150, 200], random_state=0)
    assert choice.k == 150
    exact = metrics.silhouette_score(X, choice.model.labels_)
    assert choice.scores[1] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_weights_equal_duplicate_rows(device, metric):
    X, counts = make_equidistant_blobs(), RNG(1).integers(4, size=200)
    weighted = select_k(X, [4], sample_weight=counts, metric=metric, random_state=0)
    repeated = select_k(X.repeat(counts, axis=0), [4], metric=metric, random_state=0)
    assert weighted.scores == pytest.approx(repeated.scores)
    assert weighted.inertias == pytest.approx(repeated.inertias)


def test_equal_small_weights_change_no_score():
    light = select_k(make_equidistant_blobs(), [4], sample_weight=1e-60, random_state=0)
    assert light.scores == pytest.approx(
        select_k(make_equidistant_blobs(), [4], random_state=0).scores
    )


def test_repeated_rows_keep_their_labels():
    X = np.tile(make_equidistant_blobs(), (200, 1))
    choice = select_k(X, [3, 4, 5], random_state=0)
    assert choice.k == 4
    np.testing.assert_array_equal(choice.model.labels_, choice.model.predict(X))


def test_other_initializations():
    assert select_k(make_equidistant_blobs(), [3, 4, 5], init="random", random_state=0).k == 4
    assert (
        select_k(make_equidistant_blobs(), [3, 4, 5], init=lambda X, k, random_state: X[:k]).k == 4
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("d", [2, 3, 10, 200])
@pytest.mark.parametrize("noise", ["random", "standard_normal"])
def test_noise_warns(noise, d, metric):
    X = getattr(RNG(d), noise)((3000 if d < 4 else 500, d))
    with pytest.warns(UserWarning, match="no cluster structure"):
        choice = select_k(X, range(1, 6), metric=metric, random_state=0)
    assert (choice.k, choice.model.n_clusters, choice.has_structure) == (1, 1, False)


@pytest.mark.parametrize(
    "X",
    [
        load_iris().data,
        make_equidistant_blobs(1500, 200, 5, gap=4.5),
        make_equidistant_blobs(1500, 50, 2, gap=4.5),
    ],
)
def test_structure_does_not_warn(X):
    choice = select_k(X, range(1, 7), random_state=0)
    assert choice.has_structure and choice.k > 1


def test_the_warning_names_a_column_that_dominates_the_variance(device):
    X = load_wine(as_frame=True).data
    with pytest.warns(UserWarning, match="Column 'proline' holds nearly all.*StandardScaler"):
        select_k(X, [2, 3, 4], random_state=0)
    with pytest.warns(UserWarning, match="Column 12 holds"):
        select_k(device.put(X.to_numpy()), [2], random_state=0)


def test_scaled_wine_has_three_clusters():
    X = load_wine().data
    assert select_k(X / X.std(axis=0), range(1, 6), random_state=0).k == 3


@pytest.mark.parametrize("X", [np.ones((20, 2)), np.eye(3)])
def test_degenerate_data_warns(X):
    with pytest.warns(UserWarning, match="no cluster structure"):
        assert select_k(X, [1, 2, 3], random_state=0).k == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k_values": [2, 201]}, r"n_samples=200 should be >= max\(k_values\)=201"),
        ({"k_values": []}, "nothing to choose"),
        ({"k_values": [1]}, "nothing to choose"),
        ({"k_values": 5}, "must list integers"),
        ({"k_values": [0, 2]}, "at least 1"),
        ({"k_values": [2.5]}, "an integer"),
        ({"n_clusters": 3}, "as k_values"),
        ({"init": np.eye(5)}, "one k only"),
    ],
)
def test_bad_parameters(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        select_k(make_equidistant_blobs(), **options)


def test_a_choice_at_an_end_of_k_values_warns():
    rng = np.random.default_rng(0)
    X = np.repeat(20 * np.eye(5), 30, axis=0) + rng.standard_normal((150, 5))
    for k_values, message in [([2, 3], "k=3 is the largest"), ([7, 12], "k=7 is the smallest")]:
        with pytest.warns(UserWarning, match=message):
            select_k(X, k_values, random_state=0)
    with warnings.catch_warnings(action="error"):
        assert select_k(X, [4, 5, 6], random_state=0).k == 5
