"""Reading image files: formats, bit depths, pages and corrupt data."""

import pickle
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from gpucluster import image
from tests.support.images import load_colors

RGB = np.random.default_rng(0).integers(0, 256, (20, 30, 3), dtype=np.uint8)
RGB16 = np.random.default_rng(1).integers(0, 2**16, (20, 30, 3), dtype=np.uint16)


def encode_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def encode_png16(width, height, rows):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(header) + encode_chunk(data) + encode_chunk(b"IEND")


def write_tiff(directory, pixels, **options):
    tifffile.imwrite(path := directory / "a.tif", pixels, **options)
    return path


def assert_reads_as(path, expected, **options):
    np.testing.assert_array_equal(image.read(path, **options), np.asarray(expected), strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied(tmp_path, orientation, suffix):
    photo, path = Image.fromarray(RGB), tmp_path / f"photo.{suffix}"
    exif = photo.getexif()
    exif[0x0112] = orientation
    photo.save(path, exif=exif, lossless=True, quality=100, subsampling=0)
    upright = np.asarray(ImageOps.exif_transpose(photo), int)
    assert abs(image.read(path) - upright).mean() < 1


@pytest.mark.parametrize(
    ("name", "mode", "expected_mode"),
    [
        ("a.png", "L", "L"), ("a.png", "LA", "LA"), ("a.png", "RGBA", "RGBA"), ("a.png", "1", "L"),
        ("a.tif", "1", "L"), ("a.tif", "CMYK", "RGB"), ("a.tif", "RGBA", "RGBA"),
        ("a.png", "P", "RGB"), ("a.tif", "P", "RGB"), ("a.bmp", "P", "RGB"),
        ("фото 1.PNG", "RGB", "RGB"),
    ],
)  # fmt: skip
def test_modes_become_gray_or_rgb(tmp_path, name, mode, expected_mode):
    pixels = np.dstack([RGB, RGB[::-1, :, 0]]) if "A" in mode else RGB
    saved = Image.fromarray(pixels).convert(mode)
    saved.save(tmp_path / name)
    assert_reads_as(tmp_path / name, saved.convert(expected_mode))


@pytest.mark.parametrize("suffix", ["png", "gif"])
def test_a_palette_keeps_its_transparency(tmp_path, suffix):
    path = tmp_path / f"logo.{suffix}"
    Image.fromarray(RGB).quantize(8).save(path, transparency=0)
    with Image.open(path) as saved:
        assert_reads_as(path, saved.convert("RGBA"))
        assert np.array_equal(image.superpixels(image.read(path)) < 0, np.asarray(saved) == 0)


def test_sixteen_bits_are_kept_regardless_of_the_suffix(tmp_path):
    for name in ("deep.png", "misnamed.jpg", "no suffix"):
        (tmp_path / name).write_bytes(encode_png16(30, 20, RGB16))
        assert_reads_as(tmp_path / name, RGB16)
    tifffile.imwrite(tmp_path / "deep.tif", RGB16, byteorder=">")
    assert_reads_as(tmp_path / "deep.tif", RGB16)


@pytest.mark.parametrize("gray", [RGB[..., 0], RGB16[..., 0]])
def test_a_tiff_whose_zero_is_white(tmp_path, gray):
    tifffile.imwrite(tmp_path / "scan.tif", ~gray, photometric="miniswhite")
    assert_reads_as(tmp_path / "scan.tif", gray)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_measured_bands_keep_their_values(tmp_path, dtype):
    bands = np.random.default_rng(0).normal(0, 500, (7, 20, 30)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", bands, photometric="minisblack", planarconfig="separate")
    assert_reads_as(tmp_path / "a.tif", np.moveaxis(bands, 0, -1))


@pytest.mark.parametrize("compression", [None, "zstd", "lerc"])
@pytest.mark.parametrize(("height", "tile"), [(1, None), (20, (16, 16))])
def test_float64_in_tiles_or_one_row(tmp_path, compression, height, tile):
    gray = np.random.default_rng(0).random((height, 30))
    assert_reads_as(write_tiff(tmp_path, gray, compression=compression, tile=tile), gray)


@pytest.mark.parametrize("subifds", [None, 2])
def test_overviews_are_skipped(tmp_path, subifds):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        writer.write(RGB, subifds=subifds, metadata=None)
        for step in (2, 7):
            writer.write(RGB[::step, ::step], subfiletype=1, metadata=None)
    assert_reads_as(path, RGB)


@pytest.mark.parametrize(
    ("options", "axes"),
    [({"ome": True}, "CZYX"), ({"ome": True}, "TCYX"), ({"imagej": True}, "ZCYX"), ({}, "TYXC")],
)
def test_channels_stored_as_pages_form_one_image(tmp_path, options, axes):
    stack = np.stack([RGB16[..., :2], RGB16[..., 1:]])  # page, height, width, channel
    stored = stack.transpose(["?YXC".find(axis) if axis in "YXC" else 0 for axis in axes])
    options = options | {"photometric": "minisblack"}
    path = write_tiff(tmp_path, stored, metadata={"axes": axes}, **options)
    assert_reads_as(path, stack[1], page=1)
    with pytest.raises(ValueError, match=r"several pages or frames \(2\)"):
        image.read(path)


@pytest.mark.parametrize("extra_sample", ["unspecified", "unassalpha", "assocalpha"])
def test_the_file_declares_alpha(tmp_path, extra_sample):
    last = np.where(RGB[..., 0] < 150, 0, 51).astype(np.uint8)  # an opacity of a fifth
    pixels = np.dstack([RGB // 5 * 5 * (last > 0)[..., None], last])
    stored = np.dstack([pixels[..., :3] // 5, last]) if extra_sample == "assocalpha" else pixels
    path = write_tiff(tmp_path, stored, photometric="rgb", extrasamples=[extra_sample])
    assert_reads_as(path, pixels)
    is_masked = (last == 0) & (extra_sample != "unspecified")
    np.testing.assert_array_equal(~load_colors(image.read(path))[1], is_masked)


def test_a_declaration_follows_the_pixels_but_not_other_channels(tmp_path):
    alpha = np.where(RGB[..., 0] < 30, 0, RGB[..., 1] | 1).astype(np.uint8)
    Image.fromarray(np.dstack([RGB, alpha])).save(tmp_path / "a.png")
    pixels = image.read(tmp_path / "a.png")
    for copy in (pixels / 255, pixels[::-1].astype("f4")[::-1], pickle.loads(pickle.dumps(pixels))):
        np.testing.assert_array_equal(load_colors(copy)[1], alpha > 0)
    assert load_colors(pixels[..., 2:])[1].all() and load_colors(pixels, alpha=False)[1].all()
    assert type(pixels.max()) is np.uint8


def test_a_file_with_many_bands_has_them_last(tmp_path):
    bands = np.random.default_rng(0).random((25, 20, 30), np.float32)
    path = write_tiff(tmp_path, bands, photometric="minisblack", planarconfig="separate")
    assert load_colors(image.read(path))[1].shape == (20, 30)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "text", "masks_one_band"),
    [("u2", "0", False), ("i2", "-9999", True), ("f4", "-3.4028234663852886e+38", True)],
)
def test_nodata_pixels_are_masked(tmp_path, caplog, dtype, text, masks_one_band):
    pixels, expected = (RGB | 1).astype(dtype), np.zeros((20, 30), bool)
    pixels[:3], pixels[5, :, 1] = float(text), float(text)
    expected[:3], expected[5] = True, masks_one_band
    tags = [(42113, "s", 0, text), (274, "H", 1, 4)]  # upside down
    result = image.read(write_tiff(tmp_path, pixels, photometric="rgb", extratags=tags))
    np.testing.assert_array_equal(result.data[::-1], pixels, strict=True)
    np.testing.assert_array_equal(~load_colors(result)[1][::-1], expected)
    assert not caplog.records


@pytest.mark.parametrize("mode", ["YCbCr", "LAB"])
def test_other_color_spaces_become_rgb(tmp_path, mode):
    saved = Image.fromarray(RGB).convert(mode)
    saved.save(tmp_path / "a.tif", compression="tiff_lzw")
    assert abs(image.read(tmp_path / "a.tif") - RGB.astype(int)).mean() < 3


def test_deep_formats_keep_their_samples(tmp_path):
    path, floats = tmp_path / "image", np.dstack([RGB16, np.full((20, 30), 0.5)]).astype("f4")
    straight = floats * np.float32([2, 2, 2, 1])
    for data, expected in [
        (imagecodecs.jpeg2k_encode(RGB16), RGB16),
        (b"P6 30 20 65535\n" + RGB16.astype(">u2").tobytes(), RGB16),
        (b"P1 3 1 0 1 0\n", np.uint8([[255, 0, 255]])),
        (imagecodecs.exr_encode(floats), straight),
    ]:
        path.write_bytes(data)
        assert_reads_as(path, expected)


@pytest.mark.parametrize("has_alpha", [True, False])
def test_jpeg_2000_declares_alpha(tmp_path, has_alpha):
    pixels, path = np.dstack([RGB, RGB[..., 0] // 128 * 255]), tmp_path / "a.jp2"
    if has_alpha:
        Image.fromarray(pixels).save(path)
    else:
        path.write_bytes(imagecodecs.jpeg2k_encode(pixels, codecformat="j2k"))
    assert_reads_as(path, pixels)
    assert load_colors(image.read(path))[1].all() != has_alpha


def test_a_phone_photo_with_a_preview_is_one_page(tmp_path):
    photo = Image.fromarray(RGB)
    photo.save(tmp_path / "a.jpg", "mpo", save_all=True, append_images=[photo.reduce(2)])
    assert image.read(tmp_path / "a.jpg").shape == RGB.shape


@pytest.mark.parametrize("suffix", ["png", "gif", "webp"])
def test_an_animation_requires_page(tmp_path, suffix):
    first, second = (Image.fromarray(pixels // 128 * 255) for pixels in (RGB, ~RGB))
    first.save(path := tmp_path / f"a.{suffix}", append_images=[second], lossless=True)
    np.testing.assert_array_equal(image.read(path, page=1)[..., :3], second)
    with pytest.raises(ValueError, match="several pages"):
        image.read(path)


def test_a_multipage_file_requires_page(tmp_path):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, np.stack([RGB, ~RGB]))
    assert_reads_as(path, RGB, page=0)
    assert_reads_as(path, ~RGB, page=1)
    with pytest.raises(ValueError, match="several pages"):
        image.read(path)
    with pytest.raises(ValueError, match="no page 2"):
        image.read(path, page=2)


def test_too_many_pixels_are_rejected_by_the_header(tmp_path):
    path = tmp_path / "huge.png"
    path.write_bytes(encode_png16(20_000, 20_000, RGB16) + bytes(2**20))
    with pytest.raises(ValueError, match=r"20,000 x 20,000 pixels.*max_pixels=250,000,000"):
        image.read(path)
    path.write_bytes(encode_png16(30, 20, RGB16))
    assert_reads_as(path, RGB16, max_pixels=600)
    with pytest.raises(ValueError, match="max_pixels=599"):
        image.read(path, max_pixels=599)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "gif", "bmp", "webp", "jp2", "ppm"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.8])
def test_a_truncated_file_is_rejected(tmp_path, suffix, fraction):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(np.tile(RGB, (3, 3, 1))).save(path)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])
    with pytest.raises(ValueError, match="is damaged"):
        image.read(path)


def test_other_files_are_rejected(tmp_path):
    with pytest.raises(FileNotFoundError):
        image.read(tmp_path / "page.jpg")
    (tmp_path / "page.jpg").write_text("<html>Not found</html>")
    with pytest.raises(ValueError, match="not an image"):
        image.read(tmp_path / "page.jpg")


def test_a_padded_jpeg_is_read(tmp_path):
    path = tmp_path / "webcam.jpg"
    Image.fromarray(RGB).save(path)
    clean = image.read(path)
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    assert_reads_as(path, clean)


@pytest.mark.parametrize("is_progressive", [False, True])
def test_a_jpeg_with_lost_or_unused_scan_data_is_reported(tmp_path, is_progressive):
    path = tmp_path / "a.jpg"
    Image.fromarray(np.tile(RGB, (4, 4, 1))).save(path, progressive=is_progressive)
    data, clean = path.read_bytes(), image.read(path)
    path.write_bytes(data[:-900] + data[-300:])
    with pytest.raises(ValueError, match=r"is damaged.*Corrupt JPEG data"):
        image.read(path)
    path.write_bytes(data[:-2] + bytes(40) + data[-2:])
    with pytest.warns(UserWarning, match="may be damaged"):
        assert_reads_as(path, clean)


@pytest.mark.parametrize(
    "chunk",
    [b"eXIf" + b"malformed EXIF", b"zTXt" + b"Comment\0\0" + zlib.compress(bytes(2**21))],
    ids=["malformed-exif", "long-text"],
)
def test_png_metadata_does_not_prevent_reading(tmp_path, chunk):
    data = imagecodecs.png_encode(RGB)
    (path := tmp_path / "a.png").write_bytes(data[:33] + encode_chunk(chunk) + data[33:])
    assert_reads_as(path, RGB)


def test_a_float_map_is_upright(tmp_path):
    pixels = RGB[..., 0].astype(np.float32)
    Image.fromarray(pixels).save(tmp_path / "depth.pfm")
    assert_reads_as(tmp_path / "depth.pfm", pixels)


@pytest.mark.parametrize(("text", "count"), [("-3.40282e+38", 90), ("3.40282e+38", 0), ("", 0)])
def test_a_rounded_or_empty_nodata_value(tmp_path, text, count):
    pixels = RGB[..., 0].astype(np.float32)
    pixels[:3] = np.finfo(np.float32).min
    path = write_tiff(tmp_path, pixels, extratags=[(42113, "s", 0, text)])
    assert np.ma.count_masked(image.read(path)) == count


def test_a_cube_without_declared_channels_names_its_shape(tmp_path):
    with pytest.raises(ValueError, match=r"\(20, 30, 6\).*channel_axis"):
        image.read(write_tiff(tmp_path, np.dstack([RGB, RGB])))


def test_a_stack_that_ends_after_its_first_page_is_read_with_a_warning(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as writer:
        for _ in range(2):
            writer.write(RGB, metadata=None)
    with tifffile.TiffFile(path) as tiff:
        size = tiff.pages[1].offset
    path.write_bytes(path.read_bytes()[:size])
    with pytest.warns(UserWarning, match="may be damaged"):
        assert_reads_as(path, RGB)
