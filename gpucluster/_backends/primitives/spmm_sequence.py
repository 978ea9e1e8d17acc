"""A recorded sequence of `SpmmStep`s, such as a multigrid cycle, that a GPU runs in one launch."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.dispatch import primitive
from gpucluster._backends.primitives.graphs import SpmmStep, spmm_axpy
from gpucluster._backends.primitives.tall_skinny import scale_rows

# A block's key is one of these, or the index of the step that computes it.
FIRST_INPUT, SECOND_INPUT = -1, -2

type Operator = Sparse | Callable[[Array], Array] | None
type StepFunction = Callable[[Operator, Array, SpmmStep[Array]], Array]


class SpmmSequence:
    """Steps that hold keys in place of blocks. They apply to inputs of any width."""

    def __init__(self, allows_float32: bool = False) -> None:
        self.allows_float32 = allows_float32  # whether a kernel may round every block to float32
        self.float32_matrices: dict[int, Any] = {}  # that kernel's copies, by the original's id
        self.steps: list[tuple[Operator, int, SpmmStep[int]]] = []
        self.plans: dict[int, Any] = {}  # a device's compiled launch plans, by block width

    def append(self, operator: Operator, source: int, step: SpmmStep[int]) -> int:
        """Record a step on the block `source`, and return the key of its result.

        `operator` is a CSR matrix with float64 values and int32 indices; or None for the identity,
        if `step` has only its two scales; or a result of `Backend.factorize`, if `step` is empty.
        No later step may read `step.out`, and no step may be appended after the first run.
        """
        self.steps.append((operator, source, step))
        return len(self.steps) - 1

    @cached_property
    def _keys_by_last_use(self) -> dict[int, list[int]]:
        last_uses = {}
        for index, (_, source, step) in enumerate(self.steps):
            for key in (source, step.target, *(term for _, term in step.terms)):
                if key is not None and key >= 0:
                    last_uses[key] = index
        keys: dict[int, list[int]] = {}
        for key, index in last_uses.items():
            keys.setdefault(index, []).append(key)
        return keys

    def get_expiring_blocks(self, index: int) -> list[int]:
        """Return the keys of the intermediate blocks that step `index` is the last to read."""
        return self._keys_by_last_use.get(index, [])

    def get_matrices(self) -> list[Sparse]:
        return [op for op, _, _ in self.steps if not (op is None or callable(op))]

    def run_steps(self, apply_step: StepFunction, first: Array, second: Array | None) -> Array:
        """Call `apply_step` with blocks in place of keys, and return its last result."""
        blocks: dict[int | None, Any] = {FIRST_INPUT: first, SECOND_INPUT: second, None: None}
        for index, (operator, source, step) in enumerate(self.steps):
            terms = tuple([(coefficient, blocks[key]) for coefficient, key in step.terms])
            bound = SpmmStep(
                step.scale, step.row_scale, blocks[step.target], terms, blocks[step.out]
            )
            blocks[index] = apply_step(operator, blocks[source], bound)
            del terms, bound
            for key in self.get_expiring_blocks(index):
                del blocks[key]
        return blocks[len(self.steps) - 1]


def _estimate_work(backend: Backend, sequence: SpmmSequence, first: Array, *_: object) -> float:
    """Return the work of the largest step, so that this never loads Numba before `spmm_axpy`."""
    if backend is not backend.host:  # a GPU ignores the estimate
        return 0
    return max((matrix.nnz for matrix in sequence.get_matrices()), default=0) * first.shape[1]


@primitive(work=_estimate_work, bitwise_identical=False)
def run_spmm_sequence(
    backend: Backend, sequence: SpmmSequence, first: Array, second: Array | None
) -> Array:
    """Return the last step's result. The inputs are C-contiguous float64, and of one shape."""

    def apply_step(operator: Operator, block: Array, step: SpmmStep[Array]) -> Array:
        if operator is None:
            assert step.row_scale is not None
            return scale_rows(backend, block, step.scale * step.row_scale)
        if callable(operator):
            return backend.xp.ascontiguousarray(operator(block))
        return spmm_axpy(backend, operator, block, step)

    return sequence.run_steps(apply_step, first, second)
