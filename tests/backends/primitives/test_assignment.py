"""Nearest centers, compared with float64 differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ml_dtypes import bfloat16

from gpucluster._backends.primitives.assignment import find_nearest_centers, make_assigner
from gpucluster._backends.primitives.distances import (
    compute_assigned_distances,
)
from tests.backends.primitives.support import (
    DATA_KINDS,
    make_ill_conditioned_rows,
    make_random_rows,
    on_all_kernels,
)
from tests.conftest import GPUS, REAL_FILTERS
from tests.support import references

# (n, d, k): ones, primes, and one more than a vector, tile or group.
SHAPES = [(1, 1, 1), (17, 1, 2), (131, 3, 7), (257, 16, 17), (97, 17, 129), (65, 67, 53),
          (300, 2, 331), (129, 129, 257), (70, 5, 1031)]  # fmt: skip
# (d, k): each selects another assigner.
ASSIGNER_SHAPES = [(19, 5), (19, 300), (3, 150)]


@on_all_kernels
@pytest.mark.parametrize(("n", "d", "k"), SHAPES)
def test_nearest_centers_and_distances(device, n, d, k):
    X, centers = make_random_rows((n, d), np.float32), make_random_rows((k, d), np.float64, 1)
    distances = references.compute_squared_distances(X, centers)
    points, device_centers = device.points(X), device.put(centers)
    labels = find_nearest_centers(points, device_centers)
    np.testing.assert_array_equal(device.get(labels), distances.argmin(axis=1))
    assigned = compute_assigned_distances(points, device_centers, labels)
    np.testing.assert_array_equal(device.get(assigned), distances.min(axis=1))


@pytest.mark.parametrize(
    "device",
    ["cpu-arrays", "cpu-kernels", "cpu-bounds", *GPUS, "fake-filter", *REAL_FILTERS],
    indirect=True,
)
@pytest.mark.parametrize(
    ("dtype", "d", "k"),
    # Each pair of a dtype and a shape compiles a kernel, so the rare dtypes get one shape each.
    [
        *(
            (dtype, *shape)
            for dtype in (np.float32, np.float64, np.uint8)
            for shape in ASSIGNER_SHAPES
        ),
        (np.float16, 19, 5),
        (bfloat16, 3, 150),
        (np.int8, 19, 300),
    ],
)
def test_stored_dtypes_are_read_in_place(device, dtype, d, k):
    X = make_random_rows((300, d), dtype)
    centers = X[:k] + 0.25
    labels = make_assigner(device.points(X), k, True)(device.put(centers.astype(np.float64)))
    np.testing.assert_array_equal(device.get(labels), references.find_nearest(X, centers))


@on_all_kernels
@settings(max_examples=20)
@given(st.sampled_from(DATA_KINDS), st.sampled_from(SHAPES), st.integers(0, 2**32))
def test_bounds_never_change_a_label(device, kind, shape, seed):
    n, d, k = shape
    rng = np.random.default_rng(seed)
    X = make_ill_conditioned_rows(kind, (n, d), rng)
    centers = X[rng.integers(n, size=k)].astype(np.float64)
    assign = make_assigner(device.points(X), k, True)
    for step in (0, 0.3, 0.01, 1e-7, 0, 1):
        np.testing.assert_array_equal(
            device.get(assign(device.put(centers))), references.find_nearest(X, centers)
        )
        is_moving = rng.random((k, 1)) < 0.5
        centers = centers + step * is_moving * (X[rng.integers(n, size=k)] - centers)
