"""The decoders for JPEG 2000, OpenEXR and PNM, whose deep samples Pillow would reduce to 8 bits."""

from typing import BinaryIO

import numpy as np

from gpucluster._io.images.declarations import DecodedImage
from gpucluster._io.images.request import ReadRequest

JP2_ALPHA, JP2_PREMULTIPLIED_ALPHA = 1, 2


def _read_channel_kinds(data: bytes) -> set[int]:
    """Return the types in JP2's channel definition box, which imagecodecs does not report."""
    start = data.find(b"cdef", 0, max(data.find(b"jp2c"), 0))
    if start < 0:
        return set()
    count = int.from_bytes(data[start + 4 : start + 6])
    # Each entry has a channel's index, its type and its color.
    return set(np.frombuffer(data, ">u2", 3 * count, start + 6)[1::3].tolist())


def decode_jpeg2000(file: BinaryIO, request: ReadRequest) -> DecodedImage:
    import imagecodecs

    header = imagecodecs.jpeg2k_info(data := file.read())
    request.select_page(1)
    request.validate_size(header["shape"], header["dtype"].itemsize)
    pixels = imagecodecs.jpeg2k_decode(data, planar=False)
    kinds = _read_channel_kinds(data)
    has_alpha = pixels.ndim == 3 and bool(kinds & {JP2_ALPHA, JP2_PREMULTIPLIED_ALPHA})
    return DecodedImage(pixels, has_alpha, has_alpha and JP2_PREMULTIPLIED_ALPHA in kinds)


def decode_openexr(file: BinaryIO, request: ReadRequest) -> DecodedImage:
    import imagecodecs

    data = file.read()
    page = request.select_page(imagecodecs.exr_info(data)["frames"])
    header = imagecodecs.exr_info(data, index=page)
    request.validate_size(header["shape"], header["dtype"].itemsize)
    has_alpha = set(header["channels"]) in (set("RGBA"), set("YA"))
    return DecodedImage(imagecodecs.exr_decode(data, index=page), has_alpha, has_alpha)


def decode_pnm(file: BinaryIO, request: ReadRequest) -> DecodedImage:
    import netpbmfile

    with netpbmfile.NetpbmFile(file) as pnm:
        request.validate_size((pnm.height, pnm.width, pnm.depth), pnm.dtype.itemsize)
        page = request.select_page(pnm.frames)
        pixels = pnm.asarray().reshape(-1, pnm.height, pnm.width, pnm.depth)[page]
    if pixels.dtype.kind == "f":  # PFM stores the bottom row first
        pixels = pixels[::-1]
    if pixels.dtype == bool:  # 1 is black
        pixels = np.where(pixels, np.uint8(0), np.uint8(255))
    return DecodedImage(pixels, has_alpha=pnm.tupltype.endswith("_ALPHA"))
