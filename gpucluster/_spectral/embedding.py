"""The smallest eigenpairs of a graph's Laplacian, with optional degree regularization."""

import warnings
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.graphs import expand_row_indices
from gpucluster._eigensolver.laplacian import LaplacianKind, build_laplacian
from gpucluster._eigensolver.solve import CLUSTERING_TOLERANCE, Eigenpairs, find_smallest_eigenpairs
from gpucluster._linalg.block_ops import select_columns
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.graph.validation import warn_if_weights_are_skewed

# The mean over edges of |a - b| / (a + b), with a and b the endpoints' unweighted degrees, is
# below 0.2 for neighbor and pixel graphs, and above 0.3 for networks with hubs.
HUB_DEGREE_DISPARITY = 0.25


@dataclass(frozen=True)
class EigensolverConfig:
    kind: LaplacianKind = "symmetric"
    tol: float = CLUSTERING_TOLERANCE
    multilevel: bool = True
    regularization: float | Literal["auto"] = 0.0  # as requested, in mean degrees
    degree_regularization: float = 0.0  # added to every degree; see `resolve_regularization`


@dataclass(frozen=True)
class Embedding:
    """Solutions of (D - A) u = value * mass * u, orthonormal in the mass inner product."""

    values: np.ndarray
    vectors: Array
    mass: Array
    residuals: np.ndarray

    def select_vectors(self, backend: Backend, columns: np.ndarray) -> "Embedding":
        vectors = select_columns(backend, self.vectors, columns)
        return Embedding(self.values[columns], vectors, self.mass, self.residuals[columns])

    def truncate(self, count: int) -> "Embedding":
        vectors = self.vectors[:, :count].copy() if count < len(self.values) else self.vectors
        return Embedding(self.values[:count], vectors, self.mass, self.residuals[:count])

    def select_nodes(self, nodes: Array) -> "Embedding":
        return replace(self, vectors=self.vectors[nodes], mass=self.mass[nodes])


def resolve_regularization(
    backend: Backend, graph: Graph, config: EigensolverConfig, is_precomputed: bool
) -> EigensolverConfig:
    """Set `degree_regularization`. "auto" is 1 mean degree for a network with hubs, else 0."""
    affinity, scale = graph.affinity, config.regularization
    # Regularization would only shift the eigenvalues of D - A.
    if config.kind == "unnormalized" or scale == 0 or affinity.nnz == 0:
        return config
    if scale == "auto":
        if not is_precomputed:
            return config
        degrees = backend.xp.diff(affinity.indptr).astype(np.float32)
        a, b = degrees.take(expand_row_indices(backend, affinity)), degrees.take(affinity.indices)
        if float((abs(a - b) / (a + b)).mean()) <= HUB_DEGREE_DISPARITY:
            return config
        warn_if_weights_are_skewed(affinity)
        scale = 1.0
    added_degree = float(scale) * float(affinity.data.sum()) / graph.n_nodes
    return replace(config, degree_regularization=added_degree)


def compute_eigenpairs(
    backend: Backend, graph: Graph, k: int, config: EigensolverConfig, rng: np.random.Generator
) -> tuple[Eigenpairs, Array]:
    """Return the k smallest eigenpairs of the Laplacian's symmetric form, and the node masses."""
    laplacian = build_laplacian(
        backend, graph.affinity, config.kind, graph.loops, config.degree_regularization
    )
    pairs = find_smallest_eigenpairs(
        backend, graph.affinity, laplacian, k, rng, config.tol, config.multilevel
    )
    if not pairs.converged:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(
            f"The eigenvectors did not converge: the largest residual is "
            f"{pairs.residuals.max():.1e}, and the largest eigenvalue {pairs.values[-1]:.1e}. "
            f"Request fewer than {k} eigenvectors, or raise the tolerance from {config.tol:g}.",
            ConvergenceWarning,
            stacklevel=3,
        )
    return pairs, laplacian.mass


def compute_embedding(
    backend: Backend, graph: Graph, k: int, config: EigensolverConfig, rng: np.random.Generator
) -> Embedding:
    """Solve the generalized eigenproblem of Shi and Malik (2000) for at most k vectors."""
    pairs, mass = compute_eigenpairs(backend, graph, min(k, graph.n_nodes), config, rng)
    vectors = pairs.vectors
    vectors /= backend.xp.sqrt(mass)[:, None]
    return Embedding(pairs.values, vectors, mass, pairs.residuals)
