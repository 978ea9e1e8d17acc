"""Decompression and decoding of text files."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, TextIO

from gpucluster._io.errors import make_corrupt_file_error

type Opener = Callable[..., Any]
COMPRESSED_OPENERS: dict[str, Opener] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
READ_LENGTH = 2**17  # longer strings do not fit in the CPU cache, and take three times as long


@contextmanager
def open_text(path: Path, encoding: str, newline: str | None = None) -> Iterator[TextIO]:
    """Open a possibly compressed file after any byte-order mark. Raise `ValueError` if invalid."""
    opener = COMPRESSED_OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding=encoding, newline=newline) as file:
        try:
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file
        except UnicodeError:
            raise ValueError(
                f"{path} is not {encoding} text. Pass encoding='cp1252', 'utf-16' or whichever "
                f"applies. A compressed file must end in {' or '.join(COMPRESSED_OPENERS)}."
            ) from None
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise make_corrupt_file_error(path, error) from None


def read_lines(file: TextIO, length: int = sys.maxsize) -> bytes:
    """Return about `length` characters as UTF-8, in whole lines that end with a newline."""
    sizes = (min(READ_LENGTH, length - start) for start in range(0, length, READ_LENGTH))
    pieces = [text.encode() for text in takewhile(bool, map(file.read, sizes))]
    data = b"".join([*pieces, file.readline().encode()])
    if b"\0" in data:  # UTF-16 or binary data
        raise UnicodeError
    return data + b"\n" if data[-1:] not in b"\n" else data


def get_format_extension(path: Path) -> str:
    """Return the lowercase extension, ignoring a compression suffix: ".csv" for a.csv.gz."""
    is_compressed = path.suffix.lower() in COMPRESSED_OPENERS
    return (path.with_suffix("") if is_compressed else path).suffix.lower()
