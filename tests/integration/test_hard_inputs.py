"""Inputs that can give wrong results without an error, for every estimator and method."""

import pickle
import warnings
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.metrics import adjusted_rand_score, silhouette_samples

from gpucluster import (
    KMeans,
    MiniBatchKMeans,
    SpectralClustering,
    metrics,
    select_k,
)
from tests.support import references

pytestmark = pytest.mark.usefixtures("device")
FILL_VALUE = -3.4e38
NANOSECONDS = 1_700_000_123_456_789_012
SQUARE, TRUTH = references.make_labeled_blobs([[0, 0], [9, 0], [0, 9], [9, 9]], 61)
LAST = (TRUTH == 3)[:, None]
WEIGHTS = np.random.default_rng(0).uniform(0.5, 3, len(TRUTH))
# In each, TRUTH gives the four clusters.
EXTREME_INPUTS = {
    "offset": np.float32(SQUARE + 2e5),
    "coordinates": np.float32(SQUARE / 1000 + [-33.87, 151.21]),
    "far groups": np.float32(SQUARE + np.outer(TRUTH % 2 - 0.5, [4e5, 0])),
    "tight": np.float32(np.array([[1, 2], [5, 2], [1, 7], [5, 7]])[TRUTH] + SQUARE / 1e4),
    "seconds": SQUARE + np.array([1.7e9, 0]),
    "nanoseconds": np.int64(SQUARE * 1e6) + NANOSECONDS,
    "one time for all": np.c_[SQUARE, np.full(len(TRUTH), NANOSECONDS)],
    "two times": np.c_[SQUARE, NANOSECONDS + TRUTH % 2 * 10**15],
    "huge": np.float32(SQUARE * 1e30),
    "tiny": np.float32(SQUARE * 1e-30),
    "tiny beside ones": np.float32(np.c_[SQUARE * 1e-25, np.ones(len(TRUTH))]),
    "tiny beside a fill value": np.float32(np.where(LAST, -9999, SQUARE * 1e-25)),
    "fill value rows": np.where(LAST, FILL_VALUE, SQUARE),
    "float32 fill value rows": np.float32(np.where(LAST, FILL_VALUE, SQUARE)),
    "fill value column": np.where(LAST & [True, False], 9.96921e36, SQUARE),
}
extreme_inputs = pytest.mark.parametrize("X", EXTREME_INPUTS.values(), ids=EXTREME_INPUTS)


def assert_recovers(truth, labels):
    assert adjusted_rand_score(truth, labels) == 1


def assert_consistent(model, X, weights=None, metric="sqeuclidean"):
    """The labels, the inertia and every method follow from the centers."""
    dense = X.toarray() if sp.issparse(X) else X
    exact = cdist(np.float64(dense), np.float64(model.cluster_centers_), metric)
    np.testing.assert_array_equal(model.labels_, exact.argmin(axis=1))
    np.testing.assert_array_equal(model.predict(X), model.labels_)
    inertia = np.sum(exact.min(axis=1) * (1 if weights is None else weights))
    np.testing.assert_allclose(
        [model.inertia_, -model.score(X, sample_weight=weights)], inertia, 1e-6
    )
    nearest = np.take_along_axis(exact.T, model.exemplars(X, 2), axis=1)
    np.testing.assert_allclose(nearest, np.sort(exact.T)[:, :2], rtol=1e-6)
    distances = exact if metric == "cosine" else np.sqrt(exact)
    if distances.max() > np.finfo(model.cluster_centers_.dtype).max:
        with pytest.raises(ValueError, match="too large for float32"):
            model.transform(X)
    else:
        np.testing.assert_allclose(model.transform(X), distances, rtol=1e-4)


def fit_estimator(estimator, k, X, weights, form=np.asarray, **params):
    return estimator(k, random_state=0, **params).fit(form(X), sample_weight=weights)


def fit_in_batches(k, X, weights):
    model = MiniBatchKMeans(k, random_state=0)
    for rows in np.array_split(np.arange(len(X)), 4):
        model.partial_fit(X[rows], sample_weight=None if weights is None else weights[rows])
    model.labels_, model.inertia_ = model.predict(X), -model.score(X, sample_weight=weights)
    return model


def fit_with_select_k(k, X, weights):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"k=\d+ is the \w+ candidate")  # either of two always is
        return select_k(X, [k, k + 1], sample_weight=weights, random_state=0).model


FITS = {
    "KMeans": partial(fit_estimator, KMeans),
    "sparse": partial(fit_estimator, KMeans, form=sp.csr_array),
    "streamed": partial(fit_estimator, KMeans, memory_limit=20_000),
    "mini-batch": partial(fit_estimator, MiniBatchKMeans, batch_size=9),
    "partial_fit": fit_in_batches,
    "select_k": fit_with_select_k,
}
every_fit = pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
both_estimators = pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans])
any_storage = pytest.mark.parametrize("form", [np.asarray, sp.csr_array])


def limit_devices(*names):
    """Narrow a test to some devices, where the others would add only time."""
    return pytest.mark.parametrize("device", names, indirect=True)


not_emulated = limit_devices("cpu-arrays", "cpu-kernels", "fake-arrays")


def assert_finds_the_square(fit, X, weights):
    model = fit(4, X, weights)
    assert_recovers(TRUTH, model.labels_)
    assert_consistent(model, X, weights)
    # No center leaves its rows' box, not even by the last bit of a value that they all share.
    for label, center in enumerate(model.cluster_centers_):
        rows = np.float64(X[model.labels_ == label])
        assert ((rows.min(axis=0) <= center) & (center <= rows.max(axis=0))).all()


@extreme_inputs
def test_extreme_values(X):
    assert_finds_the_square(FITS["KMeans"], X, WEIGHTS)


@limit_devices("cpu-bounds")
@extreme_inputs
def test_extreme_values_in_the_kernels_for_many_rows(X):
    assert_finds_the_square(FITS["KMeans"], X, WEIGHTS)


@limit_devices("cpu-arrays")
@every_fit
@extreme_inputs
@pytest.mark.filterwarnings("ignore:X shows no cluster structure")
def test_extreme_values_in_every_kind_of_fit(fit, X):
    assert_finds_the_square(fit, X, None)


@limit_devices("cpu-arrays", "fake-arrays")
@extreme_inputs
@any_storage
def test_silhouettes_of_extreme_values(X, form):
    expected = silhouette_samples(cdist(np.float64(X), np.float64(X)), TRUTH, metric="precomputed")
    np.testing.assert_allclose(metrics.silhouette_samples(form(X), TRUTH), expected, atol=1e-4)


@limit_devices("cpu-arrays")
@extreme_inputs
@any_storage
@pytest.mark.parametrize("affinity", ["auto", "rbf"])
def test_affinities_of_extreme_values(X, affinity, form):
    squares = cdist(np.float64(X), np.float64(X), "sqeuclidean")
    gamma = 0.05 / squares[TRUTH == 0][:, TRUTH == 0].mean() if affinity == "rbf" else None
    model = SpectralClustering(4, affinity=affinity, gamma=gamma, random_state=0).fit(form(X))
    assert_recovers(TRUTH, model.labels_)
    np.testing.assert_array_equal(model.predict(form(X)), model.labels_)
    if gamma:
        np.testing.assert_allclose(model.affinity_matrix_, np.exp(-gamma * squares), atol=1e-5)


@any_storage
def test_cosine_of_rows_whose_squares_underflow(form):
    X, truth = references.make_labeled_blobs(9 * np.eye(4), 30)
    scaled = form(X * np.logspace(-300, 100, len(X))[:, None])
    assert_recovers(truth, KMeans(4, metric="cosine", random_state=0).fit(scaled).labels_)
    np.testing.assert_allclose(
        metrics.silhouette_samples(scaled, truth, metric="cosine"),
        silhouette_samples(X, truth, metric="cosine"),
        atol=1e-8,
    )


@limit_devices("cpu-arrays")
def test_times_are_numbers_but_a_missing_time_is_not():
    times = EXTREME_INPUTS["nanoseconds"].astype("datetime64[ns]")
    assert_recovers(TRUTH, KMeans(4, random_state=0).fit(times).labels_)
    model = KMeans(4, random_state=0).fit(times.astype("datetime64[us]"))
    np.testing.assert_array_equal(model.predict(times), model.labels_)
    start = times[np.unique(TRUTH, return_index=True)[1]].astype("datetime64[us]")
    np.testing.assert_array_equal(KMeans(4, init=start, max_iter=1).fit_predict(times), TRUTH)
    times[5, 1] = "NaT"
    with pytest.raises(ValueError, match="row 5, column 1"):
        KMeans(4).fit(times)


@limit_devices("cpu-arrays")
@pytest.mark.parametrize("estimator", [KMeans, MiniBatchKMeans, SpectralClustering])
def test_missing_values_are_rejected(estimator):
    model = estimator(4, random_state=0).fit(np.ma.masked_equal(SQUARE, FILL_VALUE))
    assert_recovers(TRUTH, model.labels_)
    masked = np.ma.masked_equal(EXTREME_INPUTS["fill value rows"], FILL_VALUE)
    for method in (model.fit, model.predict):
        with pytest.raises(ValueError, match=r"122 masked values\. Drop"):
            method(masked)
        with pytest.raises(ValueError, match="NaN in row"):
            method(masked.filled(np.nan))


@limit_devices("cpu-arrays")
def test_mini_batches_need_rows_and_weight():
    with pytest.raises(ValueError, match="n_clusters=8"):
        MiniBatchKMeans().fit(SQUARE[:3])
    with pytest.raises(ValueError, match="sample_weight is all zero"):
        MiniBatchKMeans().fit(SQUARE, sample_weight=0)


def test_small_batches_move_a_float32_center_on_offset_data():
    model = MiniBatchKMeans(1).partial_fit(np.full((200, 1), 1e6, np.float32))
    for _ in range(40):
        model = pickle.loads(pickle.dumps(model)).partial_fit(np.full((5, 1), 1e6 + 1, np.float32))
    assert model.cluster_centers_ == 1e6 + 0.5
    model.cluster_centers_ = np.array([[10**6]])
    assert model.partial_fit(np.zeros((400, 1), np.float32)).cluster_centers_ == 5e5


def test_huge_weights_are_like_equal_ones():
    plain, heavy = (FITS["KMeans"](6, SQUARE, np.full(len(TRUTH), w)) for w in (1.0, 2.0**530))
    np.testing.assert_array_equal(heavy.labels_, plain.labels_)


def test_a_later_batch_may_have_no_weight():
    model = MiniBatchKMeans(4, random_state=0).partial_fit(SQUARE)
    before = model.cluster_centers_.copy()
    model.partial_fit(SQUARE + 1, sample_weight=0)
    np.testing.assert_array_equal(model.cluster_centers_, before)
    assert model.inertia_ == 0


@limit_devices("cpu-arrays", "cpu-kernels")
@every_fit
@pytest.mark.filterwarnings("error")
def test_most_rows_are_fill_values_of_zero_weight(fit):
    X, weights = np.full((3 * len(SQUARE), 2), FILL_VALUE), np.zeros(3 * len(SQUARE))
    X[::3], weights[::3] = SQUARE, WEIGHTS
    model = fit(4, X, weights)
    assert_recovers(TRUTH, model.labels_[::3])
    assert_consistent(model, X, weights)


def test_rows_of_no_weight_do_not_loosen_the_tolerance():
    X, start = (
        references.make_labeled_blobs([[0], [4], [8]], 200, 0.5)[0],
        np.array([[0], [2.0], [3.0]]),
    )
    padded, weights = np.r_[X, np.full((30, 1), -9999)], np.arange(630) < 600
    model = KMeans(3, init=start).fit(padded, sample_weight=weights)
    np.testing.assert_allclose(
        model.cluster_centers_, references.run_lloyd(X, start, 30), atol=0.02
    )


@not_emulated
@both_estimators
def test_as_many_weighted_rows_as_clusters(estimator):
    X = np.random.default_rng(0).random((9000, 2))
    model = estimator(4, random_state=0).fit(X, sample_weight=np.arange(9000) % 2500 == 7)
    assert len(set(model.labels_[7::2500])) == 4
    assert model.inertia_ == 0


@both_estimators
@pytest.mark.parametrize("k", [1, 11, 17, 20])
def test_k_up_to_n_fills_every_cluster(estimator, k):
    model = estimator(k, random_state=0).fit(EXTREME_INPUTS["one time for all"][:20])
    assert len(set(model.labels_)) == k
    assert (model.inertia_ == 0) == (k == 20)


@pytest.mark.parametrize("far", [-900, FILL_VALUE])
@pytest.mark.parametrize("time", [0, NANOSECONDS])
def test_an_initial_center_that_attracts_no_row(far, time):
    X = np.c_[SQUARE, np.full(len(SQUARE), time)]
    start = np.c_[[[0, 0], [9, 0], [0, 9], [far, far]], np.full(4, time)]
    means = [np.average(SQUARE[j == TRUTH], 0, WEIGHTS[j == TRUTH]) for j in range(4)]
    for fit in (
        KMeans(4, init=start).fit,
        MiniBatchKMeans(4, init=start, random_state=0).partial_fit,
    ):
        centers = fit(X, sample_weight=WEIGHTS).cluster_centers_[:, :2]
        assert cdist(means, centers).min(axis=1).max() < 1e-9


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@any_storage
def test_methods_agree_after_one_pass_of_batches(metric, form):
    X = form(np.random.default_rng(0).random((244, 5)))
    model = MiniBatchKMeans(
        5, init="random", batch_size=9, max_iter=1, metric=metric, random_state=0
    )
    model.fit(X, sample_weight=WEIGHTS)
    assert_consistent(model, X, WEIGHTS, metric.replace("euclid", "sqeuclid"))


@not_emulated
def test_a_long_float32_sum_keeps_its_digits():
    X = np.random.default_rng(0).standard_normal((300_000, 1), np.float32) + 1000
    model = KMeans(1, init=[[0]]).fit(X)
    assert model.cluster_centers_.item() == np.float32(X.mean(dtype=np.float64))
    assert model.inertia_ == pytest.approx(
        ((np.float64(X) - model.cluster_centers_) ** 2).sum(), 1e-12
    )


@pytest.mark.parametrize(("dtype", "unit"), [(np.uint8, 1), (np.uint16, 257), (np.float16, 1)])
def test_narrow_pixels_neither_wrap_nor_overflow(dtype, unit):
    pixels, truth = references.make_labeled_blobs([[15, 15, 240], [240, 15, 15]], 600, 3)
    X = (pixels.round() * unit).astype(dtype)
    model = KMeans(2, random_state=0).fit(X)
    assert_recovers(truth, model.labels_)
    means = [X[model.labels_ == j].mean(axis=0, dtype=np.float64) for j in range(2)]
    np.testing.assert_allclose(model.cluster_centers_, means, rtol=1e-7)


@not_emulated
def test_every_one_of_many_blobs_is_found():
    X, truth = references.make_labeled_blobs(10 * np.indices((8, 8)).reshape(2, -1).T, 30, 1)
    for seed in range(2):
        assert_recovers(truth, KMeans(64, random_state=seed).fit(X).labels_)


@not_emulated
@both_estimators
@pytest.mark.parametrize("far", [3000, FILL_VALUE])
def test_three_far_rows_among_many_get_a_center(estimator, far):
    X, truth = references.make_labeled_blobs([[0, 0], [20, 0]], 20_000, 1)
    X[9001::12_345], truth[9001::12_345] = far, 2
    assert_recovers(truth, estimator(3, random_state=0).fit(X).labels_)


@limit_devices("cpu-kernels")
@pytest.mark.parametrize("name", ["KMeans", "streamed", "mini-batch"])
@pytest.mark.parametrize("seed", range(5))
def test_a_far_row_does_not_hide_a_nearer_one(name, seed):
    X, truth = references.make_labeled_blobs([[0, 0], [20, 0]], 15_000, seed=seed)
    X[[77, 78, 20_000], 0], truth[[77, 78, 20_000]] = [-9999, -9e6, 1e12], [2, 3, 4]
    fit = partial(fit_estimator, KMeans, memory_limit=10**6) if name == "streamed" else FITS[name]
    model = fit(5, X, None)
    assert_recovers(truth, model.labels_)


@limit_devices("cpu-kernels")
@pytest.mark.parametrize("seed", range(12))
def test_a_far_row_in_a_batch_leaves_no_cluster_without_its_center(seed):
    X, truth = references.make_labeled_blobs([[0, 0], [12, 0], [24, 0], [0, 12]], 5000, 1)
    start = [[0, 0], [12, 0], [24, -1], [24, 1], [0, 12]]
    X[-1], truth[-1] = [-999_999, 0], 4
    assert_recovers(truth, MiniBatchKMeans(5, init=start, random_state=seed).fit(X).labels_)


@limit_devices("cpu-arrays")
@pytest.mark.parametrize("name", ["KMeans", "streamed", "mini-batch"])
def test_differences_that_underflow_are_rejected_beside_a_constant(name):
    with pytest.raises(ValueError, match=r"underflow\. Rescale X"):
        FITS[name](4, np.c_[SQUARE * 1e-170, np.ones(len(TRUTH))], None)
    rare = np.c_[SQUARE[:, 0] * 1e-170, np.zeros(len(TRUTH))]
    rare[[51, 77], 1] = 2, 3
    assert_recovers(rare[:, 1] > 0, FITS[name](2, rare, None).labels_)
    partly = np.r_[SQUARE[TRUTH == 0] * 1e-170, SQUARE[TRUTH > 0]]
    assert_recovers(np.r_[TRUTH[TRUTH == 0], TRUTH[TRUTH > 0]], FITS[name](4, partly, None).labels_)


@both_estimators
def test_layouts_and_types_change_no_bit(estimator):
    expected = estimator(4, random_state=3).fit(SQUARE)
    unaligned = np.frombuffer(b"." + SQUARE.tobytes(), offset=1).reshape(SQUARE.shape)
    for X in SQUARE.repeat(2, axis=1)[:, ::2], SQUARE[::-1].copy()[::-1], unaligned:
        X.flags.writeable = False
        model = estimator(4, random_state=3).fit(X)
        np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
        np.testing.assert_array_equal(model.predict(X), expected.labels_)
    np.testing.assert_array_equal(expected.predict(np.float32(SQUARE)), expected.labels_)
    assert_recovers(TRUTH, estimator(4, random_state=3).fit(np.float32(SQUARE)).predict(SQUARE))


@both_estimators
def test_a_pickle_predicts_from_read_only_buffers(estimator):
    buffers = []
    stream = pickle.dumps(
        estimator(4, random_state=0).fit(SQUARE), 5, buffer_callback=buffers.append
    )
    model = pickle.loads(stream, buffers=[buffer.raw().toreadonly() for buffer in buffers])
    assert_recovers(TRUTH, model.predict(SQUARE))


@limit_devices("cpu-kernels")
def test_more_pairs_of_rows_and_centers_than_int32_counts():
    centers = np.indices((64, 64), np.float32).reshape(2, -1).T
    truth = np.arange(2**19 + 99) % len(centers)
    model = KMeans(len(centers), init=centers, max_iter=1).fit(centers)
    np.testing.assert_array_equal(model.predict(centers[truth] + np.float32(0.25)), truth)


def cluster_graph(A, k):
    return SpectralClustering(k, affinity="precomputed", random_state=0).fit(A).labels_


@limit_devices("cpu-kernels")
def test_default_spectral_clustering_takes_more_rows_than_a_dense_affinity_could():
    X, truth = references.make_labeled_blobs(6 * np.eye(3), 20_000)
    assert_recovers(truth, SpectralClustering(3, random_state=0).fit(X).labels_)


@limit_devices("cpu-kernels", "fake-arrays")
def test_large_expanders_with_long_indices():
    rng, truth = np.random.default_rng(0), np.arange(15_000) // 5000
    sources = np.arange(15_000).repeat(9)
    targets = rng.integers(5000, size=len(sources)) + 5000 * truth[sources]
    targets[::9] = rng.integers(15_000, size=15_000)
    A = sp.csr_array((np.ones(len(sources)), (sources, targets)), shape=(15_000, 15_000))
    assert adjusted_rand_score(truth, cluster_graph(A + A.T, 3)) > 0.99


def test_surplus_components_of_a_given_graph_stay_whole():
    A = sp.block_diag(
        [references.make_random_graph(40, 5, seed) for seed in range(7)], format="csr"
    )
    labels = cluster_graph(A, 3).reshape(7, 40)
    assert (labels == labels[:, :1]).all()
    assert set(labels[:, 0]) == {0, 1, 2}


def test_an_affinity_of_rank_k():
    assert_recovers(TRUTH, cluster_graph(0.1 + (TRUTH[:, None] == TRUTH), 4))


def test_a_neighbor_graph_of_eight_rows():
    X, truth = references.make_labeled_blobs([[0, 0], [6, 6]], 4)
    model = SpectralClustering(2, affinity="nearest_neighbors", n_neighbors=3, random_state=0)
    assert_recovers(truth, model.fit(X).labels_)


def test_flat_regions_of_an_image_are_cut_at_their_borders():
    image = np.zeros((30, 30), int)
    image[3:13, 4:22], image[17:27, 8:26] = 1, 2
    A, truth = sp.coo_array(sp.kronsum(references.path(30), references.path(30))), image.ravel()
    A.data = A.data * np.exp(-10.0 * abs(truth[A.row] - truth[A.col]))
    assert_recovers(truth, cluster_graph(A, 3))
