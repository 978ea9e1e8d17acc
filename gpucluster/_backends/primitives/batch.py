"""Primitives for a ragged batch of independent K-Means problems.

A segment is the range `offsets[i]:offsets[i + 1]` of a flat array. Offsets are int64 host arrays.
No result for one problem depends on the other problems, not even in its last bit.
"""

import math
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.assignment import make_assigner
from gpucluster._backends.primitives.dispatch import primitive

# The candidates for each center in greedy k-means++.
TRIAL_COUNT = 8
# Kernels scale each problem's sample to this binary exponent: sums of its squares fit in float32.
SEEDING_EXPONENT = 52

# The references loop over the problems, and their rounding may differ from the kernels'. So the
# kernels serve at every size: otherwise the size of a batch would change a problem's result.
batch_primitive = primitive(work=lambda *_: 1e12, bitwise_identical=False)


class BatchLayout(NamedTuple):
    """The rows and the centers of each problem."""

    offsets: np.ndarray  # segments of `order`
    order: Array | None  # int32 row indices on the device; None is the identity
    center_offsets: np.ndarray  # segments of the centers; non-empty for a problem with rows

    @property
    def cluster_counts(self) -> np.ndarray:
        return np.diff(self.center_offsets)

    def get_rows(self, problem: int) -> Array | slice:
        positions = slice(int(self.offsets[problem]), int(self.offsets[problem + 1]))
        return positions if self.order is None else self.order[positions]

    def get_centers(self, problem: int) -> slice:
        return slice(int(self.center_offsets[problem]), int(self.center_offsets[problem + 1]))


class SeedingSample(NamedTuple):
    rows: Array  # int32
    factors: Array  # the multiplier of each row
    weights: Array  # which sum to at most 1 in each problem


class BatchAssigner(Protocol):
    def __call__(self, centers: Array, is_active: np.ndarray, /) -> Array:
        """Label the rows of the active problems, as an `Assigner` does, by their own centers.

        Labels index all the `centers`. Rows of other problems keep the labels of the last call.
        """


def to_offsets(sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def expand_segment_indices(backend: Backend, offsets: np.ndarray) -> Array:
    """Return the int32 segment index of each element."""
    xp, total = backend.xp, int(offsets[-1])
    if backend.host is backend:
        return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))
    return xp.searchsorted(xp.asarray(offsets[1:]), xp.arange(total), side="right").astype(np.int32)


def estimate_origins(points: Points, layout: BatchLayout) -> Array:
    """Return a central float64 point for each problem: each column's median over three rows."""
    xp, sixths = points.backend.xp, np.array([[1], [3], [5]])
    positions = layout.offsets[:-1] + np.diff(layout.offsets) * sixths // 6
    rows = xp.asarray(np.minimum(positions, layout.offsets[-1] - 1).ravel())
    values = points.take(rows if layout.order is None else layout.order[rows])
    a, b, c = values.reshape(3, -1, points.n_features)
    return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))


@batch_primitive
def sum_segments(backend: Backend, values: Array, offsets: np.ndarray) -> Array:
    """Sum each segment of float64 `values` along the first axis."""
    segments = pairwise(offsets.tolist())
    return backend.xp.stack([values[start:stop].sum(axis=0) for start, stop in segments])


@batch_primitive
def make_batch_assigner(points: Points, layout: BatchLayout, repeated: bool) -> BatchAssigner:
    """Prepare to label each problem's rows. If `repeated`, kernels keep distance bounds."""
    labels = points.backend.xp.zeros(points.n_rows, np.int32)

    def assign(centers: Array, is_active: np.ndarray) -> Array:
        for problem in np.flatnonzero(is_active & (np.diff(layout.offsets) > 0)).tolist():
            rows, own = layout.get_rows(problem), layout.get_centers(problem)
            assign_rows = make_assigner(points.subset(rows), own.stop - own.start, False)
            labels[rows] = assign_rows(centers[own]) + own.start
        return labels

    return assign


@batch_primitive
def select_batch_seeds(
    points: Points, layout: BatchLayout, sample: SeedingSample, origins: Array,
    quantiles: np.ndarray,
) -> Array:  # fmt: skip
    """Run greedy k-means++ on each problem's dense rows, and return each center's int32 row index.

    `layout.offsets` are the segments of `sample`. Row j of the (k, TRIAL_COUNT) `quantiles` draws
    the candidates for center j of every problem. Kernels subtract `origins` and use float32.
    """
    xp = points.backend.xp
    chosen, draws = xp.empty(int(layout.center_offsets[-1]), np.int32), xp.asarray(quantiles)
    for problem, (start, stop) in enumerate(pairwise(layout.offsets.tolist())):
        rows, factors, weights = (array[start:stop] for array in sample)
        values, own = points.take(rows) * factors[:, None], layout.get_centers(problem)
        costs, min_distances = weights, xp.full(len(rows), math.inf)
        for index in range(own.stop - own.start):
            cdf = xp.cumsum(costs)
            candidates = xp.searchsorted(cdf, draws[index] * cdf[-1], side="right")
            candidates = xp.minimum(candidates, len(rows) - 1)[: TRIAL_COUNT if index else 1]
            distances = xp.square(values[candidates][:, None] - values).sum(axis=2)
            distances = xp.minimum(distances, min_distances)
            best = (distances @ weights).argmin()
            chosen[own.start + index], min_distances = rows[candidates[best]], distances[best]
            costs = weights * min_distances
    return chosen


@batch_primitive
def find_optimal_centers(
    backend: Backend, values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray,
    center_offsets: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Return the ascending centers of least inertia for each segment of scalar `values`.

    It runs on the host. If a segment has fewer distinct values than centers, the last repeats.
    """
    centers = np.zeros(center_offsets[-1])
    for (start, stop), (first, end) in zip(
        pairwise(offsets), pairwise(center_offsets), strict=True
    ):
        x, inverse = np.unique(values[start:stop].astype(np.float64), return_inverse=True)
        w = np.bincount(inverse, None if weights is None else weights[start:stop])
        x, w, k = x[w > 0], w[w > 0], min(end - first, np.count_nonzero(w))
        # means[i, j] and costs[i, j] are those of the interval x[i : j + 1].
        masses, differences = np.triu(np.tile(w, (len(x), 1))), x - x[:, None]
        totals, moments, squares = (np.cumsum(masses * differences**p, axis=1) for p in range(3))
        means = moments / np.where(totals > 0, totals, 1)
        costs = np.where(totals > 0, squares - moments * means, np.inf)
        prefix_costs, best_starts = np.append(0, np.full(len(x), np.inf)), []
        for _ in range(k):
            candidates = prefix_costs[:-1, None] + costs
            best_starts.append(candidates.argmin(axis=0))
            prefix_costs = np.append(np.inf, candidates.min(axis=0))
        last = len(x) - 1
        centers[first:end] = x[last] if k else 0
        for cluster in reversed(range(k)):
            begin = best_starts[cluster][last]
            centers[first + cluster], last = x[begin] + means[begin, last], begin - 1
    return centers
