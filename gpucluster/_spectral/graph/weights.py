"""Edge weights from distances."""

from dataclasses import replace

import numpy as np

from gpucluster._backends.base import Array, split_range
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.distances import compute_distance_matrix, sample_distances
from gpucluster._backends.primitives.graphs import sum_rows
from gpucluster._backends.primitives.neighbors import MAX_CANDIDATE_ELEMENTS
from gpucluster._linalg.csr import symmetrize_neighbors
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.graph.unique_points import UniquePoints

DEFAULT_NEIGHBORS = 15
# An edge as long as its endpoints' local scales has the weight exp(-DECAY_RATE).
DECAY_RATE = 9.0
# Weights stay above exp(-MAX_EXPONENT), so that a distant outlier stays connected.
MAX_EXPONENT = 50.0
# The range of the relative density that scales a node's edges.
DENSITY_RANGE = (1e-6, 1.0)
# The ratio of local to global dimension is at least 1 for samples of a manifold, such as digits,
# and 0.5 to 0.9 for embeddings of image patches or text. Curves have a low ratio too.
MAX_DIMENSION_RATIO, MAX_CURVE_DIMENSION = 0.95, 3.5
DIMENSION_SAMPLE_SIZE = 1024  # rows


def has_correlated_neighbors(unique: UniquePoints) -> bool:
    """Return whether the nearest neighbors are much nearer than the data's dimension explains.

    They then share a source, as the patches of one photo do, and weights that decay with distance
    would cluster by source. In D dimensions the distance to neighbor j grows as j ** (1 / D). This
    compares D from neighbor 1 to k (local) with D from neighbor k to the median row (global).
    """
    points, distances = unique.points, unique.neighbors.distances
    n, k = points.n_rows, distances.shape[1] - 1
    if points.n_features <= MAX_CURVE_DIMENSION / MAX_DIMENSION_RATIO or not 1 < k < n / 4:
        return False
    sample, pair_distances = points.backend.download_arrays(
        distances[:: n // DIMENSION_SAMPLE_SIZE + 1], sample_distances(points)
    )
    squares = np.r_[np.median(sample[:, [1, k]], axis=0), np.median(pair_distances)]
    ranks = [np.log(2), k - 1 / 3, n / 2]  # the median mass within each, for a Poisson process
    with np.errstate(divide="ignore", invalid="ignore"):
        local, overall = 2 * np.diff(np.log(ranks)) / np.diff(np.log(squares))
    return bool(MAX_CURVE_DIMENSION < local < MAX_DIMENSION_RATIO * overall)


def build_self_tuning_graph(unique: UniquePoints) -> Graph:
    """Build a kNN graph with local scaling (Zelnik-Manor and Perona, 2004).

    Unlike in the paper, low-density nodes are downweighted, so that noise cannot bridge clusters.
    """
    backend, xp, counts = unique.points.backend, unique.points.backend.xp, unique.counts
    distances, neighbors = unique.neighbors.distances, unique.neighbors.indices[:, 1:]
    n, k = neighbors.shape
    scales = xp.maximum(xp.sqrt(distances[:, -1]), np.finfo(np.float64).tiny ** 0.5)
    masses = xp.clip(xp.sort(scales)[n // 2] / scales, *DENSITY_RANGE)
    loops = None
    if counts is not None and k:
        # A node's count is capped at its neighbors' largest. Its rows form a small clique, whose
        # weight makes it a cluster only if it is isolated.
        masses *= xp.minimum(counts, counts[neighbors].max(axis=1))
        loops = xp.minimum(counts - 1, k) / k
    is_unweighted = has_correlated_neighbors(unique)
    weights, decay_rate = xp.empty((n, k)), 0.0 if is_unweighted else DECAY_RATE

    def compute_tile(tile: slice) -> None:
        bandwidths = scales[tile, None] * scales.take(neighbors[tile])
        clipped = xp.minimum(distances[tile, 1:], MAX_EXPONENT / DECAY_RATE * bandwidths)
        weights[tile] = xp.exp(-decay_rate * (clipped / bandwidths)) * (
            masses[tile, None] * masses.take(neighbors[tile])
        )

    backend.map_tiles(compute_tile, n, 4 * k)
    affinity = symmetrize_neighbors(backend, weights, neighbors)
    if loops is not None:
        loops *= xp.sort(sum_rows(backend, affinity) / masses**2)[n // 2] * masses**2
    rows = unique.row_of_point, unique.point_of_row
    return Graph(affinity, *rows, counts, loops, unique.points, is_unweighted)


def compute_rbf_kernel(points: Points, others: Points, gamma: float) -> Array:
    """Return the dense matrix exp(-gamma * squared distance)."""
    xp = points.backend.xp
    points = replace(points, values=points.values.astype(np.float64))
    block_slices = split_range(others.n_rows, MAX_CANDIDATE_ELEMENTS // points.n_features)
    blocks = [compute_distance_matrix(points, others.take(rows)) for rows in block_slices]
    kernel = xp.hstack(blocks) if len(blocks) > 1 else blocks[0]

    def exponentiate_tile(tile: slice) -> None:
        xp.exp(-gamma * kernel[tile], out=kernel[tile])

    points.backend.map_tiles(exponentiate_tile, *kernel.shape)
    return kernel
