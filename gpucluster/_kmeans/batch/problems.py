"""A dataset that is partitioned into independent problems, and the results of fitting them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.points import ColumnRanges
from gpucluster._backends.primitives.batch import (
    BatchAssigner,
    BatchLayout,
    expand_segment_indices,
    make_batch_assigner,
    sum_segments,
    to_offsets,
)
from gpucluster._backends.primitives.distances import compute_assigned_distances
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.spherical import SphericalDataset


@dataclass(frozen=True)
class ProblemBatch:
    """Problem i has the rows `order[offsets[i]:offsets[i + 1]]` of `dataset`, and may be empty.

    The dataset gives the weights and the metric. Each of its rows is in exactly one problem.
    """

    dataset: WeightedDataset
    offsets: np.ndarray  # (problems + 1,) int64, on the host
    order: Array | None = None  # int32, on the device; None if the rows are sorted by problem

    @classmethod
    def from_groups(cls, dataset: WeightedDataset, groups: Array, group_count: int) -> Self:
        """Make a problem of the rows of each label in `groups`, without copying them."""
        xp = dataset.xp
        sizes = dataset.backend.to_host(xp.bincount(groups, minlength=group_count))
        keys = groups.astype(np.uint16) if group_count <= 2**16 else groups  # for a radix sort
        return cls(dataset, to_offsets(sizes), xp.argsort(keys, kind="stable").astype(np.int32))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def row_problems(self) -> Array:
        """The int32 problem index of each row."""
        problems = expand_segment_indices(self.dataset.backend, self.offsets)
        if self.order is not None:
            problems[self.order] = problems.copy()
        return problems

    def sort_by_problem(self, row_values: Array) -> Array:
        return row_values if self.order is None else row_values[self.order]

    def sum_weighted(self, row_values: Array) -> Array:
        """Return each problem's weighted sum of float64 `row_values`."""
        values = self.sort_by_problem(self.dataset.apply_weights(row_values))
        return sum_segments(self.dataset.backend, values, self.offsets)

    def compute_shifts(self, centers: Array, others: Array) -> Array:
        """Return the squared distance between corresponding rows, summed in the exact order."""
        labels = self.dataset.xp.arange(len(centers), dtype=np.int32)
        points = replace(self.dataset.points, values=centers)
        return compute_assigned_distances(points, others, labels)

    def make_assigner(self, center_offsets: np.ndarray, repeated: bool) -> BatchAssigner:
        dataset, layout = self.dataset, BatchLayout(self.offsets, self.order, center_offsets)
        if not isinstance(dataset, SphericalDataset):
            return make_batch_assigner(dataset.points, layout, repeated)
        largest, smallest = dataset.points.ranges
        ranges = ColumnRanges(np.maximum(largest, dataset.radius), smallest)
        assign = make_batch_assigner(replace(dataset.points, ranges=ranges), layout, repeated)

        def assign_directions(centers: Array, is_active: np.ndarray) -> Array:
            labels = assign(dataset.radius * centers, is_active)
            if not dataset.has_zero_rows:
                return labels
            first_labels = dataset.xp.asarray(center_offsets.astype(np.int32))[self.row_problems]
            return dataset.xp.where(dataset.norms > 0, labels, first_labels)

        return assign_directions

    def assign_labels(self, centers: Array, center_offsets: np.ndarray) -> Array:
        """Return, for each row, the index in `centers` of the nearest center of its own problem.

        Problem i has the float64 `centers[center_offsets[i]:center_offsets[i + 1]]`: at least one,
        unless it is empty. Under the cosine metric, they must have unit norm.
        """
        return self.make_assigner(center_offsets, False)(centers, self.sizes > 0)


class BatchResult(NamedTuple):
    centers: Array  # (total clusters, d) float64
    center_offsets: np.ndarray  # (problems + 1,) on the host: each problem's segment of `centers`
    labels: Array  # (n,) int32 indices into `centers`, in the dataset's row order
    distances: Array  # (n,) squared distance to that center
    inertia: Array  # (problems,) weighted sum of `distances`
    n_iter: np.ndarray  # (problems,) on the host
