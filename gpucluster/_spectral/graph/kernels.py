"""The choice between the two approximations of an RBF kernel that does not fit in memory."""

import numpy as np

from gpucluster._backends.points import Points
from gpucluster._backends.primitives.neighbors import search_brute_force

# The entries of a row that a truncated kernel keeps, with the diagonal.
TRUNCATED_ROW_ENTRIES = 32
# Below this effective number of neighbors, a graph of landmarks falls into small components.
MIN_EFFECTIVE_NEIGHBORS = 6
WIDTH_SAMPLE_SIZE = 256


def is_rbf_local(landmarks: Points, gamma: float) -> bool:
    """Return whether a few neighbors have most of a typical landmark's kernel weight.

    The effective number of neighbors is the participation ratio, sum(w)**2 / sum(w**2).
    """
    if (n := landmarks.n_rows) == 1:
        return False
    sample = landmarks.subset(landmarks.backend.xp.arange(0, n, n // WIDTH_SAMPLE_SIZE + 1))
    neighbors = search_brute_force(sample, landmarks, min(TRUNCATED_ROW_ENTRIES, n))
    distances = landmarks.backend.to_host(neighbors.distances)[:, 1:]
    weights = np.exp(-gamma * (distances - distances[:, :1]))
    effective_counts = weights.sum(axis=1) ** 2 / np.square(weights).sum(axis=1)
    return bool(np.median(effective_counts) < MIN_EFFECTIVE_NEIGHBORS)
