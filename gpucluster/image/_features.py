"""Validation of the feature grid that accompanies an image."""

import math
from typing import Any

import numpy as np

from gpucluster._backends.dtypes import upcast_bfloat16
from gpucluster._image.feature_grid import FeatureGrid
from gpucluster._validation.device_context import MAX_MAGNITUDE, DeviceContext
from gpucluster.image._input import _import_real_array

# Rounding an image to whole patches changes its aspect ratio by less than this factor.
MAX_ROUNDING_DISTORTION = 1.25


def validate_feature_grid(
    context: DeviceContext, features: Any, image_shape: tuple[int, int]
) -> FeatureGrid | None:
    if features is None:
        return None
    if np.ma.is_masked(features):
        raise ValueError("features has masked values. Fill them, and pass mask for their pixels.")
    values = upcast_bfloat16(_import_real_array(context, features, "features"))
    shape = values.shape
    if len(shape) != 3 or 0 in shape or shape[2] == 1:
        raise ValueError(
            f"features has shape {shape}, expected (rows, columns, d) with d of at least 2. "
            "Drop any batch axis and class token, and reshape the patch tokens to their grid."
        )
    is_too_fine = shape[0] > image_shape[0] or shape[1] > image_shape[1]
    if is_too_fine or _has_depth_first(shape, image_shape):
        raise ValueError(
            f"features has shape {shape}, which is not a (rows, columns, d) grid over an image of "
            f"shape {image_shape}. If d is its first axis, move that to the end."
        )
    rows, columns = shape[:2]
    if not _is_plausible(rows, columns, image_shape) and _is_tiling(columns, rows, image_shape):
        raise ValueError(
            f"features has shape {shape}, which is a (columns, rows, d) grid over an image of "
            f"shape {image_shape}. Swap its first two axes, or apply the file's EXIF orientation "
            "before extracting it. If it was stretched on purpose, resize it to the image's aspect "
            "ratio."
        )
    is_valid = context.backend.xp.isfinite(values)
    if values.dtype.itemsize > 4:
        is_valid &= abs(values) <= MAX_MAGNITUDE
    if not is_valid.all():
        raise ValueError(
            f"features has NaN, infinity or values above {MAX_MAGNITUDE:g}. Replace them."
        )
    return FeatureGrid.from_values(context.backend, values, image_shape)


def _is_tiling(row_count: int, column_count: int, image_shape: tuple[int, int]) -> bool:
    """Return whether some square patch size gives both counts, rounded up or down."""
    height, width = image_shape
    return abs(row_count * width - column_count * height) < height + width


def _is_plausible(row_count: int, column_count: int, image_shape: tuple[int, int]) -> bool:
    """Networks take an image with its aspect ratio, or stretched to a square."""
    return row_count == column_count or _is_tiling(row_count, column_count, image_shape)


def _has_depth_first(shape: tuple[int, ...], image_shape: tuple[int, int]) -> bool:
    """Return whether (d, rows, columns) fits the image better than (rows, columns, d)."""

    def measure_distortion(row_count: int, column_count: int) -> float:
        return abs(math.log(row_count * image_shape[1] / (column_count * image_shape[0])))

    if _is_plausible(shape[0], shape[1], image_shape):
        return False
    limit = max(measure_distortion(*shape[1:]), math.log(MAX_ROUNDING_DISTORTION))
    return _is_tiling(shape[1], shape[2], image_shape) or measure_distortion(*shape[:2]) > limit
