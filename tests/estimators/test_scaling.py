"""Column scaling."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from gpucluster._estimators.scaling import Scaling
from tests.support.references import make_labeled_blobs

X = make_labeled_blobs([[0, 0], [9, 0], [0, 9]], 20)[0] * [1, 1000]


@pytest.mark.parametrize("kind", ["standard", "log"])
def test_scaling_matches_scikit_learn_over_many_tiles(kind):
    data = np.random.default_rng(0).normal([0, 1e6, -50], [1, 10, 30], (300_000, 3))
    data[:, 0].sort()
    values = np.sign(data) * np.log1p(abs(data)) if kind == "log" else data
    expected = StandardScaler().fit_transform(values - values[0])
    np.testing.assert_allclose(Scaling.fit(data, kind).apply(data), expected, atol=1e-7)


@pytest.mark.parametrize("kind", ["standard", "log"])
def test_a_constant_column_becomes_zero(kind):
    data = np.full((1001, 2), [0.1, 1e300])
    scaling = Scaling.fit(data, kind)
    assert not scaling.apply(data).any()
    assert scaling.scale.tolist() == [1, 1]


def test_a_memory_map_is_scaled_in_place_without_a_copy(tmp_path):
    data = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (2**20, 8))
    data[::2] = 6
    tracemalloc.start()
    try:
        with threadpool_limits(2):  # each thread holds a tile
            assert Scaling.fit(data, "standard").apply(data, out=data) is data
        assert tracemalloc.get_traced_memory()[1] < data.nbytes / 4
    finally:
        tracemalloc.stop()
    assert (data[::2] == 1).all() and (data[1::2] == -1).all()


def test_scaling_dtypes_and_errors():
    assert Scaling.fit(X, "none").apply(X) is X
    assert Scaling.fit(X, "log").apply(X.astype(np.float32)).dtype == np.float32
    for data, kind, message in [
        (X, "unit", "'standard', 'log' or 'none'"),
        (X[:0], "log", "no rows"),
        (X * [1, np.nan], "standard", "Column 1 has NaN"),
        (sp.csr_matrix(X), "standard", "sparse"),
    ]:
        with pytest.raises(ValueError, match=message):
            Scaling.fit(data, kind)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_errors_are_not_amplified(dtype):
    X = 1 + np.finfo(dtype).eps * np.array([[0, 0], [1, 100], [-1, -100]], dtype)
    scale = Scaling.fit(X, "standard").scale
    assert scale[0] == 1 and scale[1] == pytest.approx(
        X[:, 1].std(dtype=np.float64), rel=1e-3, abs=0
    )


@pytest.mark.parametrize("kind", ["standard", "log"])
def test_a_column_whose_variance_underflows_is_not_taken_for_a_constant(kind):
    X = np.column_stack([np.full(4, 1e-200), np.arange(4) * 1e-150, np.arange(4) * 1e-200])
    with pytest.raises(ValueError, match="Column 'p' has values whose squares underflow"):
        Scaling.fit(X, kind, ["a", "b", "p"])
    scaled = Scaling.fit(X[:, :2], kind).apply(X[:, :2])
    np.testing.assert_allclose(scaled.std(axis=0), [0, 1])
