"""Histogram distances and region merging, on the host."""

import numpy as np
import pytest

from gpucluster._backends.primitives.region_graphs import RegionGraph, compute_hellinger_distances
from gpucluster._image.region_graph import RegionMetric, add_feature_sums
from gpucluster._image.region_merging import build_dendrogram
from tests.support.devices import enter_device
from tests.support.images import make_grid_edges

GROUP_STARTS = np.array([0, 14, 64, 80, 88])
MEANS = np.random.default_rng(1).normal(size=(144, 37))


def make_region_graph(distinct_count):
    """Few distinct regions and borders give tied costs. One histogram is empty."""
    rng, (first, second) = np.random.default_rng(0), make_grid_edges(12)
    histograms = rng.integers(900, size=(distinct_count, 88)).astype(np.float32)
    histograms[0] = 0
    kinds = rng.integers(distinct_count, size=144)
    borders = rng.integers(1, distinct_count, size=(3, len(first))) / 7
    return RegionGraph((1 + kinds) / 9, histograms[kinds], first, second, borders)


def test_hellinger_distances_match_the_definition(host):
    graph = make_region_graph(30)
    distances = compute_hellinger_distances(host, graph, GROUP_STARTS)
    groups = np.hsplit(graph.histograms.astype(float), GROUP_STARTS[1:-1])
    for actual, counts in zip(distances, groups, strict=True):
        roots = np.sqrt(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
        expected = np.linalg.norm(roots[graph.first] - roots[graph.second], axis=1) / np.sqrt(2)
        np.testing.assert_allclose(actual, expected, atol=5e-4)


def add_features(graph, metric):
    return add_feature_sums(graph._replace(sizes=graph.sizes / graph.sizes.sum()), metric, MEANS)


def test_feature_distances_are_in_standard_deviations(host):
    graph, metric = add_features(make_region_graph(9), RegionMetric(host, 1, GROUP_STARTS, None))
    std = np.sqrt(np.cov(MEANS.T, aweights=graph.sizes, ddof=0).trace())
    expected = np.linalg.norm(MEANS[graph.first] - MEANS[graph.second], axis=1) / std
    np.testing.assert_allclose(metric.compute_feature_distances(graph), expected, atol=3e-3)


@pytest.mark.parametrize("distinct_count", [2, 100])
@pytest.mark.parametrize("has_features", [False, True])
def test_merging_is_bitwise_identical_with_and_without_kernels(distinct_count, has_features):
    dendrograms = []
    for name in ("cpu-arrays", "cpu-kernels"):
        with enter_device(name) as device:
            metric = RegionMetric(device.backend, 1.0, GROUP_STARTS, np.array([0.3, 1, 1, 2]))
            graph = make_region_graph(distinct_count)
            if has_features:
                graph, metric = add_features(graph, metric)
            dendrograms.append(vars(build_dendrogram(graph, metric, 1.0)))
    assert len(dendrograms[0]["costs"]) == 143
    np.testing.assert_equal(*dendrograms)
