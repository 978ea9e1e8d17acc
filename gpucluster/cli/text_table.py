"""The layout of a summary's tables, and the precision of their numbers."""

import math
import os
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Literal

from gpucluster._io.display_text import get_display_width

MIN_LINE_WIDTH, MAX_LINE_WIDTH = 40, 100
SEPARATOR = "  "
MIN_SIGNIFICANT_DIGITS, MAX_INTEGER_DIGITS = 4, 12
# The range of a column of numbers gets this many significant digits, unless it is rounding error.
RANGE_DIGITS, RANGE_RTOL = 2, 1e-10


def get_line_width() -> int:
    """Return the width of the terminal on standard error, within limits."""
    width = os.get_terminal_size(sys.stderr.fileno()).columns if sys.stderr.isatty() else 0
    return max(min(width or MAX_LINE_WIDTH, MAX_LINE_WIDTH), MIN_LINE_WIDTH)


def count_significant_digits(values: Sequence[float]) -> int:
    """Return the precision at which `values` differ, such as 47.612 and 47.614."""
    magnitude, value_range = max(map(abs, values)), max(values) - min(values)
    if not value_range > RANGE_RTOL * magnitude:
        return MIN_SIGNIFICANT_DIGITS
    common_digits = math.floor(math.log10(magnitude)) - math.floor(math.log10(value_range))
    return max(common_digits + RANGE_DIGITS, MIN_SIGNIFICANT_DIGITS)


def format_number(value: float, digit_count: int = MIN_SIGNIFICANT_DIGITS) -> str:
    integer_digits = len(f"{abs(value):.0f}")
    if integer_digits <= MAX_INTEGER_DIGITS:
        digit_count = max(digit_count, integer_digits)
    return f"{value:z.{digit_count}g}"


def format_tables(
    row_labels: list[str], columns: list[list[str]], alignment: Literal["left", "right"]
) -> Iterator[str]:
    """Yield the lines of as many tables as `columns` need to fit. Each repeats `row_labels`."""
    line_width, labels = get_line_width(), _pad_cells(row_labels, "right")
    indent = " " * len(labels[0] + SEPARATOR)
    tables: list[list[str]] = []
    for cells in (_pad_cells(cells, alignment) for cells in columns):
        if not tables or get_display_width(tables[-1][0] + SEPARATOR + cells[0]) > line_width:
            tables.append(labels)
        tables[-1] = [SEPARATOR.join(pair) for pair in zip(tables[-1], cells, strict=True)]
    for table in tables:
        yield ""
        for line in map(str.rstrip, table):
            if get_display_width(line) <= line_width:
                yield line
            else:  # a single column, which is wider than the terminal
                width = line_width * len(line) // get_display_width(line)
                yield from textwrap.wrap(
                    line, width, subsequent_indent=indent, break_on_hyphens=False
                )


def _pad_cells(cells: list[str], alignment: Literal["left", "right"]) -> list[str]:
    widths = list(map(get_display_width, cells))
    paddings = (" " * (max(widths) - width) for width in widths)
    return [
        cell + padding if alignment == "left" else padding + cell
        for cell, padding in zip(cells, paddings, strict=True)
    ]
