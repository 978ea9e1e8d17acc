"""The transportation problem, by cost-scaling push-relabel (Goldberg and Tarjan, 1990).

Each row sends one unit to a cluster along one of its arcs, and each cluster sends from `min_size`
to `max_size` units to a sink. Only the clusters and the sink have prices: a row leads from
its cluster to its cheapest alternative. Prices never fall, so each cluster keeps its rows in a
heap of lower bounds on the price at which they leave.

The algorithm is sequential, and runs on the host. The CPU's kernel compiles these same functions.
"""

from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.dispatch import primitive

SCALING_FACTOR = 8  # between the epsilons of successive phases
INFINITE_PRICE = 2**62
# Interpreting one arc takes about as long as this many element operations.
ARC_WORK = 1000


class FlowNetwork(NamedTuple):
    """A feasible assignment and its workspace, in int64 arrays. The sink is node k."""

    offsets: Array  # (n + 1,) of each row's arcs
    clusters: Array  # by arc; distinct within a row
    costs: Array  # by arc
    chosen: Array  # (n,) the arc that each row takes
    prices: Array  # (k + 1,)
    sizes: Array  # (k,) the flow into the sink, which includes rows outside the network
    min_size: int
    max_size: int
    excess: Array  # (k + 1,)
    queue: Array  # (k + 1,) a ring buffer of the nodes with a positive excess
    queue_bounds: Array  # (2,) the counts of dequeued and of enqueued nodes
    heap_starts: Array  # (k,)
    heap_sizes: Array  # (k,)
    heap: Array  # (arcs, 2) keys and rows


def make_flow_network(
    offsets: Array, clusters: Array, costs: Array, chosen: Array, prices: Array, sizes: Array,
    min_size: int, max_size: int,
) -> FlowNetwork:  # fmt: skip
    """Allocate the workspace, and give the sink a price of 0."""
    k, capacities = len(sizes), np.bincount(clusters, minlength=len(sizes))
    return FlowNetwork(
        offsets, clusters, costs, chosen, np.append(prices, 0), sizes, min_size, max_size,
        np.zeros(k + 1, np.int64), np.zeros(k + 1, np.int64), np.zeros(2, np.int64),
        capacities.cumsum() - capacities, np.zeros(k, np.int64),
        np.empty((len(costs), 2), np.int64),
    )  # fmt: skip


def find_alternative(network: FlowNetwork, row: int) -> tuple[int, int]:
    """Return the price at which `row` leaves its cluster, and the arc that it then takes."""
    chosen, best_arc, best_cost = network.chosen[row], 0, INFINITE_PRICE
    for arc in range(network.offsets[row], network.offsets[row + 1]):
        cost = network.costs[arc] + network.prices[network.clusters[arc]]
        if cost < best_cost and arc != chosen:
            best_arc, best_cost = arc, cost
    return best_cost - network.costs[chosen], best_arc


def push_heap(network: FlowNetwork, cluster: int, key: int, row: int) -> None:
    heap, start, index = network.heap, network.heap_starts[cluster], network.heap_sizes[cluster]
    network.heap_sizes[cluster] += 1
    while index > 0:
        parent = (index - 1) // 2
        if heap[start + parent, 0] <= key:
            break
        heap[start + index, 0] = heap[start + parent, 0]
        heap[start + index, 1] = heap[start + parent, 1]
        index = parent
    heap[start + index, 0], heap[start + index, 1] = key, row


def replace_heap_top(network: FlowNetwork, cluster: int, key: int, row: int) -> None:
    heap, start, size = network.heap, network.heap_starts[cluster], network.heap_sizes[cluster]
    index = 0
    while 2 * index + 1 < size:
        child = 2 * index + 1
        if child + 1 < size and heap[start + child + 1, 0] < heap[start + child, 0]:
            child += 1
        if heap[start + child, 0] >= key:
            break
        heap[start + index, 0] = heap[start + child, 0]
        heap[start + index, 1] = heap[start + child, 1]
        index = child
    heap[start + index, 0], heap[start + index, 1] = key, row


def update_heap_top(network: FlowNetwork, cluster: int) -> tuple[int, int]:
    """Update stale keys until the top is exact, and return its `find_alternative`."""
    start = network.heap_starts[cluster]
    while network.heap_sizes[cluster] > 0:
        row = network.heap[start, 1]
        key, arc = find_alternative(network, row)
        if key == network.heap[start, 0]:
            return key, arc
        replace_heap_top(network, cluster, key, row)
    return INFINITE_PRICE, 0


def move_top_row(network: FlowNetwork, cluster: int, arc: int) -> int:
    """Move the top row of `cluster` along `arc`, and return its new cluster."""
    heap, start = network.heap, network.heap_starts[cluster]
    row = heap[start, 1]
    network.heap_sizes[cluster] -= 1
    last = start + network.heap_sizes[cluster]
    replace_heap_top(network, cluster, heap[last, 0], heap[last, 1])
    network.chosen[row], target = arc, network.clusters[arc]
    push_heap(network, target, find_alternative(network, row)[0], row)
    return target


def enqueue_node(network: FlowNetwork, node: int) -> None:
    network.queue[network.queue_bounds[1] % len(network.queue)] = node
    network.queue_bounds[1] += 1


def push_flow(network: FlowNetwork, source: int, target: int, amount: int) -> None:
    network.excess[source] -= amount
    network.excess[target] += amount
    if 0 < network.excess[target] <= amount:
        enqueue_node(network, target)


def saturate_arcs(network: FlowNetwork, epsilon: int) -> None:
    """Saturate each arc whose reduced cost is below -`epsilon`, and queue the resulting excess."""
    prices, excess, sink = network.prices, network.excess, len(network.sizes)
    for cluster in range(sink):
        while True:
            key, arc = update_heap_top(network, cluster)
            if key >= prices[cluster] - epsilon:
                break
            excess[cluster] -= 1
            excess[move_top_row(network, cluster, arc)] += 1
    for cluster in range(sink):
        price, row_count = prices[cluster] - prices[sink], network.sizes[cluster] + excess[cluster]
        lower = network.max_size if price > epsilon else network.min_size
        upper = network.min_size if price < -epsilon else network.max_size
        size = min(max(row_count, lower), upper)
        excess[sink] += size - network.sizes[cluster]
        network.sizes[cluster], excess[cluster] = size, row_count - size
    for node in range(sink + 1):
        if excess[node] > 0:
            enqueue_node(network, node)


def discharge_cluster(network: FlowNetwork, cluster: int, epsilon: int) -> None:
    prices, sink = network.prices, len(network.sizes)
    while network.excess[cluster] > 0:
        key, arc = update_heap_top(network, cluster)
        capacity = network.max_size - network.sizes[cluster]
        if capacity > 0 and prices[sink] <= key:
            # With no epsilon, a cluster within its limits gets exactly the sink's price.
            prices[cluster] = max(prices[cluster], prices[sink])
            amount = min(network.excess[cluster], capacity)
            network.sizes[cluster] += amount
            push_flow(network, cluster, sink, amount)
        else:
            if key >= prices[cluster]:
                prices[cluster] = min(key + epsilon, prices[sink] if capacity else INFINITE_PRICE)
            push_flow(network, cluster, move_top_row(network, cluster, arc), 1)


def discharge_sink(network: FlowNetwork, cluster: int, epsilon: int) -> int:
    """Return flow to cheaper clusters, from `cluster` on. Return where the next call resumes."""
    prices, sizes, sink = network.prices, network.sizes, len(network.sizes)
    while network.excess[sink] > 0:
        if cluster == sink:
            cheapest = INFINITE_PRICE
            for other in range(sink):
                if sizes[other] > network.min_size:
                    cheapest = min(cheapest, prices[other])
            cluster, prices[sink] = 0, max(prices[sink], cheapest + epsilon)
        if sizes[cluster] > network.min_size and prices[cluster] < prices[sink]:
            amount = min(network.excess[sink], sizes[cluster] - network.min_size)
            sizes[cluster] -= amount
            push_flow(network, sink, cluster, amount)
        else:
            cluster += 1
    return cluster


def run_scaling_phases(network: FlowNetwork, epsilon: int, final_epsilon: int) -> None:
    bounds, sink, cursor = network.queue_bounds, len(network.sizes), 0
    for row in range(len(network.chosen)):
        cluster = network.clusters[network.chosen[row]]
        push_heap(network, cluster, find_alternative(network, row)[0], row)
    # The first phase moves every row to its cheapest cluster, which is optimal if no limit binds.
    tolerance = 0
    while True:
        epsilon = max(epsilon // SCALING_FACTOR, final_epsilon)
        saturate_arcs(network, min(epsilon, tolerance))
        while bounds[0] < bounds[1]:
            node = network.queue[bounds[0] % len(network.queue)]
            bounds[0] += 1
            if node == sink:
                cursor = discharge_sink(network, cursor, epsilon)
            else:
                discharge_cluster(network, node, epsilon)
        if epsilon == final_epsilon:
            return
        tolerance = epsilon


@primitive(work=lambda backend, network, *_: ARC_WORK * network.costs.size)
def solve_transportation(
    backend: Backend, network: FlowNetwork, epsilon: int, final_epsilon: int
) -> None:
    """Update `chosen`, `sizes` and `prices` until no reduced cost is below -`final_epsilon` <= -1.

    `backend` is the host. No reduced cost of the input is below -`epsilon`.
    """
    run_scaling_phases(network, epsilon, final_epsilon)
