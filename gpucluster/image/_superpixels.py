"""SLIC superpixels."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpucluster._backends.pytorch import DeviceLike
from gpucluster._image.color import COLOR_SPACES, ColorSpace, convert_colors
from gpucluster._image.slic import DEFAULT_COMPACTNESS, compute_superpixels
from gpucluster._validation import parameters
from gpucluster.image._input import ImageLike, open_image

# At this compactness color is already negligible, and float32 positions cannot overflow yet.
MAX_COMPACTNESS = 1e6


def superpixels(
    image: ImageLike,
    n: int = 400,
    *,
    compactness: float = DEFAULT_COMPACTNESS,
    color_space: ColorSpace = "lab",
    mask: ArrayLike | None = None,
    channel_axis: int | None = -1,
    alpha: bool | None = None,
    device: DeviceLike = "auto",
) -> NDArray[np.int32]:
    """Partition an image into about ``n`` connected superpixels, by SLIC.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels), or a Pillow image
        Of any real dtype. Its maximum maps to white, so the result is independent of the scale.
        Transparent, NaN and infinite pixels are masked.
    n : int, default=400
        Exceeded only if the mask is disconnected: each of its components gets at least one.
    compactness : float, default=10
        The color difference that is equivalent to a superpixel's width, with black and white
        100 apart. Higher values give squarer regions, and suit noisy images.
    color_space : {"lab", "rgb"}, default="lab"
        The space in which grayscale and RGB are compared. Other channel counts are reduced to at
        most six principal components.
    mask : array of shape (height, width), optional
        True or non-zero at the pixels to use.
    channel_axis : int or None, default=-1
        The axis of the channels. A 2-D array is grayscale. With -1, a shape that could also be
        channels-first raises an error; 2 never does.
    alpha : bool or None, default=None
        Whether the last channel is opacity. None follows the file, for a result of ``read`` or a
        Pillow image. In any other array, the last of two or four channels is data unless constant.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"

    Returns
    -------
    labels : int32 array of shape (height, width)
        Numbered from 0, with -1 where masked. CuPy for CUDA input, else NumPy.

    Examples
    --------
    >>> from gpucluster import image
    >>> image.superpixels([[0, 0, 9, 9, 9, 9], [0, 0, 9, 9, 9, 9]], 2).tolist()
    [[0, 0, 1, 1, 1, 1], [0, 0, 1, 1, 1, 1]]
    """
    parameters.validate_integer("n", n)
    parameters.validate_number("compactness", compactness)
    parameters.validate_option("color_space", color_space, COLOR_SPACES)
    compactness = min(float(compactness), MAX_COMPACTNESS)
    with open_image(image, mask, channel_axis, alpha, device) as (context, validated):
        colors, valid = convert_colors(validated, color_space), validated.valid
        _, labels = compute_superpixels(context.backend, colors, valid, int(n), compactness)
        return context.to_output(labels)
