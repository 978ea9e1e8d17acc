"""Batches whose problems are groups of rows in any order."""

import numpy as np
import pytest
import scipy.sparse as sp

from gpucluster import KMeans
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.batch.pipeline import fit_problem_batch
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.batch.seeding import seed_batch
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.spherical import make_spherical_dataset


@pytest.mark.parametrize(
    ("metric", "convert"),
    [("euclidean", np.asarray), ("cosine", np.asarray), ("euclidean", sp.csr_matrix)],
)
def test_each_group_gets_the_result_of_kmeans(device, metric, convert):
    backend, rng = device.backend, np.random.default_rng(0)
    X, weights = rng.standard_normal((500, 5), np.float32), rng.random(500)
    groups, counts = rng.choice([0, 2, 3], 500, p=[0.8, 0.1, 0.1]), np.array([6, 0, 1, 3])
    make_dataset = make_spherical_dataset if metric == "cosine" else WeightedDataset
    with backend.activate():
        points = as_points(backend, backend.to_device(convert(X)))
        dataset = make_dataset(points, backend.to_device(weights))
        batch = ProblemBatch.from_groups(dataset, backend.to_device(groups), 4)
        seeds = seed_batch(batch, counts, rng)
        result = fit_problem_batch(batch, counts, 4, 1e-4, rng, seeds, use_momentum=False)
        assigned = batch.assign_labels(result.centers, result.center_offsets)
        seeds, centers, labels, assigned, inertia = map(
            backend.to_host, (seeds, result.centers, result.labels, assigned, result.inertia)
        )
    np.testing.assert_array_equal(assigned, labels)
    for group in (0, 2, 3):
        rows, (start, stop) = groups == group, result.center_offsets[group : group + 2]
        model = KMeans(
            stop - start, init=seeds[start:stop], max_iter=4, metric=metric, device="cpu"
        )
        model.fit(X[rows], sample_weight=weights[rows])
        np.testing.assert_array_equal(labels[rows] - start, model.labels_)
        np.testing.assert_allclose(centers[start:stop], model.cluster_centers_, atol=1e-6)
        assert dataset.to_public_inertia(inertia[group]) == pytest.approx(model.inertia_)
