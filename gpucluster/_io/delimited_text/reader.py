"""The reader of delimited text: it finds the table in a file, and streams its cells as strings."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, dropwhile, islice, takewhile
from pathlib import Path
from statistics import median
from typing import NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.arrow_strings import is_empty, match_regex
from gpucluster._io.delimited_text.dialect import Dialect, find_mode, infer_delimiter
from gpucluster._io.delimited_text.files import open_text, read_lines
from gpucluster._io.delimited_text.numbers import (
    SPREADSHEET_ERRORS,
    classify_cells,
    is_plain_number,
    match_decimal_marks,
)
from gpucluster._io.errors import make_line_error, quote_text

# Enough rows that a title or a malformed line cannot decide the format; fewer if they are long.
SAMPLE_ROWS, MIN_SAMPLE_ROWS, SAMPLE_LENGTH, SAMPLE_BLOCK_LENGTH = 200, 10, 2**20, 2**12
# Characters. A block amortizes Python's overhead, also that for each column of a wide table.
BLOCK_LENGTH, BLOCK_LENGTH_PER_COLUMN, MAX_BLOCK_LENGTH = 2**22, 2**12, 2**25
COMMENT = re.compile(r"[#%][\s#%]")
SPREADSHEET_ERROR = re.compile("|".join(map(re.escape, SPREADSHEET_ERRORS)).encode())
HEADER_HINT = "Pass header=True or header=False."
QUOTE_MESSAGE = (
    "a quote is not closed on this line. Close it, or pass quotes=False to read quotes as text."
)
NUMBER_LIKE = re.compile(r'[^\w"]*+\d(?:[^\w"]|[\deE])*')  # in any format, with any unit
# Such as "a 1,5 2,5", which has either three cells between spaces or three between commas.
DECIMAL_COMMA_LINE = re.compile(r"(?=.*\s)(?:(?:[^\s,]+|[+-]?\d+,\d+(?:[eE][+-]?\d+)?)(?:\s+|$))++")


@dataclass(frozen=True)
class TextOptions:
    """The user's description of a text file. A value of None is inferred."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quotes: bool | None = None
    comments: str | None = None
    encoding: str = "utf-8"
    na_values: tuple[str, ...] = ()


class Record(NamedTuple):
    line_number: int  # 1-based
    lines: list[str]  # several if a quoted cell has line breaks
    cells: list[str]

    @property
    def end_line_number(self) -> int:
        """The number of the line after the record."""
        return self.line_number + len(self.lines)

    @property
    def n_nonblank(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


class DelimitedFile:
    """`records` is a sample of the table from its first row on. `preamble` precedes the table."""

    cell_type = pa.string()
    is_line_oriented = False  # if so, a cell has no line breaks, and a quote may follow a space

    def __init__(self, path: Path, options: TextOptions) -> None:
        self.path, self.options, self.delimiter = path, options, options.delimiter or ""
        self.comment_lines: dict[int, str] = {}  # by line number
        self.n_columns = self._min_columns = self.n_blank_rows = 0
        self._first_line = self._find_first_line()
        data = self._read_sample()
        self.delimiter = self.delimiter or self.infer_delimiter(
            (data.replace(b'"', b"_") if options.quotes is False else data).decode()
        )
        text = self.preprocess(data, self._first_line).decode()
        dialects = [Dialect(self.delimiter, options.quotes is not False, self.is_line_oriented)]
        if self.delimiter == " ":  # columns may be aligned, or two spaces may enclose an empty cell
            single = replace(dialects[0], skips_initial_space=False)
            dialects = [replace(single, merges_spaces=True), single]
            is_header_padded = "  " in text.lstrip("\r\n").partition("\n")[0]
            if "  " in text and not (is_header_padded or self.is_line_oriented):  # breaks a tie
                dialects.reverse()
        samples = {dialect: self._parse_sample(dialect, text) for dialect in dialects}
        modes = {d: find_mode(len(record.cells) for record in samples[d]) for d in dialects}
        self.dialect = max(dialects, key=lambda dialect: modes[dialect][0])
        self.n_columns = modes[self.dialect][1]
        self._validate_line_breaks(samples[self.dialect])
        self.preamble, self.records = self._find_table(samples[self.dialect])

    def make_error(self, line_number: int, message: str) -> ValueError:
        with self._open(line_number) as file:
            line = file.readline().rstrip()
        return make_line_error(self.path, line_number, line, message)

    def make_width_error(self, record: Record) -> ValueError:
        hint = f"double-quote a cell that contains {self.delimiter!r}, or remove the line"
        if record in self.preamble:
            hint = f"pass another delimiter, or pass skip_rows={record.end_line_number - 1}"
        return self.make_error(
            record.line_number,
            f"with delimiter={self.delimiter!r} this line has {len(record.cells)} cell(s), but the "
            f"rows have {self.n_columns}. Add the missing cells, {hint}.",
        )

    def make_second_header_error(self, line_number: int, hint: str = "") -> ValueError:
        return self.make_error(
            line_number,
            "this looks like a second header, such as a row of units. Remove one of the two, or "
            f"pass skip_rows={line_number - 1} to start at this one.{hint}",
        )

    def preprocess(self, data: bytes, first_line: int) -> bytes:
        """Replace each comment by an empty line, which keeps the line numbers."""
        prefixes = tuple(character.encode() for character in self.options.comments or "")
        if not any(prefix in data for prefix in prefixes):
            return data
        lines = data.split(b"\n")
        for index, line in enumerate(lines):
            if line.lstrip().startswith(prefixes) and not SPREADSHEET_ERROR.match(line):
                self.comment_lines[first_line + index], lines[index] = line.decode().strip(), b""
        return b"\n".join(lines)

    def infer_delimiter(self, text: str) -> str:
        delimiter = infer_delimiter(text)
        if delimiter == ",":
            self.validate_delimiter(text, delimiter, DECIMAL_COMMA_LINE)
        return delimiter

    def validate_delimiter(self, text: str, delimiter: str, ambiguous: re.Pattern[str]) -> None:
        """Raise if all lines with `delimiter` match `ambiguous`: spaces delimit them as well."""
        lines = enumerate(map(str.strip, text.split("\n")), self._first_line)
        delimited = {number: line for number, line in lines if delimiter in line}
        if delimited and all(map(ambiguous.fullmatch, delimited.values())):
            raise self.make_error(
                min(delimited),
                f"the cells may be separated by {delimiter!r} or by spaces. Pass "
                f"delimiter={delimiter!r} or delimiter=' '.",
            )

    def infer_decimal_mark(self, cells: pa.Array, line_numbers: np.ndarray) -> str | None:
        """Return the mark with which more cells parse, or None if no number has one.

        `cells` holds one or more columns end to end, each with a cell for each line number.
        """
        with_point, with_comma = match_decimal_marks(cells)
        if margin := int(with_point.sum()) - int(with_comma.sum()):
            return "." if margin > 0 else ","
        has_point, has_comma, is_integer = (
            (with_point & with_comma & match_regex(cells, pattern)).reshape(-1, len(line_numbers))
            for pattern in (r"\.", ",", r"^[^.,]*[1-9][^.,]*$")
        )
        # Locales that delimit with semicolons write one thousand as 1.000. With any delimiter, a
        # column that has 1.000 beside 999 is not written with a fixed number of decimals.
        may_group = (self.delimiter == ";") | is_integer.any(axis=1, keepdims=True)
        is_ambiguous = has_comma | (has_point & may_group & (self.delimiter != ","))
        for row, column in np.argwhere(is_ambiguous.T).tolist():
            cell = quote_text(cells[column * len(line_numbers) + row].as_py())
            raise self.make_error(
                int(line_numbers[row]),
                f"the separator in {cell} may be for decimals or thousands. Set the decimal mark "
                "with decimal='.' or decimal=','.",
            )
        return "." if has_point.any() else None

    def validate_preamble(self, min_header_cells: int) -> None:
        """Raise if the line above the first row may be a row or header of the wrong width."""
        if not self.preamble or COMMENT.match((record := self.preamble[-1]).lines[0]):
            return
        is_adjacent = record.end_line_number == self.records[0].line_number
        n_numbers = sum(map(is_plain_number, record.cells))
        is_row = 2 * n_numbers > max(record.n_nonblank, 0 if is_adjacent else 2)
        is_header = is_adjacent and record.n_nonblank >= min_header_cells
        if is_row or is_header or self.options.skip_rows is not None:
            raise self.make_width_error(record)

    def find_row_names_header(self) -> list[str] | None:
        """Return the header if it omits the column of row names, as R's write.table does."""
        if not self.preamble or len((header := self.preamble[-1]).cells) != self.n_columns - 1:
            return None
        if COMMENT.match(header.lines[0]):
            return None
        names = [record.cells[0] for record in self.records]
        if not all(record.lines[0].startswith('"') for record in (header, self.records[0])):
            counts = ([str(start + row) for row in range(len(names))] for start in (0, 1))
            # Below a header of one cell, 1,5 may be one number.
            is_index = names in counts and (self.n_columns, self.delimiter) != (2, ",")
            if any(map(is_plain_number, header.cells + ([] if is_index else names[:1]))):
                return None
        return ["", *header.cells] if len(set(names)) == len(names) else None

    def iter_rows(self, first_line: int) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yield batches of the nonblank rows from `first_line` on, with their line numbers."""
        length = min(max(BLOCK_LENGTH, BLOCK_LENGTH_PER_COLUMN * self.n_columns), MAX_BLOCK_LENGTH)
        self.n_blank_rows = 0
        with self._open(first_line) as file:
            while data := read_lines(file, length):
                data = self.preprocess(data, first_line)
                batch = self.dialect.parse_block(data, self.n_columns, self.cell_type)
                if batch is None:
                    records = list(
                        self._parse_records(self.dialect, data.decode(), first_line, file)
                    )
                    batch = self._to_batch(records)
                    line_numbers = np.array([record.line_number for record in records])
                    first_line = records[-1].end_line_number
                else:
                    line_numbers = np.arange(first_line, first_line := first_line + len(batch))
                if (is_blank := _find_blank_rows(batch)).any():
                    self.n_blank_rows += int(is_blank.sum())
                    batch, line_numbers = batch.filter(~is_blank), line_numbers[~is_blank]
                if len(batch):
                    yield batch, line_numbers

    @contextmanager
    def _open(self, first_line: int) -> Iterator[TextIO]:
        newline = None if self.is_line_oriented or self.options.comments else ""
        with open_text(self.path, self.options.encoding, newline) as file:
            for _ in islice(file, first_line - 1):
                pass
            yield file

    def _find_first_line(self) -> int:
        """Skip `skip_rows` or else leading comments, except the last, which may be the header."""
        with self._open(1) as file:
            self.has_byte_order_mark = file.tell() > 0
            if self.options.skip_rows is not None or self.options.comments is not None:
                return (self.options.skip_rows or 0) + 1
            return sum(1 for _ in takewhile(COMMENT.match, file)) or 1

    def _read_sample(self) -> bytes:
        data, n_rows, first_line = b"", 0, self._first_line
        with self._open(first_line) as file:
            while n_rows < (SAMPLE_ROWS if len(data) < SAMPLE_LENGTH else MIN_SAMPLE_ROWS):
                if not (
                    block := self.preprocess(read_lines(file, SAMPLE_BLOCK_LENGTH), first_line)
                ):
                    break
                first_line, data = first_line + block.count(b"\n"), data + block
                n_rows += sum(map(bool, block.splitlines()))
        return data

    def _parse_sample(self, dialect: Dialect, text: str) -> list[Record]:
        records: list[Record] = []
        try:
            parsed = self._parse_records(dialect, text, self._first_line, ())
            records.extend(islice((record for record in parsed if record.n_nonblank), SAMPLE_ROWS))
        except ValueError:  # the sample may end within a quoted cell; `iter_rows` checks the file
            if len(records) < 2 and self.delimiter != " ":
                raise
        return records

    def _find_table(self, records: list[Record]) -> tuple[list[Record], list[Record]]:
        """Return the preamble, and the records that have `n_columns` cells."""
        n_columns = self.n_columns
        modal = [record.cells for record in records if len(record.cells) == n_columns]
        # Some lines may end in a delimiter, which adds a blank column.
        is_padded = n_columns > 1 and not any(cells[-1].strip() for cells in modal)
        self._min_columns = n_columns - is_padded
        rows = [row._replace(cells=cells) for row in records if (cells := self._fit(row.cells))]
        if rows and self.options.skip_rows is None:
            # A spreadsheet pads a title with empty cells to the table's width.
            max_count = median(row.n_nonblank for row in rows) / 2
            column = next(i for i in range(n_columns) if any(row.cells[i].strip() for row in rows))

            def is_title(row: Record) -> bool:
                cell = pa.array([row.cells[column]])
                return row.n_nonblank <= max_count and classify_cells(cell)[1][0]

            rows = list(dropwhile(is_title, rows))
        return [row for row in records if rows and row.line_number < rows[0].line_number], rows

    def _fit(self, cells: list[str]) -> list[str] | None:
        """Return `n_columns` cells, or None unless the difference is only blank cells."""
        if len(cells) == self.n_columns:
            return cells
        n_required = self._min_columns if "".join(cells).strip() else 0
        if len(cells) < n_required or "".join(cells[self.n_columns :]).strip():
            return None
        return [*cells, *[""] * self.n_columns][: self.n_columns]

    def _parse_records(
        self, dialect: Dialect, text: str, line_number: int, rest: Iterable[str]
    ) -> Iterator[Record]:
        """Parse `text` line by line. Its last record may continue in the lines of `rest`."""
        source = io.StringIO(text, newline="")
        next_lines = iter(()) if self.is_line_oriented else chain(source, rest)
        for line in source:
            lines, cells = [line], dialect.split_spaces(line) if dialect.merges_spaces else None
            # Two spaces may enclose an empty cell, though the sample had none.
            if cells is None or (self.n_columns and not self._fit(cells)):
                split = dialect.split_record(lines, next_lines)
                cells = split if cells is None or (split and self._fit(split)) else cells
            if cells is None:
                raise self.make_error(line_number, QUOTE_MESSAGE)
            yield Record(line_number, lines, cells)
            line_number += len(lines)

    def _validate_line_breaks(self, records: list[Record]) -> None:
        """Raise if most lines of a record are rows, with numbers where its first line has any."""
        for record in (r for r in records if len(r.lines) > 1 and not self.options.quotes):
            rows = [line.split(self.delimiter) for line in record.lines if line.strip()]
            if len(rows[0]) < (width := self.n_columns):
                continue
            first, *others = (
                {i for i in range(width) if NUMBER_LIKE.fullmatch(cells[i])}
                for cells in rows
                if len(cells) >= width
            )
            n_rows = sum(bool(row & first if first else row) for row in others)
            # The last line of a valid record has the numbers that follow its quoted cell.
            if 2 * n_rows >= len(rows) and (first or n_rows > 1):
                hint = "If the cell does have line breaks, pass quotes=True."
                raise self.make_error(record.line_number, f"{QUOTE_MESSAGE} {hint}")

    def _to_batch(self, records: list[Record]) -> pa.RecordBatch:
        self._validate_line_breaks(records)
        cells: list[str] = []
        for record in records:
            if (fitted := self._fit(record.cells)) is None:
                raise self.make_width_error(record)
            cells += fitted
        width = self.n_columns
        return pa.record_batch(
            {str(i): pa.array(cells[i::width], self.cell_type) for i in range(width)}
        )


def _find_blank_rows(batch: pa.RecordBatch) -> np.ndarray:
    is_blank = np.ones(len(batch), bool)
    for index in range(batch.num_columns):
        is_blank &= is_empty(pc.ascii_trim_whitespace(batch.column(index)))
        if not is_blank.any():
            break
    return is_blank
