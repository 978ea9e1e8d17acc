"""Tables as repeatable streams of Arrow record batches. A file is never loaded whole."""

import csv
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import filterfalse
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpucluster._io.delimited_text.arrow_strings import find_characters
from gpucluster._io.delimited_text.reader import BLOCK_LENGTH, TextOptions
from gpucluster._io.errors import make_corrupt_file_error
from gpucluster._io.tables.column_types import INDEX_NAME
from gpucluster._io.tables.layout import TableFile, TableLayout, infer_layout

type ProgressCallback = Callable[[int], object]  # receives the number of newly processed rows

PARQUET_EXTENSIONS = (".parquet", ".pq", ".parq")
# Large enough to amortize Python's overhead and to serve as a Parquet row group.
BATCH_CELLS, MIN_BATCH_ROWS = 2**21, 1024
MAX_COLUMN_BUFFER_BYTES = 2**20
# Keeps the transient copies of a batch, some as text, to about a tenth of the memory limit.
LIMIT_BYTES_PER_CELL = 512
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Table(ABC):
    schema: pa.Schema
    n_rows = 0  # 0 if unknown before reading
    layout: TableLayout | None = None  # only for text files
    has_byte_order_mark = False
    n_blank_rows = 0
    index_names: frozenset[str] = frozenset()  # the columns that hold a data frame's index

    @property
    def column_names(self) -> list[str]:
        """Unique names: column_N (1-based) if empty, and x.1 for a second x, as in pandas."""
        names: dict[str, None] = {}
        for position, raw_name in enumerate(self.schema.names, 1):
            name = stem = raw_name.strip() or f"column_{position}"
            suffix = 0
            while name in names:
                name = f"{stem}.{(suffix := suffix + 1)}"
            names[name] = None
        return list(names)

    @abstractmethod
    def iter_batches(self, columns: list[int] | None = None) -> Iterator[pa.RecordBatch]:
        """Yield all rows, with the columns at the given indices, or with all columns."""


class InMemoryTable(Table):
    def __init__(self, columns: dict[str, pa.Array]) -> None:
        self._batch = pa.record_batch(columns)
        self.schema = self._batch.schema

    def iter_batches(self, columns: list[int] | None = None) -> Iterator[pa.RecordBatch]:
        yield self._batch if columns is None else self._batch.select(columns)


class ParquetTable(Table):
    """A Parquet file, or a directory of them. A subdirectory `key=value` adds a text column."""

    def __init__(self, path: Path, memory_limit: int | None = None) -> None:
        self.path, self._batch_cells = path, BATCH_CELLS
        if memory_limit:
            self._batch_cells = min(memory_limit // LIMIT_BYTES_PER_CELL, BATCH_CELLS)
        paths, schemas = find_parquet_files(path) if path.is_dir() else [path], []
        self._partitions: dict[Path, dict[str, str]] = {}
        for part in paths:
            with self._open(part) as file:
                schema, self.n_rows = file.schema_arrow, self.n_rows + file.metadata.num_rows
                index_columns = (schema.pandas_metadata or {}).get("index_columns", ())
                self.index_names |= {name for name in index_columns if isinstance(name, str)}
                pairs = re.findall("([^/=]*)=([^/]*)/", part.relative_to(path).as_posix())
                keys = self._partitions[part] = {k: v for k, v in pairs if k not in schema.names}
                fields = [*schema, *((key, pa.string()) for key in keys)]
                schemas.append(pa.schema(fields, schema.metadata))
        common = set.intersection(*(set(schema.names) for schema in schemas))
        for part, schema in zip(paths, schemas, strict=True):
            # pandas stores an unnamed index only in the files where it is not a range.
            for name in filterfalse(INDEX_NAME.fullmatch, sorted({*schema.names} - common)):
                raise ValueError(f"{part} has the column {name!r}, unlike other files. Move it.")
        schemas = [pa.schema([f for f in s if f.name in common], s.metadata) for s in schemas]
        self.schema = schemas[0]
        try:
            if any(schema != self.schema for schema in schemas):
                self.schema = pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException as error:
            raise ValueError(f"The files in {path} have different column types: {error}.") from None

    def iter_batches(self, columns: list[int] | None = None) -> Iterator[pa.RecordBatch]:
        if len(set(self.schema.names)) < len(self.schema):  # a name would select several columns
            batches = self._read_batches(None)
            yield from _prefetch(b if columns is None else b.select(columns) for b in batches)
        else:
            indices = range(len(self.schema)) if columns is None else columns
            yield from _prefetch(self._read_batches(pa.schema(map(self.schema.field, indices))))

    @contextmanager
    def _open(self, path: Path) -> Iterator[pq.ParquetFile]:
        size = min(MAX_COLUMN_BUFFER_BYTES, max(self._batch_cells, MIN_BATCH_ROWS))
        try:
            with pq.ParquetFile(
                path, buffer_size=size, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError, ValueError) as error:
            raise make_corrupt_file_error(path, error) from None

    def _read_batches(self, schema: pa.Schema | None) -> Iterator[pa.RecordBatch]:
        for path, keys in self._partitions.items():
            with self._open(path) as file:
                groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
                n_unread = sum(group.num_rows for group in groups)
                # A list column has many values in each row.
                chunks = (group.column(i) for group in groups[:1] for i in range(group.num_columns))
                n_values = sum(chunk.num_values for chunk in chunks)
                size = self._batch_cells * groups[0].num_rows // n_values if n_values > 0 else 0
                names = schema and [name for name in schema.names if name not in keys]
                for batch in file.iter_batches(max(size, MIN_BATCH_ROWS), columns=names or None):
                    n_unread -= len(batch)
                    for key, text in keys.items():
                        cell = pa.scalar(None if text == HIVE_NULL else unquote(text), pa.string())
                        batch = batch.append_column(key, pa.repeat(cell, len(batch)))
                    batch = batch.select(schema.names) if schema else batch
                    yield batch.cast(schema) if schema and batch.schema != schema else batch
                if n_unread:  # Arrow treats a lost page as the end of its column
                    raise ValueError("it has fewer rows than its footer declares")


def find_parquet_files(directory: Path) -> list[Path]:
    """Return the data files in natural order: part-2 before part-10. Spark's markers are not."""
    if (directory / "_delta_log").exists():
        raise ValueError(
            f"{directory} is a Delta table, with outdated files. Export it to Parquet."
        )
    paths = [
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in PARQUET_EXTENSIONS and path.is_file()
        if not any(name.startswith(("_", ".")) for name in path.relative_to(directory).parts)
    ]
    if not paths:
        raise ValueError(f"{directory}: Is a directory, and has no .parquet files. Name a file.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda m: m[0].zfill(20), str(path)))


class TextTable(Table):
    """A delimited text file. Every cell is a string, exactly as in the file."""

    layout: TableLayout

    def __init__(self, path: Path, options: TextOptions) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), BLOCK_LENGTH))
        self.path, self._file = path, TableFile(path, options)
        self.layout = infer_layout(self._file)
        self.has_byte_order_mark = self._file.has_byte_order_mark
        names = self.layout.header or [""] * self._file.n_columns
        self.schema = pa.schema([(name, pa.string()) for name in names])

    def iter_batches(self, columns: list[int] | None = None) -> Iterator[pa.RecordBatch]:
        for batch, line_numbers in _prefetch(self._file.iter_rows(self.layout.first_data_line)):
            if self.layout.decimal is None:
                self.layout.decimal = self._infer_decimal_mark(batch, line_numbers)
            yield batch if columns is None else batch.select(columns)
        self.n_blank_rows = self._file.n_blank_rows

    def _infer_decimal_mark(self, batch: pa.RecordBatch, line_numbers: np.ndarray) -> str | None:
        """Continue the inference in a batch, since no earlier number has a point or a comma."""
        columns = map(batch.column, self.layout.nontext_columns)
        if marked := [cells for cells in columns if find_characters(cells, ".,")]:
            return self._file.infer_decimal_mark(pa.concat_arrays(marked), line_numbers)
        return None


type FileTable = ParquetTable | TextTable


def _prefetch[T](batches: Iterator[T]) -> Iterator[T]:
    """Read the next batch on a background thread while the caller processes the current one."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = pool.submit(next, batches, None)
            yield batch
