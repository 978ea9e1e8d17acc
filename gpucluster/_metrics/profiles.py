"""Each cluster's column means, and their distance from the overall means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend, split_range
from gpucluster._backends.primitives.graphs import expand_row_indices

# Each task accumulates its own sums. Their number is fixed, so that threads change no bit.
TASK_COUNT = 8
# A column is constant if its standard deviation is under this fraction of its mean.
CONSTANT_RTOL = 1e-12


@dataclass(frozen=True)
class ClusterProfiles:
    """Host arrays. An empty cluster has means of zero."""

    sizes: np.ndarray  # (k,)
    means: np.ndarray  # (k, d)

    @cached_property
    def shares(self) -> np.ndarray:
        return self.sizes / max(self.sizes.sum(), 1)

    @cached_property
    def overall_means(self) -> np.ndarray:
        return self.shares @ self.means

    def standardize(self, deviations: np.ndarray) -> np.ndarray:
        """Return the (k, d) differences from the overall means, in standard deviations."""
        is_varying = deviations > CONSTANT_RTOL * abs(self.overall_means)
        scores = (self.means - self.overall_means) / np.where(is_varying, deviations, np.inf)
        scores[self.sizes == 0] = 0
        return scores

    def compute_explained_fractions(self, deviations: np.ndarray) -> np.ndarray:
        """Return the fraction of each column's variance that lies between the clusters."""
        return self.shares @ self.standardize(deviations) ** 2


def select_largest(values: np.ndarray, count: int | None) -> np.ndarray:
    """Return the indices of the `count` largest values, or of all, in ascending order."""
    return np.sort(np.argsort(-values, kind="stable")[:count])


def _sum_tiles(backend: Backend, sum_tile: Callable[[slice], Array], n: int, tile_rows: int) -> Any:
    tiles = split_range(n, tile_rows)
    tasks = split_range(len(tiles), -(-len(tiles) // TASK_COUNT))
    return sum(backend.map(lambda task: sum(map(sum_tile, tiles[task])), tasks))


def compute_profiles(backend: Backend, X: Any, labels: Array, k: int) -> ClusterProfiles:
    """`X` is dense or CSR. Dense rows are read in tiles, so that they may be a memory map."""
    xp, (n, d), tile_elements = backend.xp, X.shape, backend.get_tile_elements()
    if n == 0:
        return ClusterProfiles(np.zeros(k, np.int64), np.zeros((k, d)))

    def sum_tile(tile: slice) -> Array:
        count = tile.stop - tile.start
        parts = xp.ones(count), labels[tile].astype(np.int32), xp.arange(count + 1, dtype=np.int32)
        membership = backend.sparse.csr_matrix(parts, shape=(count, k))
        return membership.T @ xp.asarray(X[tile], np.float64)

    if backend.sparse.issparse(X):
        cells = labels.astype(np.int64)[expand_row_indices(backend, X)] * d + X.indices
        sums = _sum_by_index(backend, cells, X.data, k * d).reshape(k, d)
    else:
        sums = _sum_tiles(backend, sum_tile, n, max(2 * tile_elements // d, k))
    sizes = _sum_tiles(backend, lambda t: xp.bincount(labels[t], minlength=k), n, tile_elements)
    sizes = backend.to_host(sizes)
    return ClusterProfiles(sizes, backend.to_host(sums) / np.maximum(sizes, 1)[:, None])


def compute_deviations(backend: Backend, X: Any, means: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation about its entry of `means`, on the host."""
    xp, (n, d), device_means = backend.xp, X.shape, backend.xp.asarray(means)
    if n == 0:
        return np.zeros(d)
    if backend.sparse.issparse(X):
        squares = _sum_by_index(backend, X.indices, (X.data - device_means[X.indices]) ** 2, d)
        squares += (n - _sum_by_index(backend, X.indices, xp.ones(X.nnz), d)) * device_means**2
    else:

        def sum_tile(tile: slice) -> Array:
            return backend.compute_squared_norms((X[tile] - device_means).T)

        squares = _sum_tiles(backend, sum_tile, n, backend.get_tile_elements() // d)
    return np.sqrt(backend.to_host(squares) / n)


def _sum_by_index(backend: Backend, indices: Array, values: Array, length: int) -> Array:
    if not len(indices):  # CuPy's bincount rejects an empty array
        return backend.xp.zeros(length)
    return backend.xp.bincount(indices, weights=values.astype(np.float64), minlength=length)


def format_share(share: float) -> str:
    """Return a percentage that is 0% or 100% only if it is exactly so."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"
