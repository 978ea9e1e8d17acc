"""A block of Ritz pairs, its Rayleigh-Ritz update, and the criterion for its convergence."""

from typing import NamedTuple, Self

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.graphs import SpmmStep, spmm, spmm_axpy
from gpucluster._backends.primitives.tall_skinny import (
    compute_inner_products,
    compute_tall_inner_product,
    drop_empty_blocks,
    multiply_tall_blocks,
)
from gpucluster._eigensolver.laplacian import Laplacian
from gpucluster._linalg.block_ops import (
    combine_blocks,
    compute_column_dots,
    compute_svqb_transform,
    scale_columns,
)

# Eigenvalues with a smaller relative gap are treated as one cluster.
MIN_RELATIVE_GAP = 0.05
# Orthogonalization is repeated if it scales a direction by more; its error grows with the square.
MAX_AMPLIFICATION = 100
# |L x|^2 - value^2 cancels, and resolves residual norms down to this fraction of the Ritz values.
MIN_RESOLVED_RESIDUAL = 1e-4


class StoppingCriterion(NamedTuple):
    k: int  # Only the first k vectors must converge. The others are guard vectors.
    tol: float  # relative to the gap between a vector's Ritz value and the block's largest
    noise_floor: float  # the absolute rounding error of a residual

    def compute_tolerances(self, values: np.ndarray) -> np.ndarray:
        """Return the largest acceptable residual norm for each of a block's Ritz values."""
        gaps = np.maximum(values[-1] - values, MIN_RELATIVE_GAP * values[-1])
        return np.maximum(self.tol * gaps, self.noise_floor)


class Subspace(NamedTuple):
    """An orthonormal basis, hstack(blocks) @ coefficients, and the Laplacian projected on it."""

    blocks: list[Array]
    coefficients: np.ndarray
    projected: np.ndarray
    image_gram: np.ndarray | None  # (L D)' (L D), if the directions D are the only unlocked block


def draw_random_block(backend: Backend, shape: tuple[int, int], rng: np.random.Generator) -> Array:
    return backend.xp.asarray(rng.random(shape) - 0.5)


class RitzBlock:
    """The `size` smallest Ritz pairs so far, orthogonal to `null_space` and to `locked`."""

    def __init__(
        self, laplacian: Laplacian, null_space: Array, size: int, locked: Self | None = None
    ) -> None:
        self.laplacian, self.null_space, self.size = laplacian, null_space, size
        self._backend, self._matrix = laplacian.backend, laplacian.matrix
        self._locked, self._locked_values = [null_space], np.zeros(null_space.shape[1])
        if locked is not None:
            self._locked.append(locked.vectors)
            self._locked_values = np.r_[self._locked_values, locked.values]
        self._expects_overlap = False  # whether earlier directions were nearly in the basis
        self._reset()

    def _reset(self) -> None:
        self._basis: list[Array] = []  # LOBPCG's X and P: Ritz vectors and conjugate directions
        self._projected = np.diag(self._locked_values)  # L on the locked vectors and the basis
        self.values: np.ndarray = np.zeros(0)
        self._image_norms: np.ndarray | None = None  # |L x|^2, where Rayleigh-Ritz yields it

    @property
    def vectors(self) -> Array:
        return self._basis[0]

    def compute_residuals(self) -> Array:
        """Return L x - value * x for each vector."""
        target = scale_columns(self._backend, self.vectors, self.values)
        step = SpmmStep(target=target, out=target)
        return spmm_axpy(self._backend, self._matrix, self.vectors, step)

    def measure_residuals(self) -> tuple[Array, np.ndarray]:
        """Return the residuals and their norms. Synchronizes."""
        residuals = self.compute_residuals()
        return residuals, np.sqrt(compute_column_dots(self._backend, residuals, residuals))

    def estimate_residual_norms(self, tolerances: np.ndarray) -> np.ndarray:
        """Return norms that can be compared with `tolerances`. After a restart, they are free."""
        if self._image_norms is None or tolerances.min() < MIN_RESOLVED_RESIDUAL * self.values[-1]:
            return self.measure_residuals()[1]
        return np.sqrt(np.maximum(self._image_norms - self.values**2, 0))

    def restart(self, vectors: Array, rng: np.random.Generator) -> None:
        """Run Rayleigh-Ritz on `vectors` alone, padded with random ones if rank-deficient."""
        self._reset()
        self.extend(vectors)
        while (deficiency := self.size - len(self.values)) > 0:
            self.extend(draw_random_block(self._backend, (len(vectors), deficiency), rng))

    def extend(self, directions: Array, active: np.ndarray | None = None) -> None:
        self.run_rayleigh_ritz(self.build_subspace(directions)[0], active)

    def build_subspace(
        self, directions: Array, *extra: tuple[list[Array], Array]
    ) -> tuple[Subspace | None, list[np.ndarray]]:
        """Return the span of [locked, basis, directions], and the inner products of `extra` pairs.

        The subspace is None if `directions` adds nothing. This synchronizes once, or twice if the
        directions are nearly dependent.
        """
        backend, old_rank = self._backend, len(self._projected)
        if self._expects_overlap and self._basis:
            directions = self._subtract_overlap(directions)
        is_restart = not self._basis and not self._locked_values.any()
        for is_first_pass in (True, False):
            blocks = [*self._locked, *self._basis, directions]
            width, image = old_rank + directions.shape[1], spmm(backend, self._matrix, directions)
            pairs = [(blocks, directions), ([*blocks, image] if is_restart else blocks, image)]
            products, columns, *others = compute_inner_products(
                backend, [*pairs, *extra] if is_first_pass else pairs
            )
            del pairs, image
            columns, image_gram = columns[:width], columns[width:] if is_restart else None
            if is_first_pass:
                extra_products = others
            # Block Gram-Schmidt against the old basis and then SVQB, both on the Gram matrix.
            overlap, gram = products[:old_rank], products[old_rank:width]
            transform = compute_svqb_transform(gram - overlap.T @ overlap, gram.diagonal())
            if transform.shape[1] == 0:
                return None, extra_products
            coefficients = np.eye(width, old_rank + transform.shape[1])
            coefficients[:, old_rank:] = np.vstack([-overlap @ transform, transform])
            amplification = (np.abs(transform).T @ np.sqrt(gram.diagonal())).max()
            if amplification < MAX_AMPLIFICATION or not is_first_pass:
                break
            (directions,) = combine_blocks(backend, blocks, coefficients[:, old_rank:])
            self._expects_overlap = bool(self._basis)
        projected = np.empty((width, width))
        projected[:old_rank, :old_rank] = self._projected
        projected[:, old_rank:], projected[old_rank:] = columns, columns.T
        projected = coefficients.T @ projected @ coefficients
        projected = (projected + projected.T) / 2
        return Subspace(blocks, coefficients, projected, image_gram), extra_products

    def _subtract_overlap(self, directions: Array) -> Array:
        """Run one Gram-Schmidt pass on the device, at less cost than a second full pass."""
        blocks = drop_empty_blocks([*self._locked, *self._basis])
        overlap = compute_tall_inner_product(self._backend, blocks, directions)
        projection = multiply_tall_blocks(self._backend, blocks, overlap)
        return self._backend.xp.subtract(directions, projection, out=projection)

    def run_rayleigh_ritz(self, subspace: Subspace | None, active: np.ndarray | None) -> None:
        """Take the smallest Ritz pairs of `subspace`, and conjugate directions for the `active`."""
        if subspace is None:
            return
        blocks, coefficients, projected, image_gram = subspace
        locked_count, old_count = len(self._locked_values), len(self.values)
        rotation = np.linalg.eigh(projected[locked_count:, locked_count:])[1]
        kept, rest = rotation[:, : self.size], rotation[:, self.size :]
        parts = [kept]
        if active is not None and rest.shape[1]:
            # P is the part of each update that is orthogonal to the new X.
            parts.append(rest @ np.linalg.qr(rest[old_count:].T @ kept[old_count:, active])[0])
        factors = [coefficients[:, locked_count:] @ part for part in parts]
        self._basis = combine_blocks(self._backend, blocks, *factors)
        self._image_norms = None
        if image_gram is not None:
            factor = factors[0][locked_count:]
            self._image_norms = (factor * (image_gram @ factor)).sum(axis=0)
        change = np.eye(len(projected), locked_count + sum(part.shape[1] for part in parts))
        change[locked_count:, locked_count:] = np.hstack(parts)
        self._projected = change.T @ projected @ change
        self.values = self._projected.diagonal()[locked_count:][: kept.shape[1]].copy()
