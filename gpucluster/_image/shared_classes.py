"""Clustering of the regions of many images into shared classes, on the host.

The spectral method is a linear Laplacian eigenmap, or locality preserving projection (He and
Niyogi, 2003), of a neighbor graph of the regions that prefers edges between images. It suppresses
what distinguishes one scene or instance from another, and applies to new images.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.linalg

from gpucluster._backends.base import Backend
from gpucluster._backends.primitives.csr import assemble_from_lists
from gpucluster._backends.primitives.distances import compute_distance_matrix
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._image.config import SegmentationMethod
from gpucluster._image.descriptors import Descriptors, ImageDescriptors
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.initialize import initialize_centers
from gpucluster._kmeans.init.ward_merge import WeightedCentroids
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._kmeans.spherical import normalize_rows
from gpucluster._linalg.pca import compute_principal_axes, fit_randomized_pca

# A fit keeps this many regions, or SAMPLES_PER_CLASS for each class if that is more. The graph
# joins QUERY_COUNT of them to a sample of CANDIDATE_COUNT.
SAMPLE_SIZE, SAMPLES_PER_CLASS, QUERY_COUNT, CANDIDATE_COUNT = 20_000, 50, 1024, 4096
# The eigenproblem is solved in a principal subspace, and gives AXES_PER_CLASS axes for each class.
MIN_SUBSPACE_SIZE, AXES_PER_CLASS, MAX_EXACT_PCA_FEATURES, PCA_ITERATIONS = 64, 2, 512, 4
# With fewer regions, a class can be a single one. All its edges then lead to other classes, and the
# projection would suppress what distinguishes it.
MIN_GRAPH_SIZE = 64
# The neighbor count, as a fraction of the mean class size. The ridge is relative to the mean
# eigenvalue of the neighbors' scatter.
NEIGHBOR_FRACTION, RIDGE, MIN_RIDGE = 0.44, 0.5, 1e-9
# A squared distance within an image counts this many times in the search for neighbors. Excluding
# those would leave unrelated images with only the positional encoding in common.
SAME_IMAGE_FACTOR = 3.0
# Edges have Gaussian weights, with this multiple of the median squared length as their bandwidth.
# A class with few regions thus keeps its distance from its neighbors of other classes.
BANDWIDTH = 2.5
# Projections of features are scaled to unit length together with the constant eigenvector (Ng,
# Jordan and Weiss, 2001), at this ratio to their RMS norm. Without it, a class that is near the
# mean, as a dominant one is, would be scattered over the sphere.
BIAS_RATIO = 0.5
# K-Means would split large classes, so it only finds subclusters, which are then merged. The merge
# cost has this power of Ward's size factor.
SUBCLUSTERS_PER_CLASS, SIZE_EXPONENT = 4, 0.25
# A region is labeled by its own descriptor, and with this weight by its parent's.
PARENT_WEIGHT = 0.5


class RegionRows(NamedTuple):
    vectors: np.ndarray
    weights: np.ndarray
    image_indices: np.ndarray
    keys: np.ndarray  # uniform random numbers


class RegionSample:
    """A uniform sample of the regions of a stream of images, in bounded memory."""

    def __init__(self, class_count: int, rng: np.random.Generator) -> None:
        self._capacity = max(SAMPLE_SIZE, SAMPLES_PER_CLASS * class_count)
        self._rng = rng
        self._blocks: list[RegionRows] = []
        self._pending_count = self.image_count = 0

    def add_image(self, descriptors: Descriptors) -> None:
        vectors, sizes = descriptors
        indices, keys = np.full(len(sizes), self.image_count), self._rng.random(len(sizes))
        # The square root is a compromise between counting regions and counting pixels.
        self._blocks.append(RegionRows(vectors, np.sqrt(sizes), indices, keys))
        self.image_count += 1
        self._pending_count += len(sizes)
        if self._pending_count > self._capacity:
            self.collect_rows()

    def collect_rows(self) -> RegionRows:
        """Discard all but the rows with the lowest keys, and return those in ascending order."""
        rows = RegionRows(*map(np.concatenate, zip(*self._blocks, strict=True)))
        kept = rows.keys.argsort(kind="stable")[: self._capacity]
        self._blocks, self._pending_count = [RegionRows(*(array[kept] for array in rows))], 0
        return self._blocks[0]


@dataclass(frozen=True)
class ClassModel:
    """Labels a descriptor with the center that is nearest to its affine projection."""

    mean: np.ndarray  # (d,)
    axes: np.ndarray | None  # (d, components); None is the identity
    centers: np.ndarray  # (classes, components), with one more column for `bias`
    # If not None, this constant is appended to each projection, which is then normalized.
    bias: float | None

    def embed_vectors(self, host: Backend, vectors: np.ndarray) -> np.ndarray:
        rows = vectors - self.mean if self.axes is None else (vectors - self.mean) @ self.axes
        if self.bias is None:
            return rows
        return normalize_rows(host, np.pad(rows, [(0, 0), (0, 1)], constant_values=self.bias))

    def label_regions(self, host: Backend, descriptors: ImageDescriptors) -> np.ndarray:
        rows = self.embed_vectors(host, descriptors.regions.vectors)
        if descriptors.parents is not descriptors.regions:
            parents = self.embed_vectors(host, descriptors.parents.vectors)
            rows += PARENT_WEIGHT * parents[descriptors.parent_indices]
        return WeightedDataset(as_points(host, rows)).assign_labels(self.centers)


def fit_class_model(
    host: Backend, rows: RegionRows, class_count: int, method: SegmentationMethod,
    is_spherical: bool, rng: np.random.Generator,
) -> ClassModel:  # fmt: skip
    """Return at most `class_count` classes, by descending area. `rows` are in random order."""
    vectors, weights = rows.vectors.astype(np.float64), rows.weights
    mean, axes, cluster_count = weights @ vectors / weights.sum(), None, class_count
    if method == "spectral":
        cluster_count *= SUBCLUSTERS_PER_CLASS
        if len(vectors) >= MIN_GRAPH_SIZE:
            axes = _fit_projection(host, rows._replace(vectors=vectors - mean), class_count, rng)
    model = ClassModel(mean, axes, np.empty(0), None)
    if is_spherical:
        squared_norms = host.compute_squared_norms(model.embed_vectors(host, vectors))
        bias = BIAS_RATIO * float(np.average(squared_norms, weights=weights)) ** 0.5
        model = replace(model, bias=bias or 1.0)
    dataset = WeightedDataset(as_points(host, model.embed_vectors(host, vectors)), weights)
    centers = initialize_centers(dataset, min(cluster_count, len(vectors)), 1, rng)
    clusters = WeightedCentroids.from_result(dataset, run_lloyd(dataset, centers))
    clusters = clusters.take(np.flatnonzero(clusters.weights))
    centers = _merge_subclusters(host, clusters, class_count, is_spherical)
    areas = np.bincount(dataset.assign_labels(centers), weights**2)
    return replace(model, centers=centers[np.argsort(-areas, kind="stable")[: (areas > 0).sum()]])


def _fit_projection(
    host: Backend, rows: RegionRows, class_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the axes with the highest ratio of total to neighbor scatter, for centered rows."""
    axis_count = AXES_PER_CLASS * class_count
    basis = _fit_subspace(host, rows, max(MIN_SUBSPACE_SIZE, 2 * axis_count), rng)
    scores = rows.vectors @ basis
    total_scatter = (scores.T * rows.weights) @ scores
    neighbor_scatter = _compute_neighbor_scatter(host, rows._replace(vectors=scores), class_count)
    ridge = RIDGE * neighbor_scatter.diagonal().mean()
    if ridge <= MIN_RIDGE * total_scatter.trace():  # Neighbors are duplicates.
        return basis[:, :axis_count]
    metric = neighbor_scatter / ridge + np.eye(len(neighbor_scatter))
    return basis @ scipy.linalg.eigh(total_scatter, metric)[1][:, ::-1][:, :axis_count]


def _fit_subspace(
    host: Backend, rows: RegionRows, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the weighted principal axes of centered rows."""
    scaled = rows.vectors * np.sqrt(rows.weights)[:, None]
    if scaled.shape[1] <= max(MAX_EXACT_PCA_FEATURES, size):
        return compute_principal_axes(scaled.T @ scaled, size)
    basis = fit_randomized_pca(as_points(host, scaled), size, PCA_ITERATIONS, rng).axes
    scaled = scaled @ basis
    return basis @ compute_principal_axes(scaled.T @ scaled, size)


def _compute_neighbor_scatter(host: Backend, rows: RegionRows, class_count: int) -> np.ndarray:
    """Return X' L X, for the Laplacian L of the graph from the first rows to their neighbors."""
    vectors, image_indices = rows.vectors[:CANDIDATE_COUNT], rows.image_indices[:CANDIDATE_COUNT]
    neighbor_count = max(round(NEIGHBOR_FRACTION * len(vectors) / class_count), 1)

    query_count = min(len(vectors), QUERY_COUNT)

    def find_neighbors(tile: slice) -> tuple[np.ndarray, np.ndarray]:
        distances = compute_distance_matrix(as_points(host, vectors[tile]), vectors)
        ranks = distances * np.where(
            image_indices[tile, None] == image_indices, SAME_IMAGE_FACTOR, 1
        )
        ranks[np.arange(len(ranks)), np.arange(len(vectors))[tile]] = np.inf
        indices = np.argpartition(ranks, neighbor_count - 1, axis=1)[:, :neighbor_count]
        return indices, np.take_along_axis(distances, indices, axis=1)

    tiles = host.map_tiles(find_neighbors, query_count, len(vectors))
    neighbors, distances = map(np.concatenate, zip(*tiles, strict=True))
    bandwidth = BANDWIDTH * np.median(distances) or np.finfo(np.float64).tiny
    weights = np.exp(-distances.clip(max=100 * bandwidth) / bandwidth)
    weights *= rows.weights[:query_count, None]
    graph = assemble_from_lists(host, weights, neighbors, len(vectors))
    degrees = np.bincount(neighbors.ravel(), weights.ravel(), len(vectors))
    degrees[:query_count] += weights.sum(axis=1)
    products = vectors[:query_count].T @ (graph @ vectors)
    return (vectors.T * degrees) @ vectors - products - products.T


def _merge_subclusters(
    host: Backend, clusters: WeightedCentroids, class_count: int, is_spherical: bool
) -> np.ndarray:
    """Return the centers that remain after merging the cheapest pair, one at a time."""
    count, weights = len(clusters.weights), clusters.weights
    centers = normalize_rows(host, clusters.centers) if is_spherical else clusters.centers.copy()
    is_active = np.ones(count, bool)
    partners, min_costs = np.zeros(count, np.int64), np.full(count, np.inf)

    def update_partner(index: int) -> None:
        costs = host.compute_squared_norms(centers - centers[index])
        costs *= (1 / weights + 1 / weights[index]) ** -SIZE_EXPONENT
        costs[index] = costs[~is_active] = np.inf
        partners[index], min_costs[index] = costs.argmin(), costs.min()

    # The later-updated member of the cheapest pair always knows that pair.
    stale = np.arange(count)
    for _ in range(count - class_count):
        for index in stale.tolist():
            update_partner(index)
        kept = min_costs.argmin(keepdims=True)
        removed = partners[kept]
        merged = clusters.take(kept).combine(clusters.take(removed))
        clusters.put(kept, *merged)
        centers[kept] = normalize_rows(host, merged.centers) if is_spherical else merged.centers
        is_active[removed], min_costs[removed] = False, np.inf
        stale = np.flatnonzero(is_active & ((partners == kept) | (partners == removed)))
    return centers[is_active]
