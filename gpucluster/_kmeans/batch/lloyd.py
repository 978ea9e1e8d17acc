"""Lloyd's algorithm for a batch: the steps of `run_lloyd`, with one stopping test per problem."""

import numpy as np
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.batch import expand_segment_indices, sum_segments
from gpucluster._backends.primitives.cluster_sums import compute_cluster_means
from gpucluster._kmeans.batch.problems import BatchResult, ProblemBatch
from gpucluster._kmeans.cluster_sums import SQUARED_MEAN_ERROR, ClusterSums
from gpucluster._kmeans.dataset import MEAN_ERROR, ClusterMeans
from gpucluster._kmeans.lloyd import MAX_VARIANCE_RATIO
from gpucluster._kmeans.spherical import SphericalDataset

# The heavy-ball method (Polyak, 1964) takes this multiple of Lloyd's step, plus this fraction of
# its previous step. It need not converge, so plain iterations follow after a while.
STEP_FACTOR, MOMENTUM, MAX_MOMENTUM_ITERATIONS = 2.0, 0.45, 30


def run_batch_lloyd(
    batch: ProblemBatch,
    centers: Array,
    center_offsets: np.ndarray,
    max_iter: int | np.ndarray,
    tol: float,
    dtype: DTypeLike,
    use_momentum: bool,
) -> BatchResult:
    """Iterate from float64 `centers`, and round the final centers to `dtype`.

    `max_iter` may differ by problem. With `use_momentum`, rows are assigned to extrapolated
    centers, which reaches the same inertia in about a third of the iterations.
    """
    dataset, xp, iteration_count = batch.dataset, batch.dataset.xp, int(np.max(max_iter))
    assign = batch.make_assigner(center_offsets, iteration_count > 1)
    state = _BatchClusterSums(batch, center_offsets)
    is_active, n_iter = batch.sizes > 0, np.zeros(len(batch.sizes), np.int64)
    centers = targets = dataset.project_centers(centers)
    max_shifts, velocities = np.zeros(len(n_iter)), xp.zeros(())

    for iteration in range(iteration_count):
        state.update_labels(assign(targets, is_active))
        means = state.compute_means(centers)
        shifts, empty_counts = state.summarize_problems(means)
        was_empty = None
        if empty_counts[is_active].any():
            was_empty = means.weights == 0
            state.relocate_in_problems(targets, was_empty, is_active & (empty_counts > 0))
            means = state.compute_means(centers)
            shifts = np.where(state.summarize_problems(means)[0] == shifts, shifts, np.inf)
        if iteration == 0 and tol > 0 and iteration_count > 1:
            max_shifts = tol * state.compute_variances(means)
        centers = state.select_centers(is_active, means.centers, centers)
        n_iter += is_active
        is_active = is_active & (shifts > max_shifts) & (n_iter < max_iter)
        if not is_active.any():
            break
        if not (use_momentum and 0 < iteration < MAX_MOMENTUM_ITERATIONS):
            targets = centers
            continue
        velocities = MOMENTUM * velocities + STEP_FACTOR * (centers - targets)
        if was_empty is not None:  # a relocation is no direction of descent
            targets = xp.where(was_empty[:, None], centers, targets)
            velocities *= ~was_empty[:, None]
        targets = dataset.project_centers(targets + velocities)
    centers = centers.astype(dtype).astype(np.float64)
    directions = dataset.project_centers(centers)
    labels = assign(directions, batch.sizes > 0)
    del assign, state  # frees the bounds before the distances are allocated
    distances = dataset.compute_distances(directions, labels)
    inertia = batch.sum_weighted(distances)
    return BatchResult(centers, center_offsets, labels, distances, inertia, n_iter)


def _add_limbs(sums: Array) -> Array:
    """Reduce (k, limbs, d + 1) sums to one limb, with compensation (Dekker's FastTwoSum).

    The limbs' boundaries follow the range of the whole batch, so they must not affect the rounding.
    """
    total, errors = sums[:, -1:], []
    for limb in range(sums.shape[1] - 2, -1, -1):
        previous, term = total, sums[:, limb : limb + 1]
        total = term + previous
        errors.append(previous - (total - term))
    return total + sum(errors[1:], errors[0])


class _BatchClusterSums(ClusterSums):
    def __init__(self, batch: ProblemBatch, center_offsets: np.ndarray) -> None:
        super().__init__(batch.dataset, int(center_offsets[-1]))
        self._batch, self._center_offsets = batch, center_offsets
        self._center_problems = expand_segment_indices(batch.dataset.backend, center_offsets)

    def compute_means(self, centers: Array) -> ClusterMeans:
        batch, dataset, xp = self._batch, self.dataset, self.dataset.xp
        sums = self.running_sums.sums
        sums = sums if sums.shape[1] <= 2 else _add_limbs(sums)
        means, (weights, shifts) = compute_cluster_means(dataset.backend, sums, centers)
        if dataset.factors is None and dataset.points.result_dtype != np.float64:
            return ClusterMeans(means, weights, shifts)
        # Rows that agree in a column of large magnitude need exactly that value as their mean.
        is_unchanged = abs(means - centers) <= MEAN_ERROR * abs(centers)
        if isinstance(dataset, SphericalDataset):
            means = dataset.project_centers(means)
            is_unchanged = (weights == 0)[:, None]
        means = xp.where(is_unchanged, centers, means)
        return ClusterMeans(means, weights, batch.compute_shifts(means, centers))

    def summarize_problems(self, means: ClusterMeans) -> np.ndarray:
        """Return each problem's squared center shift and count of empty clusters, on the host."""
        backend, is_empty = self.dataset.backend, means.weights == 0
        columns = backend.xp.stack([means.shifts, is_empty.astype(np.float64)], axis=1)
        return backend.to_host(sum_segments(backend, columns, self._center_offsets)).T

    def select_centers(self, is_selected: np.ndarray, centers: Array, others: Array) -> Array:
        """Return the `centers` of the selected problems, and the `others` of the rest."""
        if is_selected.all():
            return centers
        xp = self.dataset.xp
        return xp.where(xp.asarray(is_selected)[self._center_problems][:, None], centers, others)

    def compute_variances(self, means: ClusterMeans) -> np.ndarray:
        """Return, on the host, the variance that scales each problem's `tol`, as in `run_lloyd`."""
        batch, backend, xp = self._batch, self.dataset.backend, self.dataset.xp
        offsets, problems = self._center_offsets, self._center_problems
        within = batch.sum_weighted(batch.dataset.compute_distances(means.centers, self.labels))
        weights = sum_segments(backend, means.weights, offsets)
        weights = xp.where(weights > 0, weights, 1.0)
        if isinstance(self.dataset, SphericalDataset):
            total = 2 * weights
        else:
            fractions = (means.weights / weights[problems])[:, None]
            centroids = sum_segments(backend, fractions * means.centers, offsets)
            between = means.weights * batch.compute_shifts(means.centers, centroids[problems])
            total = within + sum_segments(backend, between, offsets)
        variances = xp.minimum(total, MAX_VARIANCE_RATIO * within) / weights
        return backend.to_host(variances) / self.dataset.points.n_features

    def relocate_in_problems(
        self, centers: Array, is_empty: Array, is_selected: np.ndarray
    ) -> None:
        """Move one of its problem's farthest rows into each empty cluster of these problems."""
        batch, dataset, xp = self._batch, self.dataset, self.dataset.xp
        selected = xp.asarray(is_selected)
        empty = xp.flatnonzero(is_empty & selected[self._center_problems])
        rows = xp.flatnonzero(selected[batch.row_problems])
        if dataset.weights is not None:
            rows = rows[dataset.weights[rows] > 0]
        distances = dataset.compute_distances(centers, self.labels[rows], rows)
        norms = batch.compute_shifts(centers, xp.zeros_like(centers))
        # Under this distance, a row differs from its center only by rounding.
        is_far = distances > SQUARED_MEAN_ERROR * norms[self.labels[rows]] + dataset.distance_error
        rows = rows[is_far][xp.argsort(-distances[is_far], kind="stable")]
        rows = rows[xp.argsort(batch.row_problems[rows], kind="stable")]
        # The i-th empty cluster of a problem takes its i-th farthest row, if there is one.
        row_problems, problems = batch.row_problems[rows], self._center_problems[empty]
        ranks = xp.arange(len(empty)) - xp.searchsorted(problems, problems)
        positions = xp.searchsorted(row_problems, problems) + ranks
        has_row = positions < xp.searchsorted(row_problems, problems, side="right")
        labels = self.labels.copy()
        labels[rows[positions[has_row]]] = empty[has_row]
        self.update_labels(labels)
