"""Image input: layouts, masks, alpha and invalid arguments."""

import numpy as np
import pytest
from PIL import Image

from gpucluster import image
from gpucluster._backends.selection import get_input_backend
from gpucluster.image._input import open_image
from tests.support.images import BYTES, LEFT_MASK, RGB, assert_same_colors, load_colors


def test_all_mask_sources_are_equivalent(device):
    expected = load_colors(RGB, mask=LEFT_MASK)
    assert np.array_equal(expected[1], LEFT_MASK)
    assert not expected[0][~LEFT_MASK].any()
    outside = np.dstack([~LEFT_MASK] * 3)
    transparent = np.dstack([np.where(outside, 255, RGB), LEFT_MASK * 255]).astype(np.uint8)
    missing = [np.where(outside, value, RGB) for value in (np.nan, np.inf)]
    masked = np.ma.masked_array(RGB, outside)
    for values in (transparent, transparent / 255, device.put(transparent)):
        assert_same_colors(load_colors(values, alpha=True), expected)
    for values in (Image.fromarray(transparent), masked, *missing):
        assert_same_colors(load_colors(values), expected)
    assert_same_colors(load_colors(RGB, mask=device.put(LEFT_MASK * np.uint8(255))), expected)


@pytest.mark.parametrize("depth", [1, 3])
def test_an_undeclared_last_channel_is_data_unless_constant(device, depth):
    color, bands = BYTES[..., :depth], BYTES[..., : depth + 1]
    opaque = np.dstack([color, np.full((18, 21), 128, np.uint8)])
    assert_same_colors(load_colors(opaque), load_colors(color))
    assert_same_colors(load_colors(bands, alpha=True), load_colors(color))
    assert load_colors(np.dstack([color, LEFT_MASK * np.uint8(255)]))[1].all()
    assert (
        load_colors(bands)[0].shape[2] == load_colors(opaque, alpha=False)[0].shape[2] == depth + 1
    )


def test_channel_layouts_and_output_types(device):
    assert_same_colors(load_colors(np.moveaxis(RGB, 2, 0), channel_axis=0), load_colors(RGB))
    assert_same_colors(load_colors(np.asfortranarray(RGB)), load_colors(RGB))
    assert_same_colors(load_colors(RGB[..., 0], channel_axis=None), load_colors(RGB[..., :1]))
    assert get_input_backend(image.superpixels(device.put(RGB), 4)) is device.backend
    assert isinstance(image.superpixels(RGB, 4), np.ndarray)


@pytest.mark.parametrize(
    "shape",
    [(3, 8, 8), (1, 9, 9), (2, 40, 30), (6, 96, 128), (13, 64, 64), (200, 145, 145),
     (224, 512, 217), (103, 610, 340), (32, 32, 32), (3, 3, 100)],
)  # fmt: skip
def test_a_channels_first_shape_is_rejected(shape):
    with pytest.raises(ValueError, match="channel_axis=0"):
        load_colors(np.broadcast_to(np.uint8(1), shape))


@pytest.mark.parametrize(
    "shape", [(3, 50, 3), (1, 1, 4), (96, 128, 6), (610, 340, 103), (145, 145, 200), (9, 12, 300)]
)
def test_a_channels_last_shape_is_accepted(shape):
    with open_image(np.broadcast_to(np.uint8(1), shape), alpha=False) as (_, opened):
        assert opened.values.shape == shape


@pytest.mark.parametrize(("mode", "expected_mode"), [("P", "RGB"), ("CMYK", "RGB"), ("1", "L")])
def test_pillow_modes_are_converted(mode, expected_mode):
    pillow_image = Image.fromarray(RGB).convert(mode)
    assert_same_colors(
        load_colors(pillow_image), load_colors(np.asarray(pillow_image.convert(expected_mode)))
    )


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ("photo.jpg", {}, r"image\.read"),
        (np.ones(5), {}, "has shape"),
        (np.ones((0, 5)), {}, "at least one pixel"),
        (np.ones((2, 5, 5, 3)), {}, "Give one image"),
        (RGB, {"channel_axis": None}, "volume"),
        (RGB, {"channel_axis": 3}, "no axis"),
        (np.moveaxis(RGB, 2, 0), {}, "channel_axis=0"),
        (RGB * 1j, {}, "real numbers"),
        (None, {}, "real numbers"),
        (RGB, {"mask": LEFT_MASK.T}, "mask has shape"),
        (RGB, {"mask": LEFT_MASK & ~LEFT_MASK}, "Every pixel is masked, by the mask"),
        (RGB * np.nan, {}, "by NaN"),
        (np.zeros((5, 5, 4)), {"alpha": True}, "alpha=False"),
        (RGB[..., 0], {"alpha": True}, "only one channel"),
        (RGB, {"n": 0}, "'n' parameter"),
        (RGB, {"color_space": "hsv"}, "'lab' or 'rgb'"),
    ],
)
def test_invalid_input_raises(values, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        image.superpixels(values, **options)
