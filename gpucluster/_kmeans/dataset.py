"""The input and the result of K-Means."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.points import ColumnRanges, Points
from gpucluster._backends.primitives.assignment import Assigner, make_assigner
from gpucluster._backends.primitives.cluster_sums import (
    compute_cluster_means,
    compute_split_constants,
)
from gpucluster._backends.primitives.distances import (
    compute_assigned_distances,
    compute_distance_matrix,
    compute_pair_distances,
)
from gpucluster._backends.primitives.group_reductions import sum_group_weights
from gpucluster._backends.primitives.ranges import as_points

# In a column this many times the smallest magnitude in the data (fill values, nanosecond
# timestamps), the last bit of a mean can outweigh all other columns.
LARGE_MAGNITUDE_RATIO = 2.0**36
# Relative rounding error of a weighted mean of equal values.
MEAN_ERROR = 2 * np.finfo(np.float64).eps


class ClusterMeans(NamedTuple):
    centers: Array  # (k, d)
    weights: Array  # (k,)
    shifts: Array  # (k,) squared distances from the previous centers


@dataclass
class ScatterCache:
    """The total sum of squares, which `ConvergenceTest` computes once for all Lloyd runs."""

    total: float | None = None


@dataclass(frozen=True)
class WeightedDataset:
    """Rows, optional non-negative float64 weights, and the Euclidean metric.

    Algorithms access the rows through these methods, so that a subclass can change the metric.
    Centers are float64, and distances are squared.
    """

    points: Points
    weights: Array | None = None
    is_deduplicated: bool = field(default=False, kw_only=True)  # weights are duplicate counts
    scatter_cache: ScatterCache = field(default_factory=ScatterCache, init=False, repr=False)
    # Absolute error of `compute_distance_matrix`, in addition to its small relative error.
    distance_error: ClassVar[float] = 0.0

    @property
    def backend(self) -> Backend:
        return self.points.backend

    @property
    def xp(self) -> Any:
        return self.backend.xp

    @property
    def factors(self) -> Array | None:
        """The multiplier of each row in its cluster's sum."""
        return self.weights

    @cached_property
    def factor_ranges(self) -> ColumnRanges | None:
        factors = self.factors
        return None if factors is None else as_points(self.backend, factors[:, None]).ranges

    @cached_property
    def split_constants(self) -> Array:
        """The constants that split each column into limbs for exact summation."""
        ranges, dtype = self.points.ranges, self.points.values.dtype
        constants = compute_split_constants(ranges, dtype, self.points.n_rows, self.factor_ranges)
        return self.xp.asarray(constants)

    @cached_property
    def large_magnitude_columns(self) -> tuple[Array, Array] | None:
        """The indices and maxima of the columns above `LARGE_MAGNITUDE_RATIO`, if any."""
        largest, smallest = self.points.ranges
        columns = np.flatnonzero(largest > LARGE_MAGNITUDE_RATIO * smallest.min())
        if not len(columns):
            return None
        return self.xp.asarray(columns), self.xp.asarray(largest[columns])

    @cached_property
    def total_weight(self) -> float:
        return float(self.points.n_rows if self.weights is None else self.weights.sum())

    def apply_weights(self, row_values: Array) -> Array:
        return row_values if self.weights is None else row_values * self.weights

    def subset(self, rows: Array | slice, weights: Array | None = None) -> "WeightedDataset":
        """Return `rows` with new `weights`."""
        return WeightedDataset(self.points.subset(rows), weights)

    def to_euclidean(self) -> "WeightedDataset":
        """Return a dataset whose Euclidean distances equal this one's. It may be a copy."""
        return self

    def project_centers(self, centers: Array) -> Array:
        """Project `centers` onto the feasible set, such as the unit sphere."""
        return centers

    def take_centers(self, rows: Array) -> Array:
        return self.project_centers(self.points.take(rows))

    def make_assigner(self, k: int, repeated: bool) -> Assigner:
        return make_assigner(self.points, k, repeated)

    def assign_labels(self, centers: Array) -> Array:
        return self.make_assigner(len(centers), False)(centers)

    def compute_cluster_weights(self, labels: Array, k: int) -> Array:
        return sum_group_weights(self.backend, labels, self.weights, k)

    def compute_distances(self, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        """Return the exact distance from each row, or each of `rows`, to `centers[label]`."""
        if rows is None:
            return compute_assigned_distances(self.points, centers, labels)
        return compute_pair_distances(self.points, rows, centers, labels)

    def compute_distance_matrix(self, centers: Array, public_units: bool = False) -> Array:
        """Return approximate (n, k) distances; with `public_units`, those of `transform`."""
        squared, magnitude = not public_units, float(abs(centers).max())
        return compute_distance_matrix(self.points, centers, squared=squared, magnitude=magnitude)

    def compute_means(self, sums: Array, centers: Array) -> ClusterMeans:
        """Return the optimal centers for `sums`. An empty cluster keeps its row of `centers`."""
        means, (weights, shifts) = compute_cluster_means(self.backend, sums, centers)
        if self.large_magnitude_columns is None:
            return ClusterMeans(means, weights, shifts)
        # Rows that agree in a large-magnitude column need exactly that value as their mean. Snap
        # to the previous center or to the column's extremum if it is within rounding error.
        xp, (columns, maxima) = self.xp, self.large_magnitude_columns
        values = means[:, columns]
        for exact in (centers[:, columns], xp.copysign(maxima, values)):
            values = xp.where(abs(values - exact) <= MEAN_ERROR * abs(exact), exact, values)
        means[:, columns] = values
        return ClusterMeans(means, weights, self.backend.compute_squared_norms(means - centers))

    def compute_between_scatter(self, means: ClusterMeans) -> Array:
        """Return the between-cluster sum of squares. Its sum with the inertia is constant."""
        # Subtracting the heaviest center first removes a common offset without rounding.
        offsets = means.centers - means.centers[means.weights.argmax()]
        offsets -= (means.weights / means.weights.sum()) @ offsets
        return means.weights @ self.backend.compute_squared_norms(offsets)

    def to_public_inertia(self, inertia: float) -> float:
        """Convert a weighted sum of `compute_distances` to the unit of `inertia_`."""
        return inertia


@dataclass(frozen=True)
class KMeansResult:
    centers: Array  # (k, d) float64
    labels: Array  # (n,) index of the nearest center
    distances: Array  # (n,) squared distance to that center
    total_distance: Array | float  # weighted; it stays on the device until `inertia` is read
    n_iter: int

    @cached_property
    def inertia(self) -> float:
        return float(self.total_distance)

    @staticmethod
    def from_labels(
        dataset: WeightedDataset, centers: Array, labels: Array, n_iter: int = 0
    ) -> "KMeansResult":
        distances = dataset.compute_distances(centers, labels)
        total_distance = dataset.apply_weights(distances).sum()
        return KMeansResult(centers, labels, distances, total_distance, n_iter)

    @staticmethod
    def from_centers(dataset: WeightedDataset, centers: Array) -> "KMeansResult":
        return KMeansResult.from_labels(dataset, centers, dataset.assign_labels(centers))
