"""The plot of a segmented image."""

import numpy as np
import pytest

from gpucluster import plot
from tests.support.plots import HALVES, PHOTO, get_pixels


@pytest.mark.parametrize(
    "image", [PHOTO, PHOTO * np.uint16(257), PHOTO / 255, PHOTO.astype(np.float32), PHOTO[:, :, 0]]
)
def test_regions_get_their_mean_colors_in_any_type(device, image, ax):
    assert plot.segmentation(device.put(image), device.put(HALVES), "mean", ax=ax) is ax
    source = PHOTO if image.ndim == 3 else PHOTO[:, :, :1]
    for half in (np.s_[:, :3], np.s_[:, 3:]):
        assert (get_pixels(ax)[half][:, :, :3] == np.rint(source[half].mean(axis=(0, 1)))).all()
    assert (get_pixels(ax)[:, :, 3] == 255).all()


def test_masked_and_nan_pixels_are_transparent_and_excluded_from_means(ax):
    image, labels = np.full((4, 6, 4), [0.2, 0.4, 0.6, 1]), HALVES.copy()
    image[0, 0, 1], image[1, 1, :3], labels[1, 1], image[2, 2, 3] = np.nan, 1e6, -1, 0.4
    plot.segmentation(np.moveaxis(image, 2, 0), labels, "mean", channel_axis=0, alpha=True, ax=ax)
    opacity = get_pixels(ax)[:, :, 3]
    assert opacity.diagonal().tolist() == [0, 0, 102, 255]
    assert (get_pixels(ax)[opacity > 0][:, :3] == [51, 102, 153]).all()
    for style in ("mean", "boundaries"):
        assert not get_pixels(plot.segmentation(PHOTO, np.full((4, 6), -1), style, ax=ax)).any()


@pytest.mark.parametrize("image", [PHOTO[:, :, :2] - 50.0, PHOTO * np.uint16(16)])
def test_unusual_ranges_are_stretched(image, ax):
    plot.segmentation(image, np.arange(24).reshape(4, 6), "mean", ax=ax)
    assert (get_pixels(ax)[:, :, :3].min(), get_pixels(ax)[:, :, :3].max()) == (0, 255)


def test_a_small_image_has_vector_boundaries(ax):
    labels = HALVES.copy()
    labels[3, :2] = 9
    plot.segmentation(PHOTO, labels, color="red", ax=ax)
    segments = ax.lines[0].get_xydata().reshape(-1, 3, 2)
    assert segments[:, :2].tolist() == [
        [[-0.5, 2.5], [1.5, 2.5]], [[1.5, 2.5], [1.5, 3.5]], [[2.5, -0.5], [2.5, 3.5]],
    ]  # fmt: skip
    assert np.isnan(segments[:, 2]).all() and ax.lines[0].get_color() == "red"
    assert (get_pixels(ax)[:, :, :3] == PHOTO).all()


@pytest.mark.parametrize("zoom", [100, 601])
def test_a_raster_boundary_is_thin_and_aligned_at_any_size(zoom, ax):
    labels = HALVES[:1].repeat(zoom, 0).repeat(zoom, 1)
    plot.segmentation(np.zeros(labels.shape, np.uint8), labels, color="red", ax=ax)
    red = get_pixels(ax)[:, :, 0] == 255
    left, right = ax.images[0].get_extent()[:2]
    positions = left + (np.flatnonzero(red[0]) + 0.5) / red.shape[1] * (right - left)
    assert (red == red[0]).all() and red.mean() < 0.01 and max(red.shape) <= 1600
    assert positions.mean() == pytest.approx(3 * zoom - 0.5, abs=6 * zoom / 1000)
    assert ax.get_xlim() == (-0.5, 6 * zoom - 0.5)


def test_boundaries_have_a_contrasting_outline(ax):
    labels = HALVES[:1].repeat(100, 0).repeat(100, 1)
    plot.segmentation(np.full(labels.shape, 255, np.uint8), labels, ax=ax)
    colors = {tuple(color) for color in get_pixels(ax)[0, :, :3].tolist()}
    assert colors == {(255, 255, 255), (255, 255, 0), (0, 0, 0)}


def test_an_overlay_has_fixed_colors_and_a_legend(ax):
    gray, tints = np.full((4, 6), 100, np.uint8), []
    for labels, names in (([[0, 30]], {30: "sky"}), ([[1, 30]], ["road", "$_$ car\a"])):
        ax.clear()
        plot.segmentation(gray, labels, "overlay", class_names=names, ax=ax)
        tints.append(get_pixels(ax)[0, :, :3])
    assert (tints[0][3:] == tints[1][3:]).all() and (tints[0][2] != tints[1][2]).any()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["$_$ car\\x07", "30"]
    swatch = 255 * np.array(ax.get_legend().get_patches()[1].get_facecolor()[:3])
    np.testing.assert_allclose(tints[1][5], 0.55 * swatch + 45, atol=0.51)


@pytest.mark.parametrize("style", ["boundaries", "mean", "overlay"])
def test_a_fully_masked_image_is_transparent(style, ax):
    plot.segmentation(np.full((4, 6), np.nan), np.full((4, 6), -1), style, ax=ax)
    assert not get_pixels(ax)[..., 3].any()


def test_coarse_labels_are_stretched_over_the_image(ax):
    expected = get_pixels(plot.segmentation(PHOTO, HALVES, "mean", ax=ax)).copy()
    ax.clear()
    assert (get_pixels(plot.segmentation(PHOTO, HALVES[::2, ::3], "mean", ax=ax)) == expected).all()
