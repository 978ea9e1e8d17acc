"""Hubness reduction by PCA.

In noisy high-dimensional data, the rows nearest the mean are neighbors of rows in every cluster
(Radovanović, Nanopoulos and Ivanović 2010). The leading principal components have no such hubs.
"""

import numpy as np

from gpucluster._backends.points import Points
from gpucluster._backends.primitives.duplicates import find_unique_rows
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._linalg.indexing import subsample_rows
from gpucluster._linalg.pca import Projection, fit_randomized_pca

# An antihub is in no other row's neighbor list. Their fraction is 0.01 for images of digits, and
# under 0.2 for isotropic noise in 1,000 dimensions.
MAX_ANTIHUB_FRACTION = 0.25
HUBNESS_SAMPLE_SIZE, HUBNESS_NEIGHBORS = 1500, 15
MIN_AXES, AXES_PER_CLUSTER = 32, 2
# The axes need not converge: they only have to span the dominant directions.
PCA_SAMPLE_SIZE, PCA_ITERATIONS = 20_000, 5


def _has_hubs(points: Points, rng: np.random.Generator) -> bool:
    sample = subsample_rows(points, HUBNESS_SAMPLE_SIZE, rng)
    # Duplicates, such as empty documents, become one node, and so fill no neighbor list.
    sample = sample.subset(find_unique_rows(sample).first_indices)
    neighbors = search_brute_force(sample, sample, min(HUBNESS_NEIGHBORS + 1, sample.n_rows))
    is_neighbor = points.backend.xp.zeros(sample.n_rows, bool)
    is_neighbor[neighbors.indices[:, 1:]] = True
    return float(is_neighbor.mean()) < 1 - MAX_ANTIHUB_FRACTION


def reduce_hubness(points: Points, n_clusters: int, rng: np.random.Generator) -> Projection | None:
    """Return the projection in which to search for neighbors, or None if there are no hubs."""
    axis_count = max(MIN_AXES, AXES_PER_CLUSTER * n_clusters)
    if min(points.values.shape) <= 2 * axis_count or not _has_hubs(points, rng):
        return None
    sample = subsample_rows(points, PCA_SAMPLE_SIZE, rng)
    return fit_randomized_pca(sample, axis_count, PCA_ITERATIONS, rng)
