"""K-Means for many independent problems in one call."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.batch import sum_segments
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._kmeans.batch.pipeline import fit_problem_batch
from gpucluster._kmeans.batch.problems import ProblemBatch
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.lloyd import DEFAULT_MAX_ITER, DEFAULT_TOL
from gpucluster._kmeans.model import DATASET_FACTORIES, Metric
from gpucluster._kmeans.spherical import SphericalDataset, compute_row_norms, normalize_points
from gpucluster._memory.estimates import validate_center_memory
from gpucluster._validation import batches, parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import enter_device_context

# With max_iter="auto", a seeded problem iterates until it has compared this many pairs of a row and
# a center. At the minimum count, its inertia is already under that of 25 plain iterations.
AUTO_PAIR_COUNT, MIN_AUTO_ITERATIONS = 2**22, 10

type BatchLike = MatrixLike | Sequence[MatrixLike]


@dataclass(frozen=True)
class KMeansBatch:
    """The result of ``fit_kmeans_batch``, on the device of its input.

    Attributes
    ----------
    cluster_centers : array of shape (n_problems, n_clusters, n_features)
    labels : array of shape (n_problems, n_samples), or a list of arrays if X was a list
        The nearest center of each row, from 0 to ``n_clusters - 1``.
    inertia : array of shape (n_problems,)
    n_iter : array of shape (n_problems,)
    """

    cluster_centers: Array
    labels: Any
    inertia: Array
    n_iter: Array


def _make_dataset(points: Points, weights: Array | None, metric: Metric) -> WeightedDataset:
    if metric == "euclidean":
        return WeightedDataset(points, weights)
    # `make_spherical_dataset` saves this copy by a radius, which would depend on every problem.
    norms = compute_row_norms(points)
    unit_norms = (norms > 0).astype(np.float64)
    weights = unit_norms if weights is None else weights * unit_norms
    has_zero_rows = not bool(unit_norms.all())
    points = normalize_points(points, norms)
    return SphericalDataset(
        points, weights, norms=unit_norms, radius=1.0, has_zero_rows=has_zero_rows
    )


def fit_kmeans_batch(
    X: BatchLike,
    n_clusters: int,
    *,
    init: BatchLike | str = "k-means++",
    sample_weight: BatchLike | None = None,
    metric: Metric = "euclidean",
    max_iter: int | Literal["auto"] = "auto",
    tol: float = DEFAULT_TOL,
    random_state: parameters.RandomStateLike = None,
    device: DeviceLike = "auto",
) -> KMeansBatch:
    """Fit K-Means to each of many independent problems, in the same kernel calls.

    Each problem stops by itself, and its result does not depend on the others or on its index.

    Parameters
    ----------
    X : array of shape (n_problems, n_samples, n_features), or a list of 2D arrays
        The arrays of a list may differ in their number of rows. They must be dense.
    n_clusters : int
        For each problem.
    init : "k-means++" or array of shape (n_problems, n_clusters, n_features)
        An array, such as an earlier ``cluster_centers``, is a warm start. One of shape
        (n_clusters, n_features) starts every problem. With "k-means++", Euclidean problems of one
        feature get their exact optimum, and ``n_iter`` is 0.
    sample_weight : array of shape (n_problems, n_samples), or a list of 1D arrays, default=None
    max_iter : int or "auto", default="auto"
        "auto" is 300 for a warm start, which runs plain Lloyd iterations. After "k-means++" the
        iterations use momentum, and "auto" is 2**22 / (n_samples * n_clusters), from 10 to 300.
    metric : {"euclidean", "cosine"}, default="euclidean"
    tol : float, default=1e-4
    random_state : int, RandomState or Generator, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
        ``metric``, ``tol``, ``random_state`` and ``device`` are as in ``KMeans``.

    Returns
    -------
    KMeansBatch
        With ``cluster_centers``, ``labels``, ``inertia`` and ``n_iter``.

    Examples
    --------
    >>> result = fit_kmeans_batch([[[0], [2], [9]], [[1], [5], [6], [7]]], 2)
    >>> result.cluster_centers[:, :, 0].tolist(), result.inertia.tolist()
    ([[1.0, 9.0], [1.0, 6.0]], [2.0, 2.0])
    """
    parameters.validate_integer("n_clusters", n_clusters)
    parameters.validate_integer("max_iter", max_iter, 1, "auto")
    parameters.validate_number("tol", tol)
    parameters.validate_option("metric", metric, DATASET_FACTORIES)
    if is_seeded := init is None or callable(init) or np.isscalar(init):
        parameters.validate_option("init", init, ["k-means++"], "an array")
    rng, k, is_list = parameters.make_rng(random_state), int(n_clusters), batches.is_list(X)

    with enter_device_context(device, batches.get_first_array(X)) as context:
        backend, xp = context.backend, context.backend.xp
        points, offsets = batches.validate_batch_points(context, X, k)
        weights = batches.validate_batch_weights(context, sample_weight, points, offsets)
        batch = ProblemBatch(_make_dataset(points, weights, metric), offsets)
        batches.validate_total_weights(backend, batch.dataset.weights, offsets)
        shape = len(batch.sizes), k, points.n_features
        validate_center_memory(backend, shape[0] * k, points.n_features)
        centers = (
            None if is_seeded else batches.validate_batch_centers(context, init, shape, points)
        )
        counts, dtype = np.full(shape[0], k), points.result_dtype
        max_iters = np.full(shape[0], DEFAULT_MAX_ITER if max_iter == "auto" else max_iter)
        if is_seeded and max_iter == "auto":
            max_iters = np.clip(
                AUTO_PAIR_COUNT // (batch.sizes * k), MIN_AUTO_ITERATIONS, max_iters
            )
        result = fit_problem_batch(batch, counts, max_iters, tol, rng, centers, dtype, is_seeded)

        inertia = result.inertia
        if metric == "cosine":  # 1 - cos, where zero rows count too
            costs = WeightedDataset(points, weights).apply_weights(result.distances / 2)
            inertia = sum_segments(backend, costs, offsets)
        centers = result.centers.astype(dtype).reshape(shape)
        labels = context.to_output(result.labels - k * batch.row_problems)
        return KMeansBatch(
            context.to_output(centers),
            batches.split_segments(labels, offsets) if is_list else labels.reshape(shape[0], -1),
            context.to_output(inertia),
            context.to_output(xp.asarray(result.n_iter)),
        )
