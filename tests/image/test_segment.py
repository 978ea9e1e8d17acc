"""Spectral and K-Means segmentation."""

import numpy as np
import pytest
import scipy.ndimage
from sklearn.metrics import adjusted_rand_score

from benchmarks.gpu_counts import profile_operations
from gpucluster import image
from gpucluster._image import features, region_merging, spectral_segmentation
from tests.support.devices import enter_device

METHODS = pytest.mark.parametrize("method", ["spectral", "kmeans"])
COLORS = np.array([[200, 190, 170], [190, 40, 30], [30, 130, 60], [40, 60, 170]])


def make_scene(height=60, width=80, noise_std=6):
    """Return a disc, a box and a band on a background, and each pixel's region."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    truth = np.zeros((height, width), int)
    truth[(y - 0.35) ** 2 + (x - 0.27) ** 2 < 0.04] = 1
    truth[(abs(y - 0.4) < 0.2) & (abs(x - 0.72) < 0.15)] = 2
    truth[y > 0.8 + 0.1 * x] = 3
    noise = noise_std * np.random.default_rng(0).standard_normal((height, width, 3))
    return (COLORS[truth] + noise).clip(0, 255).astype(np.uint8), truth


PHOTO, TRUTH = make_scene()


def score_labels(labels, truth=TRUTH):
    return adjusted_rand_score(truth[labels >= 0], labels[labels >= 0])


def count_components(labels):
    return [scipy.ndimage.label(labels == i)[1] for i in range(labels.max() + 1)]


@METHODS
@pytest.mark.parametrize("count", [4, None])
@pytest.mark.parametrize(
    "options", [{}, {"color_space": "rgb"}, {"superpixels": 150}, {"superpixels": None}]
)
def test_uniform_regions_are_found(device, method, count, options):
    labels = image.segment(PHOTO, count, method, **options)
    assert labels.dtype == np.int32 and labels.max() == 3
    assert score_labels(labels) > 0.98


def test_counts_are_exact_connected_and_nested_and_share_one_solve(device, monkeypatch):
    solves, solve = [], spectral_segmentation._compute_eigenpairs
    monkeypatch.setattr(
        spectral_segmentation, "_compute_eigenpairs", lambda *args: solves.append(1) or solve(*args)
    )
    coarse, middle, fine = image.segment(PHOTO, [1, 7, 64])
    assert len(solves) == 1
    assert [count_components(labels) for labels in (coarse, middle, fine)] == [
        [1],
        [1] * 7,
        [1] * 64,
    ]
    assert all(len(set(middle[fine == i])) == 1 for i in range(64))
    np.testing.assert_array_equal(middle, image.segment(PHOTO, 7))


@METHODS
def test_labels_are_independent_of_dtype_and_layout(device, method):
    expected = image.segment(PHOTO, 6, method)
    opaque = np.dstack([PHOTO, np.full(TRUTH.shape, 255, np.uint8)])
    for copy in (PHOTO.astype(np.uint16) * 257, PHOTO / 255, PHOTO.astype(np.float32), opaque):
        np.testing.assert_array_equal(image.segment(copy, 6, method), expected)
    channels_first = np.moveaxis(PHOTO, 2, 0)
    np.testing.assert_array_equal(
        image.segment(channels_first, 6, method, channel_axis=0), expected
    )


@METHODS
@pytest.mark.parametrize("depth", [1, 2, 5, 9])
def test_other_numbers_of_channels(device, method, depth):
    rng = np.random.default_rng(0)
    levels = np.stack([rng.permutation(4) for _ in range(depth)], axis=1)
    values = 1000 + levels[TRUTH] * 60 + 4 * rng.standard_normal((*TRUTH.shape, depth))
    assert score_labels(image.segment(values.squeeze(), 4, method)) > 0.97


@METHODS
@pytest.mark.parametrize(
    ("offset", "fill_value"), [(3e4, 3e4), (-1e6, -1e6), (0, 65535), (0, -9999), (0, -3.4e38)]
)
def test_offsets_and_fill_values_preserve_contrast(device, method, offset, fill_value):
    truth = (TRUTH == 3).astype(int)
    values = offset + np.random.default_rng(0).normal(100 + 50 * truth, 3)
    values[0, 0] = fill_value
    assert score_labels(image.segment(values.astype(np.float32), 2, method), truth) > 0.95


def test_a_small_object_on_a_shaded_background(device):
    y, x = np.mgrid[:300, :300]
    dot = (y - 129) ** 2 + (x - 171) ** 2 <= 64
    assert score_labels(image.segment(60 + 140 * dot + x / 10, 2), dot) > 0.95


@METHODS
def test_masks(device, method):
    mask = np.ones(TRUTH.shape, bool)
    mask[:4], mask[:, -5:], mask[25:32, 15:60] = False, False, False
    labels = image.segment(PHOTO, 4, method, mask)
    np.testing.assert_array_equal(labels >= 0, mask)
    assert score_labels(labels) > 0.7 and labels.max() == 3
    transparent = np.dstack([PHOTO, mask * np.uint8(255)])
    for masked, alpha in ((transparent, True), (np.where(mask[..., None], PHOTO, np.nan), None)):
        np.testing.assert_array_equal(image.segment(masked, 4, method, alpha=alpha), labels)


def test_a_mask_with_more_components_than_segments_warns(device):
    mask = np.broadcast_to(np.arange(80) % 20 < 15, TRUTH.shape)
    with pytest.warns(UserWarning, match="Found 4 regions, not 2: the mask"):
        assert count_components(image.segment(PHOTO, 2, mask=mask)) == [1] * 4


def test_texture_alone_separates_regions(device):
    y, x = np.mgrid[:80, :80]
    stripes = np.sin(np.where(x < 40, x, y) * 1.1)
    truth = (x >= 40).astype(int)
    assert score_labels(image.segment(stripes, 2), truth) > 0.8
    assert score_labels(image.segment(stripes, 2, texture_weight=0), truth) < 0.8


def test_position_alone_bisects_the_image(device):
    labels = image.segment(PHOTO, 2, "kmeans", color_weight=0, texture_weight=0)
    assert score_labels(labels, np.broadcast_to(np.arange(80) // 40, TRUTH.shape)) > 0.9


@METHODS
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1, 3), (2, 2), (55, 60, 3)])
def test_constant_and_tiny_images(device, method, shape):
    constant, n_pixels = np.full(shape, 7), shape[0] * shape[1]
    assert not image.segment(constant, method=method).any()
    assert image.segment(constant, min(3, n_pixels), method).max() == min(3, n_pixels) - 1


def test_more_segments_than_pixels(device):
    with pytest.warns(UserWarning, match="Found 4 regions, not 9"):
        assert sorted(image.segment(np.eye(2), 9).ravel()) == [0, 1, 2, 3]


def test_noise_is_one_region(device):
    assert not image.segment(np.random.default_rng(0).normal(100, 9, (90, 90, 3))).any()


@METHODS
def test_large_images_keep_their_exact_borders(device, method, monkeypatch):
    monkeypatch.setattr(features, "MAX_CELLS", 5000)
    photo, truth = make_scene(121, 163, noise_std=2)
    assert score_labels(image.segment(photo, 4, method, superpixels=100), truth) > 0.999


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_segments": 0}, "n_segments"),
        ({"n_segments": [2, 2.5]}, "n_segments"),
        ({"method": "slic"}, "method"),
        ({"texture_weight": -1}, "texture_weight"),
        ({"color_weight": 1e30}, "largest weight"),
        ({"superpixels": "many"}, "superpixels"),
    ],
)
def test_invalid_parameters_raise(device, options, message):
    with pytest.raises(ValueError, match=message):
        image.segment(PHOTO, **options)


def test_device_input_gives_device_output(gpu):
    labels = image.segment(gpu.put(PHOTO), 4)
    assert not isinstance(labels, np.ndarray) and score_labels(gpu.get(labels)) > 0.98


def test_small_regions_on_a_background_merge_in_few_rounds(monkeypatch):
    rounds, contract = [], region_merging.contract_regions
    monkeypatch.setattr(
        region_merging, "contract_regions", lambda *args: rounds.append(1) or contract(*args)
    )
    y, x = np.mgrid[:90, :90]
    image.segment(200 * ((x % 3 == 1) & (y % 3 == 1)), 2, superpixels=None)
    assert len(rounds) < 300  # a third of the small regions


def test_a_large_pixel_graph_is_decomposed_on_the_device(gpu, monkeypatch):
    backends, compute_eigenmap = [], spectral_segmentation.compute_eigenmap
    monkeypatch.setattr(spectral_segmentation, "MAX_HOST_NODES", 100)
    monkeypatch.setattr(
        spectral_segmentation,
        "compute_eigenmap",
        lambda *args: backends.append(args[0]) or compute_eigenmap(*args),
    )
    assert score_labels(image.segment(PHOTO, 4)) > 0.98
    assert backends == [gpu.backend]


def test_launch_and_synchronization_counts():
    with enter_device("fake-kernels") as device:
        photo = device.put(PHOTO)
        with profile_operations(device.counters) as profile:
            image.segment(photo)
    assert profile.total.launches <= 110
    assert profile.total.synchronizations <= 16


def test_hundreds_of_channels_keep_their_principal_components(device):
    rng = np.random.default_rng(0)
    spectra = rng.normal(100, 3, (4, 300))
    values = spectra[TRUTH[::2, ::2]] + 6 * rng.standard_normal((30, 40, 300))
    assert score_labels(image.segment(values, 4, "kmeans"), TRUTH[::2, ::2]) > 0.98
