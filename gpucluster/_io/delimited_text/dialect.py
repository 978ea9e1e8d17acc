"""Inference of the delimiter, and the splitting of lines into cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gpucluster._io.delimited_text.numbers import UNITS

# In order of precedence: names contain commas far more often than semicolons or tabs.
DELIMITERS = ("\t", ";", ",", "|")
# Text in which a delimiter does not count: a quoted cell, a decimal comma between other
# delimiters, and the space beside a unit.
QUOTED_CELL = re.compile(r'"(?<![^\s,;|]")(?:[^"]|"")*+"(?![^\s,;|])')
FORMATTED_NUMBER = re.compile(
    rf"(?<![^\n;\t])-?\d+,\d+(?=[;\t])|(?<=[;\t])-?\d+,\d+(?![^\r\n])|(?<=\d) [{UNITS}]$"
    rf"|^[{UNITS}] (?=[\d.,]+$)",
    re.MULTILINE,
)
# Between spaces, a quote without a partner on its line is text, as in a file of word vectors.
SPACE_DELIMITED_CELL = re.compile(r'"((?:[^"]|"")*)"(?!\S)|(\S+)', re.ASCII)
# Arrow parses blocks in parallel, and allocates an array for each column of each block.
ARROW_BLOCK_BYTES, ARROW_COLUMN_BYTES = 2**20, 2**12


def infer_delimiter(text: str, delimiters: Sequence[str] = DELIMITERS) -> str:
    """Return the most consistent delimiter of a sample; otherwise a space, a bar or a comma."""
    masked = QUOTED_CELL.sub("_", text.replace("\r\n", "\n").replace("\r", "\n"))
    if any(character in masked for character in f";\t{UNITS}"):  # the regex is slow
        masked = FORMATTED_NUMBER.sub("_", masked)
    lines = [line.strip(" ") for line in masked.split("\n") if line.strip()]

    def is_frequent(delimiter: str) -> bool:
        """Match a delimiter that is in most lines, or in every line below a long preamble."""
        flags = [delimiter in line or (delimiter == " " and "\t" in line) for line in lines]
        return 2 * sum(flags) > len(flags) or (sum(flags) > 2 and flags == sorted(flags))

    def count_regular_lines(delimiter: str) -> int:
        return find_mode(line.count(delimiter) for line in lines if delimiter in line)[0]

    if candidates := list(filter(is_frequent, delimiters)):
        return max(candidates, key=count_regular_lines)
    return next(filter(is_frequent, " |"), ",")


def find_mode(values: Iterable[int]) -> tuple[int, int]:
    """Return the frequency of the most common value, and that value. The largest wins a tie."""
    return max(((count, value) for value, count in Counter(values).items()), default=(0, 0))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    has_quoting: bool
    skips_initial_space: bool
    merges_spaces: bool = False  # any run of spaces and tabs is one delimiter

    def split_spaces(self, line: str) -> list[str]:
        if not (self.has_quoting and '"' in line):
            return re.findall(r"\S+", line, re.ASCII)
        matches = SPACE_DELIMITED_CELL.findall(line)
        return [bare or quoted.replace('""', '"') for quoted, bare in matches]

    def split_record(self, lines: list[str], next_lines: Iterator[str]) -> list[str] | None:
        """Split `lines[0]`, or return None if a quote stays open.

        While a quoted cell continues, lines are moved from `next_lines` to `lines`.
        """
        if not (self.has_quoting and '"' in lines[0]):
            return lines[0].rstrip("\r\n").split(self.delimiter)

        def iter_lines() -> Iterator[str]:
            yield lines[0]
            for line in next_lines:
                lines.append(line)
                yield line
            raise csv.Error

        skip = self.skips_initial_space
        with suppress(csv.Error):
            return next(csv.reader(iter_lines(), delimiter=self.delimiter, skipinitialspace=skip))
        return None

    def parse_block(self, data: bytes, n_columns: int, dtype: pa.DataType) -> pa.RecordBatch | None:
        """Fast path. Return None unless each line is one row of `n_columns` cells, or is empty."""
        has_quotes = self.has_quoting and b'"' in data
        if has_quotes and self.skips_initial_space and f'{self.delimiter} "'.encode() in data:
            return None
        if self.merges_spaces:
            data = data.replace(b"\r\n", b"\n") if b"\r" in data else data
            is_space = np.frombuffer(data, np.uint8) <= ord(" ")
            if b"\t" in data or is_space[0] or (is_space[1:] & is_space[:-1]).any():
                if has_quotes:
                    return None
                data = b"".join(b" ".join(line.split()) + b"\n" for line in data.splitlines())
        names = [str(index) for index in range(n_columns)]
        size = min(max(ARROW_BLOCK_BYTES, ARROW_COLUMN_BYTES * n_columns), 2**30)
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(
                    use_threads=len(data) > size, block_size=size, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=has_quotes and '"',
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, dtype)
                ),
            )
        except ValueError:  # also for a delimiter that is not ASCII
            return None
        if has_quotes:
            n_lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            if len(table) != n_lines or "\n" in table[-1][-1].as_py():
                return None
        return table.combine_chunks().to_batches()[0]
