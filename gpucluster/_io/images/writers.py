"""Writers for segment labels and for palette images."""

from typing import BinaryIO

import numpy as np

MAX_PNG_PALETTE_SIZE = 256
PNG_DTYPES = (np.uint8, np.uint16)


def make_display_palette(means: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Convert the regions' mean colors to 8-bit RGB for display."""
    colors = means[:, [0, 0, 0] if means.shape[1] < 3 else [0, 1, 2]]
    if dtype != np.uint8:
        colors = colors - min(colors.min(), 0)
        colors = colors * (255 / (colors.max() or 1))
    return colors.round().astype(np.uint8)


def write_segments(colors: np.ndarray, labels: np.ndarray, file: BinaryIO, suffix: str) -> None:
    """Write labels as pixel values. In PNG, masked pixels (-1) get the next unused label."""
    if suffix == ".npy":
        return np.save(file, labels)
    if suffix != ".png":
        return _write_tiff(labels[..., None], file)
    if labels.min() < 0:
        opaque = np.pad(colors, [(0, 0), (0, 1)], constant_values=255)
        colors = np.pad(opaque, [(0, 1), (0, 0)])
    if len(colors) <= MAX_PNG_PALETTE_SIZE:
        return _write_indexed_png(colors, labels, file)
    dtype = np.uint16 if len(colors) <= 2**16 else np.int32
    return _write_png((labels % len(colors)).astype(dtype)[..., None], file)


def write_quantized(
    palette: np.ndarray, indices: np.ndarray, has_alpha: bool, file: BinaryIO, suffix: str
) -> None:
    colors = palette.reshape(len(palette), -1)
    if suffix == ".npy":
        return np.save(file, palette[indices])
    if suffix != ".png":
        return _write_tiff(colors[indices], file, has_alpha, indices >= 0)
    fits_palette = len(colors) <= MAX_PNG_PALETTE_SIZE and colors.shape[1] <= 4
    if fits_palette and colors.dtype == np.uint8:
        return _write_indexed_png(colors, indices, file)
    return _write_png(colors[indices], file)


def _write_indexed_png(palette: np.ndarray, indices: np.ndarray, file: BinaryIO) -> None:
    """The palette's rows are gray or RGB, with or without alpha. The index -1 is its last row."""
    from PIL import Image

    channels = [[0, 0, 0], [0, 0, 0, 1], [0, 1, 2], [0, 1, 2, 3]][palette.shape[1] - 1]
    image = Image.fromarray((indices % len(palette)).astype(np.uint8))
    image.putpalette(palette[:, channels].tobytes(), "RGBA"[: len(channels)])
    image.save(file, "PNG")


def _write_png(pixels: np.ndarray, file: BinaryIO) -> None:
    """Write pixels of shape (height, width, channels). Pillow has no 16-bit color mode."""
    import imagecodecs

    channel_count = pixels.shape[2]
    if pixels.dtype not in PNG_DTYPES or channel_count > 4:
        hint = "Pass -o with a .tif or .npy file."
        raise ValueError(f"PNG cannot hold {channel_count} channel(s) of {pixels.dtype}. {hint}")
    file.write(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def _write_tiff(
    pixels: np.ndarray, file: BinaryIO, has_alpha: bool = False, is_valid: np.ndarray | None = None
) -> None:
    """Write pixels of shape (height, width, channels), and a mask page if alpha is no mask."""
    import tifffile

    channel_count = pixels.shape[2]
    color_count = 3 if channel_count - has_alpha >= 3 else 1
    extras = ["unspecified"] * (channel_count - color_count - has_alpha) + [
        "unassalpha"
    ] * has_alpha
    with tifffile.TiffWriter(file) as writer:
        writer.write(
            pixels[..., 0] if channel_count == 1 else pixels,
            photometric="minisblack" if color_count == 1 else "rgb",
            planarconfig=None if channel_count == 1 else "contig",
            extrasamples=extras or None,
            compression="zlib",
            # Few readers support a predictor for floating-point or 64-bit samples.
            predictor=pixels.dtype.kind in "iu" and pixels.itemsize <= 4,
            metadata=None,
        )
        if not (has_alpha or is_valid is None or is_valid.all()):
            writer.write(
                is_valid,
                photometric="mask",
                subfiletype=tifffile.FILETYPE.MASK,
                compression="zlib",
                metadata=None,
            )
