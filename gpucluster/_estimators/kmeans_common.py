"""Validation, fitted attributes and queries that `KMeans` and `MiniBatchKMeans` share."""

import warnings
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucluster._chunking.array_source import read_all_rows
from gpucluster._chunking.chunked_dataset import open_chunked_dataset
from gpucluster._chunking.map_chunks import map_chunks
from gpucluster._estimators.base import Estimator
from gpucluster._kmeans.chunked.dataset import ChunkedDataset
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.exemplars import find_exemplars
from gpucluster._kmeans.init.registry import INIT_METHODS, INITIALIZERS
from gpucluster._kmeans.model import DATASET_FACTORIES, CenterModel
from gpucluster._kmeans.pipeline import KMeansConfig
from gpucluster._memory.estimates import validate_center_memory
from gpucluster._memory.input_source import classify_input
from gpucluster._memory.planner import ExecutionMode, ExecutionPlan, execute_plan, plan_execution
from gpucluster._validation import parameters
from gpucluster._validation.arrays import to_host_array
from gpucluster._validation.device_context import (
    ZERO_WEIGHTS_MESSAGE,
    DeviceContext,
    enter_device_context,
)

ZERO_ROWS_MESSAGE = (
    "Every weighted row of X is zero, and has no direction for the cosine metric. "
    'Use metric="euclidean".'
)


def validate_common_parameters(estimator: Estimator) -> None:
    parameters.validate_integer("n_clusters", estimator.n_clusters)
    parameters.validate_integer("n_init", estimator.n_init, 1, "auto")
    parameters.validate_integer("max_iter", estimator.max_iter)
    parameters.validate_integer("verbose", estimator.verbose, 0, True, False)
    parameters.validate_number("tol", estimator.tol)
    parameters.validate_option("metric", estimator.metric, DATASET_FACTORIES)
    if estimator.init is None or np.isscalar(estimator.init):
        parameters.validate_option("init", estimator.init, INIT_METHODS, "an array, a callable")


def make_kmeans_config(estimator: Estimator, random_n_init: int) -> KMeansConfig:
    """`random_n_init` is the meaning of `n_init="auto"` for "random" or a callable `init`."""
    init, n_init = estimator.init, estimator.n_init
    if n_init == "auto":
        is_random = callable(init) or (isinstance(init, str) and init in INITIALIZERS)
        n_init = random_n_init if is_random else 1
    elif n_init != 1 and not (isinstance(init, str) or callable(init)):
        warnings.warn(
            "Explicit initial center position passed: performing only one init in "
            f"{type(estimator).__name__} instead of n_init={n_init}.",
            RuntimeWarning,
            stacklevel=2,
        )
    return KMeansConfig(
        n_clusters=int(estimator.n_clusters),
        init=init,
        n_init=int(n_init),
        max_iter=int(estimator.max_iter),
        tol=estimator.tol,
        verbose=bool(estimator.verbose),
    )


def load_training_dataset(
    estimator: Estimator, context: DeviceContext, X: Any, sample_weight: Any
) -> WeightedDataset:
    """Validate and upload the input of a fit, and record its features in `estimator`."""
    points = context.validate_points(X, estimator)
    weights = context.validate_weights(sample_weight, points)
    dataset = DATASET_FACTORIES[estimator.metric](points, weights)
    parameters.validate_sample_count(points.n_rows, "n_clusters", estimator.n_clusters)
    validate_center_memory(context.backend, estimator.n_clusters, points.n_features)
    if dataset.total_weight == 0:
        raise ValueError(ZERO_ROWS_MESSAGE)
    return dataset


def validate_chunked_dataset(dataset: ChunkedDataset, n_clusters: int, has_weights: bool) -> None:
    parameters.validate_sample_count(dataset.n_rows, "n_clusters", n_clusters)
    if dataset.total_weight == 0:
        raise ValueError(ZERO_WEIGHTS_MESSAGE if has_weights else ZERO_ROWS_MESSAGE)


def set_fitted_attributes(
    estimator: Estimator, context: DeviceContext, dataset: WeightedDataset, result: KMeansResult
) -> None:
    centers = result.centers.astype(dataset.points.result_dtype)
    estimator.cluster_centers_ = context.to_output(centers)
    estimator.labels_ = context.to_output(result.labels)
    estimator.inertia_ = dataset.to_public_inertia(result.inertia)
    estimator.n_iter_ = result.n_iter


def get_center_model(estimator: Estimator) -> CenterModel:
    if "cluster_centers_" not in vars(estimator):  # check_is_fitted is slow for a small query
        check_is_fitted(estimator, "cluster_centers_")
    parameters.validate_option("metric", estimator.metric, DATASET_FACTORIES)
    return CenterModel(estimator.cluster_centers_, estimator.metric)


def predict_labels(estimator: Estimator, X: Any, memory_limit: float | None = None) -> Any:
    model = get_center_model(estimator)
    return map_chunks(model.predict, classify_input(X), estimator, estimator.device, memory_limit)


def compute_distances(estimator: Estimator, X: Any, memory_limit: float | None = None) -> Any:
    model, source = get_center_model(estimator), classify_input(X)
    return map_chunks(
        model.transform, source, estimator, estimator.device, memory_limit, width=len(model.centers)
    )


def compute_inertia(
    estimator: Estimator, X: Any, sample_weight: Any, memory_limit: float | None = None
) -> float:
    model = get_center_model(estimator)

    def run_plan(plan: ExecutionPlan) -> float:
        if plan.mode is not ExecutionMode.IN_MEMORY:
            chunks = open_chunked_dataset(plan, estimator, sample_weight, model.metric, reset=False)
            with chunks as (_, chunked):
                return chunked.compute_public_inertia(to_host_array(model.centers))
        rows = read_all_rows(plan.source)
        with enter_device_context(plan.device, rows) as context:
            matrix = context.validate_matrix(rows, estimator, reset=False)
            dataset, centers = model.prepare_query(context, matrix, sample_weight)
            return dataset.to_public_inertia(KMeansResult.from_centers(dataset, centers).inertia)

    return execute_plan(plan_execution(classify_input(X), estimator.device, memory_limit), run_plan)


def select_exemplars(estimator: Estimator, X: Any, n: int) -> Any:
    parameters.validate_integer("n", n)
    model = get_center_model(estimator)
    with enter_device_context(estimator.device, X) as context:
        matrix = context.validate_matrix(X, estimator, reset=False)
        dataset, centers = model.prepare_query(context, matrix)
        parameters.validate_sample_count(dataset.points.n_rows, "n", n)
        return context.to_output(find_exemplars(dataset, centers, int(n)))
