"""The text of a graph file: its dialect, its cells and its weights."""

import re
from collections.abc import Callable
from itertools import chain, compress, count
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.arrow_strings import is_empty
from gpucluster._io.delimited_text.dialect import DELIMITERS, infer_delimiter
from gpucluster._io.delimited_text.numbers import NumberFormat
from gpucluster._io.delimited_text.reader import DelimitedFile, Record, TextOptions
from gpucluster._io.graphs import edge_columns

WEIGHT_HINT = "Correct it, or pass weight=None to ignore the weights."
NETWORKX_WEIGHT = re.compile(
    rb"(?m)\{(?<=[\s,;]\{)(?:'.*, )?'weight': (?:np\.\w+\()?([^,})\n]*).*\}[ \t]*$"
)
NETWORKX_ATTRIBUTES = re.compile(rb"(?m)\{(?<=[\s,;]\{)(?:'.*)?\}[ \t]*$")
INLINE_COMMENT = re.compile(rb'(?m)#(?<=[ \t]#)(?:[ \t][^"\n]*)?$')
# R quotes every name, so NA without quotes beside a quoted word is a missing value.
R_NA = re.compile(rb'(?m)("[\w .]+"[,;\t]|^(?=NA[,;\t]"[\w .]+"))NA(?=[,;\t]|$)')
R_NA_HINTS = ('"{}NA', '\nNA{}"')  # much faster to search for
KONECT_HEADER = re.compile(r"%\s*(sym|asym|bip)(\s+\w+)?")
# Lines that spaces delimit too: two names and a weight with one delimiter among them, or numbers.
# Numbered names, as in "Site 1,Site 2", are not such a line.
AMBIGUOUS_LINE = (
    r"(?!\D+ \d+{0}\D)(?=[^{0}]*{0}[^{0}]*$)(\S*[^\s,;]\s+){{2}}[+-]?[\d.,]+|\d+ +\d+\s[\d.\s]+"
)
MAX_TITLE_ROWS = 10


class EdgeListFile(DelimitedFile):
    cell_type, is_line_oriented = pa.large_string(), True
    has_networkx_attributes = has_networkx_weights = False

    def __init__(self, path: Path, options: TextOptions, detects_r_na: bool) -> None:
        self.detects_r_na = detects_r_na
        super().__init__(path, options)

    @property
    def konect_format(self) -> str | None:
        """sym, asym or bip, from the first line of a KONECT file."""
        match = KONECT_HEADER.fullmatch(self.comment_lines.get(1, ""))
        return match[1] if match else None

    def preprocess(self, data: bytes, first_line: int) -> bytes:
        """Also remove inline comments, and replace NetworkX's attributes by their weight."""
        if b"\xef" in data:  # concatenated files keep their byte-order marks
            data = data.replace(b"\n\xef\xbb\xbf", b"\n").removeprefix(b"\xef\xbb\xbf")
        data = super().preprocess(data, first_line)
        hints = (hint.format(self.delimiter).encode() in data for hint in R_NA_HINTS)
        if self.detects_r_na and b'"' in data and any(hints):
            data = R_NA.sub(rb"\1<NA>", data)
        if self.delimiter.isspace() and "#" in (self.options.comments or "") and b"#" in data:
            data = INLINE_COMMENT.sub(b"", data)
        if b"{" in data and NETWORKX_ATTRIBUTES.search(data):
            data, n_weights = NETWORKX_WEIGHT.subn(rb"\1", data)
            self.has_networkx_attributes = True
            self.has_networkx_weights |= n_weights > 0
            data = NETWORKX_ATTRIBUTES.sub(b"1", data)
        return data

    def infer_delimiter(self, text: str) -> str:
        if self.konect_format:  # which mixes spaces and tabs
            return " "
        text = "\n".join(map(str.strip, text.split("\n")))  # a tab may indent a line
        # A bar may be part of a name, as in sp|P04637.
        delimiter = infer_delimiter(text, [d for d in DELIMITERS if d != "|"])
        if delimiter not in " |":
            self.validate_delimiter(text, delimiter, re.compile(AMBIGUOUS_LINE.format(delimiter)))
        elif delimiter == " " and infer_delimiter(text) == "|":
            self.validate_delimiter(text, "|", re.compile(r"[^|]*\|[^|]*"))
        return delimiter

    def read_columns(self) -> tuple[list[pa.Array], np.ndarray]:
        """Return the trimmed cells from the first row on, and the line number of each row."""
        if not self.records:
            raise self.make_no_edges_error()
        if self.n_columns < 2:
            hint = "Separate them with whitespace, a comma or a semicolon, or pass the delimiter."
            raise self.make_error(self.records[0].line_number, f"an edge needs two nodes. {hint}")
        first = self._find_first_record()
        rows = self.iter_rows(first.end_line_number)
        batches, numbers = zip((self._to_batch([first]), [first.line_number]), *rows, strict=True)
        columns = [_trim(cells.combine_chunks()) for cells in pa.Table.from_batches(batches)]
        while len(columns) > 2 and not columns[-1][0].as_py() and is_empty(columns[-1]).all():
            columns.pop()
        if self.has_networkx_attributes and not self.has_networkx_weights and len(columns) > 2:
            columns.pop()
        return columns, np.concatenate(numbers)

    def parse_weights(
        self, cells: pa.Array, line_numbers: np.ndarray, is_matrix: bool = False
    ) -> np.ndarray:
        """In a matrix, a missing value is 0, and Booleans are 0 and 1."""

        def parse_cells(decimal: str | None) -> np.ndarray:
            values = NumberFormat(decimal, accepts_booleans=is_matrix).parse(cells)
            return np.where(np.isnan(values), 0, values) if is_matrix else values

        def make_error(index: int, message: str) -> ValueError:
            if line_numbers[index] == self.records[0].line_number:
                message += " If this is a header, pass header=True."
            return self.make_error(int(line_numbers[index]), message)

        weights = parse_cells(self.options.decimal)
        is_unclear = self.delimiter == ";" or not np.isfinite(weights).all()
        if is_unclear and not self.options.decimal:
            decimal = self.infer_decimal_mark(cells, line_numbers)
            weights = parse_cells(decimal) if decimal else weights
        validate_weights(weights, make_error)
        return weights

    def make_no_edges_error(self) -> ValueError:
        hint = ' If node names look like comments, pass comments="".' if self.comment_lines else ""
        return ValueError(f"{self.path} has no edges. List two nodes on each line.{hint}")

    def _find_first_record(self) -> Record:
        """Return the header or the first edge. A title may have as many cells as the header."""
        names = self.find_row_names_header()
        # Above text, R's header looks like an edge without its weight.
        if names and (self.records[0].cells[0].isdecimal() or len(names) > 3):
            return self.preamble.pop()._replace(cells=names)
        rows = [[cell.strip() for cell in record.cells] for record in self.records]
        has_names = map(edge_columns.find_named_endpoints, rows[:MAX_TITLE_ROWS])
        index = next(compress(count(), has_names), 0)
        words = set(chain(*rows[: index + 1])) - {""}
        is_title = self.options.header is not False and words.isdisjoint(chain(*rows[index + 1 :]))
        return self.records[index if is_title else 0]


def _trim(cells: pa.Array) -> pa.Array:
    has_spaces = np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127) <= ord(" ")
    return pc.utf8_trim_whitespace(cells) if has_spaces else cells  # or non-ASCII characters


def validate_weights(weights: np.ndarray, make_error: Callable[[int, str], ValueError]) -> None:
    problems = {
        "not a number, not finite, or not written with one decimal mark": ~np.isfinite(weights),
        "negative": weights < 0,
    }
    for problem, invalid in problems.items():
        if invalid.any():
            raise make_error(int(invalid.argmax()), f"the weight is {problem}. {WEIGHT_HINT}")
