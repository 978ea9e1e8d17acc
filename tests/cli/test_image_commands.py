"""segment and quantize, from file to file."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpucluster import image
from tests.support.cli import run_cli
from tests.support.images import make_feature_grid

COLORS = np.array([[200, 30, 30], [20, 40, 220], [240, 240, 90]], np.uint8)
STRIPES = np.tile(np.arange(48) // 16, (32, 1))


@pytest.fixture(autouse=True)
def input_images(working_directory):
    Image.fromarray(COLORS[STRIPES]).save("a.png")
    Image.fromarray(COLORS[STRIPES.T]).save("b.tif")


def test_a_png_holds_the_labels_and_shows_mean_colors():
    for name in ("o.png", "o.npy", "o.tif"):
        run_cli(f"segment a.png -k 3 -o {name}")
    for labels in (np.array(Image.open("o.png")), np.load("o.npy"), image.read("o.tif")):
        np.testing.assert_array_equal(labels, image.segment(COLORS[STRIPES], 3))
    np.testing.assert_array_equal(image.read("o.png"), COLORS[STRIPES])
    assert run_cli("segment a.png -k 3").stdout_bytes == Path("o.png").read_bytes()


def test_masked_pixels_are_transparent():
    Image.fromarray(np.dstack([COLORS[STRIPES], (STRIPES > 0) * np.uint8(255)])).save("c.png")
    for command in ("segment", "quantize"):
        output = Image.open(io.BytesIO(run_cli(f"{command} c.png -k 2").stdout_bytes))
        np.testing.assert_array_equal(np.array(output.convert("RGBA"))[..., 3] > 0, STRIPES > 0)


def test_corrupt_image_does_not_stop_the_others():
    Path("bad.png").write_text("nonsense")
    result = run_cli("segment a.png bad.png b.tif -k 3 -o out --json", 1)
    assert sorted(os.listdir("out")) == ["a.segments.png", "b.segments.png"]
    assert [json.loads(line)["input"] for line in result.stdout.splitlines()] == ["a.png", "b.tif"]
    assert result.stderr.count("\n") == 1 and "bad.png" in result.stderr


def test_plots():
    pytest.importorskip("matplotlib")
    assert "wrote drawn/b.boundaries.png" in run_cli("segment a.png b.tif --plot drawn").stderr
    assert Image.open("drawn/a.boundaries.png").width > 100


@pytest.mark.parametrize(("dtype", "name"), [("u1", "o.png"), ("u2", "o.png"), ("f4", "o.tif")])
def test_quantize_keeps_the_depth(dtype, name):
    Image.fromarray((np.arange(48) // 8 * 40 + 0 * STRIPES).astype(dtype)).save("gray.tif")
    summary = json.loads(run_cli(f"quantize gray.tif -k 2 -o {name} --json").stdout)
    pixels = image.read(name)
    assert pixels.dtype == dtype and np.unique(pixels).tolist() == [40, 160]
    assert summary["quality"]["rms_error"] == pytest.approx(40 * (2 / 3) ** 0.5)


@pytest.mark.parametrize(
    ("dtype", "channel_count", "name"),
    [
        *(("u2", channel_count, "o.png") for channel_count in (2, 3, 4)),
        *(("u1", channel_count, "o.tif") for channel_count in (2, 3, 4, 6)),
        *((dtype, 3, "o.tif") for dtype in ("i2", "u4", "f2", "f8")),
    ],
)
def test_quantize_output_round_trips(dtype, channel_count, name):
    pixels = (STRIPES[..., None] * 30 + np.arange(100, 100 + channel_count)).astype(dtype)
    tifffile.imwrite("c.tif", pixels, photometric="minisblack", planarconfig="contig")
    run_cli(f"quantize c.tif -k 3 -o {name}")
    np.testing.assert_array_equal(image.read(name), pixels, strict=True)


def test_a_raster_keeps_its_nodata_pixels_and_its_fourth_band():
    pixels = (STRIPES[..., None] * [30, 20, 10, 40] + [5, 5, 5, 0]).astype("i2")
    pixels[:2] = -9999
    options = {"photometric": "minisblack", "planarconfig": "contig"}
    tifffile.imwrite("c.tif", pixels, extratags=[(42113, "s", 0, "-9999")], **options)
    run_cli("quantize c.tif -k 3 -o o.tif")
    np.testing.assert_array_equal(image.read("o.tif").filled(-9999), pixels)
    run_cli("segment o.tif -o o.npy")
    np.testing.assert_array_equal(np.load("o.npy") < 0, pixels[..., 0] < 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("segment a.png b.tif", "Pass -o"),
        ("segment a.png b.tif -o o.png", "Name a directory"),
        ("segment a.png ./a.png -o out", "Two results"),
        ("quantize a.png -k 2 -o a.png", "overwrite the input"),
        ("quantize a.png -k 2 -o o.jpg", "Use .png"),
        ("quantize a.png -k 2 --page 3 -o o.png", "no page 3"),
    ],
)
def test_invalid_arguments(arguments, message):
    assert message in run_cli(arguments, 1).stderr
    assert sorted(os.listdir()) == ["a.png", "b.tif"]


@pytest.fixture
def stripe_features():
    """Save grids in which the last two stripes are one class."""
    classes = np.minimum(STRIPES, 1)
    np.savez("f.npz", a=make_feature_grid(classes), b=make_feature_grid(classes.T))
    return classes


def test_features_and_masks_are_matched_by_name(stripe_features):
    Path("masks").mkdir()
    Image.fromarray(np.dstack([COLORS[STRIPES], np.uint8(STRIPES < 2)])).save("masks/a.png")
    np.save("masks/b.npy", np.ones((48, 32), bool))
    run_cli("segment a.png b.tif -k 2 --features f.npz --mask masks -o out")
    np.testing.assert_array_equal(Image.open("out/a.segments.png"), STRIPES)
    assert image.read("out/a.segments.png")[0, :, 3].tolist() == [255] * 32 + [0] * 16
    np.testing.assert_array_equal(Image.open("out/b.segments.png"), stripe_features.T)


def test_the_ringing_in_a_jpeg_mask_is_not_selected():
    mask = np.hypot(*(np.indices(STRIPES.shape) - 15)) < 12
    Image.fromarray(mask * np.uint8(255)).save("mask.jpg")
    run_cli("segment a.png -k 2 --mask mask.jpg -o labels.npy")
    np.testing.assert_array_equal(np.load("labels.npy") >= 0, mask)


def test_shared_classes_are_saved_and_predicted(stripe_features):
    run_cli("segment a.png b.tif -k 2 --features f.npz --shared -o out")
    assert not run_cli("segment a.png b.tif -k 2 --features f.npz --save m").stdout_bytes
    result = run_cli("predict m b.tif a.png --features f.npz -o new --plot new --json")
    assert [json.loads(line)["k"] for line in result.stdout.splitlines()] == [2, 2]
    assert Path("new/a.classes.png").exists()
    for directory in ("out", "new"):
        first, second = (Image.open(f"{directory}/{stem}.segments.png") for stem in "ab")
        assert np.mean([np.array(first), np.array(second).T] == 1 - stripe_features) > 0.97
        assert first.getpalette() == second.getpalette()
    assert "features of length 24" in run_cli("predict m a.png -o o.png", 1).stderr
    assert "--columns has no meaning" in run_cli("predict m a.png --columns x", 1).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png --shared -o out", "Pass -k N"),
        ("a.png --features b.tif -o out", "Use .npz"),
        ("a.png --features bad.npz -o out", "bad.npz is damaged"),
        ("a.png --features other.npz -o out", "no array 'a'"),
        ("a.png a.tif --features other.npz --json", "2 images are named a"),
        ("a.png b.tif -k 2 --mask a.png --save m", "b.tif: mask has shape"),
        ("a.png --mask b.tif -o b.tif", "would overwrite the input"),
        ("a.png -k 2 --features other.npz --save other.npz", "would overwrite the input"),
    ],
)
def test_invalid_features_masks_and_sharing(arguments, message):
    Path("bad.npz").write_text("nonsense")
    np.savez("other.npz", c=np.ones((2, 3, 4)))
    assert message in run_cli(f"segment {arguments}", 1).stderr
    assert not Path("m").exists()
