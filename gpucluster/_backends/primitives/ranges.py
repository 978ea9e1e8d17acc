"""Construction of `Points`: one pass for the column ranges, and a sample for the origin."""

from typing import Any

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.points import ColumnRanges, Points
from gpucluster._backends.primitives import sparse_rows
from gpucluster._backends.primitives.dispatch import primitive

# The origin only has to be central, which the median of a small sample is despite outliers.
ORIGIN_SAMPLE_SIZE = 64
# Beyond this many columns, such as those of sparse rows' centers, sorting each is too slow.
MAX_SORTED_COLUMNS = 4096


@primitive(work=lambda backend, values: values.size)
def compute_column_ranges(backend: Backend, values: Array) -> Array:
    """Return the two rows of `ColumnRanges` as a (2, d) float64 device array."""
    xp = backend.xp

    def reduce_tile(tile: slice) -> Array:
        magnitudes = xp.abs(values[tile].astype(xp.float64))
        return xp.stack(
            [magnitudes.max(axis=0), xp.where(magnitudes > 0, magnitudes, xp.inf).min(axis=0)]
        )

    return merge_ranges(backend, xp.stack(backend.map_tiles(reduce_tile, *values.shape)))


def merge_ranges(backend: Backend, parts: Array) -> Array:
    """Combine the (parts, 2, d) ranges of several blocks of rows."""
    merged = backend.xp.empty(parts.shape[1:])
    merged[0], merged[1] = parts[:, 0].max(axis=0), parts[:, 1].min(axis=0)
    return merged


def estimate_origin(backend: Backend, values: Array) -> Array:
    """Return each column's median over a few rows."""
    xp, (n, d) = backend.xp, values.shape
    if d > MAX_SORTED_COLUMNS:
        a, b, c = (values[n * sixth // 6].astype(xp.float64) for sixth in (1, 3, 5))
        return xp.maximum(xp.minimum(a, b), xp.minimum(xp.maximum(a, b), c))
    sample = values[:: max(1, n // ORIGIN_SAMPLE_SIZE)].astype(xp.float64)
    return xp.sort(sample, axis=0)[len(sample) // 2]


def as_points(backend: Backend, values: Any) -> Points:
    """Wrap a device array or CSR matrix of one of the `STORED_DTYPES`."""
    xp = backend.xp
    if backend.sparse.issparse(values):
        ranges = ColumnRanges(
            *backend.to_host(sparse_rows.compute_csr_column_ranges(backend, values))
        )
        return Points(backend, values, ranges, origin=xp.zeros(values.shape[1]))
    values = xp.ascontiguousarray(values)
    ranges = ColumnRanges(*backend.to_host(compute_column_ranges(backend, values)))
    return Points(backend, values, ranges, estimate_origin(backend, values))
