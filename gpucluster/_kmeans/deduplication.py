"""Replacement of duplicate rows by one row, weighted by their count."""

import math
from dataclasses import replace

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.duplicates import UniqueRows, find_unique_rows
from gpucluster._backends.primitives.group_reductions import sum_by_group
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset

# With fewer rows, the fit takes less time than the search for duplicates.
MIN_ROWS = 2**15
# Above this fraction of unique rows, deduplication costs more than it saves.
MAX_UNIQUE_FRACTION = 0.4
# The same for a coreset, which takes about 100 iterations.
MAX_CORESET_UNIQUE_FRACTION = 0.9
# A sample of this many times sqrt(n) rows has about 30 collisions per additional copy of each row.
SAMPLE_FACTOR = 8


def _estimate_unique_count(points: Points) -> float:
    """Extrapolate from a sample's singletons and doubletons (the estimator of Chao, 1984)."""
    backend, n = points.backend, points.n_rows
    rows = np.random.default_rng(0).choice(n, min(SAMPLE_FACTOR * math.isqrt(n), n), replace=False)
    values = backend.to_host(points.values[backend.xp.asarray(np.sort(rows))])
    _, inverse = find_unique_rows(replace(points, backend=backend.host, values=values))
    counts = np.bincount(inverse)
    singletons, doubletons = float((counts == 1).sum()), float((counts == 2).sum())
    return len(counts) + singletons**2 / (2 * doubletons + (singletons + 1) * len(rows) / n)


def _find_duplicates(points: Points, k: int, max_unique_fraction: float) -> UniqueRows | None:
    """Return the unique rows, or None if they are fewer than k or over `max_unique_fraction`."""
    max_count = max_unique_fraction * points.n_rows
    if points.is_sparse or _estimate_unique_count(points) > max_count:
        return None
    unique = find_unique_rows(points)
    return unique if k <= len(unique.first_indices) <= max_count else None


def deduplicate_rows(dataset: WeightedDataset, k: int) -> tuple[WeightedDataset, Array | None]:
    """Return the unique rows and the inverse index, or `dataset` and None if that saves no time."""
    if dataset.points.n_rows < MIN_ROWS or dataset.weights is not None:
        return dataset, None
    if (unique := _find_duplicates(dataset.points, k, MAX_UNIQUE_FRACTION)) is None:
        return dataset, None
    rows, inverse = unique
    counts = dataset.compute_cluster_weights(inverse, len(rows))
    return replace(dataset.subset(rows, counts), is_deduplicated=True), inverse


def deduplicate_coreset(coreset: WeightedDataset, k: int) -> WeightedDataset:
    """Return the unique rows with their summed weights, or `coreset` if that saves no time."""
    if (unique := _find_duplicates(coreset.points, k, MAX_CORESET_UNIQUE_FRACTION)) is None:
        return coreset
    (rows, inverse), weights = unique, coreset.apply_weights(coreset.xp.ones(len(unique.inverse)))
    sums = sum_by_group(coreset.backend, inverse, len(rows), weights[:, None])
    return coreset.subset(rows, sums[:, 0])


def expand_labels(result: KMeansResult, inverse: Array | None) -> KMeansResult:
    """Map the labels of the rows that `deduplicate_rows` kept back to all rows."""
    return result if inverse is None else replace(result, labels=result.labels.take(inverse))
