"""Density valleys between K-Means centers.

A neighbor graph sees only the smallest scale: a 0/1 column cuts it more cheaply than real clusters
do, and sampling noise gives one blob eigengaps. Row counts along the line between two centers see
the scale of the clusters. Position 0 is at one center, and 1 at the other.
"""

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.distances import compute_pair_distances
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.host_offload import run_on_host_if_small
from gpucluster._kmeans.init.initialize import initialize_centers
from gpucluster._kmeans.sampling import sample_by_weight
from gpucluster._spectral.graph.affinity_graph import Graph

SAMPLE_ROWS_PER_CLUSTER, MIN_SAMPLE_SIZE = 100, 1500
# Rows are counted within this distance of a position. Gaussians 5 sigma apart have a ratio of 0.1.
WINDOW_RADIUS, MAX_VALLEY_RATIO = 0.1, 0.25
# A cluster with fewer rows at its center cannot show a valley.
MIN_PEAK_ROWS = 10
# K-Means gives a center to a few distant outliers too. This is a fraction of the mean cluster.
MIN_CLUSTER_FRACTION = 0.04

TEST_SAMPLE_SIZE, TEST_CENTER_COUNTS, TEST_NEIGHBORS = 6000, (2, 3, 4, 8, 16), 3
TEST_WINDOW_RADIUS, TEST_CYLINDER_QUANTILE = 0.2, 0.75
# In standard errors. Without clusters, the largest of the test's 90 scores is about 2.
MIN_VALLEY_SCORE = 3.3


def _sample_rows(graph: Graph, max_size: int, rng: np.random.Generator) -> WeightedDataset:
    assert graph.points is not None
    dataset = WeightedDataset(graph.points, graph.counts)
    return sample_by_weight(dataset, min(max_size, graph.n_rows), rng)


def find_separated_centers(
    graph: Graph, k: int, min_size: int | None, rng: np.random.Generator
) -> Array | None:
    """Return K-Means centers, if each has enough rows, and deep valleys around it."""
    min_fraction = MIN_CLUSTER_FRACTION / k
    if min_size is not None:
        min_fraction = min_size / float(
            graph.n_rows if graph.counts is None else graph.counts.sum()
        )

    def find_centers(sample: WeightedDataset) -> Array:
        centers = initialize_centers(sample, k, 1, rng, fast=True)
        return centers if _are_separated(sample, centers, min_fraction) else centers[:0]

    sample = _sample_rows(graph, max(SAMPLE_ROWS_PER_CLUSTER * k, MIN_SAMPLE_SIZE), rng)
    centers = run_on_host_if_small(find_centers, sample, k)
    return centers if len(centers) else None


def _are_separated(sample: WeightedDataset, centers: Array, min_fraction: float) -> bool:
    backend, k = sample.backend, len(centers)
    center_points = as_points(backend, centers)
    distances, pairs = search_brute_force(sample.points, center_points, 2)
    lengths = compute_pair_distances(center_points, pairs[:, 0], centers, pairs[:, 1])
    lengths, distances, pairs = backend.download_arrays(lengths, distances, pairs)
    positions = 0.5 - (distances[:, 1] - distances[:, 0]) / np.where(lengths, 2 * lengths, np.inf)
    sizes = np.bincount(pairs[:, 0], minlength=k)
    peaks = np.bincount(pairs[abs(positions) < WINDOW_RADIUS, 0], minlength=k)
    if sizes.min() < min_fraction * len(pairs) or peaks.min() < MIN_PEAK_ROWS:
        return False
    midpoint_pairs = np.sort(pairs[positions > 0.5 - WINDOW_RADIUS], axis=1)
    boundaries, valleys = np.unique(midpoint_pairs, axis=0, return_counts=True)
    return bool((valleys < MAX_VALLEY_RATIO * peaks[boundaries].min(axis=1)).all())


def has_density_valley(graph: Graph, rng: np.random.Generator) -> bool:
    """Test the hypothesis of one log-concave density, such as a Gaussian or a uniform one.

    Under it, a convex region along a line has at least the geometric mean of two windows' counts
    in the window halfway between them. The lines come from half of the rows, and the others are
    counted: in many dimensions, K-Means separates even the noise that it was fitted to.
    """
    # Duplicates are not independent draws, and would make sampling noise significant.
    sample = _sample_rows(graph, min(TEST_SAMPLE_SIZE, graph.n_nodes), rng)
    backend, order = sample.backend, sample.xp.asarray(rng.permutation(sample.points.n_rows))
    training, test = map(sample.subset, (order[::2], order[1::2]))
    for k in TEST_CENTER_COUNTS:
        if training.points.n_rows < 2 * k:
            break
        centers = initialize_centers(training, k, 1, rng, fast=True)
        center_points = as_points(backend, centers)
        nearest = search_brute_force(center_points, center_points, min(TEST_NEIGHBORS + 1, k))
        arrays = test.compute_distance_matrix(centers), nearest.distances, nearest.indices
        distances, lengths, neighbors = map(backend.to_host, arrays)
        first, second = np.nonzero(lengths > 0)
        lines = first, neighbors[first, second], lengths[first, second]
        scores = [_score_valley(distances, *line) for line in zip(*lines, strict=True)]
        # One deep valley suffices, and so do many shallow ones.
        if scores and max(*scores, sum(scores) / len(scores) ** 0.5) > MIN_VALLEY_SCORE:
            return True
    return False


def _score_valley(distances: np.ndarray, first: int, second: int, length: float) -> float:
    """Return the midpoint's deficit of rows, given squared `distances` and `length`."""
    is_first, is_second = distances.argmin(axis=1) == np.array([[first], [second]])
    if not (is_first.any() and is_second.any()):
        return 0.0
    positions = 0.5 + (distances[:, first] - distances[:, second]) / (2 * length)
    radii = distances[:, first] / length - positions**2
    # The margin is for rounding errors, which are all of the radius in one dimension.
    is_inside = radii <= np.quantile(radii[is_first | is_second], TEST_CYLINDER_QUANTILE) + 1e-3
    # Other clusters would fill the valley, so rows must be in the midpoint's Voronoi cell too.
    to_others = np.delete(distances, [first, second], axis=1).min(axis=1, initial=np.inf)
    is_inside &= (distances[:, first] + distances[:, second]) / 2 - length / 4 <= to_others
    # The noise in the centers lengthens the line, so the windows follow the rows.
    windows = np.linspace(np.median(positions[is_first]), np.median(positions[is_second]), 3)
    offsets = abs(positions[is_inside] - windows[:, None])
    start, middle, end = (offsets < TEST_WINDOW_RADIUS * np.ptp(windows)).sum(axis=1)
    expected = np.sqrt(start * end)
    return float((expected - middle) / np.sqrt(expected + (start + end) / 4 + 1))
