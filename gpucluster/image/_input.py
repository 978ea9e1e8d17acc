"""Validation of image input: channel layout, alpha and masks."""

import operator
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.dtypes import is_float_dtype, is_real_dtype, upcast_bfloat16
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._backends.selection import CPU, get_input_backend
from gpucluster._image.image import Image
from gpucluster._io.images.declarations import get_declared_layout
from gpucluster._io.images.pillow import convert_pillow_image, has_alpha_channel
from gpucluster._memory.estimates import validate_image_size
from gpucluster._validation import parameters
from gpucluster._validation.arrays import load_array
from gpucluster._validation.device_context import DeviceContext, enter_device_context

# A last axis of up to this length is the channel axis, whatever the other two are.
MAX_COLOR_CHANNELS = 4


class PillowImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


type ImageLike = ArrayLike | PillowImage


@contextmanager
def open_image(
    image: Any,
    mask: ArrayLike | None = None,
    channel_axis: int | None = -1,
    alpha: bool | None = None,
    device: DeviceLike = "auto",
    on_fully_masked: Callable[[ValueError], object] | None = None,
) -> Iterator[tuple[DeviceContext, Image]]:
    """Select and activate a device, and yield the validated image on it.

    An image without a valid pixel raises, unless `on_fully_masked` takes the error.
    """
    parameters.validate_integer("channel_axis", channel_axis, None, None)
    parameters.validate_option("alpha", alpha, (None, True, False))
    if isinstance(image, str | os.PathLike):
        raise TypeError(f"image={image!r} is a path. Load it with gpucluster.image.read(path).")
    if hasattr(image, "getbands"):  # A Pillow image: its mode determines the layout.
        image, channel_axis = convert_pillow_image(image), 2
        alpha = has_alpha_channel(image) if alpha is None else alpha
    elif channel_axis in (-1, 2) and (layout := get_declared_layout(image)):
        channel_axis, alpha = 2, layout.has_alpha if alpha is None else alpha
    with enter_device_context(device, image) as context:
        if context.input_backend is CPU:
            image = load_array(image)
        backend, values = context.backend, _import_real_array(context, image, "image")
        has_channel_axis = values.ndim == 3
        values = _move_channels_last(backend, values, channel_axis)
        masks = {}  # True at valid pixels; keyed by the description in the error message
        if mask is not None:
            masks["the mask"] = _validate_mask(context, mask, values.shape[:2])
        if np.ma.is_masked(image):
            is_masked = _move_channels_last(backend, context.to_device(image.mask), channel_axis)
            masks["the array's own mask"] = ~is_masked.any(axis=2)
        if is_float_dtype(values.dtype) and not (is_finite := backend.xp.isfinite(values)).all():
            masks["NaN or infinity"] = is_finite.all(axis=2)
        opacity = None
        if _has_alpha(values, alpha):
            values, opacity = values[..., :-1], values[..., -1]
            is_visible = upcast_bfloat16(opacity) > 0
            masks["transparency (alpha=False reads the last channel as data)"] = is_visible
        valid = _combine_masks(masks, on_fully_masked)
        yield context, Image(backend, values, valid, opacity, has_channel_axis)


def _import_real_array(context: DeviceContext, data: Any, name: str) -> Array:
    if get_input_backend(data) is CPU:
        data = np.asarray(load_array(data))
        if is_real_dtype(data.dtype):
            data = context.to_device(data.astype(data.dtype.newbyteorder("="), copy=False))
    else:
        data = context.to_device(data)
    if not is_real_dtype(data.dtype):
        raise TypeError(f"{name} has dtype {data.dtype}. Pass an array of real numbers or bools.")
    return data


def _has_channels_last(height: int, width: int, channel_count: int) -> bool:
    """Return whether a shape is implausible as (channels, height, width)."""
    if channel_count <= max(MAX_COLOR_CHANNELS, min(height, width) / 2):
        return True
    # A hyperspectral cube can have more channels than rows. As a channels-first array, it would
    # have exactly as many channels as rows, or nearly as many and a very elongated image.
    if min(height, width) <= MAX_COLOR_CHANNELS:
        return False
    is_elongated = 4 * max(height, width) <= channel_count
    return height == width != channel_count or (is_elongated and height / 2 < width < 2 * height)


def _move_channels_last(backend: Backend, values: Array, channel_axis: int | None) -> Array:
    shape = values.shape
    if len(shape) not in (2, 3) or 0 in shape:
        raise ValueError(
            f"image has shape {shape}. Give one image with at least one pixel: (height, width), "
            "with an optional channel axis."
        )
    if len(shape) == 2:
        values = values[..., None]
    elif channel_axis is None:
        raise ValueError(
            f"With channel_axis=None, an image of shape {shape} is a volume, and volumes are not "
            "supported. Pass one slice, or set channel_axis."
        )
    elif not -3 <= channel_axis < 3:
        raise ValueError(f"An image of shape {shape} has no axis channel_axis={channel_axis}.")
    elif channel_axis == -1 and not _has_channels_last(*shape):
        raise ValueError(
            f"An image of shape {shape} may have its channels first. Pass channel_axis=0 for "
            f"{shape[0]} channel(s), or channel_axis=2 for {shape[2]}."
        )
    else:
        values = backend.xp.moveaxis(values, int(channel_axis), -1)
    validate_image_size(backend, *values.shape[:2])
    return values


def _validate_mask(context: DeviceContext, mask: ArrayLike, shape: tuple[int, ...]) -> Array:
    values = upcast_bfloat16(_import_real_array(context, mask, "mask"))
    if values.shape != shape:
        raise ValueError(f"mask has shape {values.shape}, expected {shape}: one value per pixel.")
    return (values > 0) | (values < 0)  # False for NaN


def _has_alpha(values: Array, alpha: bool | None) -> bool:
    if alpha and values.shape[2] == 1:
        raise ValueError("alpha=True, but the image has only one channel. Omit alpha.")
    if alpha is not None or values.shape[2] not in (2, 4):
        return bool(alpha)
    # A positive constant, as in opaque RGBA, masks nothing as alpha and has no contrast as data.
    channel = upcast_bfloat16(values[..., -1])
    return bool((channel == channel[:1, :1]).all() & (channel[0, 0] > 0))


def _combine_masks(
    masks: dict[str, Array], on_fully_masked: Callable[[ValueError], object] | None
) -> Array | None:
    """Return the intersection of `masks`, or None if every pixel is valid."""
    masks = {name: mask for name, mask in masks.items() if not mask.all()}
    if not masks:
        return None
    valid = reduce(operator.and_, masks.values())
    if not valid.any():
        error = ValueError(f"Every pixel is masked, by {' and '.join(masks)}. Unmask at least one.")
        if on_fully_masked is None:
            raise error
        on_fully_masked(error)
    return valid
