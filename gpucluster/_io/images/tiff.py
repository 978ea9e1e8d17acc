"""The decoder for TIFF, with GeoTIFF, OME-TIFF and ImageJ stacks, based on tifffile."""

import math
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from gpucluster._io.images.declarations import DecodedImage
from gpucluster._io.images.pillow import ORIENTATION_TAG, decode_with_pillow
from gpucluster._io.images.request import ReadRequest, RejectedImageError

# tifffile's codes for height, width, channel, wavelength and sample. Other axes make pages.
IMAGE_AXES = "YXCES"
ALPHA_KINDS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
RGB_DECODING_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.JPEG2000)
GDAL_NODATA_TAG = 42113
# Writers round the text of float32's limit, a common no-data value, to as few as six digits.
NODATA_LIMIT_TOLERANCE = 1e-5


def _count_pages(series: Any) -> int:
    sizes = zip(series.axes, series.shape, strict=True)
    return math.prod(size for axis, size in sizes if axis not in IMAGE_AXES)


def _select_series(tiff: Any, request: ReadRequest) -> tuple[Any, int]:
    """Return the series that holds the requested page, and the index of the page within it."""
    images = [series for series in tiff.series if not series.keyframe.is_mask]
    images = [series for series in images if not series.keyframe.is_reduced] or images
    if not images:
        raise ValueError("it has no image")
    ends = np.cumsum([_count_pages(series) for series in images])
    if request.page is None and len(images) == 1 and images[0].axes == "QYX" and ends[0] > 1:
        raise RejectedImageError(
            f"{request.path} has several pages, which form an array of shape {images[0].shape}, "
            "and does not declare an axis as channels. Select one, such as page=0, or load it "
            "with tifffile.imread and pass channel_axis."
        )
    page = request.select_page(int(ends[-1]))
    index = int(np.searchsorted(ends, page, side="right"))
    return images[index], page - int(ends[index]) + _count_pages(images[index])


def _validate_frames(frames: list[Any]) -> None:
    """Raise if data is missing, for which tifffile would substitute a fill value."""
    for frame in frames:
        if frame is None:
            raise ValueError("a page is missing")
        segments = zip(frame.dataoffsets, frame.databytecounts, strict=True)
        if max(map(sum, segments)) > frame.parent.filehandle.size:
            raise ValueError("its pixel data is truncated")


def _read_page(tiff: Any, series: Any, page: int, request: ReadRequest) -> np.ndarray:
    """Return a (height, width, channels) array. A page has one TIFF frame, or one per channel."""
    axes = series.axes
    kept = [i for code in IMAGE_AXES for i, axis in enumerate(axes) if axis == code]
    order = [i for i in range(len(axes)) if i not in kept] + kept
    shape = tuple(series.shape[i] for i in kept)
    request.validate_size(shape, series.dtype.itemsize)
    frame_axis_count = len(axes) - series.keyframe.ndim
    is_separable = (
        axes[frame_axis_count:] == series.keyframe.axes
        and "Z" not in series.keyframe.axes
        and len(series) == math.prod(series.shape[:frame_axis_count]) > 1
    )
    if not is_separable:
        request.validate_size((*shape, _count_pages(series)), series.dtype.itemsize)
        _validate_frames(list(series))
        pixels = series.asarray().transpose(order).reshape(-1, *shape)[page]
        return pixels.reshape(*shape[:2], -1)
    indices = np.arange(len(series)).reshape(series.shape[:frame_axis_count])
    indices = indices.transpose([i for i in order if i < frame_axis_count])
    keys = indices.reshape(_count_pages(series), -1)[page].tolist()
    _validate_frames([series[key] for key in keys])
    frames = tiff.asarray(key=keys, series=series).reshape(len(keys), *series.keyframe.shaped)
    # The axes of `shaped` are separate samples, depth, height, width and contiguous samples.
    return frames[:, :, 0].transpose(2, 3, 0, 1, 4).reshape(*shape[:2], -1)


def _find_missing_pixels(tiff: Any, series: Any, pixels: np.ndarray) -> np.ndarray | None:
    """Apply GDAL's two declarations: a transparency mask page, or else a no-data value."""
    for other in tiff.series:
        if other.keyframe.is_mask and other.shape == pixels.shape[:2]:
            _validate_frames(list(other))
            return other.asarray() == 0
    if not (text := str(series.keyframe.tags.valueof(GDAL_NODATA_TAG, "")).strip()):
        return None
    value = float(text.replace(",", "."))
    with np.errstate(over="ignore"):
        is_equal = pixels == value
    limit = math.copysign(np.finfo(np.float32).max, value)
    if math.isclose(value, limit, rel_tol=NODATA_LIMIT_TOLERANCE):
        is_equal |= pixels == np.float32(limit)
    # Zero, and any unsigned value, can also be a measurement in some bands of a valid pixel.
    is_measurable = value == 0 or pixels.dtype.kind == "u"
    return is_equal.all(axis=2) if is_measurable else is_equal.any(axis=2)


def _convert_colors(frame: Any, pixels: np.ndarray) -> np.ndarray:
    """Convert the samples that precede the extra ones to grayscale or RGB."""
    if pixels.dtype == bool:
        pixels = pixels.astype(np.uint8) * np.uint8(1 if frame.colormap is not None else 255)
    if pixels.dtype.kind != "u":
        return pixels
    white = 255 if frame.bitspersample == 1 else 2 ** int(np.max(frame.bitspersample)) - 1
    if frame.photometric == PHOTOMETRIC.MINISWHITE:
        pixels[..., 0] = white - pixels[..., 0]
    elif frame.photometric == PHOTOMETRIC.PALETTE and pixels.shape[2] == frame.samplesperpixel:
        # The palette has 16 bits, but some writers store 8-bit values in it.
        palette = (frame.colormap.T >> 8 * int(frame.colormap.max() > 255)).astype(np.uint8)
        return np.concatenate([palette[pixels[..., 0]], pixels[..., 1:]], axis=2)
    elif frame.photometric == PHOTOMETRIC.SEPARATED and pixels.shape[2] >= 4:
        rgb = (white - pixels[..., :3]) * (1 - pixels[..., 3:4] / np.float32(white))
        return np.concatenate([np.rint(rgb).astype(pixels.dtype), pixels[..., 4:]], axis=2)
    return pixels


def _needs_pillow(frame: Any) -> bool:
    """Return whether tifffile would leave the colors in a space other than grayscale or RGB."""
    if frame.photometric == PHOTOMETRIC.YCBCR:
        return frame.compression not in RGB_DECODING_COMPRESSIONS
    return frame.photometric == PHOTOMETRIC.CIELAB


def decode_tiff(file: BinaryIO, request: ReadRequest) -> DecodedImage:
    with tifffile.TiffFile(file) as tiff:
        series, page = _select_series(tiff, request)
        frame = series.keyframe
        if _needs_pillow(frame):
            return decode_with_pillow(file, replace(request, page=series[page].index))
        pixels = _read_page(tiff, series, page, request)
        is_missing = _find_missing_pixels(tiff, series, pixels)
        orientation = frame.tags.valueof(ORIENTATION_TAG)
        # With a frame per channel, an extra sample belongs to one channel only.
        extras = frame.extrasamples if pixels.shape[2] == frame.samplesperpixel else ()
        pixels = _convert_colors(frame, pixels)
    for index, kind in enumerate(extras, start=pixels.shape[2] - len(extras)):
        if kind in ALPHA_KINDS and index > 0:
            if index < pixels.shape[2] - 1:
                pixels = np.dstack([np.delete(pixels, index, axis=2), pixels[..., index]])
            is_premultiplied = kind == EXTRASAMPLE.ASSOCALPHA
            return DecodedImage(pixels, True, is_premultiplied, orientation, is_missing)
    return DecodedImage(pixels, orientation=orientation, is_missing=is_missing)
