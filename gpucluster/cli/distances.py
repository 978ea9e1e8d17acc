"""The column that --distances adds: each row's distance to the center of its cluster."""

from typing import Any

import numpy as np

from gpucluster._backends.base import split_range
from gpucluster._backends.selection import CPU
from gpucluster._io.features import Matrix
from gpucluster._kmeans.cluster_sums import compute_centroids
from gpucluster._kmeans.model import make_dataset
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import enter_device_context

CHUNK_ELEMENTS = 2**20


def compute_center_distances(X: Matrix, labels: np.ndarray, estimator: Any) -> np.ndarray:
    """Return Euclidean distances or 1 - cos. Without `cluster_centers_`, centers are the means."""
    distances, metric = np.empty(len(labels)), estimator.metric
    if not len(labels):
        return distances
    with enter_device_context(CPU.name, X) as context:
        if hasattr(estimator, "cluster_centers_"):
            centers = to_host_array(estimator.cluster_centers_).astype(np.float64)
        else:
            dataset = make_dataset(context, metric, X, None)
            centers = compute_centroids(dataset, labels, int(labels.max()) + 1).centers
        # In chunks, because validation may copy the rows. Preparing the centers is amortized.
        row_size = max(X.size // len(labels), 1)
        for rows in split_range(len(labels), max(CHUNK_ELEMENTS, centers.size) // row_size):
            chunk = make_dataset(context, metric, X[rows], None)
            distances[rows] = chunk.compute_distances(centers, labels[rows].astype(np.int32))
    return np.sqrt(distances) if metric == "euclidean" else distances / 2
