"""Matrix Market files, read by SciPy."""

import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gpucluster._backends.selection import CPU
from gpucluster._io.delimited_text.arrow_strings import match_regex
from gpucluster._io.delimited_text.files import get_format_extension, open_text, read_lines
from gpucluster._io.errors import make_line_error, summarize_cause
from gpucluster._memory.estimates import NODE_NAME_BYTES

# Entries are validated first, because SciPy parses the longest valid prefix: 1,5 would become 1.
VALUE_PATTERNS = {"pattern": "", "integer": r"-?\d+", "unsigned-integer": r"\d+"}
REAL_PATTERN = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
HEADER = re.compile(rb"(?:[ \t]*(?:%.*)?\n)*+.*\n?")  # the banner, comments and the size line


def is_matrix_market(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as file:
        has_banner = re.match(r"(?i)\s*%+\s*MatrixMarket", file.read(100))
    return bool(has_banner) or get_format_extension(path) == ".mtx"


def read_matrix_market(path: Path, encoding: str, mirror: bool = True) -> tuple[sp.coo_array, bool]:
    """Return the matrix, and whether it has values. Without `mirror`, only the listed entries."""
    import scipy.io

    with open_text(path, encoding) as file:
        data = read_lines(file).lstrip()
    data = data.replace(b" +", b" ") if b"+" in data else data  # SciPy rejects a plus sign
    start = header.end() if (header := HEADER.match(data)) else 0
    try:
        *shape, n_entries, layout, field, symmetry = scipy.io.mminfo(io.BytesIO(data))
    except (ValueError, OverflowError) as error:
        raise _make_format_error(path, error) from None
    if field == "complex":
        raise ValueError(f"{path} is complex, but values must be real. Save the absolute values.")
    is_sparse, value = layout == "coordinate", VALUE_PATTERNS.get(field, REAL_PATTERN)
    entry = rf"\d+[ \t]+\d+[ \t]{'+' if value else '*'}{value}" if is_sparse else value
    line = rf"[ \t]*(?:{entry}[ \t]*)?"
    body = pa.array([memoryview(data)[start:]], pa.large_binary())
    if not match_regex(body, rf"^(?:{line}\n)*$")[0]:
        for match in re.compile(rf"(?m)^(?!{line}$).*".encode()).finditer(data, start):
            message = (
                f"this is not a finite entry of the {layout} {field} matrix that line 1 declares. "
                "Correct one of the two lines."
            )
            line_number = data.count(b"\n", 0, match.start()) + 1
            raise make_line_error(path, line_number, match[0].decode(), message)
    # SciPy allocates the declared size before it reads. A dense file may list only a triangle.
    if len(data) - start < (n_entries if is_sparse else n_entries - shape[0]):
        raise _make_format_error(path, "it is truncated, with entries fewer than declared")
    subject = f"The {max(shape):,} nodes, rows or columns of {path}"
    CPU.require_memory(NODE_NAME_BYTES * max(shape), subject, "Check its size line.")
    try:
        matrix = sp.coo_array(scipy.io.mmread(io.BytesIO(data), spmatrix=False))
    except (ValueError, OverflowError) as error:
        raise _make_format_error(path, error) from None
    if mirror or symmetry in ("general", "skew-symmetric"):
        return matrix, field != "pattern"
    # SciPy appends the mirrored entries after the listed ones.
    listed = slice(n_entries) if is_sparse else np.flatnonzero(matrix.row >= matrix.col)
    entries = matrix.data[listed], (matrix.row[listed], matrix.col[listed])
    return sp.coo_array(entries, matrix.shape), field != "pattern"


def _make_format_error(path: Path, cause: Exception | str) -> ValueError:
    return ValueError(
        f"{path} is not a valid Matrix Market file ({summarize_cause(cause)}). Correct it, or "
        "save it again with scipy.io.mmwrite."
    )
