"""Format detection for graph files, and adjacency matrices as text."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpucluster._io.delimited_text.files import get_format_extension, open_text
from gpucluster._io.delimited_text.numbers import is_plain_number
from gpucluster._io.delimited_text.reader import TextOptions
from gpucluster._io.graphs.edge_columns import EdgeColumns, find_named_endpoints
from gpucluster._io.graphs.edge_file import EdgeListFile, validate_weights
from gpucluster._io.graphs.edge_list import SuspectEdgePolicy, read_edge_list
from gpucluster._io.graphs.network import Edges, Network, build_network
from gpucluster._io.matrix_market import is_matrix_market, read_matrix_market

# A smaller square of numbers is an edge list. So is a small one that is not symmetric.
MIN_MATRIX_NODES, MIN_ASYMMETRIC_NODES = 4, 10
UNSUPPORTED_EXTENSIONS = (".parquet", ".xlsx", ".npy", ".npz", ".adjlist", ".lgl", ".tgf")
# The first lines of other graph formats, some of which would parse as an edge list.
UNSUPPORTED_SIGNATURES = {
    "a NetworkX adjacency list": r"#.*\n# GMT .*\n#",
    "Pajek": r"(?i)(%.*\n)*\*(vertices|network)\s",
    "GML": r"(Creator .*\n)?(Version .*\n)?graph\s*\[\s",
    "XML": r"<(\?xml|graphml|gexf)\b",
    "DOT": r"(strict )?(di)?graph[^,;\t\n]*\{\s",
    "GDF": r"nodedef>",
    "JSON": r'(\[\s*)?\{\s*"|\[\s*\[["\d\s][^\]]*,',
}
SIGNATURE_LENGTH = 1000


def read_network(
    path: Path, options: TextOptions, columns: EdgeColumns, policy: SuspectEdgePolicy
) -> Network:
    if name := _find_unsupported_format(path, options.encoding):
        raise ValueError(
            f"{path} is {name}, not an edge list or an adjacency matrix as text. Save the edges "
            "as CSV, as with networkx.write_edgelist or pandas.DataFrame.to_csv."
        )
    has_endpoints = (columns.source, columns.target) != (None, None)
    if is_matrix_market(path, options.encoding):
        if has_endpoints:
            raise ValueError(f"{path} is a matrix, with no source or target column. Omit both.")
        return build_network(_read_market_edges(path, options.encoding, columns.weight is not None))
    file = EdgeListFile(path, options, detects_r_na=policy != "keep")
    cells, line_numbers = file.read_columns()
    edges = None
    if not has_endpoints and columns.weight in ("auto", None):
        edges = _read_adjacency_matrix(file, cells, line_numbers, columns.weight is not None)
    return build_network(edges or read_edge_list(file, cells, line_numbers, columns, policy))


def _find_unsupported_format(path: Path, encoding: str) -> str | None:
    if (extension := get_format_extension(path)) in UNSUPPORTED_EXTENSIONS:
        return f"a {extension} file"
    with open_text(path, encoding) as file:
        text = file.read(SIGNATURE_LENGTH).lstrip()
    signatures = UNSUPPORTED_SIGNATURES.items()
    return next((name for name, pattern in signatures if re.match(pattern, text)), None)


def _number_nodes(n_nodes: int) -> list[str]:
    return pa.array(np.arange(1, n_nodes + 1)).cast(pa.string()).to_pylist()


def _read_market_edges(path: Path, encoding: str, weighted: bool) -> Edges:
    matrix, has_values = read_matrix_market(path, encoding, mirror=False)
    (n_rows, n_columns), rows, columns = matrix.shape, matrix.row, matrix.col
    if n_rows != n_columns or n_rows == 0:
        raise ValueError(
            f"{path} holds a {n_rows} x {n_columns} matrix, but an adjacency matrix is square. To "
            "cluster its rows, read it with scipy.io.mmread, or run the command without --graph."
        )
    weights = matrix.data.astype(np.float64, copy=False) if weighted and has_values else None

    def make_error(index: int, message: str) -> ValueError:
        return ValueError(f"{path}, row {rows[index] + 1}, column {columns[index] + 1}: {message}")

    if weights is not None:
        validate_weights(weights, make_error)
    return Edges(_number_nodes(n_rows), rows, columns, weights)


def _read_adjacency_matrix(
    file: EdgeListFile, cells: list[pa.Array], line_numbers: np.ndarray, weighted: bool
) -> Edges | None:
    """Read a square of numbers, with or without node names above and beside it; or return None."""
    n_rows, first_row = len(cells[0]), [column[0].as_py() for column in cells]
    if abs(n_rows - len(cells)) > 1 or find_named_endpoints(first_row):
        return None
    has_both = n_rows == len(cells) and not is_plain_number(first_row[0])
    has_header, has_row_names = has_both or n_rows > len(cells), has_both or n_rows < len(cells)
    n_nodes, column_names = n_rows - has_header, first_row[has_row_names:]
    nodes = column_names if has_header else _number_nodes(n_nodes)
    body = [column[int(has_header) :] for column in cells[has_row_names:]]
    if has_row_names:
        nodes = cells[0][int(has_header) :].to_pylist()
    has_same_names = has_both and sorted(nodes) == sorted(column_names)
    if len(set(nodes)) < max(n_nodes, 2 if has_same_names else MIN_MATRIX_NODES):
        return None
    n_numbers = sum(is_plain_number(column[0].as_py() or "0") for column in body)
    if n_numbers < n_nodes and not (has_same_names and n_nodes >= MIN_MATRIX_NODES):
        return None
    if has_same_names:
        body = list(map(dict(zip(column_names, body, strict=True)).__getitem__, nodes))
    cell_lines = np.tile(line_numbers[has_header:], n_nodes)
    weights = file.parse_weights(pa.concat_arrays(body), cell_lines, is_matrix=True)
    matrix = weights.reshape(n_nodes, n_nodes).T
    may_be_directed = has_same_names or (n_nodes >= MIN_ASYMMETRIC_NODES and not has_row_names)
    if not (may_be_directed or np.allclose(matrix, matrix.T)):
        return None
    if (
        matrix[-1, -1]
        and n_nodes > MIN_MATRIX_NODES
        and np.allclose(matrix[-1], matrix[:-1].sum(0))
    ):
        message = "this row sums the others. Remove the row and the column of totals."
        raise file.make_error(int(line_numbers[-1]), message)
    sources, targets = matrix.nonzero()
    return Edges(nodes, sources, targets, matrix[sources, targets] if weighted else None)
