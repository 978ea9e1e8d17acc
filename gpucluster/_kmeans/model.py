"""The dataset for each metric, and the queries that fitted centers answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.spherical import SphericalScale, make_spherical_dataset
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import DeviceContext

type Metric = Literal["euclidean", "cosine"]
type ChunkMetric = Metric | SphericalScale  # the latter is "cosine", at the scale of all chunks
DATASET_FACTORIES: dict[Metric, Callable[..., WeightedDataset]] = {
    "euclidean": WeightedDataset,
    "cosine": make_spherical_dataset,
}


def make_dataset(
    context: DeviceContext, metric: ChunkMetric, X: Any, sample_weight: Any, estimator: Any = None
) -> WeightedDataset:
    """Validate and upload a chunk or a batch, whose values and weights may be all near zero."""
    points = context.validate_points(X, estimator, reset=False)
    weights = context.validate_weights(sample_weight, points, is_complete=False)
    if isinstance(metric, SphericalScale):
        return make_spherical_dataset(points, weights, metric)
    return DATASET_FACTORIES[metric](points, weights)


@dataclass(frozen=True)
class CenterModel:
    """Fitted centers, on any device. Each `matrix` is a result of `context.validate_matrix`."""

    centers: Any
    metric: Metric

    def __reduce__(self) -> tuple[Any, ...]:
        return CenterModel, (to_host_array(self.centers), self.metric)

    def prepare_query(
        self, context: DeviceContext, matrix: Any, sample_weight: Any = None
    ) -> tuple[WeightedDataset, Array]:
        """Return the dataset of `matrix`, and the centers as float64 on the same device."""
        points = context.make_points(matrix, sets_scale=False)
        weights = context.validate_weights(sample_weight, points)
        centers = context.validate_array(self.centers, "cluster_centers_")
        if centers.shape[1:] != (points.n_features,):
            raise ValueError(
                f"X has {points.n_features} features, but cluster_centers_ has shape "
                f"{centers.shape}."
            )
        return DATASET_FACTORIES[self.metric](points, weights), centers

    def predict(self, context: DeviceContext, matrix: Any) -> Array:
        dataset, centers = self.prepare_query(context, matrix)
        return dataset.assign_labels(centers)

    def transform(self, context: DeviceContext, matrix: Any) -> Array:
        dataset, centers = self.prepare_query(context, matrix)
        distances = dataset.compute_distance_matrix(centers, public_units=True)
        dtype = dataset.points.result_dtype
        if distances.dtype != dtype and float(distances.max()) > float(np.finfo(dtype).max):
            raise ValueError(
                f"A distance of {float(distances.max()):.1e} is too large for {dtype}. Pass X as "
                "float64, or drop rows that have a large fill value."
            )
        return distances.astype(dtype, copy=False)
