"""Principal component analysis: of a scatter matrix, or by randomized subspace iteration."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpucluster._backends.base import Array, Sparse
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.distances import compute_assigned_distances
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._linalg.indexing import subsample_rows

# An outlier has a norm over OUTLIER_RATIO medians, and under MIN_NEIGHBORS rows of a sample within
# that distance. Larger groups keep their weight: there are too few of them to take every axis.
OUTLIER_RATIO, MIN_NEIGHBORS, OUTLIER_SAMPLE_SIZE = 2.0, 8, 256
# Above this ratio a row is always an outlier, or its rounding error would exceed the other rows.
MAX_NORM_RATIO = 1e9
# The median of this many rows estimates the offset of a column that every sparse row stores.
OFFSET_SAMPLE_SIZE = 9
SCORE_OVERSAMPLING, SCORE_ITERATIONS = 8, 3
# Empty columns are dropped if fewer than this fraction hold a value.
MAX_USED_COLUMN_FRACTION = 0.5


class Projection(NamedTuple):
    mean: Array
    axes: Array  # (features, axes), orthonormal

    def __call__(self, points: Points, dtype: DTypeLike = np.float64) -> Points:
        """Project the rows. Dense ones are multiplied in `dtype`, which must hold their values."""
        backend = points.backend
        if points.is_sparse:
            return as_points(backend, points.values @ self.axes - self.mean @ self.axes)
        xp, (mean, axes) = backend.xp, (part.astype(dtype, copy=False) for part in self)
        projected = xp.empty((points.n_rows, axes.shape[1]), dtype)

        def project_tile(tile: slice) -> None:
            xp.matmul(
                xp.subtract(points.values[tile], mean, dtype=dtype), axes, out=projected[tile]
            )

        backend.map_tiles(project_tile, *points.values.shape)
        return as_points(backend, projected)


def compute_principal_axes(scatter: np.ndarray, axis_count: int) -> np.ndarray:
    """Return the leading eigenvectors of a host scatter matrix, each with a non-negative sum."""
    axes = np.linalg.eigh(scatter)[1][:, ::-1][:, :axis_count]
    return axes * np.where(axes.sum(axis=0) < 0, -1, 1)


def fit_randomized_pca(
    points: Points, axis_count: int, iteration_count: int, rng: np.random.Generator
) -> Projection:
    """Return a basis of the leading principal subspace, for `axis_count` < `points.n_features`.

    This is randomized subspace iteration (Halko, Martinsson and Tropp 2011), with implicit
    centering and with outliers down-weighted.
    """
    xp = points.backend.xp
    if points.is_sparse:
        # Empty columns, as feature hashing leaves, have zero loadings but would dominate the QR.
        columns = np.flatnonzero(points.ranges.largest)
        if axis_count < len(columns) < MAX_USED_COLUMN_FRACTION * points.n_features:
            compact = _select_columns(points, columns := xp.asarray(columns))
            mean, axes = xp.zeros(points.n_features), xp.zeros((points.n_features, axis_count))
            mean[columns], axes[columns] = fit_randomized_pca(
                compact, axis_count, iteration_count, rng
            )
            return Projection(mean, axes)
    rows, origin = _subtract_origin(points)
    axes = xp.asarray(rng.standard_normal((points.n_features, axis_count)))
    weights, scale = _compute_robust_weights(points, origin, rng)
    mean = rows.T @ (weights / weights.sum())
    for _ in range(iteration_count):
        scores = (rows @ axes - mean @ axes) * (weights / scale)[:, None]
        loadings = (rows.T @ scores - mean[:, None] * scores.sum(axis=0)) / scale
        # Unlike a Gram matrix, QR preserves the other axes when one dominates.
        axes = xp.ascontiguousarray(xp.linalg.qr(loadings)[0])
    return Projection(origin + mean, axes)


def _select_columns(points: Points, columns: Array) -> Points:
    """Return sparse rows with only the ascending `columns`. The others may store zeros."""
    backend, matrix = points.backend, points.csr.copy()
    matrix.eliminate_zeros()
    indices = backend.xp.searchsorted(columns, matrix.indices).astype(matrix.indices.dtype)
    shape = points.n_rows, len(columns)
    return as_points(
        backend, backend.sparse.csr_matrix((matrix.data, indices, matrix.indptr), shape=shape)
    )


def compute_principal_scores(points: Points, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` uncorrelated scores per row, on the host, with the first column of norm 1.

    Unlike `fit_randomized_pca`, this iterates on the left singular vectors, and keeps outliers.
    """
    backend, xp = points.backend, points.backend.xp
    rows = points.values.astype(np.float64)
    if not points.is_sparse:
        rows -= as_points(backend, rows).origin  # `points.origin` may be far from a sample.
    width = min(count + SCORE_OVERSAMPLING, points.n_features, points.n_rows)
    scores = rng.standard_normal((points.n_rows, width))
    for _ in range(SCORE_ITERATIONS):
        basis = np.linalg.qr(scores - scores.mean(axis=0))[0]
        loadings = rows.T @ xp.asarray(basis - basis.mean(axis=0))
        scores = backend.to_host(rows @ xp.linalg.qr(loadings)[0])
    left, singular_values, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    return left[:, :count] * (singular_values[:count] / (singular_values[0] or 1.0))


def _subtract_origin(points: Points) -> tuple[Array | Sparse, Array]:
    """Return float64 rows minus a central point, and that point. Sparse rows stay sparse."""
    backend, xp, n = points.backend, points.backend.xp, points.n_rows
    if not points.is_sparse:
        dense = points.values.astype(np.float64)
        dense -= points.origin
        return dense, points.origin
    rows = points.csr.astype(np.float64)
    is_full_column = xp.bincount(rows.indices, minlength=points.n_features) == n
    sample = points.take(xp.arange(0, n, n // OFFSET_SAMPLE_SIZE + 1))
    origin = as_points(backend, sample).origin * is_full_column
    parts = rows.data - origin[rows.indices], rows.indices, rows.indptr
    return backend.sparse.csr_matrix(parts, shape=rows.shape), origin


def _compute_robust_weights(
    points: Points, origin: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return each row's weight, and the median norm about `origin`.

    The weights clip an outlier's norm. Otherwise each row with a fill value would take an axis.
    """
    xp = points.backend.xp
    labels = xp.zeros(points.n_rows, np.int32)
    squared_norms = compute_assigned_distances(points, origin[None], labels)
    positive = xp.sort(squared_norms[squared_norms > 0])
    median = float(positive[len(positive) // 2]) if len(positive) else 1.0
    weights, threshold = xp.ones(points.n_rows), OUTLIER_RATIO**2 * median
    distant = xp.flatnonzero(squared_norms > threshold)
    if len(distant):
        sample = subsample_rows(points, OUTLIER_SAMPLE_SIZE, rng)
        k = min(MIN_NEIGHBORS, sample.n_rows)
        radii = search_brute_force(points.subset(distant), sample, k).distances[:, -1]
        is_extreme = squared_norms[distant] > MAX_NORM_RATIO**2 * median
        outliers = distant[(radii > threshold) | is_extreme]
        weights[outliers] = threshold / squared_norms[outliers]
    return weights, median**0.5
