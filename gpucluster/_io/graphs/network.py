"""Conversion of a list of directed edges into a symmetric adjacency matrix."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

# From this size on, SciPy's counting sort misses the CPU cache, and sorting packed keys is faster.
MIN_SORTED_EDGES = 2_000_000


class Edges(NamedTuple):
    nodes: list[str]
    sources: np.ndarray  # indices into `nodes`
    targets: np.ndarray
    weights: np.ndarray | None
    n_skipped: int = 0


@dataclass(frozen=True, repr=False, eq=False)
class Network:
    """A graph read from a file. It unpacks as ``adjacency, nodes``.

    Each edge in the file is counted in exactly one of ``n_edges``, ``n_merged``,
    ``n_self_loops``, ``n_zero_weights`` and ``n_skipped``.

    Attributes
    ----------
    adjacency : scipy.sparse.csr_matrix of shape (n, n)
        Symmetric and float64, with a zero diagonal.
    nodes : list of str
        The node name of each row.
    weighted : bool
        Whether weights were read.
    n_edges : int
        The number of undirected edges in ``adjacency``.
    n_one_way : int
        How many of them were listed in one direction only, and were symmetrized.
    n_merged : int
        The number of listed edges that duplicated another, in either direction.
    n_self_loops, n_zero_weights : int
        The numbers of listed edges that were dropped. Their nodes are kept.
    n_skipped : int
        The number of lines that ``suspect_edges="skip"`` left out.
    """

    adjacency: sp.csr_matrix
    nodes: list[str]
    weighted: bool
    n_edges: int
    n_one_way: int
    n_merged: int
    n_self_loops: int
    n_zero_weights: int
    n_skipped: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.adjacency, self.nodes))

    def __repr__(self) -> str:
        counts = (f"{name}={value}" for name, value in vars(self).items() if name.startswith("n_"))
        return f"Network({len(self.nodes)} nodes, weighted={self.weighted}, {', '.join(counts)})"


def build_network(edges: Edges) -> Network:
    nodes, sources, targets, weights, n_skipped = edges
    is_kept = sources != targets
    n_loops = len(sources) - int(np.count_nonzero(is_kept))
    if weights is not None:
        is_kept &= weights != 0
    n_kept = int(np.count_nonzero(is_kept))
    if n_kept < len(is_kept):
        sources, targets = sources[is_kept], targets[is_kept]
        weights = None if weights is None else weights[is_kept]
    # Boolean duplicates sum to True, so an unweighted edge has weight 1 however often it is listed.
    data = np.ones(n_kept, bool) if weights is None else weights
    if n_kept < MIN_SORTED_EDGES:
        directed = sp.csr_matrix((data, (sources, targets)), (len(nodes), len(nodes)))
        transposed = directed.T
    else:
        directed = _sort_into_csr(sources, targets, data, len(nodes))
        merged = directed.tocoo(copy=False)  # summing duplicates again would round differently
        transposed = _sort_into_csr(merged.col, merged.row, merged.data, len(nodes))
    # max(A, A.T) gives the same graph whether a file lists one direction or both.
    adjacency = directed.maximum(transposed)
    adjacency.data = adjacency.data.astype(np.float64, copy=False)
    return Network(
        adjacency,
        nodes,
        weighted=weights is not None,
        n_edges=adjacency.nnz // 2,
        n_one_way=adjacency.nnz - directed.nnz,
        n_merged=n_kept - adjacency.nnz // 2,
        n_self_loops=n_loops,
        n_zero_weights=len(is_kept) - n_kept - n_loops,
        n_skipped=n_skipped,
    )


def _sort_into_csr(
    rows: np.ndarray, columns: np.ndarray, data: np.ndarray, n_nodes: int
) -> sp.csr_matrix:
    """Sort by row, and sum duplicates. A key packs the row and the index of the entry."""
    shift, is_pattern = max(n_nodes, len(rows)).bit_length(), data.dtype == bool
    keys = np.left_shift(rows, shift, dtype=np.int64)
    keys |= columns if is_pattern else np.arange(len(rows))  # a pattern needs no gather
    keys.sort()
    indptr = keys.searchsorted(np.arange(n_nodes + 1) << shift)
    keys &= (1 << shift) - 1
    entries = (data, keys) if is_pattern else (data.take(keys), columns.take(keys))
    matrix = sp.csr_matrix((*entries, indptr), (n_nodes, n_nodes))
    matrix.sum_duplicates()
    return matrix
