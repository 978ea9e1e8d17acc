"""Inference of a text table's header and decimal mark from a sample of its rows."""

import re
from dataclasses import dataclass
from itertools import chain, compress, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.numbers import NumberFormat, classify_cells, is_plain_number
from gpucluster._io.delimited_text.reader import COMMENT, HEADER_HINT, DelimitedFile, Record

YEARS = range(1900, 2101)
# A first row of numbers may be a header, such as wavelengths, if most of its values are this many
# ranges away from the other rows, or if it alone is monotonic in that many columns.
MIN_OUTLIER_RANGES, MIN_MONOTONIC_COLUMNS, MIN_COMPARED_ROWS = 2, 8, 8
MAX_INTEGER_ROW_PROBABILITY = 1e-4  # with which a row of samples would be all integers
LABEL_COLUMN_NAME = re.compile(r"(?i)(sample|gene)?[ _]?(id|name)|sample|gene|label|class|country")
# The rules and the footer with which database shells and Markdown draw a table.
RULE_LINE = re.compile(rb"(?m)^(?=.*--[-+])[-+|: ]+(?=\r?$)")
ROW_COUNT_LINE, FOOTER_LENGTH = re.compile(rb"(?<=\n)\(\d+ rows( affected)?\)(?=\s*\Z)"), 64
# Two cells, or one number with a decimal comma or a thousands separator.
SPLIT_NUMBER = re.compile(r"-?\d+,(\d+|\d{3}\.\d+)\s*")


class TableFile(DelimitedFile):
    def preprocess(self, data: bytes, first_line: int) -> bytes:
        """Also replace rules and a final row count by empty lines."""
        data = super().preprocess(data, first_line)
        if footer := ROW_COUNT_LINE.search(data, max(len(data) - FOOTER_LENGTH, 0)):
            data = data[: footer.start()] + data[footer.end() :]
        # A quoted cell may contain such a line. The delimiter is empty before its inference.
        if self.delimiter in ("", " ", "|") and b'"' not in data and b"--" in data:
            data = RULE_LINE.sub(b"", data)
        return data


@dataclass
class TableLayout:
    delimiter: str
    decimal: str | None  # None until a number with a point or a comma is read
    header: list[str] | None
    n_index_columns: int  # leading columns that identify the rows
    nontext_columns: list[int]
    n_skipped_lines: int  # above the table
    first_data_line: int  # 1-based


def make_no_rows_error(path: Path) -> ValueError:
    return ValueError(f"{path} has no rows. Provide a table with one row per sample.")


def infer_layout(file: DelimitedFile) -> TableLayout:
    options, records = file.options, file.records
    if not records:
        raise make_no_rows_error(file.path)
    _validate_split_numbers(file)
    columns = zip(*(record.cells for record in records), strict=True)
    cells = pa.array(list(chain.from_iterable(columns)), pa.string())
    masks = classify_cells(cells, options.na_values)
    is_number, is_text = (mask.reshape(-1, len(records)).T for mask in masks)
    is_nontext = is_number.sum(axis=0) >= is_text[1:].sum(axis=0)  # for each column
    is_numeric = is_number.sum(axis=0) >= np.maximum(is_text.sum(axis=0), 1)
    cells = pc.if_else(masks[0], cells, "").filter(np.repeat(is_numeric, len(records)))
    line_numbers = np.array([record.line_number for record in records])
    decimal = options.decimal or file.infer_decimal_mark(cells, line_numbers)
    values = NumberFormat(decimal).parse(cells).reshape(-1, len(records)).T
    is_number, is_text = is_number & is_numeric, is_text & is_numeric

    def is_text_row(row: int, min_count: int = 1) -> bool:
        return row < len(records) and is_text[row].sum() >= max(is_number[row].sum() + 1, min_count)

    def is_header(row: int) -> bool:
        rows = range(len(records))[row : row + 2]
        numbers, *below = (list(compress(records[i].cells, is_number[i])) for i in rows)
        if not (below and is_numeric.any()):
            return not numbers
        is_sequence = _is_integer_sequence(numbers) and not _is_integer_sequence(below[0])
        n_texts = is_text[row].sum()
        has_pandas_names = numbers[:3] == ["0", "1", "2"]
        if n_texts >= max(len(numbers), 1) or (is_sequence and (n_texts or has_pandas_names)):
            return True
        is_next_bare = below[0] and f'"{below[0][-1]}"' not in records[row + 1].lines[0]
        if numbers and _are_quoted(numbers, records[row]) and is_next_bare:
            return True
        if (
            n_texts
            or is_sequence
            or _has_header_corner([record.cells[0].strip() for record in records[row:]])
            or _has_integer_names(records[row:], is_number[row])
            or _is_first_row_atypical(values[row:])
        ):
            message = f"this may be a header or a row. {HEADER_HINT}"
            raise file.make_error(records[row].line_number, message)
        return False

    # A comment may have as many cells as the header below it.
    row = int(bool(COMMENT.match(records[0].lines[0])) and is_text_row(1))
    first, names, has_word_counts = records[row], None, _has_word2vec_header(file)
    if not (row or has_word_counts or options.header is False or is_text[0].any()):
        if names := file.find_row_names_header() or _find_commented_header(file):
            first = file.preamble[-1]
        else:
            file.validate_preamble(file.n_columns - 1)
    if not names and (is_header(row) if options.header is None else options.header):
        names = first.cells
        if is_text_row(row + 1, min_count=2):
            raise file.make_second_header_error(records[row + 1].line_number)
    n_unnamed = len(list(takewhile(lambda name: not name.strip(), names or ())))
    return TableLayout(
        file.delimiter,
        decimal,
        names,
        n_index_columns=max(n_unnamed, has_word_counts),
        nontext_columns=np.flatnonzero(is_nontext).tolist(),
        n_skipped_lines=first.line_number - 1,
        first_data_line=first.end_line_number if names else first.line_number,
    )


def _validate_split_numbers(file: DelimitedFile) -> None:
    """Raise if the file may be one column of numbers with commas, as a line like 3,05 suggests."""
    lines = [record.lines[0] for record in (*file.preamble, *file.records)]
    if not file.options.delimiter and all(map(SPLIT_NUMBER.fullmatch, lines)):
        for record in (record for record in file.records if re.match(r"0\d", record.cells[-1])):
            hint = "Pass delimiter=';' for one, or delimiter=',' for two."
            raise file.make_error(record.line_number, f"this may be one number or two. {hint}")


def _are_quoted(cells: list[str], record: Record) -> bool:
    """Match quotes that mark text, unlike those around a number that contains a comma."""
    return "," not in "".join(cells) and set(cells) <= set(record.lines[0].split('"')[1::2])


def _has_word2vec_header(file: DelimitedFile) -> bool:
    """Match the counts of words and dimensions."""
    cells = file.preamble[-1].cells if file.preamble else [""]
    return cells[0].isdecimal() and cells[1:] == [str(file.n_columns - 1)]


def _find_commented_header(file: DelimitedFile) -> list[str] | None:
    """Return the names after a # and a delimiter, as numpy.savetxt writes them."""
    prefix, *names = file.preamble[-1].cells if file.preamble else [""]
    return names if prefix in ("#", "%") and len(names) == file.n_columns else None


def _is_integer_sequence(cells: list[str]) -> bool:
    """Match possible numeric column names: an arithmetic progression, or increasing years."""
    if len(cells) < 2 or not all(cell.strip().isdecimal() for cell in cells):
        return False
    values = [int(cell) for cell in cells]
    steps = set(np.diff(values).tolist())
    is_progression = len(steps) == 1 and (len(values) > 2 or values == [0, 1])
    return min(steps) > 0 and (is_progression or all(value in YEARS for value in values))


def _has_header_corner(first_column: list[str]) -> bool:
    """Match a first cell that names the column, or that is blank above distinct row names."""
    corner, *labels = first_column
    if corner:
        return bool(LABEL_COLUMN_NAME.fullmatch(corner)) and corner not in labels
    if not (MIN_COMPARED_ROWS <= len(set(labels)) == len(labels) and all(labels)):
        return False
    if not all(map(is_plain_number, labels)) or all(map(str.isdecimal, labels)):
        return True
    # Fractions are more likely a feature with a missing value, unless they are sorted.
    return bool((np.diff([float(label.replace(",", ".")) for label in labels]) > 0).all())


def _has_integer_names(records: list[Record], is_number: np.ndarray) -> bool:
    """Match distinct integers above numbers that are written with a fraction."""
    names = list(compress(records[0].cells, is_number))
    if len(set(names)) < len(names) or not all(name.strip().isdecimal() for name in names):
        return False
    rows = (compress(record.cells, is_number) for record in records)
    is_integer = np.array([[cell.strip(" -").isdecimal() for cell in row] for row in rows])
    if len(records) <= MIN_COMPARED_ROWS or is_integer[1:].all(axis=1).any():
        return False
    # pandas names a single column 0.
    return names == ["0"] or is_integer.mean(axis=0).prod() < MAX_INTEGER_ROW_PROBABILITY


def _is_first_row_atypical(values: np.ndarray) -> bool:
    values = values[:, np.isfinite(values[0])]
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) <= MIN_COMPARED_ROWS or not (width := values.shape[1]):
        return False
    with np.errstate(over="ignore", invalid="ignore"):
        first, low, high = values[0], values[1:].min(axis=0), values[1:].max(axis=0)
        is_far = np.maximum(first - high, low - first) > MIN_OUTLIER_RANGES * (high - low)
        is_monotonic = abs(np.sign(np.diff(values)).sum(axis=1)) == width - 1
    is_integer = (values == np.rint(values)).all(axis=1)
    is_only_integer_row = width > 2 and is_integer[0] and not is_integer[1:].any()
    is_rare = width >= MIN_MONOTONIC_COLUMNS and is_monotonic.mean() < 0.5
    return bool(is_far.mean() > 0.5 or (is_monotonic[0] and (is_rare or is_only_integer_row)))
