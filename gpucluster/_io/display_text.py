"""Users' text as a terminal or a plot shows it: escaped, shortened and measured."""

import re
import unicodedata

# Control characters, line separators, bidirectional overrides, and the rest of what XML forbids.
CONTROL_CHARACTER = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
ZERO_WIDTH_CATEGORIES = ("Mn", "Me", "Cf")


def escape_control_characters(text: str) -> str:
    return CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten_name(name: str, max_length: int) -> str:
    """Return `name` on one line. A long one loses its middle, since names differ at their ends."""
    name, half = escape_control_characters(" ".join(name.split())), max_length // 2
    return name if len(name) <= max_length else f"{name[: half - 1]}…{name[-half:]}"


def get_display_width(text: str) -> int:
    """Return the number of terminal cells that `text` occupies."""
    return sum(
        1 + (unicodedata.east_asian_width(character) in ("W", "F"))
        for character in text
        if unicodedata.category(character) not in ZERO_WIDTH_CATEGORIES
    )
