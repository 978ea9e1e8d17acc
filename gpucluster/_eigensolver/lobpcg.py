"""LOBPCG (Knyazev 2001) with soft locking and an orthonormal basis (Hetmaniuk and Lehoucq 2006)."""

from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._eigensolver.aggregation import Level
from gpucluster._eigensolver.multigrid import MultigridPreconditioner, choose_shift
from gpucluster._eigensolver.ritz_block import RitzBlock, StoppingCriterion, Subspace
from gpucluster._linalg.block_ops import select_columns

# The preconditioner is rebuilt when the largest Ritz value has fallen by this factor.
REBUILD_FACTOR = 4


class LOBPCGStatus(NamedTuple):
    residual_norms: np.ndarray  # of the first k vectors
    last_error: float  # the error estimate of vector k
    converged: bool
    iteration_count: int


def run_lobpcg(
    block: RitzBlock,
    levels: list[Level],
    criterion: StoppingCriterion,
    max_iterations: int,
    update_residuals: bool = True,
) -> LOBPCGStatus:
    """Improve `block` in place. Without `update_residuals`, the status may lag by one iteration.

    The norm of a residual r overstates the error of its high-frequency part. So the error estimate
    is min(|r|, sqrt(largest Ritz value * r' L^-1 r)), which bounds the angle equally well.
    Multigrid only approximates L^-1, so the iteration that meets this bound is still completed.
    """
    backend, k = block.laplacian.backend, criterion.k
    preconditioner: MultigridPreconditioner | None = None
    setup_value = np.inf

    def expand(
        residuals: Array, columns: np.ndarray, *extra: tuple[list[Array], Array]
    ) -> tuple[Subspace | None, list[np.ndarray]]:
        """Add the preconditioned `columns`. The first product holds their energies."""
        nonlocal preconditioner, setup_value
        if preconditioner is None or block.values[-1] < setup_value / REBUILD_FACTOR:
            setup_value = block.values[-1]
            shift = choose_shift(setup_value, criterion.noise_floor)
            preconditioner = MultigridPreconditioner(backend, levels, shift)
        residuals = select_columns(backend, residuals, columns)
        directions = preconditioner(residuals)
        return block.build_subspace(directions, ([residuals], directions), *extra)

    errors, converged, iteration_count = np.full(block.size, np.inf), False, 0
    active, is_latency_bound = np.arange(0), block.laplacian.is_latency_bound(block.size)
    while True:
        values, tolerances = block.values, criterion.compute_tolerances(block.values)
        may_iterate = not converged and iteration_count < max_iterations
        if is_speculative := is_latency_bound and may_iterate and len(active) > 0:
            # The previous active set lets one download serve the norms and Rayleigh-Ritz.
            residuals = block.compute_residuals()
            subspace, (energies, gram) = expand(residuals, active, ([residuals], residuals))
            norms, expanded = np.sqrt(gram.diagonal()), active
        else:
            residuals, norms = block.measure_residuals()
        errors = np.minimum(norms, errors) if converged else norms.copy()
        active = np.flatnonzero(norms > tolerances)
        converged = converged or not (active < k).any()
        if converged or not may_iterate:
            break
        if not is_speculative:
            residuals = select_columns(backend, residuals, active)
            (subspace, (energies,)), expanded = expand(residuals, np.arange(len(active))), active
        del residuals  # Lowers the peak memory, as does deleting the subspace.
        assert preconditioner is not None
        if preconditioner.is_accurate:
            energy_norms = np.abs(values[-1] * energies.diagonal()) ** 0.5
            errors[expanded] = np.minimum(norms[expanded], energy_norms)
            converged = bool((errors <= tolerances)[:k].all())
        iteration_count += 1
        is_last = converged or iteration_count == max_iterations
        block.run_rayleigh_ritz(subspace, None if is_last else active)
        del subspace
        # A Ritz value that falls by more than its tolerance reveals a missed eigenvector.
        converged = converged and bool((values - block.values <= tolerances)[:k].all())
        if is_last and not update_residuals:
            break
    return LOBPCGStatus(norms[:k], errors[k - 1], converged, iteration_count)
