"""Lloyd's algorithm (Lloyd, 1982): one loop for data in memory, streamed chunks and Dask."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array
from gpucluster._kmeans.dataset import ClusterMeans, KMeansResult, WeightedDataset
from gpucluster._kmeans.lloyd_state import (
    InMemoryLloydState,
    IterationResult,
    LabeledRows,
    LloydSource,
    LloydState,
    summarize_iteration,
)

# `tol` is relative to the total variance, capped at this multiple of the within-cluster variance.
# Without the cap, distant groups would stop the fit before it resolves the clusters within them.
MAX_VARIANCE_RATIO = 100
# Under this fraction of the total scatter, total - between is dominated by cancellation.
MIN_WITHIN_FRACTION = 1e-9
DEFAULT_MAX_ITER, DEFAULT_TOL = 300, 1e-4
# Momentum (Nesterov, 1983) adds this fraction of a center's last step after these iterations. They
# cannot be fused, so short fits have none. Plain iterations follow, which guarantees convergence.
MOMENTUM, MOMENTUM_ITERATIONS = 0.8, range(4, 32)

type IterationCallback = Callable[[int], None]  # receives the count of rows that changed label


@dataclass(frozen=True)
class LloydConfig:
    max_iter: int = DEFAULT_MAX_ITER
    tol: float = DEFAULT_TOL
    dtype: DTypeLike = np.float64
    on_iteration: IterationCallback | None = None
    use_momentum: bool = False


class ConvergenceTest:
    """Compares the centers' squared shift with `tol` times the mean variance of the features."""

    def __init__(self, rows: LabeledRows, tol: float) -> None:
        self._rows, self._tol, self._scatter = rows, tol, rows.dataset.scatter_cache
        # The threshold only decreases, so a stale value rejects most iterations at no cost.
        total = self._scatter.total
        self.max_shift = self._scale_tol(np.inf if total is None else total) if tol else 0.0

    def _scale_tol(self, scatter: float) -> float:
        rows = self._rows
        return self._tol * scatter / (rows.total_weight * rows.dataset.points.n_features)

    def has_converged(self, center_shift: float, means: ClusterMeans) -> bool:
        if self._tol == 0 or center_shift > self.max_shift:
            return center_shift == 0
        # The total scatter is constant, so one pass over the data usually serves all iterations.
        rows, total = self._rows, self._scatter.total
        between = rows.dataset.compute_between_scatter(means)
        within = 0.0 if total is None else total - float(between)
        if total is None or within <= MIN_WITHIN_FRACTION * total:
            scatters = rows.compute_inertia(means.centers), between
            within, between_scatter = rows.dataset.backend.download_scalars(*scatters).tolist()
            total = self._scatter.total = within + between_scatter
        self.max_shift = self._scale_tol(min(total, MAX_VARIANCE_RATIO * within))
        return bool(center_shift <= self.max_shift)


def run_lloyd(
    source: WeightedDataset | LloydSource,
    centers: Array,
    max_iter: int = DEFAULT_MAX_ITER,
    tol: float = DEFAULT_TOL,
    dtype: DTypeLike = np.float64,
    on_iteration: IterationCallback | None = None,
    use_momentum: bool = False,
) -> KMeansResult:
    """Iterate from float64 `centers`, and round the final centers to `dtype`.

    With `use_momentum`, rows are assigned to extrapolated centers, which halves a long run.
    """
    state = _make_state(source, len(centers))
    targets = centers = state.dataset.project_centers(centers)
    convergence = ConvergenceTest(state, tol)

    n_iter = 0
    while n_iter < max_iter:
        # Assign each row to its nearest target, then move each center to the mean of its rows.
        max_fused = max_iter - n_iter if on_iteration is None else 1
        if use_momentum and n_iter < MOMENTUM_ITERATIONS.stop:
            max_fused = min(max_fused, max(MOMENTUM_ITERATIONS.start - n_iter, 1))
        iteration = state.run_iteration(targets, convergence.max_shift, max_fused)
        n_iter += iteration.n_iter
        is_extrapolated = targets is not centers
        previous_centers = centers if is_extrapolated else iteration.previous_centers
        if has_empty_cluster := iteration.min_weight == 0:
            iteration = _relocate_empty_clusters(state, iteration)
        targets = centers = iteration.means.centers
        if on_iteration is not None:
            on_iteration(iteration.changed_count)
        # Labels that are unchanged at extrapolated centers may still change at the means.
        is_stable = iteration.changed_count == 0 and not is_extrapolated
        if is_stable or convergence.has_converged(iteration.center_shift, iteration.means):
            break
        if use_momentum and n_iter in MOMENTUM_ITERATIONS and not has_empty_cluster:
            targets = _extrapolate_centers(state.dataset, iteration, previous_centers)
    return state.finalize(centers.astype(dtype).astype(np.float64), n_iter)


def run_lloyd_restarts(
    source: WeightedDataset | LloydSource, initial_centers: Iterable[Array], config: LloydConfig
) -> KMeansResult:
    """Run Lloyd from each array of `initial_centers`; return the first result of lowest inertia."""
    options = config.max_iter, config.tol, config.dtype, config.on_iteration, config.use_momentum
    results = (run_lloyd(source, centers, *options) for centers in initial_centers)
    return min(results, key=lambda result: result.inertia)


def _make_state(source: WeightedDataset | LloydSource, k: int) -> LloydState:
    if isinstance(source, WeightedDataset):
        return InMemoryLloydState(source, k)
    return source.make_lloyd_state(k)


def _extrapolate_centers(
    dataset: WeightedDataset, iteration: IterationResult, previous_means: Array
) -> Array:
    """Continue each center's step from `previous_means`, unless `iteration` turned it back."""
    means = iteration.means.centers
    steps, max_step = means - previous_means, abs(means).max()  # the limit of an `Assigner`
    # The gradient restart of O'Donoghue and Candès (2015), for each center.
    is_descent = ((means - iteration.previous_centers) * steps).sum(axis=1, keepdims=True) > 0
    steps *= MOMENTUM * is_descent
    return dataset.project_centers(means + dataset.xp.clip(steps, -max_step, max_step))


def _relocate_empty_clusters(state: LloydState, iteration: IterationResult) -> IterationResult:
    centers = iteration.previous_centers
    relocated_count = state.relocate_empty_clusters(centers, iteration.means.weights)
    changed_count, means = iteration.changed_count + relocated_count, state.compute_means(centers)
    return summarize_iteration(state.dataset.backend, centers, means, changed_count)
