"""Agglomerative clustering of a region graph in parallel rounds, on the host."""

from dataclasses import dataclass

import numpy as np

from gpucluster._backends.base import Backend
from gpucluster._backends.primitives.region_graphs import (
    RegionGraph,
    contract_regions,
    find_cheapest_edges,
)
from gpucluster._image.region_graph import RegionMetric

# The merge cost is a product of powers of the histogram distance, the border's mean gradient and
# its mean spectral distance. Each has an offset, so that no single factor can make the cost zero.
HISTOGRAM_OFFSET = 0.02
GRADIENT_EXPONENT, GRADIENT_OFFSET = 0.8, 0.1
SPECTRAL_EXPONENT, SPECTRAL_OFFSET = 0.5, 0.3
# The cost increases with region size, as in Ward's method, and decreases with border length.
SIZE_EXPONENT, LENGTH_EXPONENT = 0.5, 0.2
# A feature grid adds two factors: a power of the mean feature distance across the border, and one
# of the distance between the mean vectors, relative to a typical value. The vectors of small
# regions mix with their neighbors', so the second exponent is lower under MIN_FEATURE_SIZE.
FEATURE_OFFSET, FEATURE_BORDER_EXPONENT = 0.03, 0.5
FEATURE_EXPONENT, TYPICAL_FEATURE_DISTANCE, MIN_FEATURE_SIZE = 2.5, 0.7, 0.01
# With n_segments=None, the dendrogram is cut at this cost.
MAX_MERGE_COST, MAX_MERGE_COST_WITH_FEATURES = 0.86, 0.82
# A round merges reciprocal nearest neighbors. A color ramp, or many small regions on a background,
# has few. To bound the round count, a larger graph then merges this fraction of its regions.
MIN_MERGE_FRACTION, MAX_RECIPROCAL_ONLY_REGIONS = 0.1, 60


@dataclass(frozen=True)
class Dendrogram:
    """Merge i joins the region represented by leaf `sources[i]` to that of leaf `targets[i]`."""

    leaf_count: int
    sources: np.ndarray
    targets: np.ndarray
    costs: np.ndarray  # ascending; each is at least the cost of the merges below it
    max_cost: float  # of the merges that the default cut applies

    def cut_tree(self, region_count: int | None) -> np.ndarray:
        """Return each leaf's region. A disconnected graph can leave more than `region_count`."""
        if region_count is None:
            region_count = self.leaf_count - int(np.searchsorted(self.costs, self.max_cost))
        roots, merges = np.arange(self.leaf_count), slice(max(self.leaf_count - region_count, 0))
        roots[self.sources[merges]] = self.targets[merges]
        for _ in range(self.leaf_count.bit_length()):  # pointer jumping
            roots = roots[roots]
        return np.unique(roots, return_inverse=True)[1].astype(np.int32)


def build_dendrogram(graph: RegionGraph, metric: RegionMetric, size_weight: float) -> Dendrogram:
    """Merge until no edge is left.

    `graph.borders` has the length, and the sums of gradient, spectral and any feature distance.
    """
    leaves = np.arange(len(graph.sizes))  # the representative of each remaining region
    leaf_count, rounds = len(leaves), [(leaves[:0], leaves[:0], np.zeros(0))]
    heights = np.zeros(leaf_count)  # the maximum merge cost within each region
    while len(graph.first):
        costs = _compute_merge_costs(graph, metric, size_weight)
        edges, sources, targets = _select_merges(metric.host, graph, costs)
        source_leaves, target_leaves = leaves[sources], leaves[targets]
        np.maximum.at(heights, target_leaves, np.maximum(costs[edges], heights[source_leaves]))
        rounds.append((source_leaves, target_leaves, heights[target_leaves]))
        graph, remaining = contract_regions(metric.host, graph, sources, targets)
        leaves = leaves[remaining]
    sources, targets, costs = map(np.concatenate, zip(*rounds, strict=True))
    order = costs.argsort(kind="stable")
    max_cost = MAX_MERGE_COST_WITH_FEATURES if metric.feature_gain else MAX_MERGE_COST
    return Dendrogram(leaf_count, sources[order], targets[order], costs[order], max_cost)


def _compute_merge_costs(
    graph: RegionGraph, metric: RegionMetric, size_weight: float
) -> np.ndarray:
    a, b = graph.sizes[graph.first], graph.sizes[graph.second]
    lengths, gradient_sums, spectral_sums = graph.borders[:3]
    width_factors = metric.compute_width_factors(graph)
    costs = (
        (metric.compute_histogram_distances(graph, width_factors) + HISTOGRAM_OFFSET)
        * (gradient_sums / lengths + GRADIENT_OFFSET) ** GRADIENT_EXPONENT
        * (spectral_sums / lengths + SPECTRAL_OFFSET) ** SPECTRAL_EXPONENT
        # The length is relative to the square root of the size.
        * (a * b / (a + b)) ** (SIZE_EXPONENT * size_weight + LENGTH_EXPONENT / 2)
        * lengths**-LENGTH_EXPONENT
        * width_factors
    )
    if metric.feature_gain:
        distances = metric.compute_feature_distances(graph) + FEATURE_OFFSET
        exponents = FEATURE_EXPONENT * np.sqrt(np.minimum(np.minimum(a, b) / MIN_FEATURE_SIZE, 1))
        costs *= (distances / TYPICAL_FEATURE_DISTANCE) ** exponents
        costs *= (graph.borders[3] / lengths + FEATURE_OFFSET) ** FEATURE_BORDER_EXPONENT
    return costs


def _select_merges(
    host: Backend, graph: RegionGraph, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return one round's (edges, smaller regions, larger regions), by ascending cost."""
    region_count, first, second = len(graph.sizes), graph.first, graph.second
    cheapest = find_cheapest_edges(host, graph, costs)
    smaller = np.where(graph.sizes[first] > graph.sizes[second], second, first)
    edges = (cheapest[smaller] == np.arange(len(costs))).nonzero()[0]
    edges = edges[costs[edges].argsort(kind="stable")]
    smaller = smaller[edges]
    larger = first[edges] + second[edges] - smaller
    selected = (cheapest[larger] == edges).nonzero()[0]
    min_count = int(MIN_MERGE_FRACTION * region_count)
    if region_count > MAX_RECIPROCAL_ONLY_REGIONS and len(selected) < min_count:
        # A target must not be a source, so that no chain of merges crosses a weak border.
        is_source = np.zeros(region_count, bool)
        is_source[smaller[:min_count]] = True
        selected = max(selected, (~is_source[larger[:min_count]]).nonzero()[0], key=len)
    return edges[selected], smaller[selected], larger[selected]
