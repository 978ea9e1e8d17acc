"""Detection of rows that are not samples: totals, subtotals, means and a repeated header."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.allocator import split_row_tiles
from gpucluster._io.delimited_text.arrow_strings import match_regex
from gpucluster._io.tables.column_types import get_value_type, is_string_type
from gpucluster._io.tables.readers import Table

MAX_FOOTER_ROWS = 10
# Few rows may sum to the last by chance, so they must do so in every column. Totals of many rows
# may be rounded, and may have means in some columns.
MIN_SUMMED_ROWS, EXACT_RTOL, MIN_ROUNDED_ROWS, ROUNDED_RTOL = 4, 1e-4, 20, 5e-3
MIN_TOTALS_FRACTION = 0.3
MIN_TOTALS_RATIO, TOTALS_SAMPLE_SIZE = 1.1, 500  # of a total, to the largest sampled value
# These bound the time of the other checks.
MAX_CHECKED_COLUMNS, SUBTOTALS_SAMPLE_SIZE, MAX_LABELED_ROWS = 16, 5000, 50_000
MAX_LABEL_COLUMNS, MAX_LABEL_LENGTH = 2, 64
TOTAL_LABEL, MEAN_LABEL = r"(grand |sub)?totals?", r"mean|average|avg"
MEAN_TOLERANCE = 0.1  # in standard deviations: other statistics may be among the averaged rows
MAX_INTEGER_FRACTION = 0.05  # of the cells, for a row of integers to be a repeated header


def find_summary_row(table: Table, values: np.ndarray, names: list[str]) -> tuple[int, str] | None:
    """Return a row's index and a description. `values` has every row of `table`."""
    leading = values[:, :MAX_CHECKED_COLUMNS]
    with np.errstate(all="ignore"):
        rows = {
            "sums the others, like a row of totals": _find_totals_row(values),
            "sums the rows above it, like a row of subtotals": _find_subtotals_row(leading),
            "has the label and values of a total or mean": _find_labeled_row(table, leading),
            "repeats the header": _find_header_row(leading, names[:MAX_CHECKED_COLUMNS]),
        }
    return next(((row, text) for text, row in rows.items() if row is not None), None)


def _find_totals_row(values: np.ndarray) -> int | None:
    """Return a first or trailing row of column sums, which would form a cluster of its own."""
    n_rows = len(values)
    candidates = [*range(n_rows)[-MAX_FOOTER_ROWS:], 0]
    rows = np.union1d(np.arange(0, n_rows, 1 + n_rows // TOTALS_SAMPLE_SIZE), candidates)
    sample = np.fmax(abs(values[rows]), 0)  # NaN becomes 0
    # In a centered or nearly empty column, a value may equal the sum by chance.
    is_filled = np.count_nonzero(sample, axis=0) > MIN_SUMMED_ROWS
    for row in candidates:
        totals, body = values[row], values[:row] if row else values[1:]
        others = sample.max(axis=0, initial=0, where=(rows != row)[:, None])
        is_large = is_filled & (abs(totals) / MIN_TOTALS_RATIO > others)
        min_count = max(MIN_TOTALS_FRACTION * np.isfinite(totals).sum(), 1)
        if is_large.sum() < (1 if len(body) < MIN_ROUNDED_ROWS else min_count):
            continue
        sums = sum(np.nansum(body[tile], axis=0) for tile in split_row_tiles(*body.shape))
        is_exact = np.isclose(sums, totals, EXACT_RTOL, 0) | np.isnan(totals)
        is_rounded = np.isclose(sums, totals, ROUNDED_RTOL, _get_rounding_error(totals))
        n_rounded = (is_large & is_rounded).sum()
        if is_exact.all() if len(body) < MIN_ROUNDED_ROWS else n_rounded >= min_count:
            return row
    return None


def _find_subtotals_row(values: np.ndarray) -> int | None:
    """Return the end of the first group of rows, if it and the next one end in their sums."""

    def find_group_end(start: int) -> int | None:
        rows = np.nan_to_num(values[start : start + SUBTOTALS_SAMPLE_SIZE])
        above, below = rows[:-1], rows[1:]
        is_sum = np.isclose(above.cumsum(axis=0), below, EXACT_RTOL, 0)
        is_sum &= abs(below) > MIN_TOTALS_RATIO * np.maximum.accumulate(abs(above))
        n_addends = (is_sum * (above != 0).cumsum(axis=0)).sum(axis=1)
        is_end = (2 * is_sum.sum(axis=1) > values.shape[1]) & (n_addends >= 2 * MIN_SUMMED_ROWS)
        return start + 1 + int(is_end.argmax()) if is_end.any() else None

    row = find_group_end(0)
    return row if row and find_group_end(row + 1) else None


def _get_rounding_error(values: np.ndarray) -> np.ndarray:
    """Return half a unit in the last nonzero decimal of each value, up to float32 precision."""
    units, cells = 10.0 ** -np.arange(12), values[..., None]
    is_multiple = np.isclose(np.rint(cells / units) * units, cells, 1e-7, 0)
    return np.nan_to_num((is_multiple * units).max(axis=-1) / 2 + 1e-6 * abs(values))


def _find_labeled_row(table: Table, values: np.ndarray) -> int | None:
    """Return a first or trailing row whose label and values both denote a total or a mean.

    Neither suffices: Total may be a company, and a sample may be imputed with the column means.
    """
    if not 2 < (n_rows := len(values)) <= MAX_LABELED_ROWS:
        return None
    rows = np.array([0, *range(min(MIN_SUMMED_ROWS, n_rows - 1), n_rows)[-MAX_FOOTER_ROWS:]])
    rows = rows[~np.isnan(values[rows]).any(axis=1)]  # an incomplete row is not clustered
    ends = np.where(rows, rows, n_rows - 1)  # the statistics cover rows 0 to `ends`, inclusive

    def sum_rows(cells: np.ndarray) -> np.ndarray:
        tails = [np.nansum(cells[end + 1 :], axis=0, dtype=float) for end in ends]
        return np.nansum(cells, axis=0, dtype=float) - np.reshape(tails, (-1, cells.shape[1]))

    magnitudes = np.fmax(abs(values), 0)  # NaN becomes 0
    sums = sum_rows(magnitudes) - magnitudes[rows]
    # A total exceeds the sum if the file has only some of its rows.
    is_sum = (sums > 0) & (magnitudes[rows] >= (1 - ROUNDED_RTOL) * sums)
    is_sum &= magnitudes[rows] == magnitudes.max(axis=0)
    is_total = 2 * is_sum.sum(axis=1) >= values.shape[1]
    means = sum_rows(values) / sum_rows(np.isfinite(values))
    sample = np.ma.masked_invalid(values[:: 1 + n_rows // TOTALS_SAMPLE_SIZE])
    tolerances = MEAN_TOLERANCE * sample.std(axis=0).filled(0)
    is_close = abs(means - values[rows]) <= tolerances + _get_rounding_error(values[rows])
    is_mean = is_close.all(axis=1) & (ends >= MIN_SUMMED_ROWS)
    for labels in _read_labels(table) if (is_total | is_mean).any() else ():
        for pattern, is_match in ((TOTAL_LABEL, is_total), (MEAN_LABEL, is_mean)):
            indices = np.flatnonzero(match_regex(labels, rf"(?i)^\s*({pattern}):?\s*$"))
            if len(labels.take(indices).unique()) == len(indices):  # a category would recur
                for row in np.intersect1d(indices, rows[is_match]):
                    return int(row)
    return None


def _read_labels(table: Table) -> list[pa.Array]:
    """Return the first text columns, with truncated cells. This takes a pass over the file."""
    numeric_columns = set(table.layout.nontext_columns if table.layout else ())
    dtypes = enumerate(map(get_value_type, table.schema.types))
    columns = [i for i, dtype in dtypes if is_string_type(dtype) and i not in numeric_columns]
    batches = [
        [pc.utf8_slice_codeunits(cells.cast(pa.string()), 0, MAX_LABEL_LENGTH) for cells in batch]
        for batch in (table.iter_batches(columns[:MAX_LABEL_COLUMNS]) if columns else ())
    ]
    return [pa.concat_arrays(arrays).fill_null("") for arrays in zip(*batches, strict=True)]


def _find_header_row(values: np.ndarray, names: list[str]) -> int | None:
    """Return a repeat of integer column names among fractions, as in concatenated files."""
    if len(names) < 3 or not all(map(str.isdecimal, names)):
        return None
    sample = values[:TOTALS_SAMPLE_SIZE]
    if (sample == np.rint(sample)).mean() > MAX_INTEGER_FRACTION:
        return None
    for tile in split_row_tiles(*values.shape):
        for index in np.flatnonzero((values[tile] == np.array(names, float)).all(axis=1)):
            return tile.start + int(index)
    return None
