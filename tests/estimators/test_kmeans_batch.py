"""fit_kmeans_batch."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from gpucluster import KMeans, fit_kmeans_batch


def make_problems(sizes=(200, 40, 333), d=4):
    rng = np.random.default_rng(0)
    return [rng.standard_normal((size, d), np.float32) for size in sizes]


@pytest.mark.parametrize(
    ("metric", "tol"), [("euclidean", 0), ("euclidean", 0.02), ("cosine", 0.01)]
)
def test_warm_start_gives_the_result_of_kmeans(device, metric, tol):
    problems = make_problems()
    problems[0][9] = 0
    weights = [np.arange(len(X)) % 3 + 0.5 for X in problems]
    init = np.stack([X[:5] for X in problems])
    init[1, 3] = init[1, 2]  # an empty cluster
    options = {"metric": metric, "tol": tol, "max_iter": 12}
    result = fit_kmeans_batch(problems, 5, init=init, sample_weight=weights, **options)
    assert result.cluster_centers.dtype == np.float32 and len(set(result.n_iter)) > 1
    for index, X in enumerate(problems):
        model = KMeans(5, init=init[index], device="cpu", **options)
        model.fit(X, sample_weight=weights[index])
        np.testing.assert_array_equal(result.labels[index], model.labels_)
        np.testing.assert_allclose(result.cluster_centers[index], model.cluster_centers_, atol=1e-6)
        assert result.inertia[index] == pytest.approx(model.inertia_, rel=1e-5)
        assert result.n_iter[index] == model.n_iter_


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_result_does_not_depend_on_the_other_problems(device, metric):
    first, second, third = make_problems()
    options = {"metric": metric, "random_state": 1, "max_iter": 6}
    alone = fit_kmeans_batch([third], 4, **options)
    together = fit_kmeans_batch([first * 1e25, second * 1e-20, third, first + 1e4], 4, **options)
    for name, values in vars(alone).items():
        np.testing.assert_array_equal(getattr(together, name)[2], values[0], name)


def test_product_quantization_of_a_strided_view(device):
    rng = np.random.default_rng(0)
    codebooks, codes = 9 * rng.random((3, 6, 2), np.float32), rng.integers(6, size=(3, 500))
    codes[:, 7], codes[codes == 5] = 0, 0
    codebooks[:, 5], codes[:, 7] = 1000, 5  # one distant row, which a uniform sample would miss
    X = device.put(np.hstack(np.take_along_axis(codebooks, codes[..., None], axis=1)))
    result = fit_kmeans_batch(X.reshape(500, 3, 2).swapaxes(0, 1), 6, random_state=0)
    centers, labels = device.get(result.cluster_centers), device.get(result.labels)
    decoded = np.hstack(np.take_along_axis(centers, labels[..., None], axis=1))
    np.testing.assert_array_equal(decoded, device.get(X))
    assert device.get(result.n_iter).tolist() == [1, 1, 1]


@pytest.mark.parametrize("device", ["cpu-kernels"], indirect=True)
def test_ten_iterations_with_momentum_beat_twenty_plain_ones(device):
    problems = make_problems([3000] * 4)
    seeded = fit_kmeans_batch(problems, 40, max_iter=1, random_state=0).cluster_centers
    plain = fit_kmeans_batch(problems, 40, init=seeded, max_iter=19)
    result = fit_kmeans_batch(problems, 40, max_iter=10, random_state=0)
    assert result.inertia.sum() < plain.inertia.sum()


def test_one_feature_gets_the_optimum(device):
    X = np.sort(np.random.default_rng(0).exponential(size=(4, 11, 1)), axis=1).astype(np.float32)
    expected = [
        min(
            sum(part.var() * len(part) for part in np.split(x, cuts))
            for cuts in combinations(range(1, 11), 3)
        )
        for x in X.astype(np.float64)
    ]
    np.testing.assert_allclose(fit_kmeans_batch(X, 4).inertia, expected, rtol=1e-6)


def test_fewer_distinct_rows_than_clusters(device):
    X = np.stack([np.ones((30, 2)), np.eye(2).repeat(15, axis=0)]).astype(np.float32)
    result = fit_kmeans_batch(X, 4, random_state=0)
    assert result.inertia.tolist() == [0, 0] and result.n_iter.max() <= 2


ONES = np.ones((2, 5, 3), np.float32)


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (ONES[0], {}, r"shape \(5, 3\).*\(n_problems, n_samples, n_features\)"),
        ([], {}, "empty list"),
        ([ONES[0], ONES[0, :1]], {}, r"X\[1\] has n_samples=1, fewer than n_clusters=2"),
        ([ONES[0], ONES[0, :, :2]], {}, r"X\[1\] has shape \(5, 2\).*same features"),
        ([ONES[0], ONES[0, 0]], {}, r"X\[1\] has shape \(3,\)"),
        ([ONES[0], ONES[0] * [1, np.nan, 1]], {}, r"X\[1\] has NaN in row 0, column 1"),
        ([np.ones((5, 3)), np.full((5, 3), 1e-200)], {}, r"X\[1\].*underflow"),
        ([pd.DataFrame({"zip": ["10", "20"]})], {}, r"X\[0\] has columns.*numeric type: 'zip'"),
        ([pd.DataFrame([[1, 2], [3, None]], dtype="Int64")], {}, r"X\[0\] has NaN in row 1"),
        (iter(ONES), {}, "X has type iterator"),
        (ONES, {"init": np.full((2, 3), 1e100)}, "init has values too large"),
        ([sp.eye(5)], {}, r"X\[0\] is sparse"),
        (np.ma.masked_equal(ONES, 1), {}, "masked"),
        (ONES, {"init": ONES}, r"init has shape \(2, 5, 3\)"),
        (ONES, {"init": "random"}, "'init' parameter"),
        (ONES, {"sample_weight": np.ones((3, 5))}, "3 problems, but X has 2"),
        (ONES, {"sample_weight": [[1] * 5, [1] * 4]}, r"sample_weight\[1\] has 4 weights"),
        (ONES, {"sample_weight": [[1] * 5, [0] * 5]}, r"X\[1\] has a total weight of 0"),
        ([ONES[0], 0 * ONES[0]], {"metric": "cosine"}, r"X\[1\] has a total weight of 0"),
    ],
)
@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)
def test_errors_name_the_problem(device, X, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit_kmeans_batch(X, 2, **options)
