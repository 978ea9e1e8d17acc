"""Spectral segmentation: normalized-cut eigenvectors as a boundary feature for region merging.

K-Means on the eigenvectors (Shi and Malik, 2000) splits large uniform regions. As in gPb (Arbeláez,
Maire, Fowlkes and Malik, 2011), their differences instead measure the strength of each border.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.region_graphs import RegionGraph
from gpucluster._image.banded_eigensolver import solve_banded_eigenproblem
from gpucluster._image.config import SegmentationConfig
from gpucluster._image.feature_grid import FeatureGrid
from gpucluster._image.features import ImageFeatures
from gpucluster._image.oversegmentation import oversegment_image
from gpucluster._image.region_graph import (
    RegionMetric,
    add_feature_sums,
    append_border_sums,
    build_region_graph,
)
from gpucluster._image.region_merging import Dendrogram, build_dendrogram
from gpucluster._linalg.csr import build_csr_from_edges, symmetrize_csr
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.eigenmap import compute_eigenmap
from gpucluster._spectral.embedding import EigensolverConfig
from gpucluster._spectral.graph.affinity_graph import Graph

EIGENVECTOR_COUNT = 10
# affinity = border length * (exp(-AFFINITY_DECAY * distance / mean distance) + MIN_AFFINITY)
AFFINITY_DECAY, MIN_AFFINITY = 4.0, 1e-4
# An eigenvector is scaled by 1 / sqrt(its eigenvalue + this fraction of the largest).
EIGENVALUE_OFFSET = 0.05
# The eigenproblem of a graph with at most this many nodes is solved on the host.
MAX_HOST_NODES = 5000


class RegionHierarchy(NamedTuple):
    """An oversegmentation, and the dendrogram whose leaves are its regions."""

    regions: Array  # (height, width) on the device, -1 where masked
    sizes: np.ndarray  # the leaves' fractions of the area
    feature_means: np.ndarray | None  # (leaves, d)
    dendrogram: Dendrogram


def segment_spectral(
    features: ImageFeatures, grid: FeatureGrid | None, config: SegmentationConfig,
    rng: np.random.Generator,
) -> Iterator[Array]:  # fmt: skip
    """Yield a label image for each of `config.segment_counts`. Segments are connected and nest."""
    hierarchy = build_hierarchy(features, grid, config, rng)
    for count in config.segment_counts:
        labels = hierarchy.dendrogram.cut_tree(count)
        yield relabel_regions(features.backend, hierarchy.regions, labels)


def relabel_regions(backend: Backend, regions: Array, labels: np.ndarray) -> Array:
    """Return each pixel's int32 `labels[region]`. Masked pixels index the appended -1."""
    return backend.xp.asarray(np.append(labels, -1).astype(np.int32))[regions]


def build_hierarchy(
    features: ImageFeatures, grid: FeatureGrid | None, config: SegmentationConfig,
    rng: np.random.Generator,
) -> RegionHierarchy:  # fmt: skip
    """The eigenproblem uses color and texture alone, since `grid` blurs the borders."""
    backend = features.backend
    region_count, regions = oversegment_image(features, config)
    graph, metric = build_region_graph(features, regions, region_count, config)
    means = None
    if grid is not None:
        means = backend.to_host(grid.compute_region_means(regions, region_count))
    graph = append_border_sums(graph, _compute_spectral_distances(backend, graph, metric, rng))
    if means is not None:
        graph, metric = add_feature_sums(graph, metric, means)
    dendrogram = build_dendrogram(graph, metric, config.position_weight)
    return RegionHierarchy(regions, graph.sizes, means, dendrogram)


def _compute_spectral_distances(
    backend: Backend, graph: RegionGraph, metric: RegionMetric, rng: np.random.Generator
) -> np.ndarray:
    """Return each edge's distance in the spectral embedding, with a length-weighted mean of 1."""
    lengths = graph.borders[0]
    distances = metric.compute_histogram_distances(graph, metric.compute_width_factors(graph))
    if len(distances) == 0 or (mean := float(distances.mean())) == 0:
        return np.zeros(len(distances))
    weights = lengths * (np.exp(-AFFINITY_DECAY / mean * distances) + MIN_AFFINITY)
    values, vectors = _compute_eigenpairs(backend, graph, weights, rng)
    vectors *= (values + (EIGENVALUE_OFFSET * values.max() or 1.0)) ** -0.5
    differences = vectors.take(graph.first, axis=0) - vectors.take(graph.second, axis=0)
    norms = np.sqrt(backend.host.compute_squared_norms(differences))
    return norms / (float(norms @ lengths / lengths.sum()) or 1.0)


def _compute_eigenpairs(
    backend: Backend, graph: RegionGraph, weights: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest nonconstant eigenpairs of the random-walk Laplacian, on the host."""
    n = len(graph.sizes)
    # Self-loops regularize the degrees, so that no eigenvector localizes on one outlier region.
    loops = np.full(n, weights.sum() / n)
    if n <= MAX_HOST_NODES:
        backend = backend.host
        edges = graph.first, graph.second, weights / 2  # Symmetrization halves them below too.
        if pairs := solve_banded_eigenproblem(backend, *edges, loops, EIGENVECTOR_COUNT, rng):
            return pairs
    weights, first, second, loops = map(
        backend.xp.asarray, (weights, graph.first, graph.second, loops)
    )
    affinity = symmetrize_csr(build_csr_from_edges(backend, weights, first, second, n))
    eigenmap = compute_eigenmap(
        backend,
        Graph(affinity, loops=loops),
        EIGENVECTOR_COUNT,
        EigensolverConfig("random_walk"),
        NeighborSearch(rng),
    )
    return eigenmap.values, backend.to_host(eigenmap.vectors)
