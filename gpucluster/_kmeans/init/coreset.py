"""Coresets by sensitivity sampling (Bachem, Lucic and Krause, 2017)."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array, Backend
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.sampling import (
    RowSource,
    round_sums,
    sample_by_mass,
    sample_by_weight,
    take_sample,
    to_masses,
)
from gpucluster._linalg.indexing import draw_stratified_quantiles


def sum_coreset_terms(dataset: WeightedDataset, labels: Array, distances: Array, k: int) -> Array:
    """Return the inertia, the total weight, and each cluster's weight. Those of chunks add up."""
    sizes, inertia = dataset.compute_cluster_weights(labels, k), dataset.apply_weights(distances)
    return dataset.xp.concatenate([inertia.sum()[None], sizes.sum()[None], sizes])


def compute_sensitivity(
    backend: Backend, labels: Array, distances: Array, terms: Array, min_ratio: float
) -> Array:
    """Return each row's sampling density, given the whole dataset's `sum_coreset_terms`.

    It grows with the row's distance to its center, and with the inverse weight of its cluster, so
    that a small distant cluster is represented. Its weighted sum is at most about 2.

    With a nonzero `min_ratio`, it is uniform among the rows below that multiple of the mean.
    """
    divisors = backend.xp.where(terms > 0, round_sums(backend, terms), np.inf)
    inertia, total_weight, sizes = divisors[0], divisors[1], divisors[2:]
    density = distances / inertia + (0.5 / total_weight + 0.5 / (len(sizes) * sizes))[labels]
    return backend.xp.maximum(density / min_ratio, 2 / total_weight) if min_ratio else density


def sample_coreset(
    source: RowSource, centers: Array, size: int, rng: Generator, min_ratio: float = 0
) -> WeightedDataset:
    """Return a weighted sample whose inertia is an unbiased estimate of the dataset's."""
    if not isinstance(source, WeightedDataset):
        return source.sample_coreset(centers, size, rng, min_ratio)
    return _draw_coreset(source, _compute_row_sensitivity(source, centers, min_ratio), size, rng)


def _compute_row_sensitivity(dataset: WeightedDataset, centers: Array, min_ratio: float) -> Array:
    labels = dataset.assign_labels(centers)
    distances = dataset.compute_distances(centers, labels)
    terms = sum_coreset_terms(dataset, labels, distances, len(centers))
    return compute_sensitivity(dataset.backend, labels, distances, terms, min_ratio)


def _draw_coreset(
    dataset: WeightedDataset,
    sensitivity: Array,
    size: int,
    rng: Generator,
    inverse: Array | None = None,
) -> WeightedDataset:
    """With `inverse`, the dataset is unweighted, and `sensitivity` is that of its unique rows."""
    backend, masses = dataset.backend, to_masses(dataset.apply_weights(sensitivity))
    masses = masses if inverse is None else masses.take(inverse)
    sampled = sample_by_mass(backend, masses, draw_stratified_quantiles(size, rng))
    rows, counts = map(backend.xp.asarray, np.unique(backend.to_host(sampled), return_counts=True))
    indices = rows if inverse is None else inverse[rows]
    return take_sample(dataset, rows, counts / sensitivity[indices])


@dataclass(frozen=True)
class DeduplicatedRows:
    """A `RowSource` with the samples of `dataset`, that computes distances for unique rows only."""

    dataset: WeightedDataset
    unique: WeightedDataset  # with `inverse`, the result of `deduplicate_rows`
    inverse: Array

    @property
    def n_rows(self) -> int:
        return self.dataset.points.n_rows

    @property
    def row_size(self) -> int:
        return self.dataset.points.row_size

    def load_all_rows(self) -> WeightedDataset:
        return self.dataset

    def sample_by_weight(self, size: int, rng: Generator) -> WeightedDataset:
        return sample_by_weight(self.dataset, size, rng)

    def sample_coreset(
        self, centers: Array, size: int, rng: Generator, min_ratio: float
    ) -> WeightedDataset:
        sensitivity = _compute_row_sensitivity(self.unique, centers, min_ratio)
        return _draw_coreset(self.dataset, sensitivity, size, rng, self.inverse)
