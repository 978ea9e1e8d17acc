"""The choice of in-memory, streaming or Dask execution, and the division of a memory budget."""

import math
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

from numpy.random import Generator

from gpucluster._backends.base import MIN_CHECKED_BYTES, Backend
from gpucluster._backends.points import Points
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._backends.selection import select_backend
from gpucluster._memory import estimates
from gpucluster._memory.estimates import GraphSize
from gpucluster._memory.input_source import ArrayLayout, InputSource, count_dask_workers

# The default budget is a fraction of the free memory, less a reserve for libraries not yet loaded.
FREE_FRACTION, RESERVED_BYTES = 0.75, 2**27
# The fraction of a streaming budget for the chunks in flight. The remainder is for caches.
BUFFER_FRACTION = 0.2
# Larger chunks gain nothing, and smaller ones are dominated by call overhead.
MIN_CHUNK_ROWS, MAX_CHUNK_ROWS, MAX_CHUNK_BYTES = 16, 2**20, 2**27
MAX_RETRIES = 3
# The fraction of the budget for the rows that a hierarchical fit gathers at a time. Unless they are
# streamed, which takes a pass for each batch, a larger batch than this gains nothing.
BATCH_FRACTION, MAX_BATCH_BYTES = 0.5, 2**29
# Without a memory_limit, a graph of more nodes takes gigabytes and is no better than landmarks.
MAX_GRAPH_NODES, DEFAULT_LANDMARK_BUDGET = 2_000_000, 2.0**30
MAX_LANDMARKS, MIN_LANDMARKS_PER_VECTOR = 250_000, 100
# Every row is compared with all landmarks of a kernel, and the fit is quadratic in their number.
MAX_KERNEL_LANDMARKS, MIN_KERNEL_LANDMARKS_PER_VECTOR = 3000, 10
# The fraction of the budget for the chunks from which landmarks are drawn.
LANDMARK_READ_FRACTION = 0.25


class ExecutionMode(Enum):
    IN_MEMORY = auto()
    STREAMING = auto()  # chunks pass through one device
    DASK = auto()  # blocks stay on their workers


@dataclass(frozen=True)
class ExecutionPlan:
    source: InputSource
    device: DeviceLike
    memory_limit: float | None
    budget: float | None = None  # in bytes; set only for streaming
    required_bytes: int | None = None  # for in-memory execution; None if streaming is impossible

    @property
    def mode(self) -> ExecutionMode:
        if self.budget is not None:
            return ExecutionMode.STREAMING
        return ExecutionMode.DASK if self.source.is_dask else ExecutionMode.IN_MEMORY


def plan_execution(
    source: InputSource,
    device: DeviceLike,
    memory_limit: float | None,
    *,
    extra_row_bytes: int = 0,
    graph: GraphSize | None = None,
    max_budget: float | None = None,
) -> ExecutionPlan:
    """Plan a pass over `source`, or a spectral fit if `graph` is given.

    Given `max_budget`, a sliceable source is streamed within it even if it would fit in memory.
    """
    # On a cluster, Dask blocks stay on the workers. Without one, this process would hold them all.
    if not source.is_sliceable or (source.is_dask and count_dask_workers()):
        return ExecutionPlan(source, device, memory_limit)
    backend = select_backend(device).backend
    layout, budget = source.get_layout(backend), max_budget
    if graph is None:
        row_bytes = estimates.estimate_in_memory_row_bytes(layout)
    else:
        row_bytes = graph.estimate_node_bytes(layout.row_bytes)
        if memory_limit is None and layout.n_rows > MAX_GRAPH_NODES:
            budget = DEFAULT_LANDMARK_BUDGET
    required_bytes = layout.n_rows * (row_bytes + extra_row_bytes)
    if memory_limit is not None or required_bytes >= MIN_CHECKED_BYTES:
        available_bytes = get_memory_budget(backend, memory_limit)
        if available_bytes < required_bytes:
            budget = min(available_bytes, budget or math.inf)
    return ExecutionPlan(source, device, memory_limit, budget, required_bytes)


def execute_plan[T](
    plan: ExecutionPlan, run: Callable[[ExecutionPlan], T], rng: Generator | None = None
) -> T:
    """Return `run(plan)`. After a MemoryError, stream within half the budget, if possible.

    Other processes may take memory after planning, and free memory may be fragmented. Every attempt
    starts from the same state of `rng`, so that a retry does not change the result.
    """
    if (required_bytes := plan.required_bytes) is None:
        return run(plan)
    rng_state = {} if rng is None else rng.bit_generator.state
    for _ in range(MAX_RETRIES):
        try:
            return run(plan)
        except MemoryError as error:
            traceback.clear_frames(error.__traceback__)
        if rng is not None:
            rng.bit_generator.state = rng_state
        backend = select_backend(plan.device).backend
        backend.release_memory()
        budget = min(plan.budget or required_bytes, get_memory_budget(backend, None))
        plan = replace(plan, budget=budget / 2)
    return run(plan)


def get_memory_budget(backend: Backend, memory_limit: float | None) -> float:
    if memory_limit is not None:
        return float(memory_limit)
    with backend.activate():
        free_bytes = backend.get_free_bytes()
    return max(FREE_FRACTION * (free_bytes - RESERVED_BYTES), free_bytes / 4, 1.0)


def limit_workspace(plan: ExecutionPlan, points: Points) -> Points:
    """Return the rows of an in-memory fit, with the workspace that `memory_limit` leaves."""
    # The CPU's assigners never exceed the estimate. A GPU's would expand into its free memory.
    if plan.memory_limit is None or points.backend is points.backend.host:
        return points
    # `required_bytes` includes one working copy of the rows, which is workspace.
    used_bytes = 0 if plan.required_bytes is None else plan.required_bytes - points.values.nbytes
    return replace(points, workspace_bytes=plan.memory_limit - used_bytes)


def choose_landmark_count(plan: ExecutionPlan, graph: GraphSize, row_bytes: int) -> int:
    budget = plan.budget or plan.memory_limit or DEFAULT_LANDMARK_BUDGET
    max_count = min(budget / graph.estimate_node_bytes(row_bytes), MAX_LANDMARKS)
    min_count = max(MIN_LANDMARKS_PER_VECTOR, 2 * graph.n_neighbors) * graph.n_vectors
    return int(max(max_count, min_count))


def choose_batch_rows(plan: ExecutionPlan, row_bytes: int) -> int:
    """Return the rows that a hierarchical fit gathers and clusters at a time."""
    n_bytes = BATCH_FRACTION * (plan.budget or plan.memory_limit or math.inf)
    if plan.budget is None:
        n_bytes = min(n_bytes, MAX_BATCH_BYTES)
    batch_row_bytes = estimates.STREAMED_ROW_COPIES * row_bytes + estimates.BATCH_ROW_BYTES
    return max(int(n_bytes / batch_row_bytes), 1)


def choose_kernel_landmark_count(
    backend: Backend, n_rows: int, n_vectors: int, memory_limit: float | None
) -> int:
    """Return at least `n_rows` if their dense kernel fits the budget."""
    if memory_limit is None and estimates.DENSE_ENTRY_BYTES * n_rows**2 < MIN_CHECKED_BYTES:
        return n_rows
    max_count = math.sqrt(get_memory_budget(backend, memory_limit) / estimates.DENSE_ENTRY_BYTES)
    if n_rows <= min(max_count, estimates.MAX_DENSE_ROWS):
        return n_rows
    min_count = MIN_KERNEL_LANDMARKS_PER_VECTOR * n_vectors
    return int(max(min(max_count, MAX_KERNEL_LANDMARKS), min_count, MIN_LANDMARKS_PER_VECTOR))


def choose_chunk_rows(layout: ArrayLayout, budget: float, extra_row_bytes: int = 0) -> int:
    """Return the rows per chunk: a multiple of the storage blocks, unless those are larger."""
    row_bytes = estimates.estimate_streamed_row_bytes(layout) + extra_row_bytes
    max_rows = MAX_CHUNK_ROWS if layout.is_zero_copy else MAX_CHUNK_BYTES // layout.row_bytes
    n_rows = int(min(BUFFER_FRACTION * budget / row_bytes, max_rows, MAX_CHUNK_ROWS))
    n_rows = max(n_rows, MIN_CHUNK_ROWS)
    return n_rows - n_rows % layout.block_rows if n_rows > layout.block_rows else n_rows


@dataclass
class ChunkAllocation:
    n_rows: int
    workspace_bytes: float | None = None  # see `Chunk`
    is_resident: bool = False  # whether its rows stay on the device between passes


def allocate_chunk_memory(
    layout: ArrayLayout, sizes: list[int], budget: float, n_center_values: int, is_weighted: bool
) -> list[ChunkAllocation]:
    """Divide the budget among the chunks' caches greedily, in the order of the time saved."""
    allocations = [ChunkAllocation(size) for size in sizes]
    remaining_bytes = (1 - BUFFER_FRACTION) * budget - estimates.LABEL_BYTES * layout.n_rows
    min_row_bytes = estimates.MIN_CACHE_ROW_BYTES + estimates.WEIGHT_ROW_BYTES * is_weighted
    center_bytes = estimates.CACHED_CENTER_VALUE_BYTES * n_center_values

    def try_reserve(n_bytes: float) -> bool:
        nonlocal remaining_bytes
        if is_available := n_bytes <= remaining_bytes:
            remaining_bytes -= n_bytes
        return is_available

    # In order: an assigner, Yinyang bounds, the rows themselves, and a low-precision copy.
    cached = [c for c in allocations if try_reserve(c.n_rows * min_row_bytes + center_bytes)]
    for chunk in cached:
        bound_bytes = chunk.n_rows * estimates.BOUND_ROW_BYTES
        chunk.workspace_bytes = bound_bytes if try_reserve(bound_bytes) else 0.0
    for chunk in cached:
        chunk.is_resident = not layout.is_zero_copy and try_reserve(chunk.n_rows * layout.row_bytes)
    for chunk in cached:
        if chunk.workspace_bytes and try_reserve(copy_bytes := chunk.n_rows * layout.row_bytes):
            chunk.workspace_bytes += copy_bytes
    return allocations
