"""Weighted sampling of rows. Random numbers are drawn on the host, so that all devices agree.

A sample depends on the rows and the seed alone, not on whether the rows are in memory or in chunks.
Probabilities are integer masses, whose prefix sums are exact for any chunk boundaries.
"""

import math
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.random import Generator

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.group_reductions import to_fixed_point
from gpucluster._backends.primitives.ranges import estimate_origin
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._linalg.indexing import draw_stratified_quantiles

# The integer mass of probability 1. Totals of up to 7 times that fit int64.
UNIT_MASS = 2.0**60
# `round_sums` keeps 12 bits. The irrational factor keeps round numbers off its boundaries.
ROUNDING_FACTOR = 2**12 / math.pi


class SampledRows(Protocol):
    """Chunked or deduplicated rows. Each method returns what its namesake returns for all rows."""

    @property
    def n_rows(self) -> int: ...

    @property
    def row_size(self) -> int: ...

    def load_all_rows(self) -> WeightedDataset: ...

    def sample_by_weight(self, size: int, rng: Generator) -> WeightedDataset: ...

    def sample_coreset(
        self, centers: Array, size: int, rng: Generator, min_ratio: float
    ) -> WeightedDataset: ...


type RowSource = WeightedDataset | SampledRows


def get_shape(source: RowSource) -> tuple[int, int]:
    """Return the number of rows, and the mean number of stored values in one."""
    rows = source.points if isinstance(source, WeightedDataset) else source
    return rows.n_rows, rows.row_size


def load_all_rows(source: RowSource) -> WeightedDataset:
    return source if isinstance(source, WeightedDataset) else source.load_all_rows()


def round_sums(backend: Backend, sums: Array) -> Array:
    """Drop the low bits of non-negative float64 sums, which depend on the order of addition."""
    xp = backend.xp
    significands, exponents = xp.frexp(sums * ROUNDING_FACTOR)
    return xp.ldexp(xp.rint(significands * 2**12), exponents - 12) / ROUNDING_FACTOR


def to_masses(probabilities: Array) -> Array:
    return (probabilities * UNIT_MASS).astype(np.int64)


def to_mass_offsets(backend: Backend, quantiles: np.ndarray, total_mass: Array) -> Array:
    """Map `quantiles` to integers in [0, total_mass)."""
    xp = backend.xp
    return xp.minimum((xp.asarray(quantiles) * total_mass).astype(xp.int64), total_mass - 1)


def sample_by_mass(backend: Backend, masses: Array, quantiles: np.ndarray) -> Array:
    """Return the indices at `quantiles` of the integer `masses` (inverse CDF sampling)."""
    cdf = backend.xp.cumsum(masses)
    return backend.xp.searchsorted(cdf, to_mass_offsets(backend, quantiles, cdf[-1]), side="right")


def sample_indices(backend: Backend, weights: Array, quantiles: np.ndarray) -> Array:
    """Return the indices at `quantiles` of the distribution `weights`."""
    return sample_by_mass(backend, to_fixed_point(backend, weights)[0], quantiles)


def sample_row_indices(dataset: WeightedDataset, quantiles: np.ndarray) -> Array:
    """Return the row indices at `quantiles` of the dataset's weights."""
    backend, weights = dataset.backend, dataset.weights
    if weights is None:
        return dataset.xp.asarray((quantiles * dataset.points.n_rows).astype(np.int64))
    masses = to_masses(weights / round_sums(backend, weights.sum()))
    return sample_by_mass(backend, masses, quantiles)


def take_sample(
    dataset: WeightedDataset, rows: Array, weights: Array | None = None
) -> WeightedDataset:
    """Return `rows` with an origin of their own, as a sample from chunks has."""
    sample = dataset.subset(rows, weights)
    if sample.points.is_sparse:
        return sample
    origin = estimate_origin(sample.backend, sample.points.values)
    return replace(sample, points=replace(sample.points, origin=origin))


def sample_by_weight(source: RowSource, size: int, rng: Generator) -> WeightedDataset:
    """Return an unweighted sample of `size` rows, drawn by weight with replacement."""
    if not isinstance(source, WeightedDataset):
        return source.sample_by_weight(size, rng)
    return take_sample(source, sample_row_indices(source, draw_stratified_quantiles(size, rng)))


def sample_if_large(source: RowSource, size: int, rng: Generator) -> WeightedDataset:
    """Return `sample_by_weight`'s result, or all rows if there are at most twice `size`."""
    is_large = get_shape(source)[0] > 2 * size
    return sample_by_weight(source, size, rng) if is_large else load_all_rows(source)
