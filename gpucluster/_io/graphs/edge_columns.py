"""Header inference for edge lists, and selection of the source, target and weight columns.

Each function raises `ValueError` if the first row is ambiguous. `names` is empty without a header.
"""

import re
from itertools import product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.delimited_text.arrow_strings import match_regex
from gpucluster._io.delimited_text.numbers import is_plain_number
from gpucluster._io.delimited_text.reader import HEADER_HINT, SAMPLE_ROWS
from gpucluster._io.errors import format_names

# These patterns match column names that were lowercased and reduced to letters and digits.
SOURCE = re.compile(r"(source|src|from|origin|start)((node|vertex)?(id|name)?)")
TARGET = re.compile(r"(target|tgt|dst|dest|destination|to|end)((node|vertex)?(id|name)?)")
WORD_RANKS = {"from": 1, "to": 1, "start": 2, "end": 2}  # start and end are often times
WEIGHT = re.compile(r"(edge)?(weights?|w|value|count|strength|similarity|affinity)")
EDGE_ID = re.compile(r"(edge|link|row|e)?(id|idx|index|key|no|number)|edge|link|row|unnamed0")
ENTITY_WORDS = "node|vertex|id|name|user|person|friend|follower|parent|child"
COLUMN_OR_NODE = re.compile(rf"({ENTITY_WORDS})(id|name)?[ab]?")
ENDPOINT_NAME = re.compile(f"{SOURCE.pattern}|{TARGET.pattern}|({ENTITY_WORDS})(id|name)?")
USER = re.compile(r"(user|customer|author|member)(id)?")
ITEM = re.compile(r"(item|product|movie|book|song|track|artist|business|paper|group)(id)?")
COMPOUND_NAME = r"(?i)^(\w+_(id|name)|(from|to|source|target|src|dst)_\w+)$"  # as written
# A first edge that shares no node with the others may be a header, if isolated edges are rare.
MIN_EDGE_COUNT, MAX_ISOLATED_FRACTION = 20, 0.05
# Two columns hold the same nodes if a sample shares this many, and their counts are this similar.
EDGE_SAMPLE_SIZE, MIN_SHARED_NODES, MAX_NODE_COUNT_RATIO = 20_000, 10, 4
MIN_OVERLAP_RATIO, MIN_UNNAMED_OVERLAP_RATIO = 2, 10  # of columns 2 and 3, to that of 1 and 2
MIN_TRIPLE_OVERLAP = 0.3  # of columns 1 and 3, with a relation between them


class EdgeColumns(NamedTuple):
    """The arguments of `gpucluster.graph.read` that select a column, by name or index."""

    source: str | int | None
    target: str | int | None
    weight: str | int | None


def _match_names(pattern: re.Pattern[str], names: list[str]) -> dict[int, re.Match[str]]:
    matches = (pattern.fullmatch(re.sub(r"[\W_]", "", name).lower()) for name in names)
    return {index: match for index, match in enumerate(matches) if match}


def find_named_endpoints(names: list[str]) -> list[int]:
    """Return the indices of the source and target names that pair best, or an empty list."""
    sources, targets = _match_names(SOURCE, names), _match_names(TARGET, names)

    def rank_pair(pair: tuple[int, ...]) -> tuple[int, ...]:
        source, target = sources[pair[0]], targets[pair[1]]
        rank = WORD_RANKS.get(source[1], 0)
        return rank != WORD_RANKS.get(target[1], 0), rank > 1, source[2] != target[2]

    return list(min(product(sources, targets), key=rank_pair, default=()))


def _get_index(parameter: str, column: str | int, names: list[str], n_columns: int) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    if not isinstance(column, str) and column < n_columns:
        return column
    choices = format_names([*map(repr, names), f"an index from 0 to {n_columns - 1}"])
    raise ValueError(f"{parameter}={column!r} is not a column. The choices are {choices}.")


def _list_endpoint_candidates(names: list[str], n_columns: int, columns: EdgeColumns) -> list[int]:
    """Return the indices of the possible endpoint columns, of which the first two are likeliest."""
    if columns.source is not None and columns.target is not None:
        pair = {"source": columns.source, "target": columns.target}
        return [_get_index(*item, names, n_columns) for item in pair.items()]
    excluded = {columns.weight, *_match_names(WEIGHT, names)}
    # A data frame's index is written first, with an empty name.
    excluded |= {index for index, name in enumerate(names) if name in ("", columns.weight)}
    indices = find_named_endpoints(names) or [i for i in range(n_columns) if i not in excluded]
    return indices if len(indices) >= 2 else [0, 1]


def find_endpoint_columns(
    names: list[str], cells: list[pa.Array], columns: EdgeColumns
) -> list[int]:
    indices = _list_endpoint_candidates(names, len(cells), columns)
    if indices[0] == indices[1]:
        raise ValueError("source and target are the same column. Pass two different ones.")
    is_bipartite = _match_names(USER, names).keys() & indices[:2]
    is_bipartite = is_bipartite and _match_names(ITEM, names).keys() & indices[:2]
    if columns.source is not None or (len(indices) == 2 and not is_bipartite):
        return indices
    rows = np.arange(0, len(cells[0]), 1 + len(cells[0]) // EDGE_SAMPLE_SIZE)
    first, second, *others = (set(cells[i].take(rows).unique().to_pylist()) for i in indices[:3])
    labels = [repr(names[index] if names else index) for index in indices[:3]]
    if is_bipartite and first & second:
        raise ValueError(
            "{0} and {1} share IDs, which may denote different nodes. Prefix the IDs of one "
            "column or, if they are the same nodes, pass source={0} target={1}.".format(*labels)
        )
    if not others:
        return indices
    third = others[0]
    overlaps = _compute_jaccard(first, second), _compute_jaccard(second, third)
    is_distinct, counts = len(first) == len(rows), sorted(map(len, (second, third)))
    is_id = is_distinct and indices[0] in _match_names(EDGE_ID, names)
    if is_id and overlaps[1] > overlaps[0]:
        return indices[1:3]
    has_same_nodes = len(second & third) >= MIN_SHARED_NODES
    has_same_nodes &= counts[1] <= MAX_NODE_COUNT_RATIO * counts[0]
    # Row numbers overlap with numeric nodes by chance. An unnamed third column is usually a weight.
    min_ratio = MIN_OVERLAP_RATIO if names or is_distinct else MIN_UNNAMED_OVERLAP_RATIO
    is_likelier = overlaps[1] > min_ratio * overlaps[0]
    if is_id or (is_likelier and (has_same_nodes or (names and not overlaps[0]))):
        raise ValueError(
            "the first column may be an endpoint or describe the edge. Pass "
            "source={0} target={1}, or source={1} target={2}.".format(*labels)
        )
    is_triple = not any(overlaps) and _compute_jaccard(first, third) > MIN_TRIPLE_OVERLAP
    is_triple &= len(first & third) >= MIN_SHARED_NODES
    if is_triple and (len(second) == 1 or False in _sample_numbers(cells[indices[2]])):
        raise ValueError(
            "the second column may be an endpoint or a relation. Pass "
            "source={0} target={1}, or source={0} target={2}.".format(*labels)
        )
    return indices[:2]


def _compute_jaccard(first: set[str], second: set[str]) -> float:
    return len(first & second) / max(len(first | second), 1)


def find_weight_column(
    names: list[str], cells: list[pa.Array], endpoints: list[int], weight: str | int | None
) -> int | None:
    if weight is None:
        return None
    if weight != "auto":
        if (index := _get_index("weight", weight, names, len(cells))) in endpoints:
            raise ValueError(f"weight={weight!r} is one of the two node columns. Pass another.")
        return index
    others = [index for index in range(len(cells)) if index not in endpoints]
    if not names and others == [2]:
        return 2
    if named := [index for index in _match_names(WEIGHT, names) if index in others]:
        return named[0]
    if names:
        ids = _match_names(EDGE_ID, names)
        others = [i for i in others if names[i] and i not in ids and any(_sample_numbers(cells[i]))]
    if not others:
        return None
    choices = "".join(f"weight={(names[i] if names else i)!r} or " for i in others[:3])
    hint = " An adjacency matrix must be square, with equal row and column names."
    raise ValueError(
        f"the weight column is ambiguous. Pass {choices}weight=None.{hint * (len(others) > 3)}"
    )


def _sample_numbers(cells: pa.Array) -> set[bool]:
    """Return the results of `is_plain_number` on the first nonempty cells."""
    if not all(sample := cells[:SAMPLE_ROWS].to_pylist()):
        sample = cells.filter(pc.not_equal(cells, ""))[:SAMPLE_ROWS].to_pylist()
    return set(map(is_plain_number, sample))


def _is_text_above_numbers(cells: pa.Array) -> bool:
    return not is_plain_number(cells[0].as_py()) and _sample_numbers(cells[1:]) == {True}


def _is_first_edge_isolated(endpoints: list[pa.Array]) -> bool:
    return not any(pc.any(pc.equal(b[1:], a[0])).as_py() for a, b in product(endpoints, repeat=2))


def infer_header(cells: list[pa.Array], columns: EdgeColumns) -> bool:
    names = [column[0].as_py() for column in cells]
    # pandas names the columns of an array 0, 1 and so on, after an empty name for its index.
    if (
        isinstance(columns.source, str)
        or isinstance(columns.target, str)
        or names[:3] == ["", "0", "1"]
    ):
        return True
    if columns.weight != "auto" and columns.weight in names:
        return True
    indices = _list_endpoint_candidates(names, len(cells), columns)[:2]
    pair, endpoints = [names[i] for i in indices], [cells[i] for i in indices]
    other_nodes, n_edges = pa.chunked_array([c[1:] for c in endpoints]), len(cells[0]) - 1
    if all(map(is_plain_number, pair)) and any(_sample_numbers(endpoints[0][1:])):
        if n_edges >= MIN_EDGE_COUNT and _is_size_line(pair, other_nodes):
            raise ValueError(f"this may count the nodes and edges, or be an edge. {HEADER_HINT}")
        if n_edges >= MIN_EDGE_COUNT and _is_default_pandas_header(cells, other_nodes):
            raise ValueError(f"this may number the columns, or be an edge. {HEADER_HINT}")
        return False
    if _match_names(WEIGHT, names[2:]):
        return True
    is_isolated, has_known_names = _is_first_edge_isolated(endpoints), find_named_endpoints(names)
    has_index = len(names) > 2 and not names[0] and not any(map(is_plain_number, names))
    if is_isolated and (has_known_names or has_index or _is_name_pair(pair, other_nodes)):
        return True
    is_unusual = False
    if is_isolated and n_edges:
        has_numeric_nodes = all(map(_is_text_above_numbers, endpoints))
        if has_numeric_nodes and n_edges >= MIN_EDGE_COUNT:
            return True
        is_unusual = has_numeric_nodes or _has_few_isolated_edges(other_nodes)
        if is_unusual and _match_names(ENDPOINT_NAME, pair):
            return True
        is_unusual |= any(map(_is_text_above_numbers, cells))
        is_unusual |= bool(_match_names(COLUMN_OR_NODE, pair))
    if has_known_names or is_unusual:
        raise ValueError(f"this may be a header or an edge. {HEADER_HINT}")
    return False


def _is_size_line(pair: list[str], other_nodes: pa.ChunkedArray) -> bool:
    """Match the counts of nodes, perhaps with isolated ones, and of edges or their pairs."""
    edge_counts = [str(len(other_nodes) // 2), str(len(other_nodes) // 4)]
    for n_nodes, n_edges in (pair, pair[::-1]):
        if n_edges in edge_counts and n_nodes.isdecimal():
            return int(n_nodes) >= len(other_nodes.unique())
    return False


def _is_default_pandas_header(cells: list[pa.Array], other_nodes: pa.ChunkedArray) -> bool:
    """Match 0, 1 and so on above a column of floats, or as one of few isolated edges."""
    if any(column[0].as_py() != str(index) for index, column in enumerate(cells)):
        return False
    if any(all("." in cell for cell in c[1:SAMPLE_ROWS].to_pylist()) for c in cells):
        return True
    return _is_first_edge_isolated(cells[:2]) and _has_few_isolated_edges(other_nodes)


def _is_name_pair(pair: list[str], other_nodes: pa.ChunkedArray) -> bool:
    """Match gene1 and gene2, or from_user and to_user, provided that no node is named alike."""
    stem = pair[0][:-1]
    if pair == [stem + "1", stem + "2"] and re.fullmatch(r"\D{2,}", stem):
        return not pc.any(pc.starts_with(other_nodes, stem)).as_py()
    is_compound = all(re.match(COMPOUND_NAME, name) for name in pair)
    return is_compound and not match_regex(other_nodes.unique(), COMPOUND_NAME).any()


def _has_few_isolated_edges(endpoints: pa.ChunkedArray) -> bool:
    codes = endpoints.combine_chunks().dictionary_encode().indices.to_numpy()
    is_isolated = (np.bincount(codes)[codes] == 1).reshape(2, -1).all(axis=0)
    return len(is_isolated) >= MIN_EDGE_COUNT and bool(is_isolated.mean() < MAX_ISOLATED_FRACTION)
