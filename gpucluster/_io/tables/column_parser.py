"""Conversion of a table's columns to floats, batch by batch.

Arrow compiles a regular expression in every call, so short columns are parsed together.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._backends.base import split_range
from gpucluster._io.delimited_text.arrow_strings import find_characters, match_regex, to_mask
from gpucluster._io.delimited_text.numbers import UNITS, NumberFormat, classify_cells
from gpucluster._io.tables.column_types import get_value_type, is_string_type

CELL_SAMPLE_SIZE = 2000  # leading cells from which a column's type is inferred
MAX_SAMPLED_CELLS, MIN_CELL_SAMPLE_SIZE = 10**6, 100  # fewer for each column of a wide table
MAX_GROUP_CELLS = 2**14  # longer columns do not repay their concatenation
TRANSPOSE_TILE_ELEMENTS = 2**15  # fits in the CPU cache
# A fraction beside a unit or bracket that is not read: 1.5 kg, R$ 1,50, [1.5 or 1.5D+02. A code
# such as E11.9 does not match, and a column of few distinct values holds categories.
ANNOTATED_NUMBER = (
    r"^\s*(\pL{0,2}\p{Sc}|[A-Z]{3}\pZ|[\[(=\"]+|np\.float\d+\()?\pZ?-?"
    r"\d{1,3}([.,'\pZ]?\d{3})*[.,]\d+"
    r"(?:[eE][+-]\d+)?(\pZ?[^\d\s]{1,6}|D[+-]\d+)?\s*$"
)
MAX_CATEGORIES = 12


@dataclass
class Column:
    """A candidate feature: a column of the table, or one element of a column of lists."""

    name: str
    index: int  # in the table
    dtype: pa.DataType
    element: int | None = None
    skip_reason: str | None = None
    unit: str = ""
    has_leading_zeros: bool = False
    annotated_number: str | None = None  # an example, if most cells match `ANNOTATED_NUMBER`
    n_missing: int = 0
    n_invalid: int = 0
    first_invalid: tuple[int, str] | None = None  # 1-based row, and cell

    @cached_property
    def is_string(self) -> bool:
        return is_string_type(get_value_type(self.dtype))


def infer_formats(
    columns: list[Column], arrays: dict[int, pa.Array], na_values: tuple[str, ...], required: bool
) -> None:
    """Infer from its leading cells whether each string column is numeric, and its unit."""
    if not (columns := [column for column in columns if column.is_string]):
        return
    n_rows = min(CELL_SAMPLE_SIZE, max(MAX_SAMPLED_CELLS // len(columns), MIN_CELL_SAMPLE_SIZE))
    cells = _concatenate([arrays[column.index][:n_rows] for column in columns])

    def count_matches(mask: np.ndarray) -> np.ndarray:
        return mask.reshape(len(columns), -1).sum(axis=1)

    is_number, is_text = classify_cells(cells := cells.fill_null(""), na_values)
    n_numbers, n_texts = count_matches(is_number), count_matches(is_text)
    is_annotated = is_text.copy()
    is_annotated[is_text] = match_regex(cells.filter(is_text), ANNOTATED_NUMBER)
    for index in () if required else np.flatnonzero(n_numbers < n_texts):
        column, mask = columns[index], is_annotated.reshape(len(columns), -1)[index]
        column.skip_reason = "mostly text" if n_numbers[index] else "text"
        if 2 * mask.sum() > n_texts[index]:
            examples = arrays[column.index][:n_rows].filter(mask).unique()
            column.annotated_number = str(examples[0]) if len(examples) > MAX_CATEGORIES else None
    is_padded = to_mask(pc.ascii_is_decimal(cells))
    is_padded[is_padded] = match_regex(cells.filter(is_padded), r"^0\d")
    for index in np.flatnonzero(count_matches(is_padded)):
        columns[index].has_leading_zeros = True
    for unit in find_characters(cells, UNITS):
        n_units = count_matches(is_number & to_mask(pc.match_substring(cells, unit)))
        for index in np.flatnonzero(2 * n_units > n_numbers):
            columns[index].unit = unit


def parse_columns(
    columns: list[Column], arrays: dict[int, pa.Array], number_format: NumberFormat, out: np.ndarray
) -> None:
    """Write a batch's values to `out`, with NaN for a missing cell and infinity if invalid."""
    parsed = list(_iter_parsed(columns, arrays, number_format, len(out)))
    for text in number_format.na_values:
        with suppress(ValueError):
            value = float(text.replace(",", "."))
            parsed = [np.where(values == value, np.nan, values) for values in parsed]
    for tile in split_range(len(out), max(TRANSPOSE_TILE_ELEMENTS // len(columns), 1024)):
        start = 0
        for values in parsed:
            out[tile, start : (start := start + values.shape[1])] = values[tile]


def count_nonfinite_cells(
    columns: list[Column], arrays: dict[int, pa.Array], values: np.ndarray, first_row: int
) -> None:
    for index in np.flatnonzero(~np.isfinite(values).all(axis=0)).tolist():
        column, rows = columns[index], np.flatnonzero(np.isinf(values[:, index])).tolist()
        column.n_missing += int(np.isnan(values[:, index]).sum())
        column.n_invalid += len(rows)
        if rows and not column.first_invalid:
            cell = arrays[column.index][rows[0]] if column.is_string else values[rows[0], index]
            column.first_invalid = first_row + rows[0] + 1, str(cell)


def _iter_parsed(
    columns: list[Column], arrays: dict[int, pa.Array], number_format: NumberFormat, n_rows: int
) -> Iterator[np.ndarray]:
    """Yield the values in matrices of consecutive columns."""
    for _, items in groupby(columns, lambda c: c.unit if c.is_string else c.index):
        group = list(items)
        cells = arrays[group[0].index]
        if group[0].is_string:
            group_format = replace(number_format, unit=group[0].unit)
            for tile in split_range(len(group), MAX_GROUP_CELLS // n_rows):
                cells = _concatenate([arrays[column.index] for column in group[tile]])
                yield group_format.parse(cells).reshape(-1, n_rows).T
        elif group[0].element is None:
            yield _to_floats(cells)[:, None]
        else:
            elements, is_valid = _to_floats(cells.flatten()), to_mask(cells.is_valid())
            values = np.full((n_rows, len(group)), np.nan, elements.dtype)
            if is_valid.any():
                rows = elements.reshape(np.count_nonzero(is_valid), -1)
                values[is_valid] = rows.take([column.element or 0 for column in group], axis=1)
            yield values


def _concatenate(arrays: list[pa.Array]) -> pa.Array:
    strings = [cells if cells.type == pa.string() else cells.cast(pa.string()) for cells in arrays]
    return pa.concat_arrays(strings) if len(strings) > 1 else strings[0]


def _to_floats(cells: pa.Array) -> np.ndarray:
    floats = cells if cells.type == pa.float32() else cells.cast(pa.float64(), safe=False)
    return floats.to_numpy(zero_copy_only=False)
