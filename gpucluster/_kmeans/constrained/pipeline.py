"""The pipeline of K-Means with size limits: a fit without them, a search, and Lloyd iterations."""

from collections.abc import Iterable

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._kmeans.constrained.limits import SizeLimits, choose_feasible_sizes
from gpucluster._kmeans.constrained.lloyd_state import ConstrainedDataset
from gpucluster._kmeans.constrained.search import search_initial_centers
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.lloyd import LloydConfig, run_lloyd_restarts
from gpucluster._kmeans.pipeline import KMeansConfig, fit_kmeans, generate_initializations
from gpucluster._kmeans.progress import show_progress
from gpucluster._validation.device_context import DeviceContext

# If a smaller fraction of the rows must move, a sample's prices would be mostly sampling error.
MIN_SEARCH_FRACTION = 0.05


def fit_constrained_kmeans(
    context: DeviceContext,
    dataset: WeightedDataset,
    limits: SizeLimits,
    config: KMeansConfig,
    rng: np.random.Generator,
) -> KMeansResult:
    """Return the result of `fit_kmeans`, with cluster sizes within the feasible `limits`."""
    k, prices = config.n_clusters, np.zeros(config.n_clusters)
    initializations: Iterable[Array]
    if config.uses_kmeans_plusplus or k == 1:
        result = fit_kmeans(context, dataset, config, rng)
        sizes = dataset.backend.to_host(dataset.xp.bincount(result.labels, minlength=k))
        move_count = abs(sizes - choose_feasible_sizes(sizes, limits)).sum() / 2
        if move_count == 0:
            return result
        centers = result.centers
        if move_count > MIN_SEARCH_FRACTION * dataset.points.n_rows:
            centers, prices = search_initial_centers(dataset, limits, result, config.n_init, rng)
        initializations = [centers]
        del result
    else:
        initializations = generate_initializations(context, dataset, config, rng)
    title, dtype = f"{config.title} with size limits", dataset.points.result_dtype
    with show_progress(title, config.max_iter, config.verbose) as on_iteration:
        lloyd_config = LloydConfig(config.max_iter, config.tol, dtype, on_iteration)
        source = ConstrainedDataset(dataset, limits, prices)
        return run_lloyd_restarts(source, initializations, lloyd_config)
