"""Image segmentation."""

import warnings
from collections.abc import Iterable
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gpucluster._backends.pytorch import DeviceLike
from gpucluster._image.color import COLOR_SPACES, ColorSpace
from gpucluster._image.config import SegmentationConfig, SegmentationMethod, SuperpixelCount
from gpucluster._image.segmentation import METHODS, segment_image
from gpucluster._validation import parameters
from gpucluster._validation.parameters import RandomStateLike
from gpucluster.image._features import validate_feature_grid
from gpucluster.image._input import ImageLike, open_image

# At this weight one feature already dominates, and float32 cannot overflow yet.
MAX_WEIGHT = 100


@overload
def segment(
    image: ImageLike, n_segments: int | None = ..., method: SegmentationMethod = ...,
    mask: ArrayLike | None = ..., random_state: RandomStateLike = ..., device: DeviceLike = ..., *,
    color_space: ColorSpace = ..., color_weight: float = ..., texture_weight: float = ...,
    position_weight: float = ..., superpixels: SuperpixelCount = ...,
    features: ArrayLike | None = ..., channel_axis: int | None = ..., alpha: bool | None = ...,
) -> NDArray[np.int32]: ...  # fmt: skip
@overload
def segment(
    image: ImageLike, n_segments: Iterable[int], method: SegmentationMethod = ...,
    mask: ArrayLike | None = ..., random_state: RandomStateLike = ..., device: DeviceLike = ..., *,
    color_space: ColorSpace = ..., color_weight: float = ..., texture_weight: float = ...,
    position_weight: float = ..., superpixels: SuperpixelCount = ...,
    features: ArrayLike | None = ..., channel_axis: int | None = ..., alpha: bool | None = ...,
) -> list[NDArray[np.int32]]: ...  # fmt: skip
def segment(
    image: ImageLike,
    n_segments: int | Iterable[int] | None = None,
    method: SegmentationMethod = "spectral",
    mask: ArrayLike | None = None,
    random_state: RandomStateLike = 0,
    device: DeviceLike = "auto",
    *,
    features: ArrayLike | None = None,
    color_space: ColorSpace = "lab",
    color_weight: float = 1.0,
    texture_weight: float = 1.0,
    position_weight: float = 1.0,
    superpixels: SuperpixelCount = "auto",
    channel_axis: int | None = -1,
    alpha: bool | None = None,
) -> NDArray[np.int32] | list[NDArray[np.int32]]:
    """Segment an image into regions, at full resolution.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, channels), or a Pillow image
        Of any real dtype and scale. Transparent, NaN and infinite pixels are masked.
    n_segments : int, list of int, or None, default=None
        None selects the count. Several counts share one computation, and give a list.
    method : {"spectral", "kmeans"}, default="spectral"
        "spectral" gives connected regions, which nest from one count to the next. "kmeans" gives
        classes of similar pixels, which can be disconnected.
    mask : array of shape (height, width), optional
        True or non-zero at the pixels to use.
    random_state : int, RandomState, Generator or None, default=0
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
    features : array of shape (rows, columns, d), optional
        A grid of vectors that covers the image at a coarser resolution, such as the patch tokens
        of a vision transformer. They are compared by direction, and borders follow the image.
    color_space : {"lab", "rgb"}, default="lab"
    color_weight, texture_weight, position_weight : float, default=1
        Feature weights, from 0 to 100. A higher position_weight gives more uniform region sizes.
    superpixels : int, "auto" or None, default="auto"
        The number of superpixels to cluster. None clusters the pixels; "spectral" then uses
        square cells if there are over 250,000. "auto" is up to 1,200, by the image's size, for
        "spectral", and None for "kmeans" without ``features``.
    channel_axis, alpha
        As for ``superpixels``.

    Returns
    -------
    labels : int32 array of shape (height, width), or a list of them
        Numbered from 0, with -1 where masked. CuPy for CUDA input, else NumPy.

    Warns
    -----
    UserWarning
        If the image does not allow ``n_segments`` regions.

    Examples
    --------
    >>> from gpucluster import image
    >>> image.segment([[0, 0, 9, 9, 9, 0], [0, 0, 9, 9, 9, 0]], 3).tolist()
    [[0, 0, 1, 1, 1, 2], [0, 0, 1, 1, 1, 2]]
    """
    is_list = np.iterable(n_segments) and not isinstance(n_segments, str)
    counts: list[Any] = list(n_segments) if is_list else [n_segments]  # type: ignore[arg-type]
    for count in counts:
        parameters.validate_integer("n_segments", count, 1, None)
    parameters.validate_option("method", method, METHODS)
    parameters.validate_option("color_space", color_space, COLOR_SPACES)
    parameters.validate_integer("superpixels", superpixels, 1, "auto", None)
    if features is not None and superpixels is None:
        raise ValueError(
            "superpixels=None would upsample features to every pixel. Omit it, or give a count."
        )
    config = SegmentationConfig(
        [count and int(count) for count in counts],
        method,
        color_space,
        superpixels if superpixels is None or superpixels == "auto" else int(superpixels),
        *_validate_weights(color_weight, texture_weight, position_weight),
    )
    rng, results = parameters.make_rng(random_state), []
    with open_image(image, mask, channel_axis, alpha, device) as (context, validated):
        grid = validate_feature_grid(context, features, validated.shape)
        for count, labels in zip(counts, segment_image(validated, grid, config, rng), strict=True):
            _warn_on_count_mismatch(count, int(labels.max()) + 1)
            results.append(context.to_output(labels))
    return results if is_list else results[0]


def _validate_weights(*weights: float) -> Iterable[float]:
    for name, weight in zip(("color", "texture", "position"), weights, strict=True):
        parameters.validate_number(f"{name}_weight", weight)
    if not 0 < max(weights) <= MAX_WEIGHT:
        raise ValueError(
            f"The largest weight is {max(weights):g}. color_weight, texture_weight and "
            f"position_weight must be from 0 to {MAX_WEIGHT}, and not all 0."
        )
    return map(float, weights)


def _warn_on_count_mismatch(expected: int | None, actual: int) -> None:
    if expected is not None and actual != expected:
        cause = (
            "the mask has that many connected components, and regions are connected. Raise "
            'n_segments, mask the small components too, or use method="kmeans"'
            if actual > expected
            else "there are too few distinct pixels or superpixels. Lower n_segments"
        )
        warnings.warn(f"Found {actual} regions, not {expected}: {cause}.", stacklevel=3)
