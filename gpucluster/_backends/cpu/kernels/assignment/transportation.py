"""The compiled form of the reference implementation of `solve_transportation`."""

from gpucluster._backends.base import Backend
from gpucluster._backends.cpu.kernels.runtime import jit
from gpucluster._backends.primitives import transportation
from gpucluster._backends.primitives.transportation import FlowNetwork

jit.register_helpers(
    transportation.find_alternative,
    transportation.push_heap,
    transportation.replace_heap_top,
    transportation.update_heap_top,
    transportation.move_top_row,
    transportation.enqueue_node,
    transportation.push_flow,
    transportation.saturate_arcs,
    transportation.discharge_cluster,
    transportation.discharge_sink,
)
_run_scaling_phases = jit.kernel(transportation.run_scaling_phases)


def solve_transportation(
    backend: Backend, network: FlowNetwork, epsilon: int, final_epsilon: int
) -> None:
    _run_scaling_phases(network, epsilon, final_epsilon)
