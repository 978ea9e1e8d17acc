"""The `LloydState` whose assignment step respects size limits."""

from dataclasses import dataclass

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.group_reductions import find_group_argmax
from gpucluster._kmeans.cluster_sums import ClusterSums, find_farthest_rows
from gpucluster._kmeans.constrained.assignment import ConstrainedAssigner
from gpucluster._kmeans.constrained.limits import SizeLimits
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.lloyd_state import IterationResult, summarize_iteration

# The final labels usually take 2 or 3 working sets. Ties can prevent the proof of optimality.
MAX_FINAL_ROUNDS = 20


@dataclass(frozen=True)
class ConstrainedResult(KMeansResult):
    """Its `labels` and `distances` are those of each row's assigned center, not its nearest."""

    prices: np.ndarray


@dataclass(frozen=True)
class ConstrainedDataset:
    """A `LloydSource`. `prices` are a warm start, such as those of a fit to a sample."""

    dataset: WeightedDataset
    limits: SizeLimits
    prices: np.ndarray
    final_rounds: int = MAX_FINAL_ROUNDS

    def make_lloyd_state(self, k: int) -> "ConstrainedLloydState":
        return ConstrainedLloydState(self, k)


class ConstrainedLloydState(ClusterSums):
    _assigner: ConstrainedAssigner  # from the first iteration on

    def __init__(self, source: ConstrainedDataset, k: int) -> None:
        super().__init__(source.dataset, k)
        self._source, self._is_started = source, False

    @property
    def total_weight(self) -> float:
        return self.dataset.total_weight

    def compute_inertia(self, centers: Array) -> float:
        return KMeansResult.from_labels(self.dataset, centers, self.labels).inertia

    def run_iteration(self, centers: Array, max_shift: float, max_fused: int) -> IterationResult:
        if not self._is_started:
            source, self._is_started = self._source, True
            self._assigner = ConstrainedAssigner(
                self.dataset, source.limits, centers, source.prices
            )
        changed_count = 0
        if not self._assigner.is_stale:
            iteration = self._reassign_rows(centers, 0)
            # Convergence is decided on a new working set, for which all rows were examined.
            if iteration.center_shift > max_shift:
                return iteration
            changed_count = iteration.changed_count
        self._assigner.select_working_set(centers)
        return self._reassign_rows(centers, changed_count)

    def _reassign_rows(self, centers: Array, changed_count: int) -> IterationResult:
        self._assigner.solve_working_set(centers)
        count = self.update_labels(self._assigner.labels) + changed_count
        return summarize_iteration(
            self.dataset.backend, centers, self.compute_means(centers), count
        )

    def relocate_empty_clusters(self, centers: Array, weights: Array) -> Array | int:
        """Such a cluster has only rows of zero weight. Swap one of them with a farthest row."""
        backend, xp, labels = self.dataset.backend, self.dataset.xp, self.labels
        members = find_group_argmax(backend, labels, xp.zeros(len(labels)), len(centers))
        members = members[weights == 0]
        rows, _ = find_farthest_rows(self.dataset, centers, labels, len(members))
        # Under the cosine metric, rows that cancel also give a weight of zero.
        rows = rows[weights[labels[rows]] > 0]
        self._assigner.swap_labels(rows, members[: len(rows)])
        return self.update_labels(self._assigner.labels)

    def finalize(self, centers: Array, n_iter: int) -> ConstrainedResult:
        assigner = self._assigner
        for _ in range(self._source.final_rounds):
            if not assigner.is_stale:
                assigner.solve_working_set(centers, is_exact=True)
            assigner.select_working_set(centers)
            if assigner.solve_working_set(centers, is_exact=True):
                break
        result = KMeansResult.from_labels(self.dataset, centers, assigner.labels, n_iter)
        return ConstrainedResult(**vars(result), prices=assigner.prices)
