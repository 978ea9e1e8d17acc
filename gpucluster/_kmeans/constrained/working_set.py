"""The arcs of a restricted transportation problem, and its solution on the host."""

import math

import numpy as np

from gpucluster._backends.base import Backend
from gpucluster._backends.primitives.transportation import make_flow_network, solve_transportation
from gpucluster._kmeans.constrained.limits import SizeLimits
from gpucluster._kmeans.constrained.pricing import select_cheapest_arcs

# Reduced costs are rounded to integers of this many bits. If that is too coarse, as beside a
# distant outlier, further passes solve for the remaining violations at a finer unit.
COST_BITS, MAX_PASSES = 40, 16
# A violation counts as zero under this fraction of the median cost of a row, or under the rounding
# error of its terms.
RELATIVE_TOLERANCE, ROUNDING_ERROR = 2.0**-26, 2.0**-50
# A solve resolves reduced costs to this fraction of that tolerance if it is exact, and otherwise
# of the median violation.
PRECISION = 1 / 16


class WorkingSet:
    """Arcs from rows to clusters, sorted by row, with an arc from each row to its own cluster."""

    def __init__(self, arc_ids: np.ndarray, labels: np.ndarray, k: int) -> None:
        """An arc's ID is row * k + cluster. `labels` holds the cluster of each arc's row."""
        # The lowest bit sorts the arc to a row's own cluster before its duplicates.
        keys = np.sort(np.concatenate([2 * arc_ids + 1, 2 * (arc_ids // k * k + labels)]))
        keys = keys[np.diff(keys >> 1, prepend=-1) > 0]
        self._ids = keys >> 1
        self.rows = self._ids // k
        self.clusters = self._ids - self.rows * k
        self._offsets = np.flatnonzero(np.diff(self.rows, prepend=-1, append=-1))
        self._owners = np.arange(len(self._offsets) - 1).repeat(np.diff(self._offsets))
        self.chosen = np.flatnonzero(keys & 1 == 0)  # each row's arc to its own cluster
        self._priced_costs = np.zeros(len(keys))

    def select_cheapest_ids(self, quotas: np.ndarray) -> np.ndarray:
        """Return the arcs into and out of each cluster that were cheapest in the last solve."""
        own = self.chosen[self._owners]
        arcs = np.flatnonzero(own != np.arange(len(own)))
        if not len(arcs):
            return arcs
        costs = self._priced_costs[arcs] - self._priced_costs[own[arcs]]
        mask = select_cheapest_arcs(np, self.clusters[arcs], costs, quotas)
        mask |= select_cheapest_arcs(np, self.clusters[own[arcs]], costs, quotas)
        return self._ids[arcs[mask]]

    def solve(
        self,
        host: Backend,
        costs: np.ndarray,
        prices: np.ndarray,
        sizes: np.ndarray,
        limits: SizeLimits,
        is_exact: bool,
    ) -> bool:
        """Update `chosen`, `prices` and `sizes`. Return whether they were optimal already."""
        for pass_index in range(MAX_PASSES):
            reduced_costs = self._compute_reduced_costs(costs, prices)
            violations = np.concatenate(
                [
                    -reduced_costs[reduced_costs < 0],
                    prices[sizes < limits.max_size],
                    -prices[sizes > limits.min_size],
                ]
            )
            own_costs = costs[self.chosen]
            own_costs = own_costs[own_costs > 0]
            scale = np.median(own_costs) if len(own_costs) else max(costs.max(), abs(prices).max())
            if not len(violations := violations[violations > RELATIVE_TOLERANCE * scale]):
                return pass_index == 0
            epsilon = PRECISION * (
                RELATIVE_TOLERANCE * scale if is_exact else np.median(violations)
            )
            epsilon = float(min(epsilon, scale))
            unit = self._solve_in_integers(
                host, reduced_costs, prices, sizes, limits, violations.max(), epsilon
            )
            if limits.min_size == limits.max_size:  # a common offset would absorb the low bits
                prices -= np.median(prices)
            if unit <= epsilon:
                break
        self._priced_costs = costs + prices[self.clusters]
        return False

    def _compute_reduced_costs(self, costs: np.ndarray, prices: np.ndarray) -> np.ndarray:
        """Return the priced cost of each arc, less that of its row's chosen arc."""
        priced = self._priced_costs = costs + prices[self.clusters]
        reduced_costs = priced - priced[self.chosen][self._owners]
        arcs = np.flatnonzero(reduced_costs < 0)
        pairs = np.stack([arcs, self.chosen[self._owners[arcs]]])
        errors = ROUNDING_ERROR * (costs[pairs] + abs(prices)[self.clusters[pairs]]).sum(axis=0)
        reduced_costs[arcs[-reduced_costs[arcs] <= errors]] = 0
        return reduced_costs

    def _solve_in_integers(
        self,
        host: Backend,
        reduced_costs: np.ndarray,
        prices: np.ndarray,
        sizes: np.ndarray,
        limits: SizeLimits,
        max_violation: float,
        epsilon: float,
    ) -> float:
        """Reduce the violations to `epsilon`, or to the unit of the integers, which is returned."""
        # Arc fixing: a cycle has at most k + 1 arcs, so none of negative cost has an arc above this
        # bound. Clipping to it changes no solution, and makes the unit independent of such arcs.
        bound = 2 * (len(prices) + 1) * max_violation
        unit = math.ldexp(1, max(math.frexp(bound)[1] - COST_BITS, -1022))
        clipped_prices = prices.clip(-bound, bound)
        integer_prices = (clipped_prices / unit).astype(np.int64)
        costs = (np.minimum(reduced_costs, bound) / unit).astype(np.int64)
        costs -= integer_prices[self.clusters]
        self.chosen = self.chosen.copy()
        network = make_flow_network(
            self._offsets, self.clusters, costs, self.chosen, integer_prices, sizes, *limits
        )
        solve_transportation(host, network, int(max_violation / unit), max(int(epsilon / unit), 1))
        prices -= clipped_prices
        prices += (network.prices[:-1] - network.prices[-1]) * unit
        return unit
