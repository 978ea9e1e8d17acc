"""The steps of a round of region merging. These run on the host backend only."""

from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Backend
from gpucluster._backends.primitives.dispatch import primitive

# Square roots of normalized histograms are rounded to multiples of 1 / ROOT_SCALE. The sum of their
# squared differences is then an integer under 2**24, which float32 adds exactly in any order.
ROOT_SCALE = 4000
# Likewise, mean feature vectors, which lie in the unit ball, are rounded to multiples of
# 1 / MEAN_SCALE. Their sums over a total size of 1 are stored in multiples of 1 / SUM_SCALE.
MEAN_SCALE, SUM_SCALE = 1000, 2**23


class RegionGraph(NamedTuple):
    """Sizes, histograms and borders add up when regions merge."""

    sizes: np.ndarray  # float64
    # (regions, columns) float32 integers under 2**24: the bins, then any sums of feature vectors
    histograms: np.ndarray
    first: np.ndarray  # int64. The edges are sorted, and have first < second.
    second: np.ndarray
    borders: np.ndarray  # (quantities, edges) float64


@primitive(work=lambda host, graph, _: len(graph.first) * graph.histograms.shape[1])
def compute_hellinger_distances(
    host: Backend, graph: RegionGraph, group_starts: np.ndarray
) -> np.ndarray:
    """Return the (groups, edges) float64 distances between the histograms of adjacent regions.

    Group g has the bins `group_starts[g] : group_starts[g + 1]`, and is normalized by itself.
    """
    membership = np.eye(len(group_starts) - 1, dtype=np.float32).repeat(np.diff(group_starts), 0)
    counts = graph.histograms[:, : group_starts[-1]]
    roots = (0.5 * ROOT_SCALE**2 / np.maximum(counts.dot(membership), 1)).dot(membership.T)
    roots *= counts
    np.rint(np.sqrt(roots, out=roots), out=roots)
    differences = roots.take(graph.first, axis=0)
    differences -= roots.take(graph.second, axis=0)
    differences *= differences
    return np.sqrt(differences.dot(membership).T.astype(np.float64, order="C")) / ROOT_SCALE


@primitive(work=lambda host, graph, _: len(graph.first) * graph.histograms.shape[1])
def compute_feature_distances(host: Backend, graph: RegionGraph, first_column: int) -> np.ndarray:
    """Return the float64 distance between the mean feature vectors of each edge's regions."""
    scales = (MEAN_SCALE / SUM_SCALE / graph.sizes).astype(np.float32)
    means = np.rint(graph.histograms[:, first_column:] * scales[:, None])
    differences = means.take(graph.first, axis=0)
    differences -= means.take(graph.second, axis=0)
    return np.sqrt(host.compute_squared_norms(differences).astype(np.float64)) / MEAN_SCALE


@primitive(work=lambda host, graph, _: 20 * len(graph.first))
def find_cheapest_edges(host: Backend, graph: RegionGraph, costs: np.ndarray) -> np.ndarray:
    """Return the index of each region's cheapest edge, the lowest among ties, or -1 for none."""
    order = costs.argsort(kind="stable")
    best_ranks, ranks = np.full(len(graph.sizes), len(order)), np.arange(len(order))
    np.minimum.at(best_ranks, graph.first[order], ranks)
    np.minimum.at(best_ranks, graph.second[order], ranks)
    return np.append(order, -1)[best_ranks]


@primitive(work=lambda host, graph, *_: graph.histograms.size + 30 * len(graph.first))
def contract_regions(
    host: Backend, graph: RegionGraph, sources: np.ndarray, targets: np.ndarray
) -> tuple[RegionGraph, np.ndarray]:
    """Merge each of the `sources` into its target, which must not be a source itself.

    Returns the new graph, and the old index of each of its regions, ascending. Sums are taken in
    the order of the old indices.
    """
    indices, is_kept = np.arange(len(graph.sizes)), np.ones(len(graph.sizes), bool)
    indices[sources], is_kept[sources] = targets, False
    indices, kept = (np.cumsum(is_kept) - 1)[indices], np.flatnonzero(is_kept)
    histograms = graph.histograms.take(kept, axis=0)
    # `at` is several times faster along one axis than along two.
    bins = indices[sources, None] * histograms.shape[1] + np.arange(histograms.shape[1])
    np.add.at(histograms.reshape(-1), bins.ravel(), graph.histograms[sources].ravel())
    a, b = indices[graph.first], indices[graph.second]
    external = np.flatnonzero(a != b)
    keys = (np.minimum(a, b) * len(kept) + np.maximum(a, b))[external]
    pairs, pair_indices = np.unique(keys, return_inverse=True)
    borders = np.array(
        [np.bincount(pair_indices, row[external]) for row in graph.borders], np.float64
    )
    first, second = np.divmod(pairs, len(kept))
    return RegionGraph(np.bincount(indices, graph.sizes), histograms, first, second, borders), kept
