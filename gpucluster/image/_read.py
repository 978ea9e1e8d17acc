"""Reading image files."""

import os
from pathlib import Path

import numpy as np

from gpucluster._io.images.readers import read_image
from gpucluster._validation import parameters

# Above the resolution of the largest cameras. It guards against decompression bombs.
MAX_PIXELS = 250_000_000


def read(
    path: str | os.PathLike[str], *, page: int | None = None, max_pixels: int | None = MAX_PIXELS
) -> np.ndarray:
    """Read an image file: PNG, JPEG, TIFF, WebP, BMP, GIF, JPEG 2000, PNM, OpenEXR or AVIF.

    EXIF rotation is applied. Palettes are expanded, with their transparency, CMYK becomes RGB,
    and bilevel pixels become 0 and 255. Color profiles are not applied. A TIFF is read at full
    resolution, with the channels that it stores as pages.

    Parameters
    ----------
    path : str or path
    page : int, optional
        The zero-based page or frame index. Required if the file has several.
    max_pixels : int or None, default=250,000,000
        A file whose header declares more pixels is rejected before decoding.

    Returns
    -------
    image : ndarray of shape (height, width) or (height, width, channels)
        In the file's own dtype, such as uint8, uint16 or float32. Alpha is the last channel, and
        is not premultiplied. Unless it is grayscale or RGB, the array is of a subclass that tells
        this module whether it has alpha. It is a masked array if a TIFF declares missing pixels.
    """
    parameters.validate_integer("page", page, 0, None)
    parameters.validate_integer("max_pixels", max_pixels, 1, None)
    return read_image(Path(path).expanduser(), None if page is None else int(page), max_pixels)
