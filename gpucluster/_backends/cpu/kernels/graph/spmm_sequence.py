"""A `SpmmSequence` in float32, on rows that are padded to whole cache lines.

An edge then costs one aligned load and one multiply-add for every 16 columns.
"""

from functools import partial
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.cpu.kernels.graph.spmm import MAX_SCALAR_COLUMNS
from gpucluster._backends.cpu.kernels.runtime import jit, simd
from gpucluster._backends.cpu.kernels.runtime.arrays import (
    CSRView,
    empty_aligned,
    round_up,
    view_csr,
    view_input,
)
from gpucluster._backends.cpu.kernels.runtime.simd import LANES
from gpucluster._backends.cpu.threads import run_blocks
from gpucluster._backends.primitives.graphs import SpmmStep
from gpucluster._backends.primitives.spmm_sequence import Operator, SpmmSequence

# A matrix's products neither overflow nor become subnormal if its largest magnitude is within this
# factor of 1, and its nonzero entries are above the minimum.
MAX_SCALE, MIN_MAGNITUDE = 1e10, 1e-25
_NO_ROW_SCALE = np.empty(0)


@jit.inline
def _store_result(
    sums: Any, factor: Any, coefficients: tuple[float, ...], addends: tuple[Array, ...],
    out: Array, offset: int,
) -> None:  # fmt: skip
    rhs, x, y = addends
    if len(rhs):
        sums = sums - simd.load(rhs, offset)
    sums = sums * factor
    if len(x):
        sums = simd.multiply_add(np.float32(coefficients[1]), simd.load(x, offset), sums)
    if len(y):
        sums = simd.multiply_add(np.float32(coefficients[2]), simd.load(y, offset), sums)
    simd.store(out, offset, sums)


@jit.kernel
def _spmm_padded(
    matrix: CSRView, block: Array, row_scale: Array, coefficients: tuple[float, ...],
    addends: tuple[Array, ...], out: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """The operands are those of `spmm._spmm_scalar`, with a multiple of LANES columns."""
    (indptr, indices, weights), width = matrix, block.shape[1]
    zero, wide_width = simd.splat(np.float32(0)), width - width % (4 * LANES)
    for row in range(max(start, 0), stop):
        factor = np.float32(coefficients[0] * row_scale[row] if len(row_scale) else coefficients[0])
        for first in range(0, wide_width, 4 * LANES):
            a = b = c = d = zero
            for edge in range(indptr[row], indptr[row + 1]):
                weight, offset = weights[edge], indices[edge] * width + first
                a = simd.multiply_add(weight, simd.load(block, offset), a)
                b = simd.multiply_add(weight, simd.load(block, offset + LANES), b)
                c = simd.multiply_add(weight, simd.load(block, offset + 2 * LANES), c)
                d = simd.multiply_add(weight, simd.load(block, offset + 3 * LANES), d)
            offset = row * width + first
            _store_result(a, factor, coefficients, addends, out, offset)
            _store_result(b, factor, coefficients, addends, out, offset + LANES)
            _store_result(c, factor, coefficients, addends, out, offset + 2 * LANES)
            _store_result(d, factor, coefficients, addends, out, offset + 3 * LANES)
        for first in range(wide_width, width, LANES):
            a = zero
            for edge in range(indptr[row], indptr[row + 1]):
                neighbor = simd.load(block, indices[edge] * width + first)
                a = simd.multiply_add(weights[edge], neighbor, a)
            _store_result(a, factor, coefficients, addends, out, row * width + first)


def _convert_matrix(matrix: Sparse) -> CSRView | None:
    """Return a float32 view of `matrix`, or None if its values are out of range."""
    magnitudes = np.abs(matrix.data)
    if not 1 / MAX_SCALE < magnitudes.max(initial=0) < MAX_SCALE:
        return None
    if magnitudes[magnitudes < MIN_MAGNITUDE].any():
        return None
    return view_csr(matrix)._replace(data=view_input(matrix.data.astype(np.float32)))


def _make_zero_matrix(n_rows: int) -> CSRView:
    indptr = view_input(np.zeros(n_rows + 1, np.uint32))
    return CSRView(indptr, indptr[:0], view_input(np.empty(0, np.float32)))


def _pad_block(backend: Backend, block: Array) -> Array:
    n_rows, width = block.shape
    padded = empty_aligned(n_rows, round_up(width))

    def copy_tile(tile: slice) -> None:
        padded[tile] = 0
        padded[tile, :width] = block[tile]

    backend.map_tiles(copy_tile, n_rows, width)
    return padded


def _unpad_block(backend: Backend, padded: Array, width: int) -> Array:
    block = np.empty((len(padded), width))
    backend.map_tiles(lambda tile: np.copyto(block[tile], padded[tile, :width]), *block.shape)
    return block


def _apply_matrix(matrix: CSRView, block: Array, step: SpmmStep[Array]) -> Array:
    n_rows, width = len(matrix.indptr) - 1, block.shape[1]
    out = empty_aligned(n_rows, width) if step.out is None else step.out
    (alpha, x), (beta, y) = step.get_padded_terms()
    multiply_rows = partial(
        _spmm_padded,
        matrix,
        view_input(block),
        _NO_ROW_SCALE if step.row_scale is None else step.row_scale,
        (float(step.scale), float(alpha), float(beta)),
        tuple(view_input(out[:0] if addend is None else addend) for addend in (step.target, x, y)),
        out,
    )
    row_work = (len(matrix.data) / n_rows + 4) * (1 + width / 12)
    run_blocks(lambda rows: multiply_rows(rows.start, rows.stop), n_rows, row_work)
    return out


def supports_sequence(
    backend: Backend, sequence: SpmmSequence, first: Array, second: Array | None
) -> bool:
    """Also convert the matrices, which later runs of `sequence` reuse."""
    if not sequence.allows_float32 or first.shape[1] <= MAX_SCALAR_COLUMNS:
        return False
    for matrix in sequence.get_matrices():
        if id(matrix) not in sequence.float32_matrices:
            sequence.float32_matrices[id(matrix)] = _convert_matrix(matrix)
    return all(matrix is not None for matrix in sequence.float32_matrices.values())


def run_spmm_sequence(
    backend: Backend, sequence: SpmmSequence, first: Array, second: Array | None
) -> Array:
    width = first.shape[1]

    def apply_step(operator: Operator, block: Array, step: SpmmStep[Array]) -> Array:
        if operator is None:
            negated = SpmmStep(-step.scale, step.row_scale, target=block)
            return _apply_matrix(_make_zero_matrix(len(block)), block, negated)
        if callable(operator):
            return _pad_block(backend, operator(_unpad_block(backend, block, width)))
        return _apply_matrix(sequence.float32_matrices[id(operator)], block, step)

    second = None if second is None else _pad_block(backend, second)
    result = sequence.run_steps(apply_step, _pad_block(backend, first), second)
    return _unpad_block(backend, result, width)
