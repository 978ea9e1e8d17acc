"""Spherical K-Means (Dhillon and Modha, 2001): the cosine metric, with unit-norm centers.

Among centers of equal norm, the nearest is the one at the smallest angle, whatever the row's norm.
So the Euclidean primitives run on the stored rows, with no normalized copy. Distances are squared
chords, 2 - 2 cos.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend, split_range
from gpucluster._backends.points import ColumnRanges, Points
from gpucluster._backends.primitives.assignment import (
    Assigner,
    ClusterSumsState,
    FusedIterationResult,
    SupportsSphericalIterations,
    make_assigner,
)
from gpucluster._backends.primitives.distances import compute_center_norms
from gpucluster._backends.primitives.graphs import expand_row_indices
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.dataset import ClusterMeans, WeightedDataset

# Above this ratio of row norms, the rows are normalized in a copy: the shortest would lose
# precision, and be near ties for every center.
MAX_NORM_RATIO = 256
# A float32 copy of 8- or 16-bit rows is larger than they are, so it is made only when five
# digits would be lost.
MAX_NARROW_DTYPE_NORM_RATIO = 2**17
# Distance matrices are computed from normalized copies of this many tiles at a time.
TILES_PER_COPY = 16
# The square of a smaller norm underflows, so such rows are measured after scaling.
UNDERFLOW_NORM, UNDERFLOW_SCALE = 1e-140, 2.0**600


def _invert_norms(backend: Backend, norms: Array) -> Array:
    return 1 / backend.xp.where(norms > 0, norms, np.inf)


def normalize_rows(backend: Backend, rows: Array) -> Array:
    """Scale dense rows to unit norm. Zero rows stay zero."""
    norms = backend.xp.sqrt(backend.compute_squared_norms(rows))
    return rows * _invert_norms(backend, norms)[:, None]


def _compute_unscaled_norms(points: Points) -> Array:
    xp = points.backend.xp
    origin, labels = xp.zeros((1, points.n_features)), xp.zeros(points.n_rows, xp.int32)
    return xp.sqrt(WeightedDataset(points).compute_distances(origin, labels))


def compute_row_norms(points: Points) -> Array:
    """Return float64 Euclidean norms, accurate even where their squares underflow."""
    xp, norms = points.backend.xp, _compute_unscaled_norms(points)
    if points.ranges.smallest.min() < UNDERFLOW_NORM:
        rows = xp.flatnonzero(norms < UNDERFLOW_NORM)
        if len(rows):
            scaled = as_points(points.backend, points.values[rows] * UNDERFLOW_SCALE)
            small_norms = _compute_unscaled_norms(scaled) / UNDERFLOW_SCALE
            # Flush subnormal norms to zero: their reciprocals overflow.
            norms[rows] = small_norms * (small_norms >= np.finfo(np.float64).tiny)
    return norms


def normalize_points(points: Points, norms: Array) -> Points:
    """Return a copy in the result dtype in which every non-zero row has unit norm."""
    backend, factors = points.backend, _invert_norms(points.backend, norms)
    if points.is_sparse:
        csr = points.csr.copy()
        csr.data = (csr.data * factors[expand_row_indices(backend, csr)]).astype(csr.dtype)
        return as_points(backend, csr)
    values = backend.xp.empty(points.values.shape, points.result_dtype)

    def scale_tile(tile: slice) -> None:
        values[tile] = points.values[tile] * factors[tile, None]

    backend.map_tiles(scale_tile, *values.shape)
    return as_points(backend, values)


class NormStatistics(NamedTuple):
    max_inverse_norm: float
    max_norm: float
    norm_sum: float
    nonzero_count: float
    n_rows: int
    max_ratio: float  # of the norms, above which rows of this dtype are normalized


class SphericalScale(NamedTuple):
    """The choices that depend on all rows. The chunks of one dataset share them, to round alike."""

    radius: float
    has_zero_rows: bool
    needs_normalization: bool


def choose_spherical_scale(*parts: NormStatistics) -> SphericalScale:
    inverse_norms, norms, sums, counts, sizes, max_ratios = zip(*parts, strict=True)
    max_norm, has_zero_rows = max(norms), sum(counts) < sum(sizes)
    if max_norm * max(inverse_norms) > min(max_ratios) or 0 < max_norm < UNDERFLOW_NORM:
        return SphericalScale(1.0, has_zero_rows, needs_normalization=True)
    # The low bits of the mean norm depend on the order of addition.
    significand, exponent = math.frexp(sum(sums) / sum(counts) if max_norm else 1.0)
    radius = math.ldexp(float(np.float32(significand)), exponent)
    return SphericalScale(radius, has_zero_rows, needs_normalization=False)


@dataclass(frozen=True, kw_only=True)
class SphericalDataset(WeightedDataset):
    """A dataset under the cosine metric. Build it with `make_spherical_dataset`."""

    norms: Array
    radius: float  # the mean row norm, to which centers are scaled for the Euclidean primitives
    # Zero rows are orthogonal to every center. They get label 0 and weight 0, and their original
    # total weight is added to the inertia.
    has_zero_rows: bool = False
    zero_row_weight: float = 0.0
    norm_statistics: NormStatistics | None = None  # of the input, if they chose the scale
    distance_error = 1e-9  # from rounding the normalized rows

    @cached_property
    def factors(self) -> Array:
        return self.apply_weights(_invert_norms(self.backend, self.norms))

    @cached_property
    def _assigner_points(self) -> Points:
        """The rows, with column ranges widened to cover any center of norm `radius`."""
        largest, smallest = self.points.ranges
        return replace(self.points, ranges=ColumnRanges(np.maximum(largest, self.radius), smallest))

    def subset(self, rows: Array | slice, weights: Array | None = None) -> WeightedDataset:
        points, norms = self.points.subset(rows), self.norms[rows]
        return SphericalDataset(
            points, weights, norms=norms, radius=self.radius, has_zero_rows=self.has_zero_rows
        )

    def to_euclidean(self) -> WeightedDataset:
        return WeightedDataset(normalize_points(self.points, self.norms), self.weights)

    def _normalize_centers(self, centers: Array) -> tuple[Array, Array]:
        """Return unit or zero vectors and the norms, with the same bits on every device."""
        norms = self.xp.sqrt(compute_center_norms(self.backend, centers))
        return centers * _invert_norms(self.backend, norms)[:, None], norms

    def project_centers(self, centers: Array) -> Array:
        directions, norms = self._normalize_centers(centers)
        directions[:, 0] += norms == 0  # any unit vector
        return directions

    def scale_centers(self, centers: Array) -> Array:
        """Return the centers that the Euclidean primitives take."""
        return self.radius * self.project_centers(centers)

    def make_assigner(self, k: int, repeated: bool) -> Assigner:
        euclidean = make_assigner(self._assigner_points, k, repeated)
        if isinstance(euclidean, SupportsSphericalIterations) and not self.has_zero_rows:
            return _FusedSphericalAssigner(self, euclidean, euclidean)
        return _SphericalAssigner(self, euclidean)

    def compute_distances(self, centers: Array, labels: Array, rows: Array | None = None) -> Array:
        xp, norms = self.xp, self.norms if rows is None else self.norms[rows]
        # |x - r c|^2 = (|x| - r)^2 + |x| r (2 - 2 cos), for a unit center c and the radius r.
        chords = super().compute_distances(self.scale_centers(centers), labels, rows)
        chords -= (norms - self.radius) ** 2
        chords *= _invert_norms(self.backend, norms * self.radius)
        return xp.where(norms > 0, xp.maximum(chords, 0), 2.0)

    def compute_distance_matrix(self, centers: Array, public_units: bool = False) -> Array:
        points, centers = self.points, self.project_centers(centers)
        out = self.xp.empty((points.n_rows, len(centers)), points.result_dtype)
        width = max(points.row_size, len(centers))
        for rows in split_range(
            len(out), TILES_PER_COPY * self.backend.get_tile_elements() // width
        ):
            chords = self.subset(rows).to_euclidean().compute_distance_matrix(centers)
            chords += (self.norms[rows] == 0)[:, None]
            out[rows] = chords / 2 if public_units else chords
        return out

    def compute_means(self, sums: Array, centers: Array) -> ClusterMeans:
        means, weights, _ = super().compute_means(sums, centers)
        directions, norms = self._normalize_centers(means)
        resultants = weights * norms
        means = self.xp.where((resultants > 0)[:, None], directions, centers)
        return ClusterMeans(means, resultants, compute_center_norms(self.backend, means - centers))

    def compute_between_scatter(self, means: ClusterMeans) -> Array:
        return 2 * means.weights.sum()

    def to_public_inertia(self, inertia: float) -> float:
        return inertia / 2 + self.zero_row_weight


@dataclass
class _SphericalAssigner:
    dataset: SphericalDataset
    assign_euclidean: Assigner

    def __call__(self, centers: Array, /) -> Array:
        dataset = self.dataset
        labels = self.assign_euclidean(dataset.scale_centers(centers))
        # A zero row's label would otherwise depend on the rounding of the centers' norms.
        return labels * (dataset.norms > 0) if dataset.has_zero_rows else labels


@dataclass
class _FusedSphericalAssigner(_SphericalAssigner):
    kernel: SupportsSphericalIterations

    def run_fused_iterations(
        self, state: ClusterSumsState, centers: Array, tolerance: float, max_iterations: int, /
    ) -> FusedIterationResult:
        scaled_centers, radius = self.dataset.scale_centers(centers), self.dataset.radius
        return self.kernel.run_spherical_iterations(
            scaled_centers, radius, state, centers, tolerance, max_iterations
        )


def _compute_norm_statistics(points: Points, norms: Array) -> NormStatistics:
    backend = points.backend
    max_inverse_norm, max_norm, norm_sum, nonzero_count = backend.download_scalars(
        _invert_norms(backend, norms).max(), norms.max(), norms.sum(), (norms > 0).sum()
    ).tolist()
    is_narrow = points.values.dtype != points.result_dtype
    max_ratio = MAX_NARROW_DTYPE_NORM_RATIO if is_narrow else MAX_NORM_RATIO
    return NormStatistics(
        max_inverse_norm, max_norm, norm_sum, nonzero_count, points.n_rows, max_ratio
    )


def make_spherical_dataset(
    points: Points, weights: Array | None = None, scale: SphericalScale | None = None
) -> SphericalDataset:
    """Pass the whole dataset's `scale` if `points` is one chunk of it."""
    norms, statistics = compute_row_norms(points), None
    if scale is None:
        scale = choose_spherical_scale(statistics := _compute_norm_statistics(points, norms))
    if scale.needs_normalization:
        points = normalize_points(points, norms)
        norms = compute_row_norms(points)
    dataset = SphericalDataset(
        points, weights, norms=norms, radius=scale.radius, norm_statistics=statistics
    )
    if not scale.has_zero_rows:
        return dataset
    is_zero = norms == 0
    weights = dataset.apply_weights(1.0 - is_zero)
    zero_row_weight = float(dataset.apply_weights(is_zero).sum())
    return replace(dataset, weights=weights, has_zero_rows=True, zero_row_weight=zero_row_weight)
