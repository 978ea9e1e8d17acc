"""Local moving. All sweeps are queued without a synchronization."""

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.cuda.backend import CudaBackend
from gpucluster._backends.cuda.kernels.graph.edges import choose_lanes, launch_by_rows
from gpucluster._backends.primitives.local_moves import MoveProblem, MoveResult

SOURCE = "graph/local_moves.cu"
# Up to this many stored entries, one block runs a whole sweep in less time than its phases take to
# launch. If every node starts as a cluster, all are active, and the limit is lower.
SINGLE_BLOCK_ENTRIES, SINGLE_BLOCK_ACTIVE_ENTRIES = 2**18, 2**15
# A phase lasts as long as its node of highest degree, which can be far above the mean.
MIN_MULTI_BLOCK_LANES = 8


def move_nodes(
    backend: CudaBackend, problem: MoveProblem, labels: Array, strides: tuple[int, ...]
) -> MoveResult:
    xp, matrix, n, k = backend.xp, problem.affinity, len(labels), len(problem.min_masses)
    entry_count, totals = matrix.data.size, xp.zeros((2, 2, k))
    moved, targets, is_active = (xp.empty(n, np.int32) for _ in range(3))
    state = k, moved, targets, is_active
    initialize = backend.kernels(SOURCE, "initialize_moves")
    launch_by_rows(initialize, matrix, problem.masses, labels, *state, totals[0])
    totals[1] = totals[0]

    max_entries = SINGLE_BLOCK_ENTRIES if k < n else SINGLE_BLOCK_ACTIVE_ENTRIES
    is_single_block = entry_count <= max_entries
    lanes = max(choose_lanes(entry_count, n), 1 if is_single_block else MIN_MULTI_BLOCK_LANES)
    slot_count = entry_count + entry_count // 2
    arguments = (
        matrix.indptr, matrix.indices, matrix.data, n, lanes, problem.masses, problem.min_masses,
        -1.0 if problem.penalty is None else problem.penalty, int(problem.must_lower_cut), *state,
        totals[1], xp.empty(slot_count, np.int32), xp.empty(slot_count),
    )  # fmt: skip
    run_phases = backend.kernels(SOURCE, "run_move_phases")
    for stride in strides:
        phase_count = 2 * stride + 1
        if is_single_block:
            run_phases(1, *arguments, stride, 0, phase_count)
            continue
        for phase in range(phase_count):
            run_phases(lanes * -(-n // stride), *arguments, stride, phase, phase + 1)
    return MoveResult(moved, totals)
