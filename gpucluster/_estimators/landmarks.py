"""Spectral fits of a sample, for input whose full graph or kernel exceeds the memory budget."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpucluster._backends.base import Array
from gpucluster._chunking.array_source import get_header
from gpucluster._chunking.chunked_dataset import open_chunked_dataset
from gpucluster._chunking.map_chunks import map_chunks
from gpucluster._estimators.base import Estimator
from gpucluster._kmeans.init.coreset import sample_coreset
from gpucluster._kmeans.init.kmeans_plusplus import seed_kmeans_plusplus
from gpucluster._kmeans.model import DATASET_FACTORIES
from gpucluster._kmeans.sampling import RowSource, get_shape, load_all_rows, sample_by_weight
from gpucluster._memory.estimates import GraphSize
from gpucluster._memory.planner import (
    LANDMARK_READ_FRACTION,
    ExecutionPlan,
    choose_kernel_landmark_count,
    choose_landmark_count,
)
from gpucluster._spectral.graph.kernels import is_rbf_local
from gpucluster._spectral.local_moves.networks import NetworkModel
from gpucluster._spectral.model import QUERY_WORKSPACE_ROW_BYTES, SpectralModel
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike, validate_features
from gpucluster._validation.device_context import DeviceContext, enter_device_context

# Sensitivities are relative to this many k-means++ centers of a uniform sample.
CENTER_COUNT, SEEDING_SAMPLE_SIZE = 32, 2048
# Rows below this multiple of the mean sensitivity are sampled uniformly, so that the density
# valleys between large clusters remain. The others get at most its inverse of the sample.
MIN_SENSITIVITY_RATIO = 8


class TrainingRows(NamedTuple):
    """The rows that an in-memory fit gets."""

    values: MatrixLike
    weights: np.ndarray | None = None  # for landmarks: the input rows that each represents
    truncates_kernel: bool = False  # whether "rbf" is evaluated only between nearest neighbors


def _draw_landmarks(
    context: DeviceContext, source: RowSource, count: int, rng: np.random.Generator
) -> TrainingRows:
    """Draw about `count` distinct rows by sensitivity, which keeps small distant clusters."""
    if count >= (n_rows := get_shape(source)[0]):
        return TrainingRows(context.to_output(load_all_rows(source).points.values))
    seeding_sample = sample_by_weight(source, min(SEEDING_SAMPLE_SIZE, count), rng)
    centers = seed_kmeans_plusplus(seeding_sample, min(CENTER_COUNT, count), rng)
    sample = sample_coreset(source, centers, count, rng, MIN_SENSITIVITY_RATIO)
    weights = context.backend.to_host(sample.weights)
    weights = np.maximum(weights * (n_rows / weights.sum()), 1)
    return TrainingRows(context.to_output(sample.points.values), weights)


def fit_with_landmarks(
    estimator: Estimator,
    plan: ExecutionPlan,
    graph_size: GraphSize,
    fit_rows: Callable[[TrainingRows], None],
    get_model: Callable[[], SpectralModel | NetworkModel],
) -> Array:
    """Fit a neighbor graph of landmarks, and return the labels of all rows, chunk by chunk."""
    rng, metric = parameters.make_rng(estimator.random_state), estimator.metric
    parameters.validate_option("metric", metric, ("euclidean", "cosine"))
    read_plan = replace(plan, budget=plan.budget and LANDMARK_READ_FRACTION * plan.budget)
    with open_chunked_dataset(read_plan, estimator, None, metric, CENTER_COUNT) as opened:
        context, dataset = opened
        count = choose_landmark_count(plan, graph_size, dataset.row_bytes)
        landmarks, chunk_sizes = _draw_landmarks(context, dataset, count, rng), dataset.sizes
    del opened, dataset  # frees its buffers for the graph
    fit_rows(landmarks)
    validate_features(estimator, get_header(plan.source.data), reset=True)  # restores the names
    return map_chunks(
        get_model().predict, plan.source, estimator, plan.device, plan.memory_limit,
        workspace_row_bytes=QUERY_WORKSPACE_ROW_BYTES, max_budget=plan.budget,
        block_sizes=chunk_sizes,
    )  # fmt: skip


def fit_kernel(
    estimator: Estimator,
    X: Any,
    n_vectors: int,
    memory_limit: float | None,
    fit_rows: Callable[[TrainingRows], None],
    extend_to_all_rows: Callable[[], None],
) -> None:
    """Fit the dense kernel of `X` if it fits in memory, and otherwise use Nyström's method.

    Landmarks cannot represent an RBF kernel that is narrower than their spacing. Most entries of
    such a kernel are negligible, so all rows are then fitted with a truncated one.
    """
    rows = TrainingRows(X)
    with estimator._rollback_on_error():
        with enter_device_context(estimator.device, X) as context:
            matrix = context.validate_matrix(X, estimator)
            estimator._is_networkx, estimator._input_shape = False, tuple(matrix.shape)
            affinity, n_rows = estimator._make_affinity_config(), matrix.shape[0]
            count = choose_kernel_landmark_count(context.backend, n_rows, n_vectors, memory_limit)
            if count < n_rows:
                dataset = DATASET_FACTORIES[affinity.metric](context.make_points(matrix), None)
                rng = parameters.make_rng(estimator.random_state)
                rows = _draw_landmarks(context, dataset, count, rng)
                points = affinity.make_points(context, context.to_device(rows.values))
                if affinity.kind == "rbf" and is_rbf_local(points, affinity.gamma):
                    rows = TrainingRows(X, truncates_kernel=True)
        feature_names = vars(estimator).get("feature_names_in_")
        fit_rows(rows)
        if rows.weights is not None:
            if feature_names is not None:
                estimator.feature_names_in_ = feature_names
            extend_to_all_rows()
