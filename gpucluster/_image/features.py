"""The color, texture and gradient features of an image, computed on a grid of square cells."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.filters import (
    blur_planes,
    compute_gradient_norms,
    compute_log_slopes,
    downsample_colors,
    summarize_rows,
)
from gpucluster._backends.primitives.region_statistics import Bins, FeatureGroup

# Larger images are downsampled to this many cells, so that features keep their relative scale.
MAX_CELLS = 250_000
# Low-contrast colors are amplified to the standard deviation of a photograph, up to a maximum gain.
MIN_COLOR_STD, MAX_GAIN = 15.0, 10.0
# Chroma is binned as arcsinh(chroma / CHROMA_SCALE), since low saturations are the most frequent.
LEVEL_BINS, CHROMA_BINS, CHROMA_SCALE = Bins(-52.0, 8.0, 14), Bins(-2.4, 0.2, 25), 15.0
SLOPE_BINS, MIN_SLOPE = Bins(-0.7, 0.8, 6), 0.5
# Shading and highlights vary the lightness within an object, so it has less weight than chroma.
LIGHTNESS_WEIGHT, TEXTURE_WEIGHT = 0.6, 0.7


@dataclass(frozen=True)
class ImageFeatures:
    backend: Backend
    colors: Array  # (height, width, depth), at full resolution
    valid: Array | None  # (height, width) bool
    is_lab: bool
    cell_size: int  # in pixels
    planes: Array  # (depth, cell rows, cell columns) mean colors, centered and scaled by `gain`
    valid_counts: Array  # (1, cell rows, cell columns) valid pixels in each cell
    gain: float

    def _blur_planes(self, planes: Array, pass_count: int) -> Array:
        for _ in range(pass_count):
            planes = blur_planes(self.backend, planes)
        return planes

    def smooth_planes(self, planes: Array, pass_count: int) -> Array:
        """Blur by normalized convolution, so that the mask's boundary causes no gradient."""
        if self.valid is None:
            return self._blur_planes(planes, pass_count)
        sums = self._blur_planes(planes * self.valid_counts, pass_count)
        return sums / (self._blur_planes(self.valid_counts, pass_count) + 1e-12)

    @cached_property
    def gradient_norms(self) -> Array:
        return compute_gradient_norms(self.backend, self.smooth_planes(self.planes, 2))

    def compute_color_features(self) -> list[tuple[float, FeatureGroup]]:
        """Return (weight, group) pairs. The features of a group share one histogram distance."""
        if not self.is_lab:
            return [(1.0, FeatureGroup(self.planes, LEVEL_BINS))]
        chroma = self.backend.xp.arcsinh(self.planes[1:] / CHROMA_SCALE)
        return [
            (LIGHTNESS_WEIGHT, FeatureGroup(self.planes[:1], LEVEL_BINS)),
            (1.0, FeatureGroup(chroma, CHROMA_BINS)),
        ]

    def compute_texture_features(self) -> FeatureGroup:
        """Return the log magnitudes of four directional derivatives of the first channel."""
        lightness = self.smooth_planes(self.planes[:1], 1)[0]
        return FeatureGroup(compute_log_slopes(self.backend, lightness, MIN_SLOPE), SLOPE_BINS)

    def sample_cell_centers(self, pixels: Array) -> Array:
        """Downsample a (height, width) array to the cell grid, by nearest neighbor."""
        if (size := self.cell_size) > 1:
            for axis, length in enumerate(pixels.shape):
                centers = np.minimum(np.arange(0, length, size) + size // 2, length - 1)
                pixels = pixels.take(self.backend.xp.asarray(centers), axis=axis)
        return pixels

    def upsample_cells(self, cells: Array) -> Array:
        rows, columns = (self.backend.xp.arange(n) // self.cell_size for n in self.colors.shape[:2])
        return cells[rows[:, None], columns]


def extract_features(
    backend: Backend, colors: Array, valid: Array | None, is_lab: bool
) -> ImageFeatures:
    """Downsample `colors` to the cell grid, and normalize their contrast."""
    xp, (height, width, depth) = backend.xp, colors.shape
    cell_size = math.ceil(math.sqrt(height * width / MAX_CELLS))
    planes, valid_counts = downsample_colors(backend, colors, valid, cell_size)
    samples = planes.reshape(depth, -1)
    if valid is not None:
        samples = samples.take(xp.flatnonzero(valid_counts), axis=1)
    variances, minima, maxima = summarize_rows(backend, samples)
    color_std = math.sqrt(variances.sum())
    gain = min(max(MIN_COLOR_STD / color_std, 1.0), MAX_GAIN) if color_std else 1.0
    if gain > 1:  # Ignore isolated outlier pixels, which would shift the rest out of the bins.
        pairs = samples[:, 1:], samples[:, :-1]
        extrema = xp.stack([xp.maximum(*pairs).min(axis=1), xp.minimum(*pairs).max(axis=1)])
        minima, maxima = backend.to_host(extrema)
    midrange = ((minima + maxima) / 2).astype(np.float32)
    if is_lab:  # At gain 1, chroma keeps its neutral point.
        midrange[1:] *= 1 - 1 / gain
    planes -= xp.asarray(midrange)[:, None, None]
    if gain > 1:
        planes *= np.float32(gain)
    return ImageFeatures(
        backend, colors, valid, is_lab, cell_size, planes, valid_counts[None], gain
    )
