"""The mini-batch K-Means pipeline: initialization, mini-batch steps, and reassignment."""

import math
import warnings
from dataclasses import dataclass, replace

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.initialize import initialize_centers
from gpucluster._kmeans.init.ward_merge import WeightedCentroids
from gpucluster._kmeans.lloyd import LloydConfig, run_lloyd
from gpucluster._kmeans.minibatch.batch_fit import generate_batches, round_centers, run_minibatch
from gpucluster._kmeans.minibatch.online import OnlineKMeansState, RunningStatistics
from gpucluster._kmeans.minibatch.reassignment import reassign_centers
from gpucluster._kmeans.pipeline import KMeansConfig, generate_initializations
from gpucluster._kmeans.progress import show_progress
from gpucluster._kmeans.sampling import sample_by_weight
from gpucluster._validation.device_context import DeviceContext

# With fewer rows per cluster, the center update dominates a step, and the batch means are noise.
MIN_BATCH_ROWS_PER_CLUSTER = 16
# Batches enlarged beyond this fraction of the rows cost more than Lloyd iterations with bounds.
MAX_ENLARGED_BATCH_FRACTION = 0.2
INIT_BATCH_COUNT = 3
# Initializations are ranked after this many iterations: their initial inertia predicts little.
RANKING_ITERATIONS = 2
# After one epoch, a few Lloyd iterations cost little more, and remove the sampling noise.
MAX_FINAL_ITERATIONS = 8


@dataclass(frozen=True)
class MiniBatchConfig:
    kmeans: KMeansConfig  # whose max_iter counts epochs
    batch_size: int
    init_size: int | None
    max_no_improvement: int | None
    reassignment_ratio: float


@dataclass(frozen=True)
class MiniBatchResult:
    kmeans: KMeansResult  # whose n_iter counts epochs
    n_steps: int
    state: OnlineKMeansState  # from which `partial_fit` continues


def fit_minibatch_kmeans(
    context: DeviceContext,
    dataset: WeightedDataset,
    config: MiniBatchConfig,
    rng: np.random.Generator,
) -> MiniBatchResult:
    centers = _initialize_centers(context, dataset, config, rng)
    result, n_steps = _run_steps(dataset, centers, config, rng)
    n_epochs = result.n_iter
    result, weights = reassign_centers(dataset, result, config.reassignment_ratio, rng)
    statistics = RunningStatistics().add_batch(dataset, result)
    state = OnlineKMeansState.from_clusters(
        dataset.backend, WeightedCentroids(result.centers, weights), statistics
    )
    return MiniBatchResult(replace(result, n_iter=n_epochs), n_steps, state)


def initialize_online_state(
    context: DeviceContext,
    batch: WeightedDataset,
    config: MiniBatchConfig,
    rng: np.random.Generator,
) -> OnlineKMeansState:
    """Return the state for the first `partial_fit`: initial centers with zero weight."""
    centers = _initialize_centers(context, batch, config, rng)
    clusters = WeightedCentroids(centers, batch.xp.zeros(len(centers)))
    return OnlineKMeansState.from_clusters(batch.backend, clusters, RunningStatistics())


def _initialize_centers(
    context: DeviceContext,
    dataset: WeightedDataset,
    config: MiniBatchConfig,
    rng: np.random.Generator,
) -> Array:
    kmeans, k, size = config.kmeans, config.kmeans.n_clusters, config.init_size
    if size is None or size < k:
        size = max(INIT_BATCH_COUNT * config.batch_size, MIN_BATCH_ROWS_PER_CLUSTER * k)
        if config.init_size is not None:
            message = f"init_size={config.init_size} should be larger than n_clusters={k}."
            warnings.warn(f"{message} Using {size}.", RuntimeWarning, stacklevel=3)
    sample = sample_by_weight(dataset, int(size), rng) if size < dataset.points.n_rows else dataset
    if kmeans.uses_kmeans_plusplus:
        return initialize_centers(sample, k, kmeans.n_init, rng, fast=True)
    source = sample if callable(kmeans.init) else dataset
    candidates = list(generate_initializations(context, source, kmeans, rng))
    if len(candidates) > 1:
        candidates.sort(key=lambda c: run_lloyd(sample, c, RANKING_ITERATIONS, 0).inertia)
    return dataset.project_centers(candidates[0])


def _run_steps(
    dataset: WeightedDataset, centers: Array, config: MiniBatchConfig, rng: np.random.Generator
) -> tuple[KMeansResult, int]:
    """Run mini-batch steps and then any Lloyd iterations. Also return the total step count."""
    kmeans, n_rows, dtype = config.kmeans, dataset.points.n_rows, dataset.points.result_dtype
    batch_size = min(max(config.batch_size, MIN_BATCH_ROWS_PER_CLUSTER * len(centers)), n_rows)
    if batch_size > max(config.batch_size, MAX_ENLARGED_BATCH_FRACTION * n_rows):
        batch_size = n_rows
    max_steps = kmeans.max_iter * n_rows // batch_size
    n_batches, n_epochs, n_lloyd = 0, 0.0, kmeans.max_iter
    action = "drawn" if batch_size < n_rows else "moved"
    with show_progress("Mini-batch K-Means", max_steps, kmeans.verbose, action) as on_iteration:
        if batch_size < n_rows:
            centers, n_batches = run_minibatch(
                generate_batches(dataset, batch_size, rng),
                centers,
                LloydConfig(max_steps, kmeans.tol, on_iteration=on_iteration),
                config.max_no_improvement,
            )
            n_epochs, on_iteration = n_batches * batch_size / n_rows, None
            n_lloyd = min(MAX_FINAL_ITERATIONS, int(kmeans.max_iter - n_epochs))
        if batch_size == n_rows or (n_epochs >= 1 and n_lloyd):
            result = run_lloyd(dataset, centers, n_lloyd, kmeans.tol, dtype, on_iteration)
        else:
            result = KMeansResult.from_centers(dataset, round_centers(dataset, centers, dtype))
    return replace(result, n_iter=math.ceil(n_epochs) + result.n_iter), n_batches + result.n_iter
