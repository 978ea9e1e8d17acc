"""Extraction of a table's numeric columns into a feature matrix."""

import warnings
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.allocator import MatrixAllocator, compact_matrix, split_row_tiles
from gpucluster._io.delimited_text.numbers import NumberFormat, classify_cells
from gpucluster._io.errors import format_names, quote_text
from gpucluster._io.features import ColumnSelection, Features
from gpucluster._io.tables import column_types as types
from gpucluster._io.tables.column_parser import (
    CELL_SAMPLE_SIZE,
    Column,
    count_nonfinite_cells,
    infer_formats,
    parse_columns,
)
from gpucluster._io.tables.layout import make_no_rows_error
from gpucluster._io.tables.readers import FileTable, ProgressCallback
from gpucluster._io.tables.summary_rows import find_summary_row

GROWTH_FACTOR = 1.25  # of the matrix, while the row count is unknown
MAX_PREAMBLE_ROWS = 50


def extract_features(
    table: FileTable,
    selection: ColumnSelection,
    na_values: tuple[str, ...],
    on_progress: ProgressCallback,
    allocator: MatrixAllocator,
    keep_rows: bool = False,
) -> Features:
    """A column that `selection` includes is required: no rule leaves it out.

    `keep_rows` disables the check for summary rows.
    """
    path, required = table.path, bool(selection.include)
    columns, list_lengths = _select_columns(table, selection)
    number_format = NumberFormat(None, na_values, accepts_booleans=required)
    parsed, values = _read_matrix(
        table, columns, list_lengths, number_format, required, allocator, on_progress
    )
    for column in columns:
        if column.annotated_number:
            raise ValueError(
                f"{path}: column {column.name!r} holds numbers with other text, such as "
                f"{quote_text(column.annotated_number)}. Remove that text to cluster the numbers, "
                f"or pass --exclude {column.name!r}."
            )
    for column in parsed:
        _validate_column(table, column, len(values), required)
    if not required:
        _skip_identifiers(table, parsed, values)
    skip_reasons = {column.name: column.skip_reason for column in columns if column.skip_reason}
    if not (kept := [index for index, column in enumerate(parsed) if not column.skip_reason]):
        vectors = [column.name for column in columns if types.is_vector_type(column.dtype)]
        if len(vectors) == 1:
            selection = ColumnSelection(vectors)
            features = extract_features(
                table, selection, na_values, on_progress, allocator, keep_rows
            )
            features.skip_reasons.update(i for i in skip_reasons.items() if i[0] not in vectors)
            return features
        reasons = format_names([f"{name} ({reason})" for name, reason in skip_reasons.items()])
        raise ValueError(
            f"{path} has no numeric column to cluster{': ' if reasons else ''}{reasons}. "
            "Check --delimiter, --columns and --exclude. For an edge list, use spectral --graph."
        )
    is_complete = np.ones(len(values), bool)
    values = compact_matrix(values, is_complete, kept, None)
    names = [parsed[index].name for index in kept]
    if not keep_rows and (summary_row := find_summary_row(table, values, names)):
        message = f"Row {summary_row[0] + 1:,} of {path} {summary_row[1]}."
        if not required:
            raise ValueError(f"{message} Remove it or, if it is a sample, pass --keep-rows.")
        warnings.warn(f"{message} It was clustered with them.", stacklevel=2)
    missing_counts = {parsed[i].name: parsed[i].n_missing for i in kept if parsed[i].n_missing}
    if missing_counts:
        for tile in split_row_tiles(*values.shape):
            is_complete[tile] = ~np.isnan(values[tile]).any(axis=1)
        values = compact_matrix(values, is_complete, list(range(len(kept))), None)
    return Features(values, names, is_complete, True, skip_reasons, missing_counts)


def _select_columns(
    table: FileTable, selection: ColumnSelection
) -> tuple[list[Column], dict[int, int]]:
    """Return the selected columns, and by table index the length of each selected list column."""
    fields, names = list(table.schema), table.column_names
    columns = [Column(name, index, fields[index].type) for index, name in enumerate(names)]
    elements, lengths = {}, {}
    for column in columns[:]:
        if types.is_vector_type(column.dtype) and column.name in ",".join(selection.include):
            lengths[column.index] = length = _find_list_length(table, column.index)
            elements[column.index] = range(len(columns), len(columns) + length)
            dtype = column.dtype.value_type
            columns += [
                Column(f"{column.name}[{i}]", column.index, dtype, i) for i in range(length)
            ]
    indices = selection.get_indices([column.name for column in columns], table.path, elements)
    columns = [columns[index] for index in indices]
    for column in columns:
        dtype, name = types.get_value_type(column.dtype), column.name
        is_numeric = table.layout is not None or types.is_numeric_type(dtype)
        if selection.include:
            if not (is_numeric or column.is_string or pa.types.is_boolean(dtype)):
                raise ValueError(
                    f"{table.path}: column {name!r} holds {dtype}. Select numeric columns."
                )
        elif types.LABEL_NAME.fullmatch(name):
            column.skip_reason = "earlier labels"
        elif extension_name := types.get_extension_name(fields[column.index]):
            column.skip_reason = extension_name
        elif not is_numeric:
            column.skip_reason = "text" if column.is_string else str(dtype)
        elif name in table.index_names:
            is_unnamed = types.INDEX_NAME.fullmatch(name)
            column.skip_reason = types.ROW_ID_REASON if is_unnamed else "pandas index"
    return columns, lengths


def _find_list_length(table: FileTable, index: int) -> int:
    lengths = (pc.max(pc.list_value_length(b.column(0))) for b in table.iter_batches([index]))
    return next(filter(None, (length.as_py() for length in lengths)), 0)


def _read_matrix(
    table: FileTable,
    columns: list[Column],
    list_lengths: dict[int, int],
    number_format: NumberFormat,
    required: bool,
    allocator: MatrixAllocator,
    on_progress: ProgressCallback,
) -> tuple[list[Column], np.ndarray]:
    """Return the columns whose leading cells are numeric, and their values."""
    columns = [column for column in columns if not column.skip_reason]
    indices = list(dict.fromkeys(column.index for column in columns))
    is_float32 = all(column.dtype == pa.float32() for column in columns)
    values, end = np.empty((0, 0), np.float32 if is_float32 else np.float64), 0
    for batch in table.iter_batches(indices) if indices else ():
        arrays = dict(zip(indices, batch.columns, strict=True))
        if end == 0:
            infer_formats(columns, arrays, number_format.na_values, required)
            if not (columns := [column for column in columns if not column.skip_reason]):
                break
            values = allocator.allocate((table.n_rows, len(columns)), values.dtype)
        start, end = end, end + len(batch)
        if end > len(values):
            values = allocator.resize(values, int(end * GROWTH_FACTOR))
        for index in list_lengths.keys() & arrays.keys():
            length = list_lengths[index]
            lengths = pc.list_value_length(arrays[index]).fill_null(length).to_numpy()
            for row in np.flatnonzero(lengths != length).tolist():
                raise ValueError(
                    f"{table.path}, row {start + row + 1:,}: the list in column "
                    f"{table.column_names[index]!r} has {lengths[row]} values, but another "
                    f"has {length}. Give every list the same length, or make it null."
                )
        if table.layout:  # any batch may decide the decimal mark
            number_format = replace(number_format, decimal=table.layout.decimal)
        parse_columns(columns, arrays, number_format, values[start:end])
        if not np.isfinite(values[start:end]).all():
            count_nonfinite_cells(columns, arrays, values[start:end], start)
        on_progress(len(batch))
    if columns and end == 0:
        raise make_no_rows_error(table.path)
    return columns, allocator.resize(values, end)


def _validate_column(table: FileTable, column: Column, n_rows: int, required: bool) -> None:
    """Skip a column that is empty or text. Raise if a minority of its cells is invalid."""
    n_invalid, n_numbers = column.n_invalid, n_rows - column.n_missing - column.n_invalid
    row, cell = column.first_invalid or (0, "")
    has_other_format = bool(cell) and classify_cells(pa.array([cell]))[0][0]
    if not (required or has_other_format) and (n_numbers == 0 or n_invalid > n_numbers):
        column.skip_reason = "mostly text" if n_numbers else "text" if n_invalid else "empty"
    elif n_invalid:
        others = f", nor are {n_invalid - 1:,} more cells" if n_invalid > 1 else ""
        hint = f"pass --missing {quote_text(cell)} if it denotes a missing value"
        if has_other_format:
            hint = "write all numbers with one decimal mark (see --decimal) and one unit"
        elif table.layout and cell.partition(" ")[0] == "#":
            hint = "pass --comments '#' if it is a comment"
        elif table.layout and row <= MAX_PREAMBLE_ROWS:
            hint += ", pass --skip-rows if the table starts on a later line"
        raise ValueError(
            f"{table.path}, row {row:,}: {quote_text(cell)} in column {column.name!r} is not a "
            f"finite number{others}.\nCorrect or remove the row, {hint}, or pass "
            f"--exclude {column.name!r}."
        )


def _skip_identifiers(table: FileTable, columns: list[Column], values: np.ndarray) -> None:
    """Skip the numeric columns that identify a row: row names, keys and dates."""
    sample = values[:CELL_SAMPLE_SIZE]
    n_index_columns = table.layout.n_index_columns if table.layout else 0
    has_fractions = (np.rint(sample) < sample).any(axis=0)
    for index, column in enumerate(columns):
        if column.skip_reason:
            continue
        if column.index < n_index_columns or types.INDEX_NAME.fullmatch(column.name):
            column.skip_reason = types.ROW_ID_REASON
        elif types.is_date_number(column.name, values[:, index]):
            column.skip_reason = "dates"
        elif not has_fractions[index]:
            may_be_key = column.has_leading_zeros or types.is_key_name(column.name, len(values))
            if all(types.is_row_id(part[:, index], may_be_key) for part in (sample, values)):
                column.skip_reason = types.ROW_ID_REASON
