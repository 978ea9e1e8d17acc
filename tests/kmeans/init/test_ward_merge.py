"""Ward merges of weighted centers."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gpucluster._kmeans.init.ward_merge import WeightedCentroids, merge_ward


@pytest.mark.parametrize("k", [40, 25, 3])
def test_the_cost_of_several_rounds_is_the_increase_in_inertia(device, k):
    rng = np.random.default_rng(0)
    centers, weights = rng.standard_normal((40, 20)), rng.exponential(size=(1, 40))
    centers[:3], weights[0, :3] = 1e12 + centers[:3], 0  # distant empty clusters
    points = device.points(centers)
    clusters = WeightedCentroids(points.values, device.points(weights).values[0])
    merged = merge_ward(points.backend, k, clusters)

    def compute_scatter(centers, weights):
        return weights @ cdist(centers, np.zeros((1, 20)), "sqeuclidean").ravel()

    new_centers, new_weights = map(device.get, merged.clusters)
    assert len(new_centers) == k and new_weights.sum() == pytest.approx(weights.sum())
    expected = compute_scatter(centers, weights[0]) - compute_scatter(new_centers, new_weights)
    assert merged.cost == pytest.approx(expected, rel=1e-9, abs=1e-9)
