"""Batched writers that append a label column to the input table."""

import codecs
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpucluster._io.allocator import split_row_tiles
from gpucluster._io.delimited_text.arrow_strings import (
    find_characters,
    get_data_buffer,
    match_regex,
)
from gpucluster._io.tables.column_types import LABEL_COLUMN, get_extension_name, is_string_type
from gpucluster._io.tables.readers import ProgressCallback, Table

# CSV injection: a spreadsheet evaluates such a cell as a formula, unless it is a signed number.
FORMULA = r"^(\s*[=+\-@]|[\t\r])"
SIGNED_NUMBER = r"^\s*[+-][$€£¥]?[\d.,'\pZ]*([eE][+-]?\d+)?[%$€£¥]?\s*$|^-(?i:inf|infinity|nan)$"
CARDINALITY_SAMPLE_SIZE = 2000
PARQUET_HINT = "Pass -o with a .parquet file."


@dataclass(frozen=True)
class LabeledTable:
    table: Table
    labels: np.ndarray  # -1 is written as null
    numeric_columns: Collection[str]  # these are not scanned for formulas
    on_progress: ProgressCallback
    distances: np.ndarray | None = None  # to each row's center

    @property
    def label_column(self) -> str:
        """The first of cluster, cluster_2, ... that the table does not use."""
        names = (LABEL_COLUMN if n == 1 else f"{LABEL_COLUMN}_{n}" for n in count(1))
        used = set(self.table.column_names)
        return next(name for name in names if used.isdisjoint({name, f"{name}_distance"}))

    @cached_property
    def added_columns(self) -> dict[str, pa.Array]:
        columns = {self.label_column: self.labels}
        if self.distances is not None:
            columns[f"{self.label_column}_distance"] = self.distances
        return {name: pa.array(values, mask=self.labels < 0) for name, values in columns.items()}

    def iter_batches(self) -> Iterator[list[pa.Array]]:
        labels, added, end = self.labels, self.added_columns.values(), 0
        if not self.table.column_names:
            for tile in split_row_tiles(len(labels)):
                yield [cells[tile] for cells in added]
                self.on_progress(tile.stop - tile.start)
            return
        for batch in self.table.iter_batches():
            if (end := end + len(batch)) > len(labels):
                break
            yield [*batch.columns, *(cells[end - len(batch) : end] for cells in added)]
            self.on_progress(len(batch))
        if end != len(labels):
            raise ValueError("The input changed while it was read. Run the command again.")


def write_parquet(labeled: LabeledTable, file: IO[bytes]) -> None:
    table, batches = labeled.table, labeled.iter_batches()
    fields = [(name, pa.string()) for name in table.column_names] if table.layout else table.schema
    added_fields = [(name, cells.type) for name, cells in labeled.added_columns.items()]
    schema = pa.schema([*fields, *added_fields], table.schema.metadata)
    columns: list[pa.Array] | None = next(batches)
    # On mostly distinct floats, dictionary encoding saves nothing and Snappy about a tenth, and
    # each takes longer than the write.
    named_columns = zip(schema.names, columns or (), strict=True)
    encoded = [name for name, cells in named_columns if _is_compressible(cells)]
    compression: str | dict[str, str] = "snappy"
    if not any(map(pa.types.is_nested, schema.types)):  # a name does not select nested columns
        compression = dict.fromkeys(schema.names, "none") | dict.fromkeys(encoded, "snappy")
    with pq.ParquetWriter(file, schema, use_dictionary=encoded, compression=compression) as writer:
        while columns is not None:
            writer.write_batch(pa.record_batch(columns, schema=schema))
            columns = next(batches, None)


def _is_compressible(cells: pa.Array) -> bool:
    sample = cells[:CARDINALITY_SAMPLE_SIZE]
    return cells.type not in (pa.float32(), pa.float64()) or 2 * len(sample.unique()) < len(sample)


def validate_text_compatible(table: Table) -> None:
    for name, field in zip(table.column_names, table.schema, strict=True):
        if (extension_name := get_extension_name(field)) or pa.types.is_nested(field.type):
            dtype = extension_name or field.type
            raise ValueError(f"Column {name!r} holds {dtype}, which CSV cannot. {PARQUET_HINT}")


def write_text(labeled: LabeledTable, file: IO[bytes], delimiter: str) -> int:
    """Write UTF-8 with minimal quoting. Return the number of formulas that were escaped."""
    table, n_formulas = labeled.table, 0
    names = [*table.column_names, *labeled.added_columns]

    def write_batch(columns: list[pa.Array], scan_flags: list[bool]) -> None:
        nonlocal n_formulas
        texts = []
        for cells, needs_scan, name in zip(columns, scan_flags, names, strict=True):
            cells = _format_cells(cells, name)
            if needs_scan and (is_formula := _find_formulas(cells)).any():
                cells = pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
                n_formulas += int(is_formula.sum())
            texts.append(_quote_cells(cells, delimiter))
        if len(texts) == 1:  # an unlabeled row would be a blank line, which readers skip
            texts = [pc.if_else(pc.equal(texts[0], ""), '""', texts[0])]
        texts[-1] = pc.binary_join_element_wise(texts[-1], "\n", "")
        file.write(get_data_buffer(pc.binary_join_element_wise(*texts, delimiter)))

    if table.has_byte_order_mark:  # Excel needs it to detect UTF-8
        file.write(codecs.BOM_UTF8)
    if table.layout is None or table.layout.header is not None:
        header = [*table.schema.names, *labeled.added_columns]
        write_batch([pa.array([name]) for name in header], list(_find_formulas(pa.array(header))))
    numeric_columns = set(labeled.numeric_columns)
    may_hold_formulas = [
        name not in numeric_columns and (is_string_type(dtype) or not pa.types.is_primitive(dtype))
        for name, dtype in zip(table.column_names, table.schema.types, strict=True)
    ]
    for columns in labeled.iter_batches():
        if labeled.distances is not None and table.layout and table.layout.decimal == ",":
            columns[-1] = pc.replace_substring(columns[-1].cast(pa.string()), ".", ",")
        write_batch(columns, may_hold_formulas + [False] * len(labeled.added_columns))
    return n_formulas


def _format_cells(cells: pa.Array, name: str) -> pa.Array:
    if cells.type == pa.string() and not cells.null_count:
        return cells
    try:
        text = cells.cast(pa.string())
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        message = f"Column {name!r} holds {cells.type}, which cannot be converted to text."
        raise ValueError(f"{message} {PARQUET_HINT}") from None
    if pa.types.is_duration(cells.type):  # Arrow omits the unit
        text = pc.binary_join_element_wise(text, cells.type.unit, " ")
    return text.fill_null("")


def _find_formulas(cells: pa.Array) -> np.ndarray:
    mask = match_regex(cells, FORMULA)
    mask[mask] = ~match_regex(cells.filter(mask), SIGNED_NUMBER)
    return mask


def _quote_cells(cells: pa.Array, delimiter: str) -> pa.Array:
    if not (special := find_characters(cells, f'{delimiter}"\r\n')):
        return cells
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
    pattern = "|".join(rf"\x{{{ord(character):x}}}" for character in special)
    return pc.if_else(match_regex(cells, pattern), quoted, cells)
