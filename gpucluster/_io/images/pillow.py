"""The decoder for photo and web formats, based on Pillow."""

import re
import struct
import threading
import warnings
from typing import Any, BinaryIO

import numpy as np

from gpucluster._io.images.declarations import DecodedImage
from gpucluster._io.images.request import ReadRequest

# Pillow has more, some of which run other programs or lose bits.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "AVIF", "TIFF", "DDS", "ICO", "PSD", "TGA")
# The further frames of other formats are previews or layers.
MULTIPAGE_FORMATS = ("PNG", "WEBP", "GIF", "AVIF", "TIFF")
# The modes that need no conversion to grayscale or RGB with straight alpha.
DIRECT_MODES = ("LA", "RGBA", "F", "I", "I;16", "I;16B", "I;16L", "I;16N")
ORIENTATION_TAG = 0x0112
# Pillow's image and the array, which for a 16-bit PNG is alone and twice as large.
PIXEL_BYTES = 8
# libjpeg's messages for scan data that it had to substitute, and for scan data that it did not use.
# Some cameras pad intact scans. Its other messages concern the header, which Pillow validates.
JPEG_LOST_DATA = re.compile(r"(?i)premature end|bad \w+ code|instead of RST")
JPEG_UNUSED_DATA = re.compile(r"extraneous bytes before marker 0xd[0-79]")
_LIMIT_LOCK = threading.Lock()


def convert_pillow_image(image: Any) -> np.ndarray:
    """Return a grayscale or RGB array, with a last alpha channel if the image has transparency."""
    if image.mode not in DIRECT_MODES:
        mode = "L" if image.mode in ("1", "L", "La") else "RGB"
        mode += "A" * image.has_transparency_data
        image = image if image.mode == mode else image.convert(mode)
    return np.asarray(image)


def has_alpha_channel(pixels: np.ndarray) -> bool:
    """Return whether pixels that are known to be grayscale or RGB also have alpha."""
    return pixels.shape[2:] in ((2,), (4,))


def _read_header(file: BinaryIO, request: ReadRequest) -> Any:
    """Open the file with `max_pixels` as Pillow's limit. Its limits are global variables."""
    from PIL import Image, PngImagePlugin

    with _LIMIT_LOCK, warnings.catch_warnings(action="ignore"):
        limits = Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK
        Image.MAX_IMAGE_PIXELS = request.max_pixels
        # One chunk, such as an editor's XMP history, may use the whole allowance for metadata.
        PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
        try:
            return Image.open(file, formats=FORMATS)
        except Image.DecompressionBombError:  # above twice the limit
            raise request.make_size_error(f"over {2 * (request.max_pixels or 0):,}") from None
        except Image.UnidentifiedImageError:
            raise ValueError("its header matches no format") from None
        finally:
            Image.MAX_IMAGE_PIXELS, PngImagePlugin.MAX_TEXT_CHUNK = limits


def _read_orientation(image: Any) -> int | None:
    from PIL import Image

    try:  # A PNG's own method would decode the pixels again.
        return Image.Image.getexif(image).get(ORIENTATION_TAG)
    except (SyntaxError, TypeError, ValueError, struct.error):  # Malformed EXIF or XMP
        return None


def _validate_jpeg_scans(file: BinaryIO) -> str | None:
    """Raise if pixels are lost, or return a warning. Pillow discards libjpeg's messages."""
    import simplejpeg

    file.seek(0)
    try:  # At the lowest resolution, this is little more than entropy decoding.
        simplejpeg.decode_jpeg(file.read(), "GRAY", min_height=1, min_width=1, strict=True)
    except ValueError as error:
        if JPEG_LOST_DATA.search(str(error)):
            raise
        if JPEG_UNUSED_DATA.search(str(error)):
            return str(error)
    return None


def decode_with_pillow(file: BinaryIO, request: ReadRequest) -> DecodedImage:
    with _read_header(file, request) as image:
        request.validate_size((image.height, image.width), PIXEL_BYTES)
        page_count = image.n_frames if image.format in MULTIPAGE_FORMATS else 1
        if page := request.select_page(page_count):
            image.seek(page)
        if image.format == "PNG" and page_count == 1:  # Pillow has no 16-bit color mode
            import imagecodecs

            file.seek(0)
            pixels = imagecodecs.png_decode(file.read())
        else:
            pixels = convert_pillow_image(image)
        orientation = _read_orientation(image)
        warning = _validate_jpeg_scans(file) if image.format in ("JPEG", "MPO") else None
    return DecodedImage(pixels, has_alpha_channel(pixels), orientation=orientation, warning=warning)
