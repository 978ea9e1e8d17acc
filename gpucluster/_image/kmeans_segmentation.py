"""Segmentation by K-Means on the color, texture and position of pixels, or a feature grid."""

import math
from collections.abc import Iterator

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._image.config import SegmentationConfig
from gpucluster._image.feature_grid import FeatureGrid
from gpucluster._image.features import ImageFeatures
from gpucluster._image.oversegmentation import compute_denoised_superpixels, oversegment_image
from gpucluster._image.region_graph import MIN_FEATURE_STD
from gpucluster._kmeans.cluster_sums import compute_centroids
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.coreset import sample_coreset
from gpucluster._kmeans.init.initialize import initialize_centers
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._kmeans.model_selection.warm_start import generate_initial_centers
from gpucluster._metrics.silhouette.mean_score import compute_mean_silhouettes

# The range of the texture feature and the image diagonal, in color units at weight 1. Both are
# small, so that they only resolve ambiguous colors.
TEXTURE_RANGE, POSITION_RANGE = 10.0, 10.0
# Texture is the blurred g / (g + TEXTURE_MIDPOINT) of the gradient norm g.
TEXTURE_MIDPOINT, TEXTURE_BLUR_PASSES = 2.0, 12
# An image whose gradient norms are all below this is constant.
MIN_GRADIENT = 1e-3
FIT_SAMPLE_SIZE, SELECTION_SAMPLE_SIZE = 200_000, 5000
MAX_SELECTED_CLUSTERS = 8


def segment_kmeans(
    features: ImageFeatures, grid: FeatureGrid | None, config: SegmentationConfig,
    rng: np.random.Generator,
) -> Iterator[Array]:  # fmt: skip
    """Yield a label image for each of `config.segment_counts`. Segments can be disconnected."""
    xp = features.backend.xp
    valid = slice(None) if features.valid is None else features.valid.ravel()
    if grid is None:
        dataset, superpixels = _build_dataset(features, config, valid)
        is_constant = float(features.gradient_norms.max()) < MIN_GRADIENT
    else:
        dataset, superpixels = _pool_feature_grid(features, grid, config, valid)
        is_constant = (
            float(abs(dataset.points.values - dataset.points.origin).max()) < MIN_FEATURE_STD
        )
    coreset = _subsample_dataset(dataset, FIT_SAMPLE_SIZE, rng)
    seed = rng.integers(2**32)
    for count in config.segment_counts:
        rng = np.random.default_rng(seed)  # Each result is independent of the other counts.
        n_clusters = count or (1 if is_constant else _select_n_clusters(coreset, rng))
        centers = initialize_centers(coreset, min(n_clusters, coreset.points.n_rows), 1, rng)
        centers = run_lloyd(coreset, centers).centers
        labels = dataset.assign_labels(centers)
        # Renumber, since a center can lose all its pixels.
        labels = (xp.cumsum(xp.bincount(labels) > 0, dtype=np.int32) - 1).take(labels)
        label_image = xp.full(features.colors.shape[:2], -1, np.int32)
        label_image.reshape(-1)[valid] = labels if superpixels is None else labels.take(superpixels)
        yield label_image


def _build_dataset(
    features: ImageFeatures, config: SegmentationConfig, valid: Array | slice
) -> tuple[WeightedDataset, Array | None]:
    """Return the valid pixels and None, or the superpixel means and each valid pixel's row."""
    backend, superpixels = features.backend, None
    if isinstance(config.superpixel_count, int):
        count, label_image = compute_denoised_superpixels(features, config.superpixel_count)
        superpixels = label_image.ravel()[valid]
    pixels = WeightedDataset(as_points(backend, _compute_pixel_features(features, config)[valid]))
    if superpixels is None:
        return pixels, None
    means, sizes, _ = compute_centroids(pixels, superpixels, count)
    return WeightedDataset(as_points(backend, means), sizes), superpixels


def _pool_feature_grid(
    features: ImageFeatures, grid: FeatureGrid, config: SegmentationConfig, valid: Array | slice
) -> tuple[WeightedDataset, Array | None]:
    """Return the superpixels' mean feature vectors, and each valid pixel's row."""
    backend, (count, label_image) = features.backend, oversegment_image(features, config)
    superpixels, means = label_image.ravel()[valid], grid.compute_region_means(label_image, count)
    sizes = backend.xp.bincount(superpixels).astype(np.float64)
    return WeightedDataset(as_points(backend, means), sizes), superpixels


def _compute_pixel_features(features: ImageFeatures, config: SegmentationConfig) -> Array:
    """Return a float32 row of (color..., texture, y, x) for each pixel."""
    xp, (height, width, depth) = features.backend.xp, features.colors.shape
    norms = features.gradient_norms[None]
    texture = features.smooth_planes(norms / (norms + TEXTURE_MIDPOINT), TEXTURE_BLUR_PASSES)[0]
    step = config.position_weight * POSITION_RANGE / math.hypot(height, width)
    out = xp.empty((height, width, depth + 3), np.float32)
    color_scale = np.float32(config.color_weight * features.gain)
    xp.multiply(features.colors, color_scale, out=out[..., :depth])
    out[..., -3] = features.upsample_cells(config.texture_weight * TEXTURE_RANGE * texture)
    out[..., -2], out[..., -1] = step * xp.arange(height)[:, None], step * xp.arange(width)
    return out.reshape(-1, depth + 3)


def _subsample_dataset(
    dataset: WeightedDataset, size: int, rng: np.random.Generator
) -> WeightedDataset:
    if dataset.points.n_rows <= size:
        return dataset
    return sample_coreset(dataset, dataset.points.origin[None], size, rng)


def _select_n_clusters(dataset: WeightedDataset, rng: np.random.Generator) -> int:
    """Return the cluster count with the highest mean silhouette."""
    sample = _subsample_dataset(dataset, SELECTION_SAMPLE_SIZE, rng)
    counts = list(range(min(MAX_SELECTED_CLUSTERS, sample.points.n_rows), 1, -1))
    if not counts:
        return 1
    labelings = list(map(sample.assign_labels, generate_initial_centers(sample, counts, 1, rng)))
    return counts[int(compute_mean_silhouettes(sample, labelings, counts, rng).argmax())]
