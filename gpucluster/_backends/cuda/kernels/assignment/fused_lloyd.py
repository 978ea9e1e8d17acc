"""Fused Lloyd iterations, with the stopping test on the device."""

import math
from abc import ABC, abstractmethod
from typing import cast

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.cuda.kernels.assignment.cluster_sums import (
    SOURCE,
    bind_cluster_sums_update,
)
from gpucluster._backends.cuda.launch import WARP_SIZE, Launch
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.assignment import ClusterSumsState, FusedIterationResult

# The host reads the status after this many iterations. Those queued after a stop do nothing.
BATCH_ITERATIONS = 8
STATUS_FIELD_COUNT = 6  # see assignment/run_status.cuh


class DeviceAssigner(ABC):
    """An assigner whose work is a fixed list of launches, none of which synchronizes."""

    def __init__(self, points: Points) -> None:
        self._points = points
        self._backend = cast(CudaBackend, points.backend)
        self._labels = self._backend.xp.empty(points.n_rows, np.int32)
        self._assignment_count = 0
        # The cumulative count of candidate-list overflows, and its host copy if that is current.
        self._overflow_count: Array | None = None
        self._host_overflow_count: int | None = None

    @abstractmethod
    def _plan_assignment(self, centers: Array, status: Array | None) -> list[Launch]:
        """Return the launches that label the rows by the contents of `centers` at run time."""

    def _choose_batch_size(self) -> int:
        """Return how many assignments may be queued before `_adapt` is called again."""
        return BATCH_ITERATIONS

    def _adapt(self, remaining_count: float) -> None:  # noqa: B027
        """Adapt the method to the results so far. `remaining_count` assignments are requested."""

    def __call__(self, centers: Array, /) -> Array:
        self._adapt(math.inf)
        for launch in self._plan_assignment(self._backend.xp.ascontiguousarray(centers), None):
            launch()
        self._assignment_count, self._host_overflow_count = self._assignment_count + 1, None
        return self._labels

    def run_fused_iterations(
        self, state: ClusterSumsState, centers: Array, tolerance: float, max_iterations: int
    ) -> FusedIterationResult:
        return self.run_spherical_iterations(None, 0.0, state, centers, tolerance, max_iterations)

    def run_spherical_iterations(
        self, scaled_centers: Array | None, radius: float, state: ClusterSumsState, centers: Array,
        tolerance: float, max_iterations: int,
    ) -> FusedIterationResult:  # fmt: skip
        """Without `scaled_centers`, the metric is Euclidean."""
        backend, xp, (k, d) = self._backend, self._backend.xp, centers.shape
        means, previous_centers, statistics = centers.copy(), xp.empty((k, d)), xp.empty((2, k))
        status, counters = xp.zeros(STATUS_FIELD_COUNT), xp.zeros(2, np.int32)
        weights, split_constants, previous_labels, sums = state
        kernel = backend.kernels(SOURCE, "update_centers", VALUE=self._points.values.dtype)
        update = [
            bind_cluster_sums_update(
                self._points, weights, split_constants, previous_labels, self._labels, sums,
                counters,
            ),
            kernel.bind(
                WARP_SIZE * k, sums, k, len(split_constants), d, means, previous_centers, radius,
                scaled_centers, statistics, tolerance, counters, self._overflow_count, status,
            ),
        ]  # fmt: skip
        assigned_centers = means if scaled_centers is None else scaled_centers
        stopped, iteration_count = False, 0
        while not stopped and iteration_count < max_iterations:
            self._adapt(max_iterations - iteration_count)
            batch_size = 1 if tolerance == math.inf else self._choose_batch_size()
            iteration = self._plan_assignment(assigned_centers, status) + update
            for launch in iteration * min(batch_size, max_iterations - iteration_count):
                launch()
            del iteration  # frees the temporaries for the next plan
            # The host synchronizes.
            stopped, moved_count, total_count, shift, min_weight, overflows = status.get().tolist()
            self._host_overflow_count = int(overflows)
            self._assignment_count += int(total_count) - iteration_count
            iteration_count = int(total_count)
        return FusedIterationResult(
            previous_centers,
            means,
            statistics,
            int(moved_count),
            iteration_count,
            shift,
            min_weight,
        )
