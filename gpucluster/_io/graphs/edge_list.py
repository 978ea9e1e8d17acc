"""Edge list reader: one edge per line, with an optional header and weights."""

import re
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.arrow_strings import is_empty
from gpucluster._io.delimited_text.numbers import is_plain_number
from gpucluster._io.delimited_text.reader import SAMPLE_ROWS
from gpucluster._io.graphs import edge_columns
from gpucluster._io.graphs.edge_file import EdgeListFile
from gpucluster._io.graphs.network import Edges
from gpucluster._io.graphs.node_encoding import encode_nodes
from gpucluster._io.graphs.suspect_edges import iter_suspect_edges

type SuspectEdgePolicy = Literal["error", "skip", "keep"]

TIME_COMMENT = re.compile(
    r"(?i)\W*(\w|src|source|from\w*)\W+\w+\W+(unix_?ts|time(_?stamp)?|date|year)\W*"
)
MIN_UNIX_TIME, MAX_UNIX_TIME = 5e8, 2**31  # the years 1985 to 2038
LIST_SEPARATOR = re.compile(r"[,;|]\s*|\s")
SPLIT_TUPLE = re.compile(r"[(\[][^)\]]*")


def read_edge_list(
    file: EdgeListFile,
    cells: list[pa.Array],
    line_numbers: np.ndarray,
    columns: edge_columns.EdgeColumns,
    policy: SuspectEdgePolicy,
) -> Edges:
    first_line, first_row = int(line_numbers[0]), [column[0].as_py() for column in cells]
    if file.konect_format and columns.weight == "auto" and len(cells) > 2:
        columns = columns._replace(weight=2)  # a fourth column holds times
    try:
        if (has_header := file.options.header) is None:
            has_header = edge_columns.infer_header(cells, columns)
        names, body = first_row if has_header else [], [c[int(has_header) :] for c in cells]
        indices = edge_columns.find_endpoint_columns(names, body, columns)
        weight_index = edge_columns.find_weight_column(names, body, indices, columns.weight)
    except ValueError as error:
        raise file.make_error(first_line, str(error)) from None
    line_numbers = line_numbers[int(has_header) :]
    if all(map(is_plain_number, first_row[:2])):  # one word above numeric nodes is a title
        file.validate_preamble(max(file.n_columns - 1, 2))
    elif not has_header:
        file.validate_preamble(1)
    endpoints, header = [body[i] for i in indices], [names[i] for i in indices if has_header]
    nodes, ends, is_kept = _encode_edges(file, endpoints, line_numbers, header, policy)
    if policy != "keep":
        _validate_cells(file, endpoints, int(line_numbers[0]))
    _validate_comments(file, nodes, first_line)
    n_skipped, weights = len(line_numbers) - ends.shape[1], None
    if weight_index is not None:
        column = body[weight_index].filter(is_kept) if n_skipped else body[weight_index]
        weights = file.parse_weights(column, line_numbers[is_kept] if n_skipped else line_numbers)
        is_unnamed = columns.weight == "auto" and not (has_header or file.has_networkx_weights)
        if is_unnamed and _is_time(file, weights, first_line):
            message = "the third column may hold times or weights. Pass weight=None or weight=2."
            raise file.make_error(first_line, message)
    return Edges(nodes.to_pylist(), ends[0], ends[1], weights, n_skipped)


def _encode_edges(
    file: EdgeListFile,
    endpoints: list[pa.Array],
    line_numbers: np.ndarray,
    header: list[str],
    policy: SuspectEdgePolicy,
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the node names, the endpoints' indices, and the mask of the rows that they cover."""
    is_kept = ~(is_empty(endpoints[0]) | is_empty(endpoints[1]))
    if policy != "skip" and not is_kept.all():
        message = 'a node has no name. Add one, or pass suspect_edges="skip" to skip such lines.'
        raise file.make_error(int(line_numbers[is_kept.argmin()]), message)
    while is_kept.any():
        columns = endpoints if is_kept.all() else [cells.filter(is_kept) for cells in endpoints]
        if file.konect_format == "bip":  # each side counts from 1
            sides = zip(columns, ("left:", "right:"), strict=True)
            columns = [pc.binary_replace_slice(cells, 0, 0, prefix) for cells, prefix in sides]
        nodes, ends = encode_nodes(columns)
        checks = () if policy == "keep" else iter_suspect_edges(nodes, ends, header)
        if not (failure := next((check for check in checks if check[0].any()), None)):
            return nodes, ends, is_kept
        is_suspect, cause = failure
        if policy == "error":
            hint = 'Pass suspect_edges="skip" to skip such lines, or suspect_edges="keep".'
            raise file.make_error(int(line_numbers[is_suspect.argmax()]), f"{cause}. {hint}")
        is_kept[is_kept.copy()] = ~is_suspect
    raise file.make_no_edges_error()


def _is_time(file: EdgeListFile, values: np.ndarray, first_line: int) -> bool:
    """Match a comment that names the columns, or a log of Unix times in ascending order."""
    is_log = MIN_UNIX_TIME <= values[0] < values[-1] < MAX_UNIX_TIME
    is_log = is_log and len(values) >= edge_columns.MIN_EDGE_COUNT and np.diff(values).min() >= 0
    return bool(is_log or TIME_COMMENT.fullmatch(file.comment_lines.get(first_line - 1, "")))


def _validate_cells(file: EdgeListFile, endpoints: list[pa.Array], first_line: int) -> None:
    """Raise if a cell is a part of a tuple or a list of neighbors, and not one node."""
    sources, targets = (cells[:SAMPLE_ROWS].to_pylist() for cells in endpoints)
    hint = 'or pass suspect_edges="keep" if the cells are node names.'
    if all(map(SPLIT_TUPLE.fullmatch, sources)):
        message = f"the delimiter is within brackets. Put a tab between the nodes, {hint}"
        raise file.make_error(first_line, message)
    if len(set(sources)) == len(sources) and any(map(LIST_SEPARATOR.search, targets)):
        lists = [LIST_SEPARATOR.split(cell.strip("[]{}")) for cell in targets]
        known = set(endpoints[0].to_pylist())
        if 2 * sum(len(known.intersection(names)) > 1 for names in lists) > len(lists):
            message = f"the target may be a list of nodes. Write one edge on each line, {hint}"
            raise file.make_error(first_line, message)


def _validate_comments(file: EdgeListFile, nodes: pa.Array, first_line: int) -> None:
    """Raise if a comment may be an edge whose source is a hashtag."""
    prefixes = tuple(file.options.comments or "")
    suspects = {number: line for number, line in file.comment_lines.items() if line[1:2].isalpha()}
    has_hashtags = bool(suspects) and any(
        name.startswith(prefixes) and name[1:2].isalpha() for name in nodes.to_pylist()
    )
    for number, line in suspects.items():
        is_delimited = number > first_line and file.delimiter != " " and file.delimiter in line
        if has_hashtags or is_delimited:
            raise file.make_error(
                number,
                'this may be a comment or an edge. For an edge, pass comments="". For a comment, '
                "add a space after the comment character.",
            )
