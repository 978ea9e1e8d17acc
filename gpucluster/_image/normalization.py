"""Tone mapping that is robust to offsets, outlier pixels and a high dynamic range.

As in exposure fusion, a value's level is the mean of its levels in one or more linear ranges.
"""

import math

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.dtypes import is_float_dtype, upcast_bfloat16
from gpucluster._backends.primitives.colors import scale_to_levels
from gpucluster._image.image import Image

type ValueRange = tuple[float, float]  # the values that map to black and to white

# The inlier range is estimated from a sample of pixels, with this fraction trimmed at each end.
RANGE_SAMPLE_SIZE, TRIM_FRACTION = 4096, 0.002
# Values quantized more coarsely than this fraction of their range gain nothing from stretching.
MAX_RELATIVE_STEP = 1 / 256
# An inlier range narrower than this fraction of its magnitude is rounding error.
MIN_RELATIVE_SPAN_FLOAT32, MIN_RELATIVE_SPAN_FLOAT64 = 5e-7, 1e-13
# Distances beyond the inlier range, in multiples of its span: to an outlier, and to the clip point.
OUTLIER_SPANS, CLIP_SPANS = 1, 8
# Outlier pixels cannot form a region if at most this many are adjacent to another.
MAX_ADJACENT_OUTLIERS = 16
# Dark pixels lie in this lowest fraction of a range. They get a range of their own if they are at
# least MIN_DARK_FRACTION of the pixels, and outnumber those in the next three such fractions of the
# range by MIN_DARK_EXCESS, as the shadows of a photograph do not.
DARK_RANGE_FRACTION, MIN_DARK_FRACTION, MIN_DARK_EXCESS = 1 / 16, 0.05, 3
# Likewise for bright pixels. Their fraction is smaller, to exclude the sky in a photograph.
BRIGHT_RANGE_FRACTION = 1 / 32
# Their range ends a margin above this quantile, which leaves out the blurred borders of bright
# regions. It spans at least this multiple of the median difference between neighbors.
DARK_QUANTILE, DARK_MARGIN, MIN_DARK_SPAN_DIFFERENCES = 0.95, 1.25, 30
# Pixels are more than noise if those NEIGHBOR_OFFSET columns apart differ by at most this fraction
# of what random pairs do, and more than shading if a quadratic surface leaves this fraction of
# their standard deviation.
NEIGHBOR_OFFSET, MAX_NEIGHBOR_DIFFERENCE, MIN_SHADING_RESIDUAL = 3, 0.5, 0.2
# An area is flat if MIN_FLAT_FRACTION of its neighbors are equal. Its variation may then be the
# artifacts of compression or clipping, so it has a lower limit if it is bright or has few levels.
MIN_FLAT_FRACTION, MAX_FLAT_LEVELS, MAX_FLAT_NEIGHBOR_DIFFERENCE = 1 / 3, 64, 0.15


def estimate_value_ranges(image: Image) -> list[ValueRange]:
    """Return one range, or ever narrower ones if that would erase the contrast between regions."""
    black, white = _compute_extrema(image)
    if white == black:
        return [(black, 1.0)]
    max_step = MAX_RELATIVE_STEP * (white - black)
    if not is_float_dtype(image.values.dtype) and max_step < 1:
        return [(black, white)]
    sample = _sample_values(image)
    inliers = _select_inlier_values(sample)
    if len(inliers) < 2:
        return [(black, white)]
    span = inliers[-1] - inliers[0]
    with np.errstate(over="ignore"):
        is_float32 = (inliers.astype(np.float32) == inliers).all()
    min_relative_span = MIN_RELATIVE_SPAN_FLOAT32 if is_float32 else MIN_RELATIVE_SPAN_FLOAT64
    if span < min_relative_span * abs(inliers[-1]) or np.diff(inliers).min() > max_step:
        return [(black, white)]
    lower, outer_lower = _estimate_upper_bounds(image, -1, -black, -inliers[0], span)
    upper, outer_upper = _estimate_upper_bounds(image, 1, white, inliers[-1], span)
    full_range = -outer_lower, outer_upper
    margin = CLIP_SPANS * span
    clipped = (
        -max(lower, min(outer_lower, margin - inliers[0])),
        max(upper, min(outer_upper, inliers[-1] + margin)),
    )
    neighbors = _sample_values(image, NEIGHBOR_OFFSET)
    ranges = [clipped]
    if clipped != full_range and _has_regions(sample, neighbors, (-lower, upper)):
        ranges = [full_range, (-lower, upper)]
    dark_ranges = _find_dark_ranges(sample, neighbors, inliers[0], ranges[-1])
    negated_range = -ranges[-1][1], -ranges[-1][0]
    negated = _find_dark_ranges(-sample, -neighbors, -inliers[-1], negated_range, is_negated=True)
    return [*ranges, *dark_ranges, *((-high, -low) for low, high in negated)]


def map_to_levels(image: Image, rows: slice, ranges: list[ValueRange]) -> Array:
    """Return the int32 levels of some rows, with 0 where masked."""
    values, valid = image.values[rows], None if image.valid is None else image.valid[rows]
    levels = scale_to_levels(image.backend, values, valid, *ranges[0])
    for value_range in ranges[1:]:
        levels += scale_to_levels(image.backend, values, valid, *value_range)
    return levels if len(ranges) == 1 else levels // len(ranges)


def _is_within(sample: np.ndarray, value_range: ValueRange) -> np.ndarray:
    """Return whether all channels of each pixel are in the range, which is False if masked."""
    return (sample.min(axis=2) >= value_range[0]) & (sample.max(axis=2) <= value_range[1])


def _has_regions(
    sample: np.ndarray,
    neighbors: np.ndarray,
    value_range: ValueRange,
    max_difference: float = MAX_NEIGHBOR_DIFFERENCE,
) -> bool:
    """Return whether the pixels in `value_range` differ by more than noise and smooth shading."""
    is_selected = _is_within(sample, value_range) & _is_within(neighbors, value_range)
    if not is_selected.any() or not np.ptp(sample[is_selected], axis=0).any():
        return False
    black, white = value_range
    pixels, neighbors = (
        (part[is_selected] - black) / (white - black) for part in (sample, neighbors)
    )
    y, x = np.array(is_selected.nonzero()) / max(is_selected.shape)
    surfaces = np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y])
    residuals = pixels - surfaces @ np.linalg.lstsq(surfaces, pixels)[0]
    shuffled = np.random.default_rng(0).permutation(residuals)
    is_noise = abs(pixels - neighbors).mean() >= max_difference * abs(residuals - shuffled).mean()
    is_shading = residuals.std() <= MIN_SHADING_RESIDUAL * (pixels - pixels.mean(axis=0)).std()
    return not (is_noise or is_shading)


def _find_dark_ranges(
    sample: np.ndarray,
    neighbors: np.ndarray,
    min_inlier: float,
    value_range: ValueRange,
    is_negated: bool = False,
) -> list[ValueRange]:
    """Return ever narrower ranges at the dark end of `value_range`, while they reveal regions.

    For negated values, that is the bright end of the image.
    """
    black, white = value_range
    width = (BRIGHT_RANGE_FRACTION if is_negated else DARK_RANGE_FRACTION) * (white - min_inlier)
    is_dark = _is_within(sample, (black, min_inlier + width))
    dim_count = _is_within(sample, (black, min_inlier + 4 * width)).sum() - is_dark.sum()
    min_count = max(
        MIN_DARK_FRACTION * _is_within(sample, value_range).sum(), MIN_DARK_EXCESS * dim_count
    )
    if is_dark.sum() <= min_count:
        return []
    upper = np.quantile(sample[is_dark].max(axis=1), DARK_QUANTILE)
    if upper == min_inlier:  # Of two constant regions, the darker was trimmed as a fill value.
        min_inlier = sample[is_dark].min()
    span = upper - min_inlier
    noise = np.median(np.nan_to_num(abs(sample - neighbors)[is_dark]))
    span = min(max(DARK_MARGIN * span, MIN_DARK_SPAN_DIFFERENCES * noise), width)
    dark_range = max(black, min_inlier - span / 2), min_inlier + span
    if span <= 0:
        return []
    is_revealed = _is_within(sample, dark_range)
    pixels, max_difference = sample[is_revealed], MAX_NEIGHBOR_DIFFERENCE
    is_flat = np.count_nonzero(pixels == neighbors[is_revealed]) > MIN_FLAT_FRACTION * pixels.size
    if is_flat and (is_negated or len(np.unique(pixels)) <= MAX_FLAT_LEVELS):
        max_difference = MAX_FLAT_NEIGHBOR_DIFFERENCE
    if not _has_regions(sample, neighbors, dark_range, max_difference):
        return []
    return [dark_range, *_find_dark_ranges(sample, neighbors, min_inlier, dark_range, is_negated)]


def _compute_extrema(image: Image) -> tuple[float, float]:
    """Return the minimum and the maximum of the valid values and zero."""
    backend = image.backend

    def reduce_tile(tile: slice) -> np.ndarray:
        values = upcast_bfloat16(image.values[tile])
        if image.valid is not None:
            values = backend.xp.where(image.valid[tile][..., None], values, values.dtype.type(0))
        return backend.download_scalars(values.min(), values.max())

    extrema = np.array(backend.map_tiles(reduce_tile, image.shape[0], image.row_size))
    return min(float(extrema.min()), 0.0), max(float(extrema.max()), 0.0)


def _estimate_upper_bounds(
    image: Image, sign: int, maximum: float, max_inlier: float, span: float
) -> tuple[float, float]:
    """Return the white point of `sign * image.values`, without and with regions of outliers.

    `maximum` includes zero.
    """
    xp, threshold = image.backend.xp, max_inlier + OUTLIER_SPANS * span
    if maximum <= threshold:
        return maximum, maximum
    values = image.values.astype(np.result_type(image.values.dtype, np.float32)) * sign
    if image.valid is not None:
        values = xp.where(image.valid[..., None], values, values.dtype.type(max_inlier))
    is_outlier = values > np.float64(threshold)
    max_retained = float(xp.where(is_outlier, values.dtype.type(max_inlier), values).max())
    bound = max(max_retained, 0.0) if threshold >= 0 else max_retained
    max_adjacent = min(MAX_ADJACENT_OUTLIERS, TRIM_FRACTION * math.prod(image.shape))
    if _count_adjacent_pixels(is_outlier.any(axis=2)) <= max_adjacent:
        return bound, bound
    return bound, float(values.max())


def _count_adjacent_pixels(mask: Array) -> int:
    """Count the true pixels whose left or upper neighbor is true."""
    interior = mask[1:, 1:] & (mask[:-1, 1:] | mask[1:, :-1])
    border_count = (mask[0, 1:] & mask[0, :-1]).sum() + (mask[1:, 0] & mask[:-1, 0]).sum()
    return int(interior.sum() + border_count)


def _sample_values(image: Image, column_offset: int = 0) -> np.ndarray:
    """Return the values on a regular lattice, on the host, with NaN where masked."""
    xp, width = image.backend.xp, image.shape[1]
    row_step, column_step = (math.ceil(side / math.sqrt(RANGE_SAMPLE_SIZE)) for side in image.shape)
    columns = xp.minimum(xp.arange(0, width, column_step) + column_offset, width - 1)
    sample = image.values[::row_step][:, columns].astype(np.float64)
    if image.valid is not None:
        sample = xp.where(image.valid[::row_step][:, columns, None], sample, np.nan)
    return image.backend.to_host(sample)


def _select_inlier_values(sample: np.ndarray) -> np.ndarray:
    """Return the sorted unique values of a sample, trimmed if at least two remain."""
    sample = np.sort(sample[~np.isnan(sample)])
    # A fill value is the minimum or the maximum, and can occupy any fraction of the pixels.
    interior = sample[(sample > sample[:1]) & (sample < sample[-1:])]
    trim_count = int(TRIM_FRACTION * len(interior))
    inliers = np.unique(interior[trim_count : len(interior) - trim_count])
    if len(inliers) > 1:
        return inliers
    levels = np.unique(sample)
    if len(levels) != 3:
        return levels
    # Two constant regions and a fill value: the closer pair are the inliers.
    return levels[:2] if levels[1] - levels[0] < levels[2] - levels[1] else levels[1:]
