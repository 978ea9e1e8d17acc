"""Graph Laplacians.

Every kind is the generalized eigenproblem (D - A) x = value * M x, with mass matrix M = D or M = I.
The solver uses the symmetric form M^-1/2 (D - A) M^-1/2, which aggregation preserves.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.graphs import (
    expand_row_indices,
    subtract_from_diagonal,
    sum_rows,
)
from gpucluster._linalg.csr import replace_values, validate_entry_count

type LaplacianKind = Literal["symmetric", "random_walk", "unnormalized"]
LAPLACIAN_KINDS = ("symmetric", "random_walk", "unnormalized")
DIAGONAL_SAMPLE_SIZE = 4096


@dataclass(frozen=True)
class Laplacian:
    backend: Backend
    matrix: Sparse  # the symmetric form
    diagonal: Array
    mass: Array
    degree_regularization: Array | None  # added to D; it makes the matrix nonsingular

    @property
    def n_nodes(self) -> int:
        return len(self.mass)

    def is_latency_bound(self, block_size: int) -> bool:
        """Return whether a product with so many vectors takes less time than a synchronization."""
        return bool(self.matrix.nnz * block_size < self.backend.round_trip_work)

    @cached_property
    def _diagonal_summary(self) -> np.ndarray:
        """The diagonal's maximum and then a strided sample of it, in one download."""
        if self.n_nodes < DIAGONAL_SAMPLE_SIZE:
            diagonal = self.backend.to_host(self.diagonal)
            return np.append(diagonal.max(), diagonal)
        sample = self.diagonal[:: self.n_nodes // DIAGONAL_SAMPLE_SIZE + 1]
        parts = [self.diagonal.max(keepdims=True), sample]
        return self.backend.to_host(self.backend.xp.concatenate(parts))

    @property
    def diagonal_sample(self) -> np.ndarray:
        return self._diagonal_summary[1:]

    @property
    def norm_bound(self) -> float:
        """The Gershgorin bound on the largest eigenvalue."""
        return 2 * float(self._diagonal_summary[0])


def assemble_laplacian(
    backend: Backend, affinity: Sparse, degrees: Array, mass: Array, regularization: Array | None
) -> Laplacian:
    """Return the symmetric form, given `degrees` that already include `regularization`."""
    validate_entry_count(affinity.nnz + len(mass))
    diagonal = degrees / mass
    matrix = subtract_from_diagonal(backend, affinity, diagonal, 1 / backend.xp.sqrt(mass))
    return Laplacian(backend, matrix, diagonal, mass, regularization)


def compute_degrees_and_mass(
    backend: Backend,
    affinity: Sparse,
    kind: LaplacianKind,
    self_loops: Array | None,
    degree_regularization: float,
) -> tuple[Array, Array]:
    """Return the diagonals of D and M. The weights of `self_loops` count in M only."""
    xp, degrees = backend.xp, sum_rows(backend, affinity)
    if degree_regularization:
        degrees += degree_regularization
    if kind == "unnormalized":
        return degrees, xp.ones(len(degrees))
    mass = degrees if self_loops is None else degrees + self_loops
    # An isolated node keeps a zero row, and so has a zero eigenvalue like any other component.
    return degrees, xp.where(mass > 0, mass, 1.0)


def build_laplacian(
    backend: Backend,
    affinity: Sparse,
    kind: LaplacianKind,
    self_loops: Array | None = None,
    degree_regularization: float = 0,
) -> Laplacian:
    """Return the symmetric form for an `affinity` matrix that stores no diagonal."""
    tau = float(degree_regularization)
    degrees, mass = compute_degrees_and_mass(backend, affinity, kind, self_loops, tau)
    regularization = backend.xp.full(len(mass), tau) if tau else None
    return assemble_laplacian(backend, affinity, degrees, mass, regularization)


def build_laplacian_matrix(backend: Backend, affinity: Sparse, kind: LaplacianKind) -> Sparse:
    """Return the textbook matrix, which for "random_walk" is the nonsymmetric M^-1 (D - A)."""
    laplacian = build_laplacian(backend, affinity, kind)
    matrix = laplacian.matrix
    if kind != "random_walk":
        return matrix
    sqrt_mass = backend.xp.sqrt(laplacian.mass)
    values = (1 / sqrt_mass).take(expand_row_indices(backend, matrix))
    values *= matrix.data
    values *= sqrt_mass.take(matrix.indices)
    return replace_values(backend, matrix, values)
