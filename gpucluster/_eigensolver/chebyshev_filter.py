"""Chebyshev-filtered subspace iteration (Zhou, Saad, Tiago and Chelikowsky 2006).

It is faster than LOBPCG where the gap after the requested eigenvalues is wide.
"""

import math

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.primitives.graphs import SpmmStep
from gpucluster._backends.primitives.spmm_sequence import (
    FIRST_INPUT,
    SpmmSequence,
    run_spmm_sequence,
)
from gpucluster._eigensolver.laplacian import Laplacian
from gpucluster._eigensolver.ritz_block import MIN_RELATIVE_GAP, RitzBlock, StoppingCriterion
from gpucluster._linalg.block_ops import select_columns

# If one direction were amplified by more than this, rounding would erase the others.
MAX_GAIN = 1e7
# The same limit in float32, and the smallest residual that it reaches, relative to the norm.
MAX_FLOAT32_GAIN, MIN_FLOAT32_RESIDUAL = 1e4, 3e-6
# Beyond this degree, an updated cutoff repays a Rayleigh-Ritz step.
MAX_DEGREE = 40
# The filter is used only if each degree adds this much to the logarithm of the gain.
MIN_GROWTH_RATE = 0.05
# Growth rates fall as the block converges, so the estimated degree is multiplied by this.
DEGREE_SAFETY_FACTOR = 1.5


def _compute_growth_rates(values: np.ndarray, cutoff: float, norm: float) -> np.ndarray:
    """Return the log gain per degree at `values`, relative to the interval [cutoff, norm]."""
    return np.arccosh(1 + 2 * np.maximum(cutoff - values, 0) / (norm - cutoff))


def _apply_filter(
    laplacian: Laplacian, vectors: Array, degree: int, cutoff: float, allows_float32: bool
) -> Array:
    """Damp the eigenvalues above `cutoff` by the three-term recurrence. May overwrite `vectors`."""
    matrix, norm = laplacian.matrix, laplacian.norm_bound
    center, radius = (norm + cutoff) / 2, (norm - cutoff) / 2
    sequence, previous = SpmmSequence(allows_float32), FIRST_INPUT
    first = SpmmStep(-1 / radius, terms=((center / radius, previous),))
    current = sequence.append(matrix, previous, first)
    for _ in range(degree - 1):
        terms = ((2 * center / radius, current), (-1.0, previous))
        step = SpmmStep(-2 / radius, terms=terms, out=previous)
        previous, current = current, sequence.append(matrix, current, step)
    return run_spmm_sequence(laplacian.backend, sequence, vectors, None)


def run_chebyshev_filter(
    block: RitzBlock,
    criterion: StoppingCriterion,
    rng: np.random.Generator,
    max_passes: int,
    max_degree: int = MAX_DEGREE,
) -> bool:
    """Improve `block` in place while the gap is wide enough. Return False if it never was."""
    laplacian, k, norm = block.laplacian, criterion.k, block.laplacian.norm_bound
    for pass_index in range(max_passes):
        cutoff = max(block.values[-1], (1 + MIN_RELATIVE_GAP) * block.values[k - 1])
        if not criterion.noise_floor < cutoff < 0.75 * norm:
            return pass_index > 0
        rates = _compute_growth_rates(block.values[:k], cutoff, norm)
        if rates[-1] < MIN_GROWTH_RATE:
            return pass_index > 0
        tolerances = criterion.compute_tolerances(block.values)[:k]
        gains = block.estimate_residual_norms(tolerances)[:k] / tolerances
        if gains.max() <= 1:
            break
        required_degree = DEGREE_SAFETY_FACTOR * (np.arccosh(np.maximum(gains, 1)) / rates).max()
        smallest = 0.0 if laplacian.degree_regularization is None else block.values[0]
        max_rate = float(_compute_growth_rates(np.array(smallest), cutoff, norm))
        degree = math.ceil(min(required_degree, math.log(MAX_GAIN) / max_rate, max_degree))
        allows_float32 = degree * max_rate < math.log(MAX_FLOAT32_GAIN)
        allows_float32 &= bool(tolerances.min() > MIN_FLOAT32_RESIDUAL * norm)
        # The leading vectors converge first, and are then locked.
        locked_count, vectors = int((gains > 1).argmax()), block.vectors
        active = select_columns(laplacian.backend, vectors, np.arange(locked_count, block.size))
        vectors[:, locked_count:] = _apply_filter(laplacian, active, degree, cutoff, allows_float32)
        block.restart(vectors, rng)
    return True
