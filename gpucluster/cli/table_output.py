"""Selection of a table writer by the extension of -o."""

import gzip
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import IO, BinaryIO

import numpy as np

from gpucluster._io.delimited_text.files import COMPRESSED_OPENERS, Opener, get_format_extension
from gpucluster._io.tables import writers
from gpucluster._io.tables.column_types import LABEL_COLUMN
from gpucluster._io.tables.readers import PARQUET_EXTENSIONS, Table
from gpucluster._io.tables.writers import LabeledTable
from gpucluster.cli.paths import validate_extension

TEXT_EXTENSIONS = (".csv", ".tsv", ".txt")
# gzip's default level is several times slower, for files a tenth smaller.
COMPRESSORS: dict[str, Opener] = COMPRESSED_OPENERS | {".gz": partial(gzip.open, compresslevel=3)}


def validate_output_format(path: Path, is_graph: bool) -> None:
    extension = path.suffix.lower()
    if is_graph and extension == ".npy":
        raise ValueError(f"{path} cannot store node names. Use .csv, .tsv or .parquet.")
    if get_format_extension(path) not in TEXT_EXTENSIONS and extension not in PARQUET_EXTENSIONS:
        validate_extension(path, (*TEXT_EXTENSIONS, ".parquet", ".npy"))


def validate_column_types(table: Table, output: Path | None) -> None:
    if output is None or get_format_extension(output) in TEXT_EXTENSIONS:
        writers.validate_text_compatible(table)


def write_file(labeled: LabeledTable, file: BinaryIO) -> list[str]:
    """Write the format that `file.name` implies. Return notes for the summary."""
    path = Path(file.name)
    extension = get_format_extension(path)
    if extension in PARQUET_EXTENSIONS:
        writers.write_parquet(labeled, file)
        return _make_label_notes(labeled)
    if extension not in TEXT_EXTENSIONS:
        np.save(file, labeled.labels)
        return []
    compressor = COMPRESSORS.get(path.suffix.lower())
    with compressor(file, "wb") if compressor else nullcontext(file) as stream:
        return write_stream(labeled, stream, extension)


def write_stream(labeled: LabeledTable, file: IO[bytes], extension: str = ".txt") -> list[str]:
    """Write text with the input's delimiter, unless `extension` requires another."""
    original = labeled.table.layout.delimiter if labeled.table.layout else ","
    delimiters = {".tsv": "\t", ".csv": original if original in ",;" else ","}
    n_formulas = writers.write_text(labeled, file, delimiters.get(extension, original))
    note = f"Prefixed ' to {n_formulas:,} cell(s) that a spreadsheet would evaluate as a formula."
    return _make_label_notes(labeled) + ([note] if n_formulas else [])


def _make_label_notes(labeled: LabeledTable) -> list[str]:
    if labeled.label_column == LABEL_COLUMN:
        return []
    is_taken = LABEL_COLUMN in labeled.table.column_names
    name = LABEL_COLUMN if is_taken else f"{LABEL_COLUMN}_distance"
    return [f"The table has a column named {name}, so the new one is {labeled.label_column}."]
