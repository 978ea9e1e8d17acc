"""The K-Means pipeline: deduplication, initialization, and Lloyd iterations."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpucluster._backends.base import Array
from gpucluster._backends.points import Points
from gpucluster._kmeans.chunked.dataset import ChunkedDataset
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.deduplication import deduplicate_rows, expand_labels
from gpucluster._kmeans.init.coreset import DeduplicatedRows
from gpucluster._kmeans.init.initialize import initialize_centers, sample_for_seeding
from gpucluster._kmeans.init.registry import INITIALIZERS, InitMethod
from gpucluster._kmeans.lloyd import LloydConfig, run_lloyd_restarts
from gpucluster._kmeans.progress import show_progress
from gpucluster._kmeans.sampling import RowSource, get_shape
from gpucluster._validation.device_context import DeviceContext, validate_init_magnitude

type Init = InitMethod | ArrayLike | Callable[..., Any]

# Momentum takes several passes over the centers, so the rows must hold this many times more values.
MIN_MOMENTUM_SIZE_RATIO = 16


@dataclass(frozen=True)
class KMeansConfig:
    """Validated parameters of `KMeans`, with `n_init="auto"` resolved."""

    n_clusters: int
    init: Init
    n_init: int
    max_iter: int
    tol: float
    verbose: bool
    title: str = "K-Means"  # of the progress bar

    @property
    def uses_kmeans_plusplus(self) -> bool:
        return isinstance(self.init, str) and self.init == "k-means++"


def fit_kmeans(
    context: DeviceContext,
    dataset: WeightedDataset | ChunkedDataset,
    config: KMeansConfig,
    rng: np.random.Generator,
    initializations: Iterable[Array] | None = None,
) -> KMeansResult:
    """Run Lloyd's algorithm from each initialization, and return the result of least inertia.

    A caller that passes `initializations` is also responsible for deduplication.
    """
    inverse, use_momentum = None, _should_use_momentum(dataset, config)
    if initializations is None:
        # The initialization samples the original rows, because chunks are not deduplicated.
        original = dataset
        source: RowSource = dataset
        if isinstance(original, WeightedDataset):
            dataset, inverse = deduplicate_rows(original, config.n_clusters)
            source = original if inverse is None else DeduplicatedRows(original, dataset, inverse)
        if config.uses_kmeans_plusplus:
            initializations = [initialize_centers(source, config.n_clusters, config.n_init, rng)]
        else:
            initializations = _initialize_runs(context, original, config, rng)
    dtype = (dataset if isinstance(dataset, ChunkedDataset) else dataset.points).result_dtype
    with show_progress(config.title, config.max_iter, config.verbose) as on_iteration:
        lloyd_config = LloydConfig(config.max_iter, config.tol, dtype, on_iteration, use_momentum)
        return expand_labels(run_lloyd_restarts(dataset, initializations, lloyd_config), inverse)


def _should_use_momentum(dataset: WeightedDataset | ChunkedDataset, config: KMeansConfig) -> bool:
    points = (dataset.prototype if isinstance(dataset, ChunkedDataset) else dataset).points
    min_size = MIN_MOMENTUM_SIZE_RATIO * config.n_clusters * points.n_features
    return config.uses_kmeans_plusplus and math.prod(get_shape(dataset)) >= min_size


def _initialize_runs(
    context: DeviceContext,
    dataset: WeightedDataset | ChunkedDataset,
    config: KMeansConfig,
    rng: np.random.Generator,
) -> Iterable[Array]:
    k, init = config.n_clusters, config.init
    if isinstance(init, str):
        dataset = sample_for_seeding(dataset, k, rng)
    elif isinstance(dataset, ChunkedDataset):  # in memory, a callable gets X, as in scikit-learn
        dataset = sample_for_seeding(dataset, k, rng) if callable(init) else dataset.prototype
    return generate_initializations(context, dataset, config, rng)


def generate_initializations(
    context: DeviceContext, dataset: WeightedDataset, config: KMeansConfig, rng: np.random.Generator
) -> Iterator[Array]:
    """Yield the initial centers of each run, for any `init` but "k-means++"."""
    k, init, points = config.n_clusters, config.init, dataset.points
    if isinstance(init, str):
        yield from (INITIALIZERS[init](dataset, k, rng) for _ in range(config.n_init))
    elif callable(init):
        X = context.to_output(points.values)
        random_state = np.random.RandomState(rng.integers(2**32))
        for _ in range(config.n_init):
            yield _validate_centers(context, init(X, k, random_state=random_state), k, points)
    else:
        yield _validate_centers(context, init, k, points)


def _validate_centers(context: DeviceContext, init: Any, n_clusters: int, points: Points) -> Array:
    centers = context.validate_array(init, "init")
    expected_shape = (n_clusters, points.n_features)
    if centers.shape != expected_shape:
        axis_name = "features of the data" if len(centers) == n_clusters else "clusters"
        raise ValueError(
            f"The shape of the initial centers {centers.shape} does not match the number of "
            f"{axis_name}: (n_clusters, n_features) = {expected_shape}."
        )
    validate_init_magnitude(centers, points)
    return centers
