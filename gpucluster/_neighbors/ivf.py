"""An inverted file index over K-Means cells (Jégou, Douze and Schmid 2011), without quantization.

In place of a fixed number of probes, a query scans its own cell, and then every cell with
d(query, center) < d(query, own center) + probe_factor * d(query, k-th neighbor so far), where d is
the squared distance. `probe_factor` is calibrated to a target recall on a sample.
"""

import math
from dataclasses import replace

import numpy as np

from gpucluster._backends.base import Array, Backend, split_range
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.assignment import find_nearest_centers
from gpucluster._backends.primitives.distances import (
    GemmDistances,
    compute_distance_matrix,
    fits_float32,
)
from gpucluster._backends.primitives.ivf import IVFScanner, make_ivf_scanner
from gpucluster._backends.primitives.neighbors import (
    Neighbors,
    allocate_neighbors,
    search_brute_force,
)
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.random_rows import sample_random_centers
from gpucluster._kmeans.lloyd import run_lloyd
from gpucluster._kmeans.sampling import sample_by_weight
from gpucluster._linalg.indexing import draw_sorted_indices, invert_permutation

# More cells mean fewer rows to scan, but every query is compared with every center.
CELLS_PER_SQRT_ROWS = 2
# A cell averages at least this many times k rows, so that nearly every one yields k neighbors.
MIN_ROWS_PER_NEIGHBOR = 6
TRAINING_ROWS_PER_CELL, TRAINING_ITERATIONS = 32, 5
# Nearby cells are stored together, which improves the cache locality of scans and of the graph.
CELLS_PER_GROUP = 24
# The documented recall is 0.9; the margin covers the calibration's sampling error.
TARGET_RECALL, MIN_CALIBRATION_ROWS, MIN_CALIBRATION_NEIGHBORS = 0.945, 512, 2048
# The minimum mean number of cells per query. On a low-dimensional manifold, the few neighbors that
# the target recall would miss are exactly those that connect the cells.
MIN_PROBES = 4
# Finite, so that its product with a zero radius is zero.
MAX_PROBE_FACTOR = 1e9
# If queries would scan a larger fraction of the rows, the search is exact instead.
MAX_SCANNED_FRACTION = 0.6
# The error of float32 distances, relative to a row's squared norm. Centers are ranked in float64 if
# it exceeds the squared neighbor radius for over this fraction of the rows, as in distant groups.
FLOAT32_ERROR, MAX_IMPRECISE_FRACTION = 1e-5, 0.01
# A batch has at least this many (query, cell) pairs, so that many queries share each cell scan.
MIN_BATCH_PAIRS = 2**21


def restore_query_order(backend: Backend, neighbors: Neighbors, order: Array) -> Neighbors:
    """Convert the neighbors of `queries[order]` to those of `queries`."""
    inverse = invert_permutation(backend, order)
    return Neighbors(*(part.take(inverse, axis=0) for part in neighbors))


def _run_short_kmeans(dataset: WeightedDataset, k: int, rng: np.random.Generator) -> KMeansResult:
    return run_lloyd(dataset, sample_random_centers(dataset, k, rng), TRAINING_ITERATIONS, 0)


def _train_centers(points: Points, count: int, rng: np.random.Generator) -> Array:
    """Return the cells' centers, ordered so that consecutive cells have neighbors in common."""
    backend, sample_size = points.backend, min(TRAINING_ROWS_PER_CELL * count, points.n_rows)
    sample = sample_by_weight(WeightedDataset(points), sample_size, rng)
    centers = _run_short_kmeans(sample, count, rng).centers
    if (group_count := count // CELLS_PER_GROUP) < 2:
        return centers
    groups = _run_short_kmeans(
        WeightedDataset(as_points(backend, centers)), group_count, rng
    ).labels
    return centers[backend.xp.argsort(groups, kind="stable")]


class IVFIndex:
    """An approximate `NeighborIndex` of dense rows."""

    def __init__(self, points: Points, k: int, rng: np.random.Generator) -> None:
        self._backend, self._k, n = points.backend, k, points.n_rows
        max_cells = n // (MIN_ROWS_PER_NEIGHBOR * k)
        cell_count = max(min(int(CELLS_PER_SQRT_ROWS * math.sqrt(n)), max_cells), 1)
        self._centers = _train_centers(points, cell_count, rng)
        self._order, self._rows, self._cells = self._sort_by_cell(points)
        self._offsets = self._find_offsets(self._cells)
        self._probe_factor, self._needs_float64 = self._calibrate_probing(rng)

    def query_self(self) -> tuple[Array, Neighbors]:
        return self._order, self._query_sorted(self._rows, self._cells)

    def query(self, queries: Points) -> Neighbors:
        order, queries, cells = self._sort_by_cell(queries)
        neighbors = restore_query_order(self._backend, self._query_sorted(queries, cells), order)
        return Neighbors(neighbors.distances, self._order.astype(np.int32)[neighbors.indices])

    def _sort_by_cell(self, points: Points) -> tuple[Array, Points, Array]:
        cells = find_nearest_centers(points, self._centers)
        order = self._backend.xp.argsort(cells, kind="stable")
        return order, points.subset(order), cells[order]

    def _find_offsets(self, sorted_keys: Array, keys_per_cell: int = 1) -> Array:
        xp = self._backend.xp
        return xp.searchsorted(sorted_keys, xp.arange(len(self._centers) + 1) * keys_per_cell)

    def _scan_own_cells(
        self, scan: IVFScanner, batch: slice, cells: Array, result: Neighbors
    ) -> None:
        scan(batch, self._backend.xp.arange(len(cells)), self._find_offsets(cells), result)

    def _compute_float64_distances(self, queries: Points) -> Array:
        queries = replace(queries, values=queries.values.astype(np.float64))
        return compute_distance_matrix(queries, self._centers)

    def _calibrate_probing(self, rng: np.random.Generator) -> tuple[float | None, bool]:
        """Return the probe factor (None for brute force), and whether centers need float64."""
        backend, xp, rows = self._backend, self._backend.xp, self._rows
        n = min(max(MIN_CALIBRATION_ROWS, MIN_CALIBRATION_NEIGHBORS // self._k), rows.n_rows)
        k = min(self._k + 1, rows.n_rows)
        sample = draw_sorted_indices(rows, n, rng)
        queries, cells = rows.subset(sample), self._cells[sample]
        result = allocate_neighbors(backend, n, k)
        scan = make_ivf_scanner(queries, rows, self._offsets)
        self._scan_own_cells(scan, slice(0, n), cells, result)
        distances, radii = self._compute_float64_distances(queries), result.distances[:, -1:]
        gaps = distances - distances[xp.arange(n), cells][:, None]
        # The smallest probe factor at which each query scans each cell.
        factors = xp.where(radii > 0, gaps / xp.where(radii > 0, radii, 1.0), MAX_PROBE_FACTOR)
        factors[xp.arange(n), cells] = 0
        # A row's first neighbor is itself, which does not count toward recall.
        true_cells = self._cells[search_brute_force(queries, rows, k).indices[:, min(1, k - 1) :]]
        required = xp.sort(xp.take_along_axis(factors, true_cells.astype(np.int64), axis=1).ravel())
        recall_factor = float(required[int(TARGET_RECALL * len(required))])
        min_factor = float(xp.sort(factors.ravel())[min(MIN_PROBES * n, factors.size - 1)])
        factor = max(recall_factor, min_factor, 1 / MAX_PROBE_FACTOR)
        cell_sizes = self._offsets[1:] - self._offsets[:-1]
        scanned_fraction = float(((gaps < factor * radii) * cell_sizes).sum()) / (n * rows.n_rows)
        squared_norms = backend.compute_squared_norms(queries.take(slice(0, n)) - rows.origin)
        is_imprecise = (FLOAT32_ERROR * squared_norms > radii[:, 0]) & (radii[:, 0] > 0)
        needs_float64 = float(is_imprecise.mean()) > MAX_IMPRECISE_FRACTION
        return factor if scanned_fraction <= MAX_SCANNED_FRACTION else None, needs_float64

    def _query_sorted(self, queries: Points, query_cells: Array) -> Neighbors:
        """Search for queries that are sorted by cell. Indices refer to the sorted rows."""
        backend, xp, factor = self._backend, self._backend.xp, self._probe_factor
        if factor is None:
            return search_brute_force(queries, self._rows, self._k)
        result = allocate_neighbors(backend, queries.n_rows, self._k)
        scan = make_ivf_scanner(queries, self._rows, self._offsets)
        is_in_range, cell_count = fits_float32(queries, self._rows.magnitude), len(self._centers)
        dtype = queries.result_dtype if is_in_range else np.dtype(np.float64)
        center_distances = GemmDistances(queries, self._centers, dtype)

        def query_batch(batch: slice) -> None:
            cells, size = query_cells[batch], batch.stop - batch.start
            self._scan_own_cells(scan, batch, cells, result)
            is_probed = xp.empty((size, cell_count), bool)
            for tile in split_range(size, 2 * backend.get_tile_elements() // cell_count):
                rows = slice(batch.start + tile.start, batch.start + tile.stop)
                if self._needs_float64:
                    distances = self._compute_float64_distances(queries.subset(rows))
                else:
                    distances = center_distances.compute_matrix(rows)[0]
                own_cell = xp.arange(len(distances)), cells[tile]
                limits = distances[own_cell] + factor * result.distances[rows, -1]
                limits = xp.minimum(limits, float(np.finfo(distances.dtype).max))
                xp.less(distances, limits.astype(distances.dtype)[:, None], out=is_probed[tile])
                is_probed[tile][own_cell] = False
            query_indices, probed_cells = xp.divmod(xp.flatnonzero(is_probed), cell_count)
            keys = xp.sort(probed_cells * size + query_indices)
            scan(batch, keys % size, self._find_offsets(keys, size), result)

        batch_pairs = max(MIN_BATCH_PAIRS, 4 * backend.get_tile_elements())
        backend.map(query_batch, split_range(queries.n_rows, batch_pairs // cell_count))
        return result
