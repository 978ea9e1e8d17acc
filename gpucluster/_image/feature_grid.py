"""Pooling of a coarse grid of feature vectors, such as patch tokens, over an image's regions."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.dtypes import upcast_bfloat16
from gpucluster._backends.primitives.graphs import spmm
from gpucluster._kmeans.spherical import normalize_rows

# A region's mean is estimated from a regular subsample of about this many of its pixels.
SAMPLES_PER_REGION = 12


@dataclass(frozen=True)
class FeatureGrid:
    """Finite vectors that cover an image, and are compared by their directions."""

    backend: Backend
    values: Array  # (rows, columns, d), of any real dtype
    row_positions: np.ndarray  # the center of each pixel row, in grid rows
    column_positions: np.ndarray

    @classmethod
    def from_values(cls, backend: Backend, values: Array, image_shape: tuple[int, int]) -> Self:
        rows, columns = (
            np.clip((np.arange(length) + 0.5) * (count / length) - 0.5, 0, count - 1)
            for length, count in zip(image_shape, values.shape[:2], strict=True)
        )
        return cls(backend, values, rows, columns)

    def crop_pixels(self, rows: slice, columns: slice) -> Self:
        positions = self.row_positions[rows], self.column_positions[columns]
        return type(self)(self.backend, self.values, *positions)

    def compute_region_means(self, regions: Array, region_count: int) -> Array:
        """Return each region's float64 mean of the bilinearly interpolated unit vectors.

        Interpolation and mean are both linear, so they form one sparse (regions, grid) matrix.
        """
        backend, column_count = self.backend, self.values.shape[1]
        labels, y, x = sample_region_pixels(backend, regions, region_count)
        rows, row_weights = _find_linear_weights(self.row_positions[y])
        columns, column_weights = _find_linear_weights(self.column_positions[x])
        weights = row_weights[:, None] * (column_weights / np.bincount(labels)[labels])
        indices = (rows[:, None] * column_count + columns).ravel()
        is_used = np.bincount(indices) > 0  # A fine grid is only read near the samples.
        entries = weights.ravel(), (np.tile(labels, 4), (np.cumsum(is_used) - 1)[indices])
        matrix = backend.to_device(scipy.sparse.csr_matrix(entries))
        rows, columns = backend.xp.asarray(np.divmod(np.flatnonzero(is_used), column_count))
        vectors = upcast_bfloat16(self.values[rows, columns]).astype(np.float64)
        return spmm(backend, matrix, normalize_rows(backend, vectors))


def sample_region_pixels(
    backend: Backend, regions: Array, region_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the host (regions, rows, columns) of a pixel subsample that meets every region."""
    xp = backend.xp
    stride = max(int(math.sqrt(regions.size / (SAMPLES_PER_REGION * region_count))), 1)
    sampled = backend.to_host(regions[stride // 2 :: stride, stride // 2 :: stride])
    y, x = np.nonzero(sampled >= 0)
    labels, y, x = sampled[y, x], y * stride + stride // 2, x * stride + stride // 2
    missing = np.flatnonzero(np.bincount(labels, minlength=region_count) == 0)
    if len(missing) == 0:
        return labels, y, x
    last_pixels = xp.zeros(region_count + 1, np.int64)  # Masked pixels index the last entry.
    xp.maximum.at(last_pixels, regions.ravel(), xp.arange(regions.size))
    rows, columns = np.divmod(backend.to_host(last_pixels)[missing], regions.shape[1])
    return np.append(labels, missing), np.append(y, rows), np.append(x, columns)


def _find_linear_weights(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2, n) indices on both sides of each position, and their weights."""
    indices = np.array([np.floor(positions), np.ceil(positions)], np.int32)
    fractions = positions - indices[0]
    return indices, np.array([1 - fractions, fractions])
