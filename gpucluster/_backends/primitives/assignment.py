"""The assignment step of Lloyd's algorithm."""

from typing import NamedTuple, Protocol, runtime_checkable

from gpucluster._backends.base import Array
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.dispatch import primitive
from gpucluster._backends.primitives.distances import GemmDistances, compute_pair_distances

# The estimated iterations of one Lloyd run, over which a kernel's start-up cost is amortized.
TYPICAL_ITERATIONS = 10


class Assigner(Protocol):
    def __call__(self, centers: Array, /) -> Array:
        """Return int32 labels, which stay valid until the next call.

        A row's label is the float64 center at the minimum exact distance (see `distances`), with
        ties to the lowest index. Later centers must not exceed twice the magnitude of the data
        and the first centers. The caller must not modify `centers` afterward.
        """


class ClusterSumsState(NamedTuple):
    """The arguments of `update_cluster_sums` that persist across iterations."""

    weights: Array | None
    split_constants: Array
    previous_labels: Array
    sums: Array


class FusedIterationResult(NamedTuple):
    """The last iteration of a fused run: its input centers, and `compute_cluster_means`' result."""

    centers: Array
    means: Array
    statistics: Array
    moved_count: int
    iteration_count: int
    shift: float  # the sum of the squared shifts
    min_weight: float


@runtime_checkable
class SupportsFusedIterations(Protocol):
    """An assigner that can also run several Lloyd iterations in one call."""

    def run_fused_iterations(
        self, state: ClusterSumsState, centers: Array, tolerance: float, max_iterations: int, /
    ) -> FusedIterationResult:
        """Iterate until no row moves, a cluster is empty, or the squared shift <= `tolerance`."""


@runtime_checkable
class SupportsSphericalIterations(Protocol):
    """An assigner whose fused iterations can keep the centers on the unit sphere."""

    def run_spherical_iterations(
        self, scaled_centers: Array, radius: float, state: ClusterSumsState, centers: Array,
        tolerance: float, max_iterations: int, /,
    ) -> FusedIterationResult:  # fmt: skip
        """Rows are assigned to `scaled_centers`, of norm `radius`, which are updated in place."""


@primitive(
    work=lambda points, k, repeated: (
        (points.size + points.n_rows * k) * (TYPICAL_ITERATIONS if repeated else 1)
    )
)
def make_assigner(points: Points, k: int, repeated: bool) -> Assigner:
    """Prepare to label `points` by k centers. If `repeated`, kernels keep distance bounds."""
    xp = points.backend.xp

    def assign(centers: Array) -> Array:
        gemm = GemmDistances(points, centers)
        labels = xp.empty(points.n_rows, xp.int32)

        def assign_tile(tile: slice) -> None:
            distances, norms = gemm.compute_matrix(tile)
            nearest = distances.argmin(axis=1)
            minimums = distances[xp.arange(len(distances)), nearest]
            candidates = distances <= gemm.compute_thresholds(minimums, norms)[:, None]
            if int(xp.count_nonzero(candidates)) > len(distances):
                near_ties = xp.flatnonzero(candidates.sum(axis=1) > 1)
                rows, columns = xp.nonzero(candidates[near_ties])
                exact = xp.full((len(near_ties), k), xp.inf)
                exact[rows, columns] = compute_pair_distances(
                    points, near_ties[rows] + tile.start, centers, columns
                )
                nearest[near_ties] = exact.argmin(axis=1)
            labels[tile] = nearest

        points.backend.map_tiles(assign_tile, points.n_rows, max(points.row_size, k))
        return labels

    return assign


def find_nearest_centers(points: Points, centers: Array) -> Array:
    """Label each row by its nearest float64 center."""
    return make_assigner(points, len(centers), False)(centers)
