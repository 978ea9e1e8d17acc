"""Descriptors of an image's regions, which are comparable from one image to another."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.dtypes import upcast_bfloat16
from gpucluster._backends.primitives.group_reductions import sum_by_group
from gpucluster._image.config import SegmentationConfig
from gpucluster._image.feature_grid import FeatureGrid, sample_region_pixels
from gpucluster._image.image import Image
from gpucluster._image.oversegmentation import oversegment_image
from gpucluster._image.segmentation import CroppedImage, crop_image
from gpucluster._image.spectral_segmentation import (
    RegionHierarchy,
    build_hierarchy,
    relabel_regions,
)
from gpucluster._kmeans.spherical import normalize_rows
from gpucluster._linalg.membership import build_sparse_membership_matrix

CONFIG = SegmentationConfig([None], "spectral", "lab", "auto", 1.0, 1.0, 1.0)
# With a feature grid, classes are fitted to object-sized regions, whose means no longer tell one
# part of an object from another. Smaller regions are labeled.
PARENT_COUNT, REGION_COUNT = 20, 250
# Without one, a superpixel's standard deviation has this weight beside its mean values.
TEXTURE_WEIGHT = 0.5


class Descriptors(NamedTuple):
    """Host arrays, with a row for each region."""

    vectors: np.ndarray
    sizes: np.ndarray  # fractions of the image's valid area


@dataclass(frozen=True)
class ImageDescriptors:
    regions: Descriptors
    parents: Descriptors  # a coarser partition, or `regions` itself
    parent_indices: np.ndarray  # for each region


def describe_image(
    image: Image, grid: FeatureGrid | None, class_count: int
) -> tuple[Array, ImageDescriptors]:
    """Return each pixel's region, -1 where masked, and the descriptors. Uses a fixed seed."""
    cropped = crop_image(image, grid, CONFIG.color_space)
    if grid is None:
        regions, descriptors = _describe_superpixels(image, cropped)
        indices = np.arange(len(descriptors.sizes))
        return cropped.pad_labels(regions), ImageDescriptors(descriptors, descriptors, indices)
    host = image.backend.host
    hierarchy = build_hierarchy(cropped.features, cropped.grid, CONFIG, np.random.default_rng(0))
    fine, coarse = (
        hierarchy.dendrogram.cut_tree(max(count, class_count))
        for count in (REGION_COUNT, PARENT_COUNT)
    )
    parent_indices = np.empty(fine.max() + 1, np.int32)
    parent_indices[fine] = coarse
    levels = (_pool_leaves(host, hierarchy, labels) for labels in (fine, coarse))
    regions = cropped.pad_labels(relabel_regions(image.backend, hierarchy.regions, fine))
    return regions, ImageDescriptors(next(levels), next(levels), parent_indices)


def _pool_leaves(host: Backend, hierarchy: RegionHierarchy, labels: np.ndarray) -> Descriptors:
    """Return the direction of each label's mean feature vector."""
    assert hierarchy.feature_means is not None
    membership = build_sparse_membership_matrix(host, labels, labels.max() + 1, hierarchy.sizes)
    vectors = normalize_rows(host, membership @ hierarchy.feature_means)
    return Descriptors(vectors.astype(np.float32), np.bincount(labels, hierarchy.sizes))


def _describe_superpixels(image: Image, cropped: CroppedImage) -> tuple[Array, Descriptors]:
    """Describe by stored values, since the colors of `cropped` are normalized per image."""
    backend, xp = image.backend, image.backend.xp
    count, regions = oversegment_image(cropped.features, CONFIG)
    samples = np.array(sample_region_pixels(backend, regions, count))
    sizes = np.bincount(samples[0]).astype(np.float64)
    (labels, rows, columns), scales = xp.asarray(samples), xp.asarray(1 / sizes[:, None])
    values = upcast_bfloat16(image.values[cropped.box][rows, columns]).astype(np.float64)
    means = sum_by_group(backend, labels, count, values) * scales
    values -= means[labels]
    squares = backend.compute_squared_norms(values)[:, None]
    deviations = xp.sqrt(sum_by_group(backend, labels, count, squares) * scales)
    vectors = backend.to_host(xp.hstack([means, TEXTURE_WEIGHT * deviations]))
    return regions, Descriptors(vectors, sizes / sizes.sum())
