"""Graphs, their Laplacians and their spectra.

Each function but ``read`` computes on ``device``, and returns SciPy and NumPy results for host
input, or cupyx and CuPy results for CUDA input. An affinity matrix may also be a NetworkX graph.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scipy.sparse import csr_matrix

from gpucluster._backends.base import Array
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._eigensolver.laplacian import LAPLACIAN_KINDS, LaplacianKind, build_laplacian_matrix
from gpucluster._io.graphs.network import Network
from gpucluster._memory.estimates import validate_eigenvector_memory
from gpucluster._neighbors.search import NeighborSearch
from gpucluster._spectral.embedding import EigensolverConfig, compute_eigenpairs
from gpucluster._spectral.graph.affinities import AffinityConfig
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.graph.unique_points import find_unique_points
from gpucluster._spectral.graph.validation import (
    enter_affinity_context,
    validate_neighbor_graph_memory,
)
from gpucluster._spectral.graph.weights import DEFAULT_NEIGHBORS, build_self_tuning_graph
from gpucluster._validation import parameters
from gpucluster._validation.arrays import GraphLike, MatrixLike
from gpucluster._validation.device_context import enter_device_context
from gpucluster._validation.parameters import RandomStateLike

__all__ = ["Network", "Spectrum", "laplacian", "neighbors_graph", "read", "spectrum"]


@dataclass(frozen=True)
class Spectrum:
    """The smallest eigenpairs of a Laplacian.

    Attributes
    ----------
    eigenvalues : array of shape (k,)
        In ascending order.
    eigenvectors : array of shape (n, k)
        Orthonormal; for the random-walk Laplacian, orthonormal in the degree inner product.
    residuals : array of shape (k,)
        The norm of L v - value * v for each unit eigenvector of the symmetric form.
    n_components : int
        The number of connected components, which is the multiplicity of the eigenvalue zero.
    algebraic_connectivity : float
        The second-smallest eigenvalue, which is zero if the graph is not connected.
    """

    eigenvalues: Array
    eigenvectors: Array
    residuals: Array
    n_components: int
    algebraic_connectivity: float


def read(
    path: str | os.PathLike[str],
    *,
    header: bool | None = None,
    source: str | int | None = None,
    target: str | int | None = None,
    weight: str | int | None = "auto",
    delimiter: str | None = None,
    decimal: Literal[".", ","] | None = None,
    comments: str = "#%",
    skip_rows: int | None = None,
    quotes: bool = True,
    encoding: str = "utf-8",
    suspect_edges: Literal["error", "skip", "keep"] = "error",
) -> Network:
    """Read an edge list or an adjacency matrix as an undirected graph without self-loops.

    Node names are strings, in order of first appearance; a matrix without names has "1" to "n".
    Without weights, every edge has weight 1. With them, duplicate edges in one direction are
    summed, and the larger of the two directions is kept.

    Parameters
    ----------
    path : str or path
        Delimited text or Matrix Market. It may be compressed, if it ends in .gz, .bz2 or .xz.
    header : bool or None, default=None
        Whether the first line holds column names. None recognizes common ones, such as source and
        target, and raises an error if the line is ambiguous.
    source, target : str, int or None, default=None
        The names or zero-based indices of the two node columns. Pass both or neither. None takes
        the columns with such names, or else the first two.
    weight : str, int or None, default="auto"
        The weight column's name, its zero-based index, or None to ignore weights.
        "auto" takes the column with a name such as weight or, with no header, the third of three.
    delimiter : str or None, default=None
        One character; " " means any whitespace. None infers that, tab, ";", "," or "|".
    decimal : {".", ",", None}, default=None
        The decimal mark, for ambiguous weights such as 1,250.
    comments : str, default="#%"
        Lines that start with one of these characters are skipped.
    skip_rows : int or None, default=None
        The number of lines above the header or the first edge. None skips a title.
    quotes : bool, default=True
        Whether double quotes enclose a name. If False, they are part of it.
    encoding : str, default="utf-8"
    suspect_edges : {"error", "skip", "keep"}, default="error"
        What to do with a line that may not be an edge, such as a repeated header, or NA or a
        total among numeric nodes: raise an error, skip the line, or read it as an edge.

    Returns
    -------
    Network
        It unpacks as ``adjacency, nodes``, and counts what was merged and dropped.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> with TemporaryDirectory() as directory:
    ...     _ = Path(directory, "edges.csv").write_text("source,target,weight\\n007,7,2\\n7,7,1")
    ...     A, names = read(f"{directory}/edges.csv")
    >>> A.toarray().tolist(), names
    ([[0.0, 2.0], [2.0, 0.0]], ['007', '7'])
    """
    from gpucluster._io.delimited_text.reader import TextOptions
    from gpucluster._io.graphs.edge_columns import EdgeColumns
    from gpucluster._io.graphs.reader import read_network

    parameters.validate_option("header", header, (True, False, None))
    parameters.validate_option("decimal", decimal, (".", ",", None))
    parameters.validate_option("quotes", quotes, (True, False))
    parameters.validate_option("suspect_edges", suspect_edges, ("error", "skip", "keep"))
    parameters.validate_integer("skip_rows", skip_rows, 0, None)
    columns = EdgeColumns(source, target, weight)
    for name, column in columns._asdict().items():
        if not isinstance(column, str):
            parameters.validate_integer(name, column, 0, None)
    if (source is None) != (target is None):
        raise ValueError("Only one of source and target is set. Pass both or neither.")
    if not (isinstance(delimiter, str) and len(delimiter) == 1 and delimiter not in '"\r\n'):
        parameters.validate_option("delimiter", delimiter, (None,), "one character")
    if not isinstance(comments, str):
        parameters.validate_option("comments", comments, (), "a string of characters")
    options = TextOptions(delimiter, decimal, header, skip_rows, bool(quotes), comments, encoding)
    return read_network(Path(path).expanduser(), options, columns, suspect_edges)


def neighbors_graph(
    X: MatrixLike,
    n_neighbors: int = DEFAULT_NEIGHBORS,
    *,
    metric: Literal["euclidean", "cosine"] = "euclidean",
    exact_neighbors: bool = False,
    random_state: RandomStateLike = 0,
    device: DeviceLike = "auto",
) -> csr_matrix:
    """Return the self-tuning neighbor graph of ``X``, as a symmetric CSR matrix.

    It has the weights that ``SpectralClustering`` uses by default. On large data the search is
    approximate (recall 0.9 or more, seeded by ``random_state``) unless ``exact_neighbors`` is set.
    """
    parameters.validate_integer("n_neighbors", n_neighbors)
    parameters.validate_option("exact_neighbors", exact_neighbors, (True, False))
    config = AffinityConfig("auto", int(n_neighbors), metric)
    search = NeighborSearch(parameters.make_rng(random_state), bool(exact_neighbors))
    with enter_device_context(device, X) as context:
        points = config.make_points(context, context.validate_matrix(X))
        validate_neighbor_graph_memory(context.backend, points.n_rows, config.n_neighbors)
        graph = build_self_tuning_graph(
            find_unique_points(points, config.n_neighbors, None, search)
        )
        return context.to_output(graph.to_row_affinity(context.backend))


def laplacian(
    A: GraphLike, kind: LaplacianKind = "symmetric", *, device: DeviceLike = "auto"
) -> csr_matrix:
    """Return a Laplacian of the dense or sparse affinity matrix ``A``, as a CSR matrix.

    With D the diagonal matrix of degrees, ``kind`` is "unnormalized" for D - A, "random_walk"
    for I - D^-1 A, or "symmetric" for I - D^-1/2 A D^-1/2. The diagonal of ``A`` is ignored, and
    an isolated node has a zero row.

    Examples
    --------
    >>> laplacian([[0, 2], [2, 0]], kind="unnormalized").toarray().tolist()
    [[2.0, -2.0], [-2.0, 2.0]]
    """
    parameters.validate_option("kind", kind, LAPLACIAN_KINDS)
    with enter_affinity_context(A, device) as (context, affinity):
        return context.to_output(build_laplacian_matrix(context.backend, affinity, kind))


def spectrum(
    A: GraphLike,
    k: int,
    kind: LaplacianKind = "symmetric",
    *,
    tol: float = 1e-6,
    random_state: RandomStateLike = 0,
    device: DeviceLike = "auto",
) -> Spectrum:
    """Return the ``k`` smallest eigenpairs of ``laplacian(A, kind)``.

    ``tol`` bounds each residual, relative to the gap to the eigenvalues after the first ``k``.

    Examples
    --------
    >>> path = [[0, 1, 0], [1, 0, 1], [0, 1, 0]]
    >>> round(spectrum(path, 2, kind="unnormalized").algebraic_connectivity, 9)
    1.0
    """
    parameters.validate_integer("k", k)
    parameters.validate_number("tol", tol)
    parameters.validate_option("kind", kind, LAPLACIAN_KINDS)
    rng = parameters.make_rng(random_state)
    with enter_affinity_context(A, device) as (context, affinity):
        backend = context.backend
        parameters.validate_sample_count(affinity.shape[0], "k", k)
        validate_eigenvector_memory(backend, k, affinity.shape[0])
        n_pairs = min(max(int(k), 2), affinity.shape[0])
        pairs, mass = compute_eigenpairs(
            backend, Graph(affinity), n_pairs, EigensolverConfig(kind, tol=tol), rng
        )
        vectors = pairs.vectors[:, :k]
        if kind == "random_walk":
            vectors = vectors / backend.xp.sqrt(mass)[:, None]
        return Spectrum(
            eigenvalues=context.to_output(backend.xp.asarray(pairs.values[:k])),
            eigenvectors=context.to_output(vectors),
            residuals=context.to_output(backend.xp.asarray(pairs.residuals[:k])),
            n_components=pairs.n_components,
            algebraic_connectivity=float(pairs.values[:2][-1]),
        )
