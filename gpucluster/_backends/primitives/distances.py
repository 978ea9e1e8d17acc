"""Squared distances: the exact definition, and distance matrices by GEMM."""

import numpy as np
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array, Backend, split_range
from gpucluster._backends.points import Points
from gpucluster._backends.primitives import sparse_rows
from gpucluster._backends.primitives.dispatch import primitive
from gpucluster._backends.primitives.graphs import SpmmStep, spmm_axpy

# The exact distance adds feature j into partial sum j % 16, then the partial sums from left to
# right, with no fused multiply-add. Vector units and half-warps can both follow that order, so
# every device gets the same bits and breaks ties alike.
EXACT_LANES = 16


# Magnitudes whose squares, summed over any row, stay far from float32's limits.
FLOAT32_SAFE_RANGE = (1e-12, 1e14)
# Typical distances are estimated from this many rows, each paired with one of a few partners.
DISTANCE_SAMPLE_SIZE, DISTANCE_SAMPLE_PARTNERS = 128, 7
# Up to this many terms, exact distances cost less than setting up a product.
MAX_EXACT_MATRIX_WORK = 2**16
# The augmented rows are cached if they fit in this many tiles.
MAX_CACHED_TILES = 2
# A sparse row's distance below this fraction of |c|^2 has canceled, and is recomputed.
SPARSE_CANCELLATION_FRACTION = 1e-4
# Down to this fraction of |c|^2, a float64 distance retains float32's precision.
SPARSE_FLOAT32_CANCELLATION_FRACTION = 1e-8


def sum_squares_in_order(differences: Array) -> Array:
    """Sum the squares of float64 rows in the exact order. Overwrites its argument."""
    differences *= differences
    lanes = differences[:, :EXACT_LANES]
    for chunk in split_range(differences.shape[1], EXACT_LANES)[1:]:
        lanes[:, : chunk.stop - chunk.start] += differences[:, chunk]
    total = lanes[:, 0].copy()
    for lane in range(1, lanes.shape[1]):
        total += lanes[:, lane]
    return total


@primitive(work=lambda backend, centers: centers.size)
def compute_center_norms(backend: Backend, centers: Array) -> Array:
    """Return the squared norms of float64 centers, summed in the exact order.

    Their last bits decide the label of a sparse row that shares no column with its nearest centers.
    """
    center_count, column_count = centers.shape
    squares = backend.xp.zeros((center_count, column_count + -column_count % EXACT_LANES))
    backend.xp.multiply(centers, centers, out=squares[:, :column_count])
    # NumPy adds sequentially along a strided axis, and in `cumsum`.
    return squares.reshape(center_count, -1, EXACT_LANES).sum(axis=1).cumsum(axis=1)[:, -1].copy()


def get_sparse_cancellation_fraction(dtype: np.dtype) -> float:
    """Return the fraction of |c|^2 below which to recompute a sparse distance of this `dtype`."""
    is_float32 = dtype == np.float32
    return SPARSE_FLOAT32_CANCELLATION_FRACTION if is_float32 else SPARSE_CANCELLATION_FRACTION


@primitive(work=lambda points, centers, labels: points.size)
def compute_assigned_distances(points: Points, centers: Array, labels: Array) -> Array:
    """Return the exact squared distance from each row to `centers[label]`, as float64."""
    return compute_pair_distances(points, points.backend.xp.arange(points.n_rows), centers, labels)


@primitive(work=lambda points, rows, *_: len(rows) * points.row_size * points.is_sparse)
def compute_pair_distances(points: Points, rows: Array, centers: Array, columns: Array) -> Array:
    """Return the exact squared distance from each of `points[rows]` to `centers[columns]`.

    For sparse rows it is exact to about 12 digits.
    """
    backend, xp = points.backend, points.backend.xp
    out = xp.empty(len(rows))

    def compute_dense(pairs: Array | slice) -> None:
        out[pairs] = sum_squares_in_order(points.take(rows[pairs]) - centers[columns[pairs]])

    if not points.is_sparse:
        backend.map_tiles(compute_dense, len(rows), points.n_features)
        return out
    norms = compute_center_norms(backend, centers)[columns]

    def compute_sparse(tile: slice) -> None:
        out[tile] = sparse_rows.compute_csr_distances(
            points, rows[tile], centers, columns[tile], norms[tile]
        )

    backend.map_tiles(compute_sparse, len(rows), points.row_size)
    canceled = xp.flatnonzero(out < SPARSE_CANCELLATION_FRACTION * norms)
    backend.map_tiles(lambda tile: compute_dense(canceled[tile]), len(canceled), points.n_features)
    return out


class GemmDistances:
    """Approximate squared distances to fixed centers, as |x|^2 - 2xc + |c|^2 about the origin."""

    def __init__(self, points: Points, centers: Array, dtype: DTypeLike = np.float64) -> None:
        backend, xp = points.backend, points.backend.xp
        self._points = points
        self._dtype: np.dtype = np.dtype(dtype)
        self._origin = points.origin.astype(dtype)
        # The rounding error is at most this fraction of |x|^2 + |c|^2.
        self._error = (2 * points.n_features + 16) * float(np.finfo(self._origin.dtype).eps)
        if points.is_sparse:
            self._factors = xp.ascontiguousarray(centers.T)
            self._norms = backend.compute_squared_norms(centers)
            return
        centered = centers - points.origin
        # Two extra columns carry the norms through the product, saving two passes over its result.
        self._factors = xp.ones((len(centers), points.n_features + 2), dtype)
        self._factors[:, :-2] = -2 * centered
        self._factors[:, -1] = backend.compute_squared_norms(centered)

    def compute_matrix(
        self, rows: Array | slice, by_center: bool = False, out: Array | None = None
    ) -> tuple[Array, Array]:
        """Return the (rows, centers) matrix, or its transpose, and the rows' squared norms.

        For dense rows, the matrix is written to `out` if it is given.
        """
        backend, xp = self._points.backend, self._points.backend.xp
        if self._points.is_sparse:
            block = sparse_rows.gather_csr_rows(self._points, rows)
            norms = sparse_rows.sum_entries_by_row(backend, block, block.data**2)
            distances = spmm_axpy(backend, block, self._factors, SpmmStep(scale=-2.0))
            distances += self._norms
            distances += norms[:, None]
            return xp.ascontiguousarray(distances.T) if by_center else distances, norms
        augmented, norms = self._augment_rows(rows, use_cache=by_center)
        left, right = (self._factors, augmented) if by_center else (augmented, self._factors)
        return xp.matmul(left, right.T, out=out), norms

    def _augment_rows(self, rows: Array | slice, use_cache: bool) -> tuple[Array, Array]:
        points, backend, key = self._points, self._points.backend, self._origin.dtype
        # Seeding computes many narrow matrices of the same few rows.
        use_cache = use_cache and isinstance(rows, slice) and rows == slice(0, points.n_rows)
        if use_cache and (cached := points.cache.augmented_rows.get(key)):
            return cached
        values = points.values[rows]
        augmented = backend.xp.empty((len(values), values.shape[1] + 2), self._dtype)
        centered = augmented[:, :-2]
        backend.xp.subtract(values, self._origin, out=centered)
        augmented[:, -2] = norms = backend.compute_squared_norms(centered)
        augmented[:, -1] = 1
        if use_cache and augmented.nbytes <= MAX_CACHED_TILES * 8 * backend.get_tile_elements():
            points.cache.augmented_rows[key] = augmented, norms
        return augmented, norms

    def compute_thresholds(self, values: Array, norms: Array) -> Array:
        """Return the largest approximate distance whose exact value may be <= that of `values`."""
        # Both have rounding error, and |c|^2 <= 2|x|^2 + 2|x - c|^2 for both of their centers.
        return values + 8 * self._error * (abs(values) + norms) + np.finfo(self._dtype).tiny


@primitive(work=lambda points, centers, matrix, *_: matrix.size)
def finalize_distance_matrix(
    points: Points, centers: Array, matrix: Array, thresholds: Array, by_center: bool, squared: bool
) -> None:
    """Recompute the entries below their row's threshold, then take roots unless `squared`."""
    xp = points.backend.xp
    canceled = xp.flatnonzero(matrix < (thresholds if by_center else thresholds[:, None]))
    if len(canceled):
        major, minor = xp.divmod(canceled, matrix.shape[1])
        rows, columns = (minor, major) if by_center else (major, minor)
        matrix[major, minor] = compute_pair_distances(points, rows, centers, columns)
    if not squared:
        xp.sqrt(matrix, out=matrix)


def compute_distance_matrix(
    points: Points,
    centers: Array,
    *,
    squared: bool = True,
    by_center: bool = False,
    magnitude: float = 0,
) -> Array:
    """Return all (n, k) distances, or (k, n) with `by_center`, without severe cancellation.

    Pass the centers' maximum `magnitude` if it may exceed the points'. The matrix is float32
    if the data's dtype and those magnitudes allow, and float64 otherwise.
    """
    dtype = points.result_dtype if fits_float32(points, magnitude) else np.dtype(np.float64)
    shape = (points.n_rows, len(centers))
    out = points.backend.xp.empty(shape[::-1] if by_center else shape, dtype)
    if points.is_sparse or out.size * (points.n_features + 8) > MAX_EXACT_MATRIX_WORK:
        fill_distance_matrix(points, centers, out, by_center, squared)
    else:
        out[...] = 0
        thresholds = points.backend.xp.ones(points.n_rows, dtype)
        finalize_distance_matrix(points, centers, out, thresholds, by_center, squared)
    return out


def fits_float32(points: Points, magnitude: float) -> bool:
    """Return whether float32 can hold products of the points and centers of this `magnitude`."""
    lower, upper = FLOAT32_SAFE_RANGE
    if not (lower < points.magnitude and max(points.magnitude, magnitude) < upper):
        return False
    # A constant column or a fill value may be the only large magnitude.
    if points.ranges.smallest.min() > lower:
        return True
    squares = points.backend.to_host(sample_distances(points))
    return bool(((squares == 0) | (squares > lower**2)).all())


def sample_distances(points: Points) -> Array:
    """Return the exact squared distances of a few pairs of rows."""
    xp, n = points.backend.xp, points.n_rows
    rows = xp.arange(0, n, max(n // DISTANCE_SAMPLE_SIZE, 1))
    count = DISTANCE_SAMPLE_PARTNERS
    partners = points.take(xp.arange(1, 2 * count, 2) * n // (2 * count))
    return compute_pair_distances(points, rows, partners, xp.arange(len(rows)) % count)


def get_cancellation_fraction(dtype: np.dtype) -> float:
    """Return the fraction of |x|^2 below which a GEMM distance has lost a third of its digits."""
    return float(np.finfo(dtype).eps) ** (1 / 3)


def _estimate_matrix_work(points: Points, centers: Array, *_: object) -> float:
    # Dense rows go to BLAS, which needs no compiler.
    return points.size * len(centers) + centers.size if points.is_sparse else 0


@primitive(work=_estimate_matrix_work, bitwise_identical=False)
def fill_distance_matrix(
    points: Points, centers: Array, out: Array, by_center: bool, squared: bool
) -> None:
    """Write the result of `compute_distance_matrix` into `out`."""
    gemm = GemmDistances(points, centers, out.dtype)
    fraction = get_cancellation_fraction(out.dtype)
    # The result needs no temporary, and BLAS is faster on more rows at a time.
    width = max(points.row_size // 2, len(centers) // (2 if by_center or points.is_sparse else 8))

    def fill_tile(tile: slice) -> None:
        target = out[:, tile] if by_center else out[tile]
        distances, norms = gemm.compute_matrix(tile, by_center, None if by_center else target)
        finalize_distance_matrix(
            points.subset(tile), centers, distances, fraction * norms, by_center, squared
        )
        if distances is not target:
            target[...] = distances

    points.backend.map_tiles(fill_tile, points.n_rows, width)


@primitive(work=lambda backend, distances, *_: distances.size, bitwise_identical=False)
def select_greedy_centers(
    backend: Backend, distances: Array, weights: Array, min_distances: Array
) -> Array:
    """Select the candidate that lowers the cost most from each group in turn (greedy k-means++).

    `distances` holds (groups, candidates, rows) squared distances. `min_distances`, each row's
    distance to the centers so far, is updated. Returns the indices among all the candidates.
    """
    xp = backend.xp
    choices = xp.empty(len(distances), xp.int64)
    for group, candidates in enumerate(distances):
        updated = xp.minimum(candidates, min_distances)
        best = (updated @ weights).argmin()
        min_distances[...] = updated[best]
        choices[group] = group * len(candidates) + best
    return choices
