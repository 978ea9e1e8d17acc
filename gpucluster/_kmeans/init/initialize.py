"""The default initialization: k-means++ seeds, then breathing k-means on a coreset.

At large k, both work within groups of rows: see `two_level`.

It reads its `RowSource` through the sampling functions only. Their results are the same for rows in
memory and in chunks, and no size depends on the free memory, so one seed gives the same centers.
"""

import math
from collections.abc import Callable
from functools import partial

from numpy.random import Generator

from gpucluster._backends.base import Array
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.deduplication import deduplicate_coreset, deduplicate_rows
from gpucluster._kmeans.init.breathing import SEARCH_TOL, SearchEffort, run_breathing_kmeans
from gpucluster._kmeans.init.coreset import DeduplicatedRows, sample_coreset
from gpucluster._kmeans.init.host_offload import run_on_host_if_small
from gpucluster._kmeans.init.kmeans_plusplus import seed_kmeans_plusplus
from gpucluster._kmeans.init.two_level import fit_two_levels, seed_parents
from gpucluster._kmeans.lloyd import LloydConfig, run_lloyd_restarts
from gpucluster._kmeans.sampling import RowSource, get_shape, load_all_rows, sample_if_large

# Two levels replace the search over all centers from this k on, unless n * k is so small that the
# search takes less time than loading the kernels for batches.
MIN_TWO_LEVEL_CLUSTERS, MIN_TWO_LEVEL_PAIRS = 128, 2**20
SEEDING_ROWS_PER_CLUSTER = 30
# The coreset holds this fraction of the rows, clipped to this range per cluster.
CORESET_FRACTION, CORESET_ROWS_PER_CLUSTER = 1 / 8, (50, 400)
# Beyond its minimum per cluster, it holds at most this many values, since it is never streamed.
MAX_CORESET_VALUES = 2**27
# A smaller sample saves no time.
MIN_SAMPLE_SIZE = 4096
# At small k, local optima differ by about 0.1%, which takes this many rows to resolve.
SMALL_K_CORESET_SIZE = 12_000
ITERATIONS_BEFORE_SEARCH = 10
# If the search divides the inertia by more than this, the centers behind the coreset had missed a
# distant cluster. It took most of the draws and may have hidden another, so the coreset is redrawn.
MAX_INERTIA_RATIO, MAX_CORESETS = 3, 12


def initialize_centers(
    source: RowSource, k: int, n_init: int, rng: Generator, fast: bool = False
) -> Array:
    """Return k centers near a good optimum, searching from the best of `n_init` seedings.

    With `fast`, breathing k-means stops at its first round that does not lower the inertia.
    """
    n, row_size = get_shape(source)
    size = _get_coreset_size(n, row_size, k)
    if uses_two_levels(n, k):
        rows, parents = _sample_two_levels(source, k, size, rng)
        seedings = [parents, *(seed_parents(rows, k, rng) for _ in range(n_init - 1))]
        fits = (fit_two_levels(rows, parents, k, rng, fast) for parents in seedings)
        return rows.project_centers(min(fits, key=lambda fit: fit.inertia).centers)
    # A search on a small coreset is cheap relative to the Lloyd iterations that follow it.
    effort: SearchEffort = "low" if fast else "high" if size <= CORESET_FRACTION * n else "normal"
    if n > 2 * size:
        draw_coreset = partial(sample_coreset, source, size=size, rng=rng)
        return _search_coresets(draw_coreset, _seed_centers(source, k, rng), n_init, rng, effort)

    def search_all_rows(rows: WeightedDataset) -> Array:
        return _search_optimum(rows, _seed_centers(rows, k, rng), n_init, rng, effort).centers

    return run_on_host_if_small(search_all_rows, _load_unique_rows(source, k), k)


def uses_two_levels(row_count: int, k: int) -> bool:
    return k >= MIN_TWO_LEVEL_CLUSTERS and row_count * k >= MIN_TWO_LEVEL_PAIRS


def _load_unique_rows(source: RowSource, k: int) -> WeightedDataset:
    if isinstance(source, DeduplicatedRows):
        return source.unique
    return deduplicate_rows(load_all_rows(source), k)[0]


def _sample_two_levels(
    source: RowSource, k: int, size: int, rng: Generator
) -> tuple[WeightedDataset, Array]:
    """Return all rows or a coreset of `size` draws, and the seeds of their groups."""
    if get_shape(source)[0] <= 2 * size:
        rows = _load_unique_rows(source, k)
        return rows, seed_parents(rows, k, rng)
    parents = seed_parents(sample_for_seeding(source, math.isqrt(k), rng), k, rng)
    for _ in range(MAX_CORESETS):
        rows = deduplicate_coreset(sample_coreset(source, parents, size, rng), k)
        previous_inertia = KMeansResult.from_centers(rows, parents).inertia
        parents = seed_parents(rows, k, rng)
        if previous_inertia <= MAX_INERTIA_RATIO * KMeansResult.from_centers(rows, parents).inertia:
            break
    return rows, parents


def sample_for_seeding(source: RowSource, k: int, rng: Generator) -> WeightedDataset:
    return sample_if_large(source, max(SEEDING_ROWS_PER_CLUSTER * k, MIN_SAMPLE_SIZE), rng)


def _get_coreset_size(row_count: int, row_size: int, k: int) -> int:
    min_size, max_size = (rows * k for rows in CORESET_ROWS_PER_CLUSTER)
    size = max(min(int(CORESET_FRACTION * row_count), MAX_CORESET_VALUES // row_size), min_size)
    return max(min(size, max(max_size, SMALL_K_CORESET_SIZE)), MIN_SAMPLE_SIZE)


def _seed_centers(source: RowSource, k: int, rng: Generator) -> Array:
    sample = sample_for_seeding(source, k, rng)
    return run_on_host_if_small(partial(seed_kmeans_plusplus, k=k, rng=rng), sample, k)


def _search_optimum(
    dataset: WeightedDataset, centers: Array, n_init: int, rng: Generator, effort: SearchEffort
) -> KMeansResult:
    seedings = [centers, *(_seed_centers(dataset, len(centers), rng) for _ in range(n_init - 1))]
    best = run_lloyd_restarts(dataset, seedings, LloydConfig(ITERATIONS_BEFORE_SEARCH, SEARCH_TOL))
    return run_breathing_kmeans(dataset, best, rng, effort)


def _search_coresets(
    draw_coreset: Callable[[Array], WeightedDataset],
    centers: Array,
    n_init: int,
    rng: Generator,
    effort: SearchEffort,
) -> Array:
    """Search on a coreset for `centers`, and repeat while `MAX_INERTIA_RATIO` is exceeded."""
    needs_redraw = True

    def search_coreset(coreset: WeightedDataset, initial_centers: Array) -> Array:
        nonlocal needs_redraw
        coreset = deduplicate_coreset(coreset, len(initial_centers))
        initial = KMeansResult.from_centers(coreset, initial_centers)
        result = _search_optimum(coreset, initial_centers, n_init, rng, effort)
        needs_redraw = initial.inertia > MAX_INERTIA_RATIO * result.inertia
        return result.centers

    for _ in range(MAX_CORESETS):
        centers = run_on_host_if_small(search_coreset, draw_coreset(centers), len(centers), centers)
        n_init = 1
        if not needs_redraw:
            break
    return centers
