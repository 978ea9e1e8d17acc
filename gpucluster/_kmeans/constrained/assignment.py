"""The assignment step under size limits: a transportation problem, solved by column generation.

Labels are optimal if each row is in its cheapest cluster once a price per cluster is added, and
only clusters at a limit have a price. A pass over all centers selects a working set: the cheapest
arcs into and out of each cluster. The host solves the problem on those arcs. They include the
current labels, so the limits hold at every step.
"""

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._kmeans.constrained.limits import SizeLimits, choose_feasible_sizes
from gpucluster._kmeans.constrained.pricing import PricedCosts, select_cheapest_arcs
from gpucluster._kmeans.constrained.working_set import WorkingSet
from gpucluster._kmeans.dataset import WeightedDataset

# A cluster's quota of arcs in each direction: a constant, a fraction of the mean cluster size, and
# a multiple of the rows that the last working set's first solve moved into or out of it.
MIN_QUOTA, QUOTA_FRACTION, ARCS_PER_MOVE = 8, 1 / 16, 4
# With more, the centers converge to an optimum of the working set alone.
SOLVES_PER_WORKING_SET = 6
# Relative to the mean. A row of zero weight still prefers a near center to a distant one.
MIN_RELATIVE_WEIGHT = 2.0**-20


class ConstrainedAssigner:
    """Labels within `limits`, and the host `prices` from which the next solve is warm-started."""

    def __init__(
        self, dataset: WeightedDataset, limits: SizeLimits, centers: Array, prices: np.ndarray
    ) -> None:
        self._dataset, self.prices, self._weights = dataset, prices.copy(), dataset.weights
        self._limits = limits.tighten(dataset.points.n_rows, len(centers))
        if (weights := dataset.weights) is not None:
            self._weights = dataset.xp.maximum(weights / weights.mean(), MIN_RELATIVE_WEIGHT)
        if prices.any():
            costs = PricedCosts(dataset, self._weights, centers, prices)
            self.labels = costs.find_cheapest_clusters()
        else:
            self.labels = dataset.assign_labels(centers)
        self._order = dataset.xp.asarray(np.random.default_rng(0).permutation(len(self.labels)))
        self._arcs: WorkingSet | None = None
        self._remaining_solves = 0
        self._enforce_limits()

    def _enforce_limits(self) -> None:
        """Move arbitrary rows from clusters that are too large to those that are too small."""
        backend, xp, k = self._dataset.backend, self._dataset.xp, len(self.prices)
        sizes = backend.to_host(xp.bincount(self.labels, minlength=k))
        self._sizes = choose_feasible_sizes(sizes, self._limits)
        self._move_counts = abs(sizes - self._sizes)
        surplus = (sizes - self._sizes).clip(min=0)
        positions = np.arange(surplus.sum()) + (sizes.cumsum() - surplus.cumsum()).repeat(surplus)
        targets = np.arange(k, dtype=np.int32).repeat(self._move_counts - surplus)
        rows = xp.argsort(self.labels, kind="stable")[xp.asarray(positions)]
        self.labels[rows] = xp.asarray(targets)

    @property
    def is_stale(self) -> bool:
        return self._remaining_solves <= 0

    def swap_labels(self, rows: Array, other_rows: Array) -> None:
        labels = self.labels
        labels[rows], labels[other_rows] = labels[other_rows], labels[rows]
        self._arcs, self._remaining_solves = None, 0

    def select_working_set(self, centers: Array) -> None:
        backend, xp, labels, k = self._dataset.backend, self._dataset.xp, self.labels, len(centers)
        quotas = MIN_QUOTA + int(QUOTA_FRACTION * len(labels) / k)
        quotas += ARCS_PER_MOVE * self._move_counts
        costs = PricedCosts(self._dataset, self._weights, centers, self.prices)
        outgoing, incoming = costs.find_arcs(labels, self._order)
        # Without the arcs that determined them, the prices would oscillate.
        id_lists = [xp.asarray(self._arcs.select_cheapest_ids(quotas))] if self._arcs else []
        for arcs, groups in ((outgoing, labels[outgoing.rows]), (incoming, incoming.clusters)):
            mask = select_cheapest_arcs(xp, groups, arcs.reduced_costs, xp.asarray(quotas))
            id_lists.append((arcs.rows * k + arcs.clusters)[mask])
        ids = xp.concatenate(id_lists)
        # The first working set was selected for arbitrary labels, and serves one solve.
        self._is_new, self._remaining_solves = True, SOLVES_PER_WORKING_SET if self._arcs else 1
        host_ids, host_labels = backend.download_arrays(ids, labels[ids // k])
        self._arcs = WorkingSet(host_ids, host_labels, k)
        self._device_arcs = xp.asarray(self._arcs.rows), xp.asarray(self._arcs.clusters)

    def solve_working_set(self, centers: Array, is_exact: bool = False) -> bool:
        """Assign the working set's rows at least cost. Return whether that was so already."""
        backend, arcs, (rows, clusters) = self._dataset.backend, self._arcs, self._device_arcs
        assert arcs is not None
        costs = self._dataset.compute_distances(centers, clusters, rows)
        if self._weights is not None:
            costs *= self._weights[rows]
        previous, costs = arcs.chosen, backend.to_host(costs)
        is_optimal = arcs.solve(
            backend.host, costs, self.prices, self._sizes, self._limits, is_exact
        )
        moved = np.flatnonzero(arcs.chosen != previous)
        endpoints = arcs.clusters[np.concatenate([previous[moved], arcs.chosen[moved]])]
        if self._is_new:  # later solves understate the demand, because they lack arcs
            self._move_counts = np.bincount(endpoints, minlength=len(centers))
        self._is_new, self._remaining_solves = False, self._remaining_solves - 1
        taken = backend.to_device(arcs.chosen[moved])
        self.labels[rows[taken]] = clusters[taken].astype(np.int32)
        return is_optimal
