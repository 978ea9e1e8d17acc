"""The interface between Lloyd's loop and its data, and the implementation for data in memory."""

from typing import NamedTuple, Protocol

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.assignment import SupportsFusedIterations
from gpucluster._kmeans.cluster_sums import ClusterSums
from gpucluster._kmeans.dataset import ClusterMeans, KMeansResult, WeightedDataset


class IterationResult(NamedTuple):
    previous_centers: Array  # to which the rows were assigned
    means: ClusterMeans
    changed_count: int  # rows that changed label
    center_shift: float  # sum of the squared shifts
    min_weight: float
    n_iter: int = 1  # more if earlier iterations were fused with this one


def summarize_iteration(
    backend: Backend, centers: Array, means: ClusterMeans, changed_count: Array | int
) -> IterationResult:
    """Download the scalars of the convergence test, with one host synchronization."""
    count, shift, weight = backend.download_scalars(
        changed_count, means.shifts.sum(), means.weights.min()
    )
    return IterationResult(centers, means, int(count), shift, weight)


class LabeledRows(Protocol):
    """The input of `ConvergenceTest`."""

    @property
    def dataset(self) -> WeightedDataset:
        """Defines the metric, the features and the centers' device. It need not hold the rows."""

    @property
    def total_weight(self) -> float: ...

    def compute_inertia(self, centers: Array) -> Array | float:
        """Return the inertia of `centers` under the current labels."""


class LloydState(LabeledRows, Protocol):
    """The labels and cluster sums of one run."""

    def run_iteration(self, centers: Array, max_shift: float, max_fused: int) -> IterationResult:
        """Run one iteration, or up to `max_fused` while the center shift exceeds `max_shift`."""

    def compute_means(self, centers: Array) -> ClusterMeans: ...

    def relocate_empty_clusters(self, centers: Array, weights: Array) -> Array | int:
        """See `ClusterSums.relocate_empty_clusters`."""

    def finalize(self, centers: Array, n_iter: int) -> KMeansResult:
        """Label the rows by the final `centers`."""


class LloydSource(Protocol):
    """Data that is not in memory as one array."""

    def make_lloyd_state(self, k: int) -> LloydState: ...


class InMemoryLloydState(ClusterSums):
    def __init__(self, dataset: WeightedDataset, k: int) -> None:
        self._assign = dataset.make_assigner(k, True)
        super().__init__(dataset, k)
        self._run_fused = None
        # Fused iterations do not snap the means of large-magnitude columns.
        is_fusable = dataset.large_magnitude_columns is None
        if is_fusable and isinstance(self._assign, SupportsFusedIterations):
            self._run_fused = self._assign.run_fused_iterations

    @property
    def total_weight(self) -> float:
        return self.dataset.total_weight

    def compute_inertia(self, centers: Array) -> Array | float:
        return KMeansResult.from_labels(self.dataset, centers, self.labels).total_distance

    def run_iteration(self, centers: Array, max_shift: float, max_fused: int) -> IterationResult:
        if self._run_fused is not None:
            last = self._run_fused(self.running_sums, centers, max_shift, max_fused)
            means = ClusterMeans(last.means, last.statistics[0], last.statistics[1])
            scalars = last.moved_count, last.shift, last.min_weight, last.iteration_count
            return IterationResult(last.centers, means, *scalars)
        changed_count = self.update_labels(self._assign(centers))
        means = self.compute_means(centers)
        return summarize_iteration(self.dataset.backend, centers, means, changed_count)

    def finalize(self, centers: Array, n_iter: int) -> KMeansResult:
        labels = self._assign(centers)
        del self._assign, self._run_fused  # frees the bounds before the distances are allocated
        return KMeansResult.from_labels(self.dataset, centers, labels, n_iter)
