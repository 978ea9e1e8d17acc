"""Contrast is preserved in images with an offset, outlier pixels or a fill value."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from gpucluster import image
from tests.support.devices import enter_device
from tests.support.images import load_colors

BANDS = np.arange(90) // 30 * np.ones((60, 1))
NOISY_BANDS = 0.1 + 0.4 * BANDS + np.random.default_rng(0).normal(0, 0.01, BANDS.shape)


@pytest.fixture(autouse=True, params=["cpu-arrays", "fake-arrays"])
def device(request):
    """Normalization has no kernels."""
    with enter_device(request.param) as device:
        yield device


@pytest.mark.parametrize("clean", [NOISY_BANDS, 0.4 * BANDS, 1.0 * (BANDS > 0)])
def test_offsets_and_outlier_pixels_do_not_change_the_colors(clean):
    expected, _ = load_colors(clean - clean.min())
    for offset in (1e3, 1e6, -1e9):
        np.testing.assert_allclose(load_colors(clean + offset)[0], expected, atol=0.1)
    expected, _ = load_colors(clean)
    for fill_value in (-9999, 65535, -3.4e38):
        values = clean.copy()
        values[:3, :3] = fill_value
        np.testing.assert_allclose(load_colors(values)[0][3:], expected[3:], atol=0.1)


def test_segmentation_with_an_offset_or_a_fill_value():
    assert adjusted_rand_score(image.segment(NOISY_BANDS + 1e6).ravel(), BANDS.ravel()) > 0.97
    for filled, expected_count in ((np.s_[:3, :3], 3), (np.s_[:12], 4)):
        values = NOISY_BANDS.astype(np.float32)
        values[filled] = -9999
        labels = image.segment(values)
        assert labels.max() + 1 == expected_count
        assert adjusted_rand_score(labels[12:].ravel(), BANDS[12:].ravel()) > 0.97


@pytest.mark.parametrize("means", [(100, 300, 60_000), (10_100, 10_300, 60_000), (1, 3, 1e9)])
@pytest.mark.parametrize("channel_count", [1, 3])
def test_a_bright_region_keeps_the_contrast_between_dark_ones(means, channel_count):
    noise = np.random.default_rng(0).normal(0, (means[1] - means[0]) / 40, (60, 90, channel_count))
    noise[BANDS == 2] *= means[2] / means[1] / 4
    lightness = load_colors(np.array(means)[BANDS.astype(int), None] + noise)[0][..., 0]
    bands = [lightness[band == BANDS] for band in range(3)]
    assert min(np.diff([band.mean() for band in bands])) > 15
    assert max(band.std() for band in bands) < 2.5


@pytest.mark.parametrize("shading", [0, 5])
def test_dark_noise_and_shading_are_not_amplified(shading):
    dark = np.random.default_rng(0).exponential(5, BANDS.shape) + shading * np.arange(60)[:, None]
    assert load_colors(30_000 * BANDS + dark)[0][BANDS == 0].std() < 0.2


@pytest.mark.parametrize("means", [(100, 60_000, 60_200), (100, 60_000, 61_200), (-9999, 20, 22)])
@pytest.mark.parametrize("bright_noise_factor", [0, 0.1])
def test_a_noisy_dark_region_keeps_the_contrast_between_bright_ones(means, bright_noise_factor):
    noise = np.random.default_rng(0).normal(0, (means[2] - means[1]) / 4, BANDS.shape)
    noise[BANDS > 0] *= bright_noise_factor
    lightness = load_colors(np.array(means)[BANDS.astype(int)] + noise)[0][..., 0]
    assert min(np.diff([lightness[band == BANDS].mean() for band in range(3)])) > 15


@pytest.mark.parametrize("is_inverted", [False, True])
def test_compression_blocks_in_a_clipped_background_are_not_amplified(is_inverted):
    rng = np.random.default_rng(0)
    levels = rng.integers(4, size=(16, 16)).repeat(8, axis=0).repeat(8, axis=1) * 0.4
    levels[:, 64:] = rng.uniform(100, 255, (128, 64))
    values = 1 - levels / 255 if is_inverted else levels / 255
    assert load_colors(values)[0][:, :64].std() < 0.5
