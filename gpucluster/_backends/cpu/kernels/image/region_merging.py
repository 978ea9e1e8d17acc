"""One round of region merging: distances, minimum-cost edges and contraction."""

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.primitives.region_graphs import (
    MEAN_SCALE,
    ROOT_SCALE,
    SUM_SCALE,
    RegionGraph,
)


@jit.kernel
def _compute_distances(
    histograms: Array, first: Array, second: Array, group_starts: Array, roots: Array,
    distances: Array,
) -> None:  # fmt: skip
    """`roots` is a workspace for one group of bins, with rows padded to a multiple of LANES."""
    region_count, bin_count = histograms.shape
    zero, zeros = np.float32(0), simd.splat(np.float32(0))
    for group in range(len(distances)):
        start, width = group_starts[group], group_starts[group + 1] - group_starts[group]
        stride = (width + LANES - 1) // LANES * LANES
        for region in range(region_count):
            sums = zeros
            for column in range(0, width, LANES):
                counts = simd.load_as(histograms, region * bin_count + start + column, zero)
                counts = simd.select((1 << min(width - column, LANES)) - 1, counts, zeros)
                simd.store(roots, region * stride + column, counts)
                sums = sums + counts
            scale = np.float32(0.5 * ROOT_SCALE**2) / max(simd.reduce_sum(sums), np.float32(1))
            for offset in range(region * stride, (region + 1) * stride, LANES):
                simd.store(roots, offset, simd.rint(simd.sqrt(simd.load(roots, offset) * scale)))
        for edge in range(len(first)):
            sums, a, b = zeros, first[edge] * stride, second[edge] * stride
            for column in range(0, width, LANES):
                differences = simd.load(roots, a + column) - simd.load(roots, b + column)
                sums = simd.multiply_add(differences, differences, sums)
            distances[group, edge] = simd.reduce_sum(sums)
        for edge in range(len(first)):
            distances[group, edge] = np.sqrt(distances[group, edge]) / ROOT_SCALE


def compute_hellinger_distances(host: Backend, graph: RegionGraph, group_starts: Array) -> Array:
    roots = np.empty((len(graph.sizes), graph.histograms.shape[1] + LANES), np.float32)
    distances = np.empty((len(group_starts) - 1, len(graph.first)))
    _compute_distances(graph.histograms, graph.first, graph.second, group_starts, roots, distances)
    return distances


@jit.kernel
def _compute_mean_distances(
    sums: Array, first_column: int, scales: Array, first: Array, second: Array, means: Array,
    squares: Array,
) -> None:  # fmt: skip
    """`means` is a workspace whose rows are padded to a multiple of LANES."""
    column_count, stride = sums.shape[1], means.shape[1]
    zero, zeros = np.float32(0), simd.splat(np.float32(0))
    for region in range(len(sums)):
        for column in range(first_column, column_count, LANES):
            values = simd.load_as(sums, region * column_count + column, zero)
            values = simd.select((1 << min(column_count - column, LANES)) - 1, values, zeros)
            offset = region * stride + column - first_column
            simd.store(means, offset, simd.rint(values * scales[region]))
    for edge in range(len(first)):
        totals, a, b = zeros, first[edge] * stride, second[edge] * stride
        for column in range(0, stride, LANES):
            differences = simd.load(means, a + column) - simd.load(means, b + column)
            totals = simd.multiply_add(differences, differences, totals)
        squares[edge] = simd.reduce_sum(totals)


def compute_feature_distances(host: Backend, graph: RegionGraph, first_column: int) -> Array:
    stride = -(-(graph.histograms.shape[1] - first_column) // LANES) * LANES
    means, squares = np.empty((len(graph.sizes), stride), np.float32), np.empty(len(graph.first))
    scales = (MEAN_SCALE / SUM_SCALE / graph.sizes).astype(np.float32)
    _compute_mean_distances(
        graph.histograms, int(first_column), scales, graph.first, graph.second, means, squares
    )
    return np.sqrt(squares) / MEAN_SCALE


@jit.kernel
def _find_min_cost_edges(first: Array, second: Array, costs: Array, edges: Array) -> None:
    for index in range(len(edges)):
        edges[index] = -1
    for edge in range(len(costs)):
        for region in (np.uint64(first[edge]), np.uint64(second[edge])):
            if edges[region] < 0 or costs[edge] < costs[edges[region]]:
                edges[region] = edge


def find_cheapest_edges(host: Backend, graph: RegionGraph, costs: Array) -> Array:
    edges = np.empty(len(graph.sizes), np.int64)
    _find_min_cost_edges(graph.first, graph.second, costs, edges)
    return edges


@jit.kernel
def _contract_nodes(
    old_sizes: Array, old_histograms: Array, sources: Array, targets: Array,
    indices: Array, survivors: Array, sizes: Array, histograms: Array,
) -> None:  # fmt: skip
    """Fill the zeroed `indices` with each old region's new index, and sum the nodes."""
    for source in sources:
        indices[source] = -1
    count = 0
    for region in range(len(indices)):
        if indices[region] == 0:
            indices[region], survivors[count] = count, region
            count += 1
    for merge in range(len(sources)):
        indices[sources[merge]] = indices[targets[merge]]
    for region in range(len(indices)):
        index = np.uint64(indices[region])
        sizes[index] += old_sizes[region]
        for column in range(histograms.shape[1]):
            histograms[index, column] += old_histograms[region, column]


@jit.inline
def _sort_by_key(keys: Array, items: Array, count: int, starts: Array, out: Array) -> None:
    """Counting sort of the first `count` items by `keys[item]`. `starts` is a workspace."""
    for key in range(len(starts)):
        starts[key] = 0
    for position in range(count):
        starts[keys[items[position]] + np.uint32(1)] += 1
    for key in range(1, len(starts)):
        starts[key] += starts[key - 1]
    for position in range(count):
        key = keys[items[position]]
        out[starts[key]] = items[position]
        starts[key] += 1


@jit.kernel
def _contract_edges(
    old_first: Array, old_second: Array, old_borders: Array, indices: Array,
    workspace: Array, starts: Array, endpoints: Array, borders: Array,
) -> int:  # fmt: skip
    """Write the new edges to the first columns of `endpoints` and `borders`. Return their count."""
    min_ends, max_ends, edges, by_max_end = workspace[0], workspace[1], workspace[2], workspace[3]
    external_count = 0
    for edge in range(len(old_first)):
        a, b = indices[np.uint64(old_first[edge])], indices[np.uint64(old_second[edge])]
        min_ends[edge], max_ends[edge], edges[external_count] = min(a, b), max(a, b), edge
        external_count += a != b
    _sort_by_key(max_ends, edges, external_count, starts, by_max_end)
    _sort_by_key(min_ends, by_max_end, external_count, starts, edges)
    last, low, high = -1, -1, -1
    for position in range(external_count):
        edge = edges[position]
        last += (min_ends[edge] != low) | (max_ends[edge] != high)
        low, high = min_ends[edge], max_ends[edge]
        endpoints[0, last], endpoints[1, last] = low, high
        for quantity in range(len(borders)):
            borders[quantity, last] += old_borders[quantity, edge]
    return last + 1


def contract_regions(
    host: Backend, graph: RegionGraph, sources: Array, targets: Array
) -> tuple[RegionGraph, Array]:
    count, old_edge_count = len(graph.sizes) - len(sources), len(graph.first)
    indices, survivors = np.zeros(len(graph.sizes), np.int64), np.empty(count, np.int64)
    sizes, histograms = np.zeros(count), np.zeros((count, graph.histograms.shape[1]), np.float32)
    _contract_nodes(
        graph.sizes, graph.histograms, sources, targets, indices, survivors, sizes, histograms
    )
    workspace, starts = np.empty((4, old_edge_count), np.uint32), np.empty(count + 1, np.uint32)
    endpoints, borders = np.empty((2, old_edge_count), np.int64), np.zeros(graph.borders.shape)
    edge_count = _contract_edges(
        graph.first, graph.second, graph.borders, indices, workspace, starts, endpoints, borders
    )
    first, second = endpoints[0, :edge_count], endpoints[1, :edge_count]
    return RegionGraph(sizes, histograms, first, second, borders[:, :edge_count].copy()), survivors
