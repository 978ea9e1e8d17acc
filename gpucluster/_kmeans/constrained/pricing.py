"""The search for arcs of low reduced cost: a pass over all pairs of rows and centers, in blocks."""

from types import ModuleType
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, split_range
from gpucluster._kmeans.dataset import WeightedDataset

# A block of costs has this many tiles, so that preparing the centers for it takes little time.
TILES_PER_BLOCK = 8
MIN_INCOMING_ARCS = 16  # per cluster
MAX_LAYERS = 2**15 - 1  # indexed by int16


class Arcs(NamedTuple):
    """Possible moves of rows to other clusters."""

    rows: Array
    clusters: Array
    reduced_costs: Array  # the priced cost in that cluster, less that in the row's own


def select_cheapest_arcs(xp: ModuleType, groups: Array, costs: Array, quotas: Array) -> Array:
    """Return a mask of the `quotas[g]` >= 1 least `costs` of each group g, and of their ties."""
    # One sort of integers: the group, then the leading bits of the cost.
    bits = abs(costs.astype(np.float64)).view(np.int64) >> 32
    keys = (groups.astype(np.int64) << 32) + 2**31 + xp.where(costs < 0, -bits, bits)
    sorted_keys = xp.sort(keys)
    offsets = xp.searchsorted(sorted_keys, xp.arange(len(quotas) + 1) << 32)
    return keys <= sorted_keys[xp.minimum(offsets[:-1] + quotas, offsets[1:]) - 1][groups]


class PricedCosts:
    """The approximate cost of each row in each cluster: weight * distance + price."""

    def __init__(
        self, dataset: WeightedDataset, weights: Array | None, centers: Array, prices: np.ndarray
    ) -> None:
        self._dataset, self._weights, self._centers = dataset, weights, centers
        # A common offset changes no choice, and would absorb the distances' bits.
        self._prices = dataset.xp.asarray(prices - np.median(prices))
        elements = max(TILES_PER_BLOCK * dataset.backend.get_tile_elements(), centers.size)
        self._block_rows = max(elements // max(len(centers), dataset.points.row_size), 1)

    def _compute_block(self, rows: Array | slice) -> Array:
        costs = self._dataset.subset(rows).compute_distance_matrix(self._centers)
        if self._weights is not None:
            costs *= self._weights[rows].astype(costs.dtype)[:, None]
        costs += self._prices.astype(costs.dtype)
        return costs

    def find_cheapest_clusters(self) -> Array:
        dataset = self._dataset
        blocks = split_range(dataset.points.n_rows, self._block_rows)
        labels = dataset.backend.map(lambda rows: self._compute_block(rows).argmin(axis=1), blocks)
        return dataset.xp.concatenate(labels).astype(np.int32)

    def find_arcs(self, labels: Array, order: Array) -> tuple[Arcs, Arcs]:
        """Return each row's cheapest arc, and each cluster's from each group of about k rows.

        `order` is a random permutation of the rows. A wrong price cannot displace arcs from both
        sets: a low one attracts the first, and a high one the second.
        """
        backend, xp = self._dataset.backend, self._dataset.xp
        n, k = len(labels), len(self._centers)
        group_size = min(k, -(-n // MIN_INCOMING_ARCS))
        groups_per_task = max(self._block_rows // group_size, 1)

        def scan_groups(groups: slice) -> tuple[Array, ...]:
            # Each group is a column of `layers`. The last is padded with the first rows.
            positions = xp.arange(groups.start * group_size, groups.stop * group_size)
            layers = order[positions % n].reshape(group_size, -1)
            return self._scan_layers(layers, labels)

        tasks = split_range(-(-n // group_size), groups_per_task)
        parts = [
            xp.concatenate(part) for part in zip(*backend.map(scan_groups, tasks), strict=True)
        ]
        incoming = Arcs(parts[2], xp.arange(len(parts[2])) % k, parts[3])
        return Arcs(order, parts[0][:n], parts[1][:n]), incoming

    def _scan_layers(self, layers: Array, labels: Array) -> tuple[Array, ...]:
        """Return the best cluster of each row, and the best row of each (column, cluster).

        Each is followed by its reduced cost.
        """
        xp, k, width = self._dataset.xp, len(self._centers), layers.shape[1]
        clusters, margins = xp.empty(layers.shape, np.int32), xp.empty(layers.shape)
        best_rows, best_costs = xp.zeros(width * k, layers.dtype), xp.full(width * k, np.inf)
        for block in split_range(len(layers), min(self._block_rows // width, MAX_LAYERS)):
            rows = layers[block].ravel()
            costs, indices = self._compute_block(rows), xp.arange(len(rows))
            costs -= costs[indices, labels[rows]][:, None]
            costs[indices, labels[rows]] = np.inf
            cheapest = costs.argmin(axis=1)
            clusters[block] = cheapest.reshape(-1, width)
            margins[block] = costs[indices, cheapest].reshape(-1, width)
            # On the CPU, this is several times faster than argmin along the first axis.
            costs = costs.reshape(-1, width * k)
            minima = costs.min(axis=0)
            layer = ((costs == minima) * xp.arange(len(costs), dtype=np.int16)[:, None]).max(axis=0)
            found_rows = layers[block][layer, xp.arange(width * k) // k]
            best_rows = xp.where(minima < best_costs, found_rows, best_rows)
            best_costs = xp.minimum(minima, best_costs)
        return clusters.ravel(), margins.ravel(), best_rows, best_costs
