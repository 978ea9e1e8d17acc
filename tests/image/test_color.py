"""Color conversion, and its independence of the dtype."""

import numpy as np
import pytest

from gpucluster._image.color import convert_colors
from gpucluster.image._input import open_image
from tests.support.images import BYTES, LEFT_MASK, assert_same_colors, load_colors


def make_dtype_copies(values):
    uint16 = values.astype(np.uint16)
    floats = [values.astype(dtype) for dtype in (np.float32, np.float64)]
    return [uint16, uint16 * 257, uint16.astype(">u2"), *floats, *(copy / 255 for copy in floats)]


@pytest.mark.parametrize("depth", [1, 2, 3, 4, 9])
@pytest.mark.parametrize("space", ["lab", "rgb"])
def test_colors_are_bitwise_identical_across_dtypes(device, depth, space):
    values = BYTES[..., :depth]
    expected = load_colors(values, space)
    assert expected[0].shape == (18, 21, min(depth, 6))
    for copy in make_dtype_copies(values):
        assert_same_colors(load_colors(copy, space), expected)


def test_float_copies_round_to_the_same_levels_for_every_maximum():
    for maximum in range(1, 256):
        ramp = np.arange(maximum + 1, dtype=np.uint8)[None]
        assert_same_colors(
            load_colors(ramp.astype(np.float32) / 255, "rgb"), load_colors(ramp, "rgb")
        )


def test_lab_matches_reference_values(device):
    colors = np.uint8([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [255] * 3, [119] * 3, [0] * 3]])
    expected = [[53.24, 80.09, 67.20], [87.73, -86.18, 83.18], [32.30, 79.19, -107.86],
                [100, 0, 0], [50.03, 0, 0], [0, 0, 0]]  # fmt: skip
    np.testing.assert_allclose(load_colors(colors)[0][0], expected, atol=0.05)
    np.testing.assert_allclose(load_colors(colors[:, 3:, 0])[0].ravel(), [100, 50.03, 0], atol=0.05)


def test_black_and_white_are_100_apart(device):
    np.testing.assert_allclose(
        load_colors([[-3.0, 0, 1]], "rgb")[0].ravel(), [0, 75, 100], atol=0.02
    )
    assert load_colors([[False, True]], "rgb")[0].ravel().tolist() == [0, 100]
    np.testing.assert_allclose(
        load_colors([[[0] * 8, [5] * 8]], channel_axis=2)[0][0, :, 0], [0, 100], atol=0.01
    )


@pytest.mark.parametrize("depth", [3, 9])
def test_a_row_slice_matches_the_full_conversion(device, monkeypatch, depth):
    expected, _ = load_colors(BYTES[..., :depth], mask=LEFT_MASK)
    monkeypatch.setattr(device.backend, "get_tile_elements", lambda: 150)
    with open_image(BYTES[..., :depth], mask=LEFT_MASK) as (_, source):
        assert np.array_equal(
            device.get(convert_colors(source, "lab", slice(3, 11))), expected[3:11]
        )
