"""A weighted graph whose nodes represent the rows of a dataset."""

from dataclasses import dataclass

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.graphs import expand_row_indices
from gpucluster._linalg.csr import build_csr_from_edges, extract_subgraph


@dataclass(frozen=True)
class Graph:
    """A symmetric affinity with a zero diagonal. Rows may be reordered, and duplicates merged."""

    affinity: Sparse
    row_of_node: Array | None = None  # the first row; None if node i is row i
    node_of_row: Array | None = None
    counts: Array | None = None  # rows per node; None if none were merged
    loops: Array | None = None  # self-loop weights: the edges among a node's rows
    points: Points | None = None  # node coordinates, if the weights derive from their distances
    is_unweighted: bool = False  # set if the distances of neighbors were found uninformative

    @property
    def n_nodes(self) -> int:
        return int(self.affinity.shape[0])

    @property
    def n_rows(self) -> int:
        return self.n_nodes if self.node_of_row is None else len(self.node_of_row)

    def expand_to_rows(self, node_values: Array) -> Array:
        return node_values if self.node_of_row is None else node_values[self.node_of_row]

    def select_subgraph(self, backend: Backend, nodes: Array) -> "Graph":
        """Return the subgraph induced by the ascending `nodes`. It may lack rows and points."""
        if len(nodes) == self.n_nodes:
            return self
        counts = None if self.counts is None else self.counts[nodes]
        loops = None if self.loops is None else self.loops[nodes]
        affinity = extract_subgraph(backend, self.affinity, nodes)
        return Graph(affinity, counts=counts, loops=loops)

    def to_row_affinity(self, backend: Backend) -> Sparse:
        """Return the affinity in the input's row order.

        A node's first row has its edges, and each duplicate has an edge of weight 1 to that row.
        """
        if self.row_of_node is None:
            return self.affinity
        xp, first_of_row = backend.xp, self.expand_to_rows(self.row_of_node)
        duplicates = xp.flatnonzero(first_of_row != xp.arange(len(first_of_row)))
        firsts = first_of_row[duplicates]
        sources = self.row_of_node[expand_row_indices(backend, self.affinity)]
        return build_csr_from_edges(
            backend,
            xp.concatenate([self.affinity.data, xp.ones(2 * len(duplicates))]),
            xp.concatenate([sources, duplicates, firsts]),
            xp.concatenate([self.row_of_node[self.affinity.indices], firsts, duplicates]),
            len(first_of_row),
        )
