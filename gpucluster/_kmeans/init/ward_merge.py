"""Ward's agglomeration (Ward, 1963) of clusters that are given by their means and weights."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.distances import (
    compute_assigned_distances,
    compute_distance_matrix,
)
from gpucluster._backends.primitives.group_reductions import sum_by_group
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.cluster_sums import ClusterSums
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset

# Up to this many differences, direct subtraction is faster than setting up a matrix product.
MAX_DIRECT_ELEMENTS = 2**14
# Among more clusters, each considers only its nearest few as partners.
MAX_ALL_PAIRS_CLUSTERS, NEIGHBOR_COUNT = 512, 6
LIGHT_FRACTION = 1 / 8


class WeightedCentroids(NamedTuple):
    centers: Array  # (k, d)
    weights: Array  # (k,)

    @classmethod
    def from_labels(cls, dataset: WeightedDataset, labels: Array, centers: Array) -> Self:
        """Return the mean of each label's rows. An unused label keeps its row of `centers`."""
        sums = ClusterSums(dataset, len(centers))
        sums.update_labels(labels)
        return cls(*sums.compute_means(centers)[:2])

    @classmethod
    def from_result(cls, dataset: WeightedDataset, result: KMeansResult) -> Self:
        weights = dataset.compute_cluster_weights(result.labels, len(result.centers))
        return cls(result.centers, weights)

    def take(self, indices: Array | slice) -> Self:
        return type(self)(self.centers[indices], self.weights[indices])

    def put(self, indices: Array, centers: Array, weights: Array | float) -> None:
        self.centers[indices], self.weights[indices] = centers, weights

    def combine(self, other: Self) -> Self:
        """Return the elementwise weighted means. A negative weight in `other` removes rows."""
        weights = self.weights + other.weights
        centers = other.centers - self.centers
        centers *= (other.weights / (weights + (weights == 0)))[:, None]
        centers += self.centers
        return type(self)(centers, weights)


class MergeResult(NamedTuple):
    clusters: WeightedCentroids
    source_indices: Array  # of each cluster's first member, in the concatenated input
    cost: float  # the increase in inertia


def _invert_weights(backend: Backend, weights: Array) -> tuple[Array, Array]:
    """Return the largest weight divided by each, and the largest weight."""
    # cost = |a - b|^2 / (1 / w_a + 1 / w_b). The floor makes an empty cluster free to merge.
    max_weight = weights.max()
    return 1 / backend.xp.maximum(weights / max_weight, 1e-300), max_weight


def find_merge_partners(
    backend: Backend, clusters: WeightedCentroids
) -> tuple[np.ndarray, np.ndarray]:
    """Return, on the host, each cluster's partner of lowest Ward cost, and that cost."""
    centers, weights = clusters
    if len(weights) > MAX_ALL_PAIRS_CLUSTERS:
        center_points = as_points(backend, centers)
        neighbors = _find_neighbors(center_points)
        return _find_neighbor_partners(center_points, backend.to_host(weights), neighbors)
    partners, costs = _find_partners(backend, _compute_center_distances(backend, centers), weights)
    return backend.to_host(partners), backend.to_host(costs)


def _compute_center_distances(backend: Backend, centers: Array) -> Array:
    if len(centers) * centers.size <= MAX_DIRECT_ELEMENTS:
        return backend.xp.square(centers[:, None] - centers).sum(axis=2)
    return compute_distance_matrix(as_points(backend, centers), centers)


def _find_partners(backend: Backend, distances: Array, weights: Array) -> tuple[Array, Array]:
    """Like `find_merge_partners`, given the squared distances between all centers."""
    inverse_weights, max_weight = _invert_weights(backend, weights)
    costs = distances / (inverse_weights[:, None] + inverse_weights)
    indices = backend.xp.arange(len(weights))
    costs[indices, indices] = np.inf
    return costs.argmin(axis=1), costs.min(axis=1) * max_weight


def _find_neighbors(points: Points) -> np.ndarray:
    """Return, on the host, the (neighbors, k) int32 indices of each center's nearest others."""
    indices = search_brute_force(points, points, min(NEIGHBOR_COUNT + 1, points.n_rows)).indices
    return np.ascontiguousarray(points.backend.to_host(indices).T[1:])


def _find_neighbor_partners(
    points: Points, weights: np.ndarray, neighbors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Like `find_merge_partners`. The cost is infinite if a cluster is its own only neighbor."""
    backend, xp, indices = points.backend, points.backend.xp, np.arange(len(weights))
    rows = [compute_assigned_distances(points, points.values, row) for row in xp.asarray(neighbors)]
    inverse_weights, max_weight = _invert_weights(backend.host, weights)
    costs = backend.to_host(xp.stack(rows)) / (inverse_weights + inverse_weights[neighbors])
    costs[neighbors == indices] = np.inf
    return neighbors[costs.argmin(axis=0), indices], costs.min(axis=0) * max_weight


def _choose_targets(
    partners: np.ndarray, costs: np.ndarray, weights: np.ndarray, count: int
) -> tuple[np.ndarray, float]:
    """Return the cluster that each joins in a round of at most `count` merges, and their cost."""
    targets, merged, total_cost = np.arange(len(weights)), set[int](), 0.0
    cheapest = costs.argsort(kind="stable")[:count]
    first = cheapest[np.isfinite(costs[cheapest])]
    second = partners[first]
    pairs = np.where(weights[first] <= weights[second], [first, second], [second, first])
    # A target may take several clusters in one round if they hardly move it.
    are_light = (weights[pairs[0]] <= LIGHT_FRACTION * weights[pairs[1]]) | (costs[first] == 0)
    for source, target, is_light, cost in zip(
        *pairs.tolist(), are_light.tolist(), costs[first].tolist(), strict=True
    ):
        is_free = target not in merged or (is_light and targets[target] == target)
        if is_free and source not in merged:
            merged.update((source, target))
            targets[source], total_cost = target, total_cost + cost
    return targets, total_cost


def _merge_neighbors(
    backend: Backend, k: int, clusters: WeightedCentroids
) -> tuple[list[int], float]:
    """Like `_merge_all_pairs`, with one search for neighbors in place of one for each round."""
    xp, centers, weights = backend.xp, clusters.centers, backend.to_host(clusters.weights)
    points = as_points(backend, centers)
    neighbors, first_members, total_cost = _find_neighbors(points), np.arange(len(weights)), 0.0
    while (count := len(weights)) > k:
        partners, costs = _find_neighbor_partners(points, weights, neighbors)
        targets, cost = _choose_targets(partners, costs, weights, count - k)
        is_kept = targets == np.arange(count)
        if is_kept.all():
            neighbors = _find_neighbors(points)
            continue
        sources, new_indices = np.flatnonzero(~is_kept), np.cumsum(is_kept)[targets] - 1
        source_weights, weights = weights[sources], np.bincount(new_indices, weights)
        fractions = source_weights / np.maximum(weights[new_indices[sources]], 1e-300)
        moved, groups = np.unique(targets[sources], return_inverse=True)
        pairs = xp.asarray(np.stack([sources, targets[sources], groups]))
        offsets = (centers[pairs[0]] - centers[pairs[1]]) * xp.asarray(fractions[:, None])
        centers[xp.asarray(moved)] += sum_by_group(backend, pairs[2], len(moved), offsets)
        centers = centers[xp.asarray(np.flatnonzero(is_kept))]
        points = replace(points, values=centers)
        neighbors = new_indices.astype(np.int32)[neighbors.compress(is_kept, axis=1)]
        np.minimum.at(first_members, targets[sources], first_members[sources])
        first_members, total_cost = first_members[is_kept], total_cost + cost
    clusters.put(xp.asarray(first_members), centers, xp.asarray(weights))
    return np.sort(first_members).tolist(), total_cost


def _merge_all_pairs(
    backend: Backend, k: int, clusters: WeightedCentroids
) -> tuple[list[int], float]:
    """Merge in place, into each first member. Return the k ascending survivors, and the cost."""
    xp, active, total_cost = backend.xp, np.arange(len(clusters.weights)), 0.0
    if len(active) <= k:
        return active.tolist(), total_cost
    distances, weights = backend.download_arrays(
        _compute_center_distances(backend, clusters.centers), clusters.weights.copy()
    )
    while len(active) > k:
        partners, costs = _find_partners(backend.host, distances, weights)
        pairs, paired = [], set[int]()
        # Merge disjoint pairs in one round. Beyond this rank, the next round may find cheaper ones.
        for index in costs.argsort(kind="stable")[: len(active) - k].tolist():
            if paired.isdisjoint(pair := sorted((index, int(partners[index])))):
                paired.update(pair)
                pairs.append(pair)
                total_cost += costs[index]
        kept, removed = xp.asarray(active[pairs]).T
        first, second = clusters.take(kept), clusters.take(removed)
        # Interpolating from the center of a distant empty cluster would cancel.
        centers = xp.where(first.weights[:, None] > 0, first.centers, second.centers)
        clusters.put(kept, *WeightedCentroids(centers, first.weights).combine(second))
        survivors = _update_distances(distances, weights, *np.transpose(pairs))
        active, weights = active[survivors], weights[survivors]
        distances = distances[survivors][:, survivors]
    return active.tolist(), total_cost


def _update_distances(
    distances: np.ndarray, weights: np.ndarray, kept: np.ndarray, removed: np.ndarray
) -> np.ndarray:
    """Merge `removed` into `kept` in place (Lance and Williams, 1967). Return the survivors."""
    totals = weights[kept] + weights[removed]
    # The centers' fractions of the mean. Of two empty clusters, the second gives the center.
    first = (weights[kept] / np.where(totals > 0, totals, 1))[:, None]
    second = ((weights[removed] + (totals == 0)) / np.where(totals > 0, totals, 1))[:, None]
    variances = first * second * distances[kept, removed][:, None]
    for rows in distances, distances.T:
        rows[kept] = np.maximum(first * rows[kept] + second * rows[removed] - variances, 0)
    weights[kept] = totals
    return np.delete(np.arange(len(weights)), removed)


def merge_ward(backend: Backend, k: int, *parts: WeightedCentroids) -> MergeResult:
    """Concatenate `parts`, and merge the cheapest pairs until k clusters remain.

    This is the one split-and-merge routine: breathing k-means, reassignment and online K-Means
    differ only in the clusters that they add. Survivors among the first k keep their indices.
    """
    xp = backend.xp
    clusters = WeightedCentroids(*map(xp.concatenate, zip(*parts, strict=True)))
    merge = _merge_neighbors if len(clusters.weights) > MAX_ALL_PAIRS_CLUSTERS else _merge_all_pairs
    active, total_cost = merge(backend, k, clusters)
    survivors, added = set(active), (index for index in active if index >= k)
    indices = xp.asarray([index if index in survivors else next(added) for index in range(k)])
    return MergeResult(clusters.take(indices), indices, total_cost)


def merge_clusters(dataset: WeightedDataset, result: KMeansResult, k: int) -> Array:
    """Return the k centers that remain after Ward-merging the clusters of `result`."""
    clusters = WeightedCentroids.from_result(dataset, result)
    return merge_ward(dataset.backend, k, clusters).clusters.centers
