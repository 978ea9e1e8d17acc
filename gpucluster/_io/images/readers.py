"""Reading an image file: choose a decoder by the signature, and apply what the file declares."""

import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gpucluster._io.errors import summarize_cause
from gpucluster._io.images import deep_formats
from gpucluster._io.images.declarations import ChannelLayout, DecodedImage, declare_layout
from gpucluster._io.images.pillow import decode_with_pillow
from gpucluster._io.images.request import ReadRequest, RejectedImageError

# The inverse of each EXIF orientation: whether to transpose, then the row and column strides.
EXIF_TRANSFORMS: dict[int | None, tuple[bool, int, int]] = {
    2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip
SIGNATURE_BYTES = 8


def _decode_tiff(file: BinaryIO, request: ReadRequest) -> DecodedImage:
    from gpucluster._io.images.tiff import decode_tiff  # tifffile is slow to import

    return decode_tiff(file, request)


DECODERS: dict[bytes, Callable[[BinaryIO, ReadRequest], DecodedImage]] = {
    rb"II[*+]\0|MM\0[*+]": _decode_tiff,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": deep_formats.decode_jpeg2000,
    rb"v/1\x01": deep_formats.decode_openexr,
    rb"P[1-7Ff]\s": deep_formats.decode_pnm,
    rb"": decode_with_pillow,
}


@contextmanager
def _capture_logged_errors() -> Iterator[list[str]]:
    """Yield the errors that the decoders log on this thread, and drop their other messages."""
    messages, thread = list[str](), threading.get_ident()

    def filter_record(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            messages.append(record.getMessage())
        return record.thread != thread

    loggers = [logging.getLogger(name) for name in ("tifffile", "imagecodecs", "netpbmfile")]
    try:
        for logger in loggers:
            logger.addFilter(filter_record)
        yield messages
    finally:
        for logger in loggers:
            logger.removeFilter(filter_record)


def read_image(path: Path, page: int | None, max_pixels: int | None) -> np.ndarray:
    with path.open("rb") as file, _capture_logged_errors() as errors:
        signature = file.peek(SIGNATURE_BYTES)
        decode = next(DECODERS[pattern] for pattern in DECODERS if re.match(pattern, signature))
        try:
            image = decode(file, ReadRequest(path, page, max_pixels))
            if image.pixels.size == 0:
                raise ValueError("it has no pixels")
        except (RejectedImageError, ImportError):
            raise
        except MemoryError:
            raise ValueError(f"{path} is too large for the free memory. Scale it down.") from None
        except Exception as error:  # the decoders raise a dozen types on malformed input
            raise ValueError(
                f"{path} is damaged, or is not an image in a supported format "
                f"({summarize_cause(error)}). Save it again as PNG, JPEG or TIFF."
            ) from error
    if cause := errors[0] if errors else image.warning:
        warnings.warn(f"{path} was read, but may be damaged: {cause}", stacklevel=3)
    return _apply_declarations(image)


def _divide_by_alpha(pixels: np.ndarray) -> np.ndarray:
    """Return the straight colors for premultiplied ones, with the alpha channel unchanged."""
    is_integer, alpha = pixels.dtype.kind in "iu", pixels[..., -1:]
    opaque = np.iinfo(pixels.dtype).max if is_integer else 1
    opacity = np.where(alpha > 0, alpha / np.float32(opaque), 1)
    colors = pixels[..., :-1] / opacity
    colors = np.rint(colors).clip(max=opaque) if is_integer else colors
    return np.concatenate([colors.astype(pixels.dtype), alpha], axis=2)


def _apply_declarations(image: DecodedImage) -> np.ndarray:
    is_transposed, row_step, column_step = EXIF_TRANSFORMS.get(image.orientation, (False, 1, 1))

    def orient_array(array: np.ndarray) -> np.ndarray:
        return (array.swapaxes(0, 1) if is_transposed else array)[::row_step, ::column_step]

    pixels = np.atleast_3d(image.pixels)
    pixels = orient_array(_divide_by_alpha(pixels) if image.is_premultiplied else pixels)
    pixels = np.require(pixels, pixels.dtype.newbyteorder("="), ["C", "W"])
    channel_count = pixels.shape[2]
    if image.has_alpha or channel_count not in (1, 3):
        pixels = declare_layout(pixels, ChannelLayout(channel_count, image.has_alpha))
    if image.is_missing is not None and image.is_missing.any():
        mask = orient_array(image.is_missing)[..., None].repeat(channel_count, axis=2)
        pixels = np.ma.masked_array(pixels, mask)
    return pixels[..., 0] if channel_count == 1 else pixels
