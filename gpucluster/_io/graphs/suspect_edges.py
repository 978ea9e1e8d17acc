"""Detection of lines that parse as edges but may be missing values, totals or more headers."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.arrow_strings import match_regex
from gpucluster._io.delimited_text.numbers import SPREADSHEET_ERRORS, classify_cells
from gpucluster._io.graphs.edge_columns import MIN_EDGE_COUNT
from gpucluster._io.graphs.node_encoding import NAME_SAMPLE_SIZE

# What spreadsheets, databases and data frames write for a missing value, and is not a word.
MISSING_MARKER = "|".join(map(re.escape, (*SPREADSHEET_ERRORS, "\\N", "<NA>", "(blank)")))
MISSING_WORD = r"undefined|unknown|missing|nil|nat|-?inf|n\.[ad]\."  # besides `NA_VALUES`
TOTAL = r"(grand |sub)?(totals?|sum|count|mean|average):?|rows?\)?"
UNIT = r"[(\[<].*[)\]>]|-+|id|name|text|str(ing)?|int(eger)?"
ROUNDED_ID = r"\d([.,]\d{1,5})?(?-i:E)\+[1-9]\d"  # Excel keeps 6 digits of 12 or more
# Nodes are numeric if there are this many numbers, and at most this fraction of other names.
MIN_NUMERIC_NODES, MAX_TEXT_FRACTION = 3, 0.2
MAX_STRAY_NAMES = 5


def iter_suspect_edges(
    nodes: pa.Array, ends: np.ndarray, header: list[str]
) -> Iterator[tuple[np.ndarray, str]]:
    """Yield a mask of edges and its cause for each check. `ends` is 2 x n, and indexes `nodes`."""

    def match_nodes(pattern: str, names: pa.Array = nodes) -> np.ndarray:
        return match_regex(names, f"(?i)^(?:{pattern})$")

    def find_edges(is_suspect: np.ndarray) -> np.ndarray:
        return is_suspect[ends].any(axis=0) if is_suspect.any() else np.zeros(0, bool)

    def is_isolated(edges: np.ndarray | list[int]) -> bool:
        return np.count_nonzero(np.isin(ends, ends[:, edges])) == 2 * len(edges)

    if pc.all(pc.ascii_is_decimal(nodes)).as_py():
        return
    n_edges = ends.shape[1]
    yield find_edges(match_nodes(MISSING_MARKER)), "a node may be a missing value or an error"
    source, target = [nodes.index(name).as_py() for name in header] or (-1, -1)
    is_header = (ends[0] == source) & (ends[1] == target)
    if is_header.any() and is_isolated(np.flatnonzero(is_header)):
        yield is_header, "this repeats the header"
    if n_edges > MIN_EDGE_COUNT:
        first, last = nodes.take(ends[:, 0]), nodes.take(ends[:, -1])
        if header and match_nodes(UNIT, first).all() and is_isolated([0]):
            yield np.arange(n_edges) == 0, "this may be a second header, such as a row of units"
        is_footer = match_nodes(rf"{TOTAL}|\(?[\d.,]+", last).all()  # but Total,Shell is an edge
        is_footer &= match_nodes(TOTAL, last).any()
        if (is_footer or last[1].as_py() == str(n_edges - 1)) and is_isolated([-1]):
            yield np.arange(n_edges) == n_edges - 1, "this may be a row of totals"
    if classify_cells(nodes[:NAME_SAMPLE_SIZE])[0].mean() < 0.5:
        return
    is_number, is_text = classify_cells(nodes)
    is_text[is_text] = ~match_nodes(f"{MISSING_WORD}|{TOTAL}", nodes.filter(is_text))
    n_others = np.count_nonzero(is_text)
    if is_number.sum() < MIN_NUMERIC_NODES or n_others > MAX_TEXT_FRACTION * len(nodes):
        return
    yield find_edges(~is_number & ~is_text), "among numeric nodes, this may be missing or a total"
    yield find_edges(match_nodes(ROUNDED_ID)), "a spreadsheet may have rounded this node's ID"
    if 0 < n_others <= MAX_STRAY_NAMES and n_edges > MIN_EDGE_COUNT:
        is_stray = find_edges(is_text) & (np.bincount(ends.ravel())[ends] == 1).all(axis=0)
        yield is_stray, "among numeric nodes, this isolated text may be a header or a footer"
