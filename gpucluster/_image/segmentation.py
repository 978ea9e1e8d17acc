"""The steps shared by both segmentation methods: cropping, feature extraction and padding."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._image.color import ColorSpace, convert_colors
from gpucluster._image.config import SegmentationConfig
from gpucluster._image.feature_grid import FeatureGrid
from gpucluster._image.features import ImageFeatures, extract_features
from gpucluster._image.image import Image
from gpucluster._image.kmeans_segmentation import segment_kmeans
from gpucluster._image.spectral_segmentation import segment_spectral

METHODS = {"spectral": segment_spectral, "kmeans": segment_kmeans}


class CroppedImage(NamedTuple):
    """The features of an image within the bounding box of its valid pixels."""

    features: ImageFeatures
    grid: FeatureGrid | None
    box: tuple[slice, ...]
    full_shape: tuple[int, int]

    def pad_labels(self, labels: Array) -> Array:
        if labels.shape != self.full_shape:
            labels, cropped = self.features.backend.xp.full(self.full_shape, -1, np.int32), labels
            labels[self.box] = cropped
        return labels


def segment_image(
    image: Image, grid: FeatureGrid | None, config: SegmentationConfig, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield an int32 label image, with -1 where masked, for each of `config.segment_counts`."""
    cropped = crop_image(image, grid, config.color_space)
    results = METHODS[config.method](cropped.features, cropped.grid, config, rng)
    return map(cropped.pad_labels, results)


def crop_image(image: Image, grid: FeatureGrid | None, color_space: ColorSpace) -> CroppedImage:
    box = rows, columns = _find_bounding_box(image)
    colors = convert_colors(image, color_space, rows)[:, columns]
    valid = None if image.valid is None else image.valid[box]
    is_lab = color_space == "lab" and image.channel_count == 3
    features = extract_features(image.backend, colors, valid, is_lab)
    return CroppedImage(features, grid and grid.crop_pixels(rows, columns), box, image.shape)


def _find_bounding_box(image: Image) -> tuple[slice, ...]:
    if image.valid is None:
        return slice(None), slice(None)
    occupied = (image.backend.xp.flatnonzero(image.valid.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in occupied)
