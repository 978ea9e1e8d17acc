"""Segmentation with a grid of features."""

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from sklearn.metrics import adjusted_rand_score

from benchmarks.gpu_counts import profile_operations
from gpucluster import image
from gpucluster._backends.selection import CPU
from gpucluster._image.feature_grid import FeatureGrid
from tests.support.devices import enter_device
from tests.support.images import make_feature_grid

Y, X = np.mgrid[:56, :72]
# Each object has two parts, whose colors differ more than those of the objects do.
OBJECTS = (X > 22 + Y // 3).astype(int)
PARTS = 2 * (Y > 27) + OBJECTS
COLORS = np.array([[200, 60, 40], [200, 110, 40], [30, 60, 200], [30, 110, 200]])
PHOTO = (COLORS[PARTS] + np.random.default_rng(0).normal(0, 3, (56, 72, 3))).astype(np.uint8)
GRID = make_feature_grid(OBJECTS, 8)


def score_objects(labels):
    return adjusted_rand_score(OBJECTS[labels >= 0], labels[labels >= 0])


@pytest.mark.parametrize("method", ["spectral", "kmeans"])
def test_features_choose_the_objects_and_the_photo_their_borders(device, method):
    labels = device.get(image.segment(device.put(PHOTO), 2, method, features=device.put(GRID)))
    assert score_objects(labels) > (0.98 if method == "spectral" else 0.9)


def test_the_count_is_independent_of_the_features_scale_and_common_component():
    assert score_objects(image.segment(PHOTO, 2)) < 0.1
    for grid in (GRID, GRID.astype(np.float16) / 100, GRID + 300):
        assert score_objects(image.segment(PHOTO, features=grid)) > 0.98


def test_constant_features_leave_the_result_to_color():
    for grid in (np.ones((1, 1, 3)), np.zeros((7, 9, 3), np.int8)):
        np.testing.assert_array_equal(image.segment(PHOTO, features=grid), image.segment(PHOTO))


@pytest.mark.parametrize("shape", [(4, 5, 6), (4, 6, 8), (16, 16, 20), (3, 8, 64), (2, 1, 2)])
def test_rounded_and_stretched_grids_are_accepted(shape):
    assert image.segment(PHOTO, 2, features=np.ones(shape)).shape == PHOTO.shape[:2]


def test_a_mask_does_not_shift_the_grid():
    mask = (X > 17) & (Y > 9)
    labels = image.segment(PHOTO, 2, mask=mask, features=GRID)
    assert ((labels >= 0) == mask).all() and score_objects(labels) > 0.98


def test_region_means_are_those_of_the_bilinear_upsampling():
    regions = np.random.default_rng(0).integers(-1, 200, (56, 72), np.int32)
    means = FeatureGrid.from_values(CPU, GRID, (56, 72)).compute_region_means(regions, 200)
    units = GRID / np.linalg.norm(GRID, axis=2, keepdims=True)
    positions = (np.array([Y, X]) + 0.5) / 8 - 0.5
    pixels = np.dstack([map_coordinates(x, positions, order=1, mode="nearest") for x in units.T.mT])
    np.testing.assert_allclose(means, [pixels[regions == i].mean(0) for i in range(200)], atol=1e-9)


def test_a_region_between_the_samples_gets_its_own_vector(device):
    regions, values = np.zeros((40, 40), np.int32), np.tile([1.0, 0], (40, 40, 1))
    regions[0, 3], regions[39], values[0, 3] = 1, -1, (0, 5)
    backend = device.backend
    with backend.activate():
        grid = FeatureGrid.from_values(backend, backend.to_device(values), (40, 40))
        means = backend.to_host(grid.compute_region_means(backend.to_device(regions), 2))
    np.testing.assert_allclose(means, np.eye(2))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": GRID[None]}, "batch axis"),
        ({"features": GRID[..., :1]}, "at least 2"),
        ({"features": GRID.transpose(2, 0, 1)}, "If d is its first axis"),
        ({"features": np.ones((20, 28, 36))}, "If d is its first axis"),
        ({"features": GRID.swapaxes(0, 1)}, "Swap its first two axes"),
        ({"features": np.ma.masked_greater(GRID, 2)}, "masked values"),
        ({"features": np.ones((60, 80, 2))}, "not a .* grid over an image"),
        ({"features": np.where(GRID > 2, np.nan, GRID)}, "NaN"),
        ({"features": GRID, "superpixels": None}, "superpixels=None"),
    ],
)
def test_invalid_features_raise(options, message):
    with pytest.raises(ValueError, match=message):
        image.segment(PHOTO, **options)


def test_launch_and_synchronization_counts():
    with enter_device("fake-kernels") as device:
        photo, grid = device.put(PHOTO), device.put(GRID)
        with profile_operations(device.counters) as profile:
            image.segment(photo, features=grid)
    assert profile.total.launches <= 150
    assert profile.total.synchronizations <= 22
