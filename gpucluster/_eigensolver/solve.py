"""The multilevel eigensolver's driver.

Lanczos alone misses repeated eigenvalues, can fail silently, and is slow on large mesh-like graphs.
So it only supplies initial vectors, on the coarsest level, and every result is verified.
"""

from dataclasses import dataclass

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.csr import densify
from gpucluster._backends.primitives.graphs import spmm
from gpucluster._backends.primitives.group_reductions import sum_by_group, sum_group_weights
from gpucluster._eigensolver.aggregation import Level, build_hierarchy, make_coarsest_level
from gpucluster._eigensolver.chebyshev_filter import run_chebyshev_filter
from gpucluster._eigensolver.lanczos import run_lanczos
from gpucluster._eigensolver.laplacian import Laplacian
from gpucluster._eigensolver.lobpcg import run_lobpcg
from gpucluster._eigensolver.multigrid import choose_shift, prolong_eigenvectors
from gpucluster._eigensolver.ritz_block import RitzBlock, StoppingCriterion, draw_random_block
from gpucluster._eigensolver.shift_invert import compute_deflation_shift
from gpucluster._eigensolver.verification import find_missed_eigenvectors, is_complete
from gpucluster._linalg.block_ops import select_columns
from gpucluster._linalg.connected_components import find_connected_components

# A tighter `StoppingCriterion.tol` than this does not change cluster labels.
CLUSTERING_TOLERANCE = 0.05
# Residuals under this fraction of the Laplacian's norm are rounding error.
RELATIVE_NOISE_FLOOR = 1e-13
# Guard vectors widen the gap that governs convergence. A tight tolerance repays more of them.
GUARD_FRACTION, MIN_GUARD_COUNT, TIGHT_GUARD_COUNT = 0.15, 2, 6
# Where launch latency dominates, this many guard and probe vectors cost no time.
FREE_GUARD_COUNT, FREE_PROBE_COUNT = 6, 4
# A dense decomposition serves graphs that have few nodes, in total or per vector for Lanczos.
MAX_DENSE_NODES, MIN_NODES_PER_VECTOR = 160, 3
# Lanczos orthogonalizes one vector at a time. Above this many, a Chebyshev filter is faster, if
# they are a large enough part of the spectrum for its gaps to be wide.
MAX_LANCZOS_VECTORS, MAX_FILTER_NODES_PER_VECTOR = 64, 50
MAX_FILTER_PASSES, MAX_ITERATIONS, MAX_FACTORIZED_ITERATIONS = 8, 300, 20
# A coarse level's approximation error would outweigh the gain from more work on it.
COARSE_DEGREE, COARSE_ITERATIONS = 12, 2


@dataclass(frozen=True)
class Eigenpairs:
    values: np.ndarray
    vectors: Array  # orthonormal, of the symmetric form
    residuals: np.ndarray
    converged: bool
    n_components: int  # the number of zero eigenvalues


def find_smallest_eigenpairs(
    backend: Backend,
    affinity: Sparse,
    laplacian: Laplacian,
    k: int,
    rng: np.random.Generator,
    tol: float = CLUSTERING_TOLERANCE,
    multilevel: bool = True,
) -> Eigenpairs:
    """Return the k smallest eigenpairs of `laplacian`, which was built from `affinity`."""
    xp = backend.xp
    nullity, null_space = _compute_null_space(affinity, laplacian, k)
    if nullity >= k:
        return Eigenpairs(np.zeros(k), null_space, np.zeros(k), True, nullity)

    if multilevel:
        levels = build_hierarchy(backend, affinity, laplacian, rng)
    else:
        levels = [make_coarsest_level(laplacian)]
    criterion = StoppingCriterion(k - nullity, tol, RELATIVE_NOISE_FLOOR * laplacian.norm_bound)
    block, residuals, converged = _solve_deflated(levels, null_space, criterion, rng)

    values = np.r_[np.zeros(nullity), np.maximum(block.values[: criterion.k], 0)]
    residuals = np.r_[np.zeros(nullity), residuals]
    vectors = select_columns(backend, block.vectors, np.arange(criterion.k))
    # Make the entry of largest magnitude positive, so that the signs agree between devices.
    vectors *= xp.copysign(1.0, vectors.max(axis=0) + vectors.min(axis=0))
    vectors = xp.hstack([null_space, vectors]) if nullity else vectors
    return Eigenpairs(values, xp.ascontiguousarray(vectors), residuals, converged, nullity)


def _solve_deflated(
    levels: list[Level], null_space: Array, criterion: StoppingCriterion, rng: np.random.Generator
) -> tuple[RitzBlock, np.ndarray, bool]:
    """Return the pairs orthogonal to `null_space`, their residual norms, and if they converged."""
    laplacian, shift_invert = levels[0].laplacian, levels[0].shift_invert
    block_size, probe_count = _choose_block_sizes(laplacian, criterion)
    if laplacian.n_nodes <= MAX_DENSE_NODES or not _fits_lanczos(levels[0], null_space, block_size):
        return _solve_dense(laplacian, null_space, criterion.k, rng)

    block = RitzBlock(laplacian, null_space, block_size)
    block.restart(_compute_initial_vectors(levels, null_space, block_size, criterion, rng), rng)
    run_chebyshev_filter(block, criterion, rng, MAX_FILTER_PASSES)

    if shift_invert is not None:
        status = run_lobpcg(block, levels, criterion, MAX_FACTORIZED_ITERATIONS)
        if status.converged and is_complete(block, shift_invert, criterion):
            return block, status.residual_norms, True
        return _solve_dense(laplacian, null_space, criterion.k, rng)

    remaining_iterations = MAX_ITERATIONS
    while True:
        status = run_lobpcg(block, levels, criterion, max(remaining_iterations, 0))
        remaining_iterations -= status.iteration_count
        if not status.converged or remaining_iterations < -1:
            return block, status.residual_norms, False
        error = status.last_error
        missed = find_missed_eigenvectors(block, levels, criterion, error, probe_count, rng)
        if missed is None:
            return block, status.residual_norms, True
        block.extend(missed)
        remaining_iterations -= 1
        probe_count = min(2 * probe_count, block_size)


def _compute_initial_vectors(
    levels: list[Level],
    null_space: Array,
    block_size: int,
    criterion: StoppingCriterion,
    rng: np.random.Generator,
) -> Array:
    """Run Lanczos on the coarsest level that is large enough, and prolong level by level."""
    coarsest = sum(_fits_lanczos(level, null_space, block_size) for level in levels[1:])
    null_spaces = [null_space]
    for level in levels[:coarsest]:
        assert level.restriction is not None
        null_spaces.append(spmm(level.laplacian.backend, level.restriction, null_spaces[-1]))
    vectors = _solve_coarsest(levels[coarsest], null_spaces[coarsest], block_size, criterion, rng)
    for depth in range(coarsest, 0, -1):
        # Where latency dominates, an iteration here costs as much as one on the finest level.
        should_iterate = not levels[depth].laplacian.is_latency_bound(block_size)
        if should_iterate or depth == coarsest:
            block = RitzBlock(levels[depth].laplacian, null_spaces[depth], block_size)
            block.restart(vectors, rng)
            del vectors
            if should_iterate and not run_chebyshev_filter(block, criterion, rng, 1, COARSE_DEGREE):
                run_lobpcg(
                    block, levels[depth:], criterion, COARSE_ITERATIONS, update_residuals=False
                )
            vectors, values = block.vectors, block.values
        shift = choose_shift(values[-1], criterion.noise_floor)
        vectors = prolong_eigenvectors(levels[depth - 1], vectors, values, shift)
    return vectors


def _solve_coarsest(
    level: Level,
    null_space: Array,
    block_size: int,
    criterion: StoppingCriterion,
    rng: np.random.Generator,
) -> Array:
    """Return unverified eigenvectors, from Lanczos or from a filtered random block."""
    laplacian, n_nodes = level.laplacian, level.laplacian.n_nodes
    is_wide = block_size > max(MAX_LANCZOS_VECTORS, n_nodes / MAX_FILTER_NODES_PER_VECTOR)
    if level.shift_invert is not None or not is_wide:
        return run_lanczos(level, null_space, block_size, rng)
    block = RitzBlock(laplacian, null_space, block_size)
    block.restart(draw_random_block(laplacian.backend, (n_nodes, block_size), rng), rng)
    run_chebyshev_filter(block, criterion, rng, MAX_FILTER_PASSES)
    return block.vectors


def _solve_dense(
    laplacian: Laplacian, null_space: Array, k: int, rng: np.random.Generator
) -> tuple[RitzBlock, np.ndarray, bool]:
    backend, factor = laplacian.backend, compute_deflation_shift(laplacian, null_space)
    vectors = backend.xp.linalg.eigh(densify(backend, laplacian.matrix, 0.0) + factor @ factor.T)[1]
    block = RitzBlock(laplacian, null_space, k)
    block.restart(backend.xp.ascontiguousarray(vectors[:, :k]), rng)
    return block, block.measure_residuals()[1], True


def _compute_null_space(affinity: Sparse, laplacian: Laplacian, k: int) -> tuple[int, Array]:
    """Return the nullity, and the unit null vectors of the (at most k) largest components."""
    backend, xp, mass = laplacian.backend, laplacian.backend.xp, laplacian.mass
    if laplacian.degree_regularization is not None:
        return 0, xp.empty((laplacian.n_nodes, 0))
    count, labels = find_connected_components(backend, affinity)
    if count == 1:
        return 1, xp.sqrt(mass / mass.sum())[:, None]
    largest = xp.argsort(-sum_group_weights(backend, labels, None, count), kind="stable")[:k]
    volumes = sum_by_group(backend, labels, count, mass[:, None]).ravel()
    return count, (labels[:, None] == largest) * xp.sqrt(mass / volumes[labels])[:, None]


def _choose_block_sizes(laplacian: Laplacian, criterion: StoppingCriterion) -> tuple[int, int]:
    """Return k plus the number of guard vectors, and the initial number of probe vectors."""
    k, probe_count = criterion.k, 1
    guard_count = min(k // 2, TIGHT_GUARD_COUNT) if criterion.tol < CLUSTERING_TOLERANCE else 0
    if laplacian.is_latency_bound(k + FREE_GUARD_COUNT):
        guard_count, probe_count = FREE_GUARD_COUNT, FREE_PROBE_COUNT
    return k + max(int(GUARD_FRACTION * k), MIN_GUARD_COUNT, guard_count), probe_count


def _fits_lanczos(level: Level, null_space: Array, block_size: int) -> bool:
    return level.laplacian.n_nodes >= MIN_NODES_PER_VECTOR * block_size + null_space.shape[1]
