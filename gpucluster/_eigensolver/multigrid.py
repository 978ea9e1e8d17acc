"""Prolongation, and a V-cycle with Chebyshev smoothing (Adams, Brezina, Hu and Tuminaro 2003)."""

import math
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.graphs import SpmmStep
from gpucluster._backends.primitives.spmm_sequence import (
    FIRST_INPUT,
    SECOND_INPUT,
    SpmmSequence,
    run_spmm_sequence,
)
from gpucluster._eigensolver.aggregation import Level
from gpucluster._linalg.block_ops import MAX_NARROW_WIDTH, scale_columns

# The Jacobi-scaled spectrum lies in [0, UPPER_BOUND].
UPPER_BOUND = 2.0
# Each smoother is a degree, and the bound above which it damps the spectrum. The coarse correction
# damps the rest. An iteration on a wide block costs many dense products, so that stronger smoothers
# repay their cost.
NARROW_SMOOTHER, WIDE_SMOOTHER = (2, 0.25), (6, 0.08)
# Prolonged eigenvectors are discontinuous between aggregates, and need more smoothing.
NARROW_POST_SMOOTHER, WIDE_POST_SMOOTHER = (6, 0.08), (20, 0.01)
# Piecewise constant prolongation overestimates the energy, so the coarse correction is too small.
OVERCORRECTION = 1.8
# Chebyshev iteration up to this degree solves a coarsest level that is too large to factorize.
MAX_SOLVER_DEGREE = 64
# If this degree solves the finest level, a V-cycle would only take more products.
MAX_SINGLE_LEVEL_DEGREE = 3
SHIFT_FRACTION = 0.1
# Above this fraction of the norm, float32 rounding does not hide a V-cycle's residuals.
MIN_FLOAT32_SHIFT = 1e-6


def choose_shift(largest_ritz_value: float, noise_floor: float) -> float:
    return max(SHIFT_FRACTION * largest_ritz_value, noise_floor)


def _compute_jacobi_scale(level: Level, shift: float) -> Array:
    return 1 / (level.laplacian.diagonal + shift)


def _choose_solver_degree(level: Level, shift: float) -> int:
    """Return the degree at which Chebyshev iteration can replace the inverse of L + shift."""
    lower_bound = 10 * shift * float((1 / (level.laplacian.diagonal_sample + shift)).mean())
    return min(max(math.ceil(math.sqrt(UPPER_BOUND / lower_bound)), 2), MAX_SOLVER_DEGREE)


class _ChebyshevSmoother(NamedTuple):
    """Chebyshev iteration for L x = rhs, on the scaled eigenvalues above `lower_bound`."""

    matrix: Sparse
    row_scale: Array
    degree: int
    lower_bound: float

    def record_steps(self, sequence: SpmmSequence, rhs: int, guess: int | None) -> int:
        """Append the steps, and return the key of x. They may overwrite `guess`."""
        matrix, row_scale, degree, lower_bound = self
        center, radius = (UPPER_BOUND + lower_bound) / 2, (UPPER_BOUND - lower_bound) / 2
        if guess is None:
            current = sequence.append(None, rhs, SpmmStep(1 / center, row_scale))
        else:
            step = SpmmStep(-1 / center, row_scale, rhs, ((1.0, guess),))
            current = sequence.append(matrix, guess, step)
        previous, weight = guess, 2.0
        for _ in range(degree - 1):
            weight = 1 / (1 - weight * (radius / center) ** 2 / 4)
            terms = [(weight, current)] + ([] if previous is None else [(1 - weight, previous)])
            step = SpmmStep(-weight / center, row_scale, rhs, tuple(terms), previous)
            previous, current = current, sequence.append(matrix, current, step)
        return current


def prolong_eigenvectors(level: Level, vectors: Array, values: np.ndarray, shift: float) -> Array:
    """Prolong the next coarser level's Ritz vectors X, and post-smooth L X = X diag(values)."""
    backend, matrix = level.laplacian.backend, level.laplacian.matrix
    sequence = SpmmSequence(allows_float32=True)
    rhs = sequence.append(level.prolongation, FIRST_INPUT, SpmmStep())
    guess = sequence.append(level.prolongation, SECOND_INPUT, SpmmStep())
    row_scale = _compute_jacobi_scale(level, shift)
    is_narrow = vectors.shape[1] <= MAX_NARROW_WIDTH
    smoothing = NARROW_POST_SMOOTHER if is_narrow else WIDE_POST_SMOOTHER
    smoother = _ChebyshevSmoother(matrix, row_scale, *smoothing)
    smoother.record_steps(sequence, rhs, guess)
    return run_spmm_sequence(backend, sequence, scale_columns(backend, vectors, values), vectors)


class MultigridPreconditioner:
    """A symmetric positive definite approximation of (L + shift)^-1."""

    def __init__(self, backend: Backend, levels: list[Level], shift: float) -> None:
        self._backend, self._levels, self._shift = backend, levels, shift
        self._solver_degree = _choose_solver_degree(levels[0], shift)
        is_factorized = levels[-1].shift_invert is not None
        if levels[0].shift_invert is None and self._solver_degree <= MAX_SINGLE_LEVEL_DEGREE:
            self._levels = [Level(levels[0].laplacian)]
        elif len(levels) > 1 and not is_factorized:
            self._solver_degree = _choose_solver_degree(levels[-1], shift)
        # Whether the approximation also holds for the smallest eigenvalues.
        self.is_accurate = is_factorized or self._solver_degree < MAX_SOLVER_DEGREE
        smoothed_levels = [level for level in self._levels if level.shift_invert is None]
        self._row_scales = [_compute_jacobi_scale(level, shift) for level in smoothed_levels]
        self._cycles: dict[bool, SpmmSequence] = {}  # by whether the block is narrow

    def _record_v_cycle(self, sequence: SpmmSequence, depth: int, rhs: int, is_narrow: bool) -> int:
        level = self._levels[depth]
        if level.shift_invert is not None:
            return sequence.append(level.shift_invert.get_inverse(self._shift), rhs, SpmmStep())
        matrix, row_scale = level.laplacian.matrix, self._row_scales[depth]
        if level.prolongation is None:
            degree = self._solver_degree
            solver = _ChebyshevSmoother(matrix, row_scale, degree, UPPER_BOUND / degree**2)
            return solver.record_steps(sequence, rhs, None)
        smoothing = NARROW_SMOOTHER if is_narrow else WIDE_SMOOTHER
        smoother = _ChebyshevSmoother(matrix, row_scale, *smoothing)
        presmoothed = smoother.record_steps(sequence, rhs, None)
        residual = sequence.append(matrix, presmoothed, SpmmStep(target=rhs))
        coarse_residual = sequence.append(level.restriction, residual, SpmmStep())
        coarse_error = self._record_v_cycle(sequence, depth + 1, coarse_residual, is_narrow)
        step = SpmmStep(-OVERCORRECTION, terms=((1.0, presmoothed),), out=presmoothed)
        corrected = sequence.append(level.prolongation, coarse_error, step)
        return smoother.record_steps(sequence, rhs, corrected)

    def __call__(self, rhs: Array) -> Array:
        is_narrow = rhs.shape[1] <= MAX_NARROW_WIDTH
        if is_narrow not in self._cycles:
            norm = self._levels[0].laplacian.norm_bound
            self._cycles[is_narrow] = SpmmSequence(self._shift > MIN_FLOAT32_SHIFT * norm)
            self._record_v_cycle(self._cycles[is_narrow], 0, FIRST_INPUT, is_narrow)
        return run_spmm_sequence(self._backend, self._cycles[is_narrow], rhs, None)
