"""K-Means on the features, where its linear boundaries are better than the graph's cut."""

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._kmeans.cluster_sums import compute_centroids
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._linalg.csr import replace_values, select_rows
from gpucluster._metrics.graph_cuts import measure_cuts
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.valleys import find_separated_centers

# Overfitting lowers the unweighted cut by up to this factor. Where the clusters' conductance
# exceeds the second value, as for short texts, many edges are noise, and the excess is added.
MAX_CUT_RATIO, NOISY_CONDUCTANCE = 1.05, 0.25
# It lowers the weighted cut by up to about 30. A far higher ratio means that the boundary crosses
# a dense region, which background noise can hide from the unweighted cut.
MAX_WEIGHTED_CUT_RATIO = 100
# One small, sparse cluster can dominate the normalized cut, and so hide that all other boundaries
# got worse. The count of cut edges, which it cannot dominate, may grow by this factor.
MAX_CUT_EDGE_RATIO = 1.25
CUT_SAMPLE_SIZE = 2**20  # edges
MAX_ITERATIONS = 100


def refine_with_kmeans(
    graph: Graph, labels: Array, k: int, min_size: int | None, rng: np.random.Generator
) -> KMeansResult | None:
    """Return the K-Means result that should replace `labels`, or None."""
    assert graph.points is not None
    if k == 1:
        return None
    dataset = WeightedDataset(graph.points, graph.counts)
    # Deep valleys around all K-Means clusters outweigh any smaller gaps that the graph has.
    if (centers := find_separated_centers(graph, k, min_size, rng)) is not None:
        return run_lloyd(dataset, centers, MAX_ITERATIONS)
    return linearize_boundaries(graph, dataset, labels, k)


def linearize_boundaries(
    graph: Graph, dataset: WeightedDataset, labels: Array, k: int
) -> KMeansResult | None:
    """Run Lloyd from the clusters' means. Return None if the normalized cut grows too much.

    Between overlapping round clusters the minimum cut overfits the noise, and the bisector of their
    means is the better boundary. Between other shapes the bisector cuts many edges.
    """
    backend, xp, weighted = dataset.backend, dataset.xp, graph.affinity
    if (stride := weighted.nnz // CUT_SAMPLE_SIZE + 1) > 1:
        weighted = select_rows(backend, weighted, xp.arange(0, graph.n_nodes, stride))
    # The unweighted cut is less biased: long edges had little influence on `labels`.
    unweighted = replace_values(backend, weighted, xp.ones(weighted.nnz))
    before = measure_cuts(backend, unweighted, labels[::stride], labels, k)
    if len(before.volumes) < k or not before.cuts.any():  # a zero cut cannot overfit
        return None
    excess = max(before.normalized_cut / k - NOISY_CONDUCTANCE, 0)
    max_cut = (MAX_CUT_RATIO + excess) * before.normalized_cut
    means, best = compute_centroids(dataset, labels, k).centers, None
    for max_iter in (0, MAX_ITERATIONS):  # 0 only labels each row by its nearest mean
        result = run_lloyd(dataset, means, max_iter)
        after = measure_cuts(backend, unweighted, result.labels[::stride], result.labels, k)
        # A center that converges to a few outliers also has a low cut.
        has_shrunk = len(after.volumes) < k or after.volumes.min() < before.volumes.min() / 2
        has_more_cut_edges = after.cuts.sum() > (MAX_CUT_EDGE_RATIO + excess) * before.cuts.sum()
        if after.normalized_cut > max_cut or has_more_cut_edges or has_shrunk:
            break
        best = result
    if best is None:
        return None
    before, after = (
        measure_cuts(backend, weighted, side[::stride], side, k) for side in (labels, best.labels)
    )
    return None if after.normalized_cut > MAX_WEIGHTED_CUT_RATIO * before.normalized_cut else best
