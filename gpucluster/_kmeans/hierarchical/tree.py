"""A two-level tree of centers, and its multi-probe search."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpucluster._backends.base import Array, split_range
from gpucluster._backends.primitives.batch import to_offsets
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.model import CenterModel
from gpucluster._kmeans.spherical import SphericalDataset
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import DeviceContext

# A block of queries has this many (row, probe) pairs, or this many per leaf, whichever is more:
# each probe of a block also reads every leaf once.
MIN_BLOCK_PAIRS, BLOCK_PAIRS_PER_LEAF = 2**20, 8


class CenterTree(NamedTuple):
    """Parent i has the leaves `leaves[offsets[i]:offsets[i + 1]]`, and at least one."""

    parents: Array
    leaves: Array
    offsets: np.ndarray  # on the host


class TreeAssignment(NamedTuple):
    labels: Array
    inertia: float  # in the unit of `inertia_`


class SearchHints(NamedTuple):
    """Parts of the search that a fit has already computed for its rows."""

    probes: Array | None = None  # the result of `find_nearest_parents`
    first_labels: Array | None = None  # the nearest leaf of the nearest parent


def assign_to_leaves(
    dataset: WeightedDataset, tree: CenterTree, n_probes: int, hints: SearchHints | None = None
) -> TreeAssignment:
    """Label each row by the nearest leaf of its `n_probes` nearest parents.

    Both searches are exact, with ties to the lowest index. `tree` may be on the host.
    """
    xp, n_probes = dataset.xp, min(n_probes, len(tree.parents))
    parents, leaves = (xp.ascontiguousarray(xp.asarray(part), np.float64) for part in tree[:2])
    tree = CenterTree(parents, dataset.project_centers(leaves), tree.offsets)
    block_size = max(MIN_BLOCK_PAIRS, BLOCK_PAIRS_PER_LEAF * len(leaves)) // n_probes
    labels, inertia = xp.empty(dataset.points.n_rows, np.int32), 0.0
    for rows in split_range(len(labels), block_size):
        block = _take_block(dataset, rows)
        probes, first_labels = (
            None if hint is None else hint[rows] for hint in hints or SearchHints()
        )
        if probes is None:
            probes = find_nearest_parents(block, parents, n_probes)
        if probes.size < len(parents):
            labels[rows], distances = _search_subtree(block, tree, probes)
        else:
            labels[rows], distances = _search_probes(block, tree, probes, first_labels)
        inertia += block.apply_weights(distances).sum()
    return TreeAssignment(labels, dataset.to_public_inertia(float(inertia)))


def _take_block(dataset: WeightedDataset, rows: slice) -> WeightedDataset:
    if rows == slice(0, dataset.points.n_rows):
        return dataset
    return dataset.subset(rows, None if dataset.weights is None else dataset.weights[rows])


def find_nearest_parents(dataset: WeightedDataset, parents: Array, count: int) -> Array:
    """Return (n, count) int32 indices, nearest first."""
    if count == 1:
        return dataset.assign_labels(parents)[:, None]
    backend, points = dataset.backend, dataset.points
    if not isinstance(dataset, SphericalDataset):
        return search_brute_force(points, as_points(backend, parents), count).indices
    neighbors = search_brute_force(
        points, as_points(backend, dataset.scale_centers(parents)), count
    )
    return neighbors.indices * (dataset.norms > 0)[:, None]  # a zero row gets label 0


def select_segments(offsets: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated positions of the segments `indices`, and their new offsets."""
    sizes = np.diff(offsets)[indices]
    new_offsets = to_offsets(sizes)
    shifts = np.repeat(offsets[indices] - new_offsets[:-1], sizes)
    return np.arange(new_offsets[-1]) + shifts, new_offsets


def _search_subtree(
    dataset: WeightedDataset, tree: CenterTree, probes: Array
) -> tuple[Array, Array]:
    """Run `_search_probes` for a few rows, without reading the leaves of other parents."""
    xp = dataset.xp
    probed, inverse = np.unique(dataset.backend.to_host(probes), return_inverse=True)
    positions, offsets = select_segments(tree.offsets, probed)
    positions = xp.asarray(positions)
    subtree = CenterTree(tree.parents[xp.asarray(probed)], tree.leaves[positions], offsets)
    labels, distances = _search_probes(dataset, subtree, xp.asarray(inverse, np.int32), None)
    return positions[labels], distances


def _search_probes(
    dataset: WeightedDataset, tree: CenterTree, probes: Array, first_labels: Array | None
) -> tuple[Array, Array]:
    """Return the labels and their distances. Each column of `probes` is one batched assignment."""
    xp = dataset.xp

    def find_leaves(rank: int) -> Array:
        batch = ProblemBatch.from_groups(dataset, probes[:, rank].copy(), len(tree.parents))
        return batch.assign_labels(tree.leaves, tree.offsets)

    best_labels = find_leaves(0) if first_labels is None else first_labels
    best = dataset.compute_distances(tree.leaves, best_labels)
    for labels in map(find_leaves, range(1, probes.shape[1])):
        distances = dataset.compute_distances(tree.leaves, labels)
        is_nearer = (distances < best) | ((distances == best) & (labels < best_labels))
        best_labels, best = xp.where(is_nearer, labels, best_labels), xp.minimum(distances, best)
    return best_labels, best


def validate_parent_indices(indices: np.ndarray, n_leaves: int, n_parents: int) -> None:
    if indices.shape == (n_leaves,) and (indices[0], indices[-1]) == (0, n_parents - 1):
        steps = np.diff(indices)
        if ((steps == 0) | (steps == 1)).all():
            return
    raise ValueError(
        f"parent_indices_ must have one entry for each of the {n_leaves} centers, and ascend from "
        f"0 to {n_parents - 1} without gaps"
    )


@dataclass(frozen=True)
class TreeModel:
    """A fitted tree, on any device. Each `matrix` is a result of `context.validate_matrix`."""

    leaves: CenterModel
    parent_centers: Any
    parent_indices: np.ndarray
    n_probes: int

    def __reduce__(self) -> tuple[Any, ...]:
        parents = to_host_array(self.parent_centers)
        return TreeModel, (self.leaves, parents, self.parent_indices, self.n_probes)

    def __post_init__(self) -> None:
        # Kernels do not check shapes, and a user or a file may have replaced an attribute.
        validate_parent_indices(
            self.parent_indices, len(self.leaves.centers), len(self.parent_centers)
        )
        shape, parent_shape = self.leaves.centers.shape, self.parent_centers.shape
        if shape[1:] != parent_shape[1:]:
            raise ValueError(
                f"cluster_centers_ has shape {shape}, but parent_centers_ has shape {parent_shape}."
            )

    def download_tree(self) -> CenterTree:
        parents, leaves = map(to_host_array, (self.parent_centers, self.leaves.centers))
        return CenterTree(parents, leaves, to_offsets(np.bincount(self.parent_indices)))

    def query_rows(
        self, context: DeviceContext, matrix: Any, sample_weight: Any = None
    ) -> TreeAssignment:
        dataset, leaves = self.leaves.prepare_query(context, matrix, sample_weight)
        parents = context.validate_array(self.parent_centers, "parent_centers_")
        tree = CenterTree(parents, leaves, to_offsets(np.bincount(self.parent_indices)))
        return assign_to_leaves(dataset, tree, self.n_probes)

    def predict(self, context: DeviceContext, matrix: Any) -> Array:
        return self.query_rows(context, matrix).labels
