"""Parsing of localized numbers: decimal marks, thousands separators, units and missing values."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.arrow_strings import match_regex, to_mask

# Compared in lowercase.
NA_VALUES = ("", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n", "?", "-", ".")
SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!")
UNITS = "$€£¥₹₽₩₺₪₫₴₦₱฿%"
SPACES = " \u00a0\u2009\u202f"
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal mark
NEUTRAL_SEPARATORS = f"{SPACES}'\u2019"  # thousands separators for either decimal mark
PLAIN_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")


def is_plain_number(cell: str) -> bool:
    return bool(PLAIN_NUMBER.fullmatch(cell))


def _make_number_pattern(decimal: str, thousands: str) -> str:
    indian = r"|[1-9]\d?(,\d\d)+,\d{3}" if thousands == "," else ""  # such as 12,34,567
    integer = rf"(\d+|[1-9]\d{{0,2}}([{thousands}{NEUTRAL_SEPARATORS}]\d{{3}})+{indian})"
    return rf"^[+-]?({integer}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?$"


def _normalize_cells(cells: pa.Array, units: str) -> pa.Array:
    """Remove padding and one of `units`, and rewrite the accounting negatives (5) and 5- as -5."""
    cells = pc.utf8_trim_whitespace(cells.fill_null(""))
    if units:
        unit = f"[{SPACES}]*[{units}][{SPACES}]*"
        cells = pc.replace_substring_regex(cells, f"^(?:{unit}-|-[{SPACES}]+[{units}])$", "0")
        cells = pc.replace_substring_regex(cells, unit, "", max_replacements=1)
    cells = pc.replace_substring_regex(cells, r"^(?:\(([\d.,].*)\)|([\d.,].*)-)$", r"-\1\2")
    return pc.replace_substring(cells, "\u2212", "-")


def match_decimal_marks(cells: pa.Array) -> list[np.ndarray]:
    """Return the masks of the cells that parse with a decimal point, and with a decimal comma."""
    cells = _normalize_cells(cells, UNITS)
    return [match_regex(cells, _make_number_pattern(*marks)) for marks in (".,", ",.")]


def classify_cells(cells: pa.Array, na_values: Iterable[str] = ()) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of numbers in any supported format, and of text. Other cells are missing."""
    with suppress(pa.ArrowInvalid):  # fast path
        is_number = np.isfinite(cells.cast(pa.float64()).to_numpy(zero_copy_only=False))
        if is_number.all():
            return is_number, ~is_number
    is_number = match_regex(cells.fill_null(""), r"^-?\d+(\.\d+)?$")
    is_text = ~is_number
    if len(others := cells.filter(is_text)):
        is_number[is_text] = np.logical_or(*match_decimal_marks(others))
        is_text[is_text] = ~_is_missing(others, na_values)
    return is_number, is_text & ~is_number


def _is_missing(cells: pa.Array, na_values: Iterable[str]) -> np.ndarray:
    value_set = pa.array([*NA_VALUES, *(value.strip().lower() for value in na_values)], cells.type)
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
    return to_mask(pc.is_in(pc.replace_substring(cells, "\u2212", "-"), value_set))


@dataclass(frozen=True)
class NumberFormat:
    decimal: str | None  # None means a decimal point, and only `NEUTRAL_SEPARATORS`
    na_values: tuple[str, ...] = ()
    unit: str = ""
    accepts_booleans: bool = False

    def parse(self, cells: pa.Array) -> np.ndarray:
        """Return the values, with NaN for a missing cell and infinity for an invalid one."""
        with suppress(pa.ArrowInvalid):
            return self._cast_floats(cells)
        decimal, thousands = self.decimal or ".", THOUSANDS_SEPARATORS.get(self.decimal or "", "")
        normalized = _normalize_cells(cells, self.unit)
        for word, digit in (("false", "0"), ("true", "1")) if self.accepts_booleans else ():
            normalized = pc.replace_substring_regex(normalized, f"(?i)^{word}$", digit)
        is_valid = match_regex(normalized, _make_number_pattern(decimal, thousands))
        separators = f"[{thousands}{NEUTRAL_SEPARATORS}]"
        digits = pc.replace_substring_regex(normalized.filter(is_valid), separators, "")
        values = np.empty(len(cells))
        values[is_valid] = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
        is_missing = _is_missing(cells.filter(~is_valid), self.na_values)
        values[~is_valid] = np.where(is_missing, np.nan, np.inf)
        return values

    def _cast_floats(self, cells: pa.Array) -> np.ndarray:
        """Fast path, ten times faster than the regex. Raise `ArrowInvalid` if it does not apply."""
        if self.decimal == ",":
            # A point is a thousands separator here, so it must make the cast fail.
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "_"), ",", ".")
        try:
            values = cells.cast(pa.float64())
        except pa.ArrowInvalid:
            cells = pc.ascii_trim_whitespace(cells)
            is_null = pc.is_in(cells, pa.array(["", "NA"], cells.type))
            values = pc.if_else(is_null, None, cells).cast(pa.float64())
        return values.to_numpy(zero_copy_only=False)
