"""Validation, fitted attributes and queries that the two spectral estimators share."""

from collections.abc import Callable
from typing import Any, Literal, get_args
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.utils.validation import check_is_fitted

from gpucluster._backends.base import Array, Sparse
from gpucluster._chunking.map_chunks import RowFunction, map_chunks
from gpucluster._eigensolver.laplacian import LAPLACIAN_KINDS
from gpucluster._estimators.base import Estimator, LazyValue
from gpucluster._memory.estimates import validate_eigenvector_memory
from gpucluster._memory.input_source import classify_input
from gpucluster._spectral.embedding import EigensolverConfig
from gpucluster._spectral.graph.affinities import AffinityConfig, AffinityGraph, AffinityLike
from gpucluster._spectral.graph.validation import convert_networkx_graph
from gpucluster._spectral.model import QUERY_WORKSPACE_ROW_BYTES, SearchCache, SpectralModel
from gpucluster._spectral.pipeline import SpectralResult
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import DeviceContext

type EigenSolver = Literal["eigsh", "arpack", "lobpcg", "amg"]

# Outside the estimators, because predict must not change them, and they are pickled and copied.
_SEARCH_CACHES: WeakKeyDictionary[Estimator, SearchCache] = WeakKeyDictionary()


def validate_common_parameters(estimator: Estimator) -> None:
    parameters.validate_integer("n_neighbors", estimator.n_neighbors, 1, None)
    parameters.validate_integer("n_jobs", estimator.n_jobs, None, None)
    parameters.validate_number("gamma", estimator.gamma, 0, None)
    parameters.validate_number("eigen_tol", estimator.eigen_tol, 0, "auto")
    parameters.validate_number("regularization", estimator.regularization, 0, "auto")
    parameters.validate_option("exact_neighbors", estimator.exact_neighbors, (True, False))
    parameters.validate_option("laplacian", estimator.laplacian, LAPLACIAN_KINDS)
    solvers = (*get_args(EigenSolver.__value__), None)
    parameters.validate_option("eigen_solver", estimator.eigen_solver, solvers)


def resolve_affinity(estimator: Estimator, is_networkx: bool) -> AffinityLike:
    affinity: AffinityLike = estimator.affinity
    if is_networkx:
        parameters.validate_option("affinity", affinity, ("auto", "precomputed"))
        return "precomputed"
    return "rbf" if affinity == "auto" and estimator.gamma is not None else affinity


def make_eigensolver_config(estimator: Estimator, default_tol: float) -> EigensolverConfig:
    return EigensolverConfig(
        kind=estimator.laplacian,
        tol=default_tol if estimator.eigen_tol == "auto" else float(estimator.eigen_tol),
        multilevel=estimator.eigen_solver not in ("eigsh", "arpack"),
        regularization=estimator.regularization,
    )


def load_training_matrix(
    estimator: Estimator, context: DeviceContext, X: MatrixLike, vector_counts: dict[str, int]
) -> Array | Sparse:
    """Validate and upload `X`, and record its shape. `vector_counts` may not exceed its rows."""
    _SEARCH_CACHES.pop(estimator, None)
    adjacency = convert_networkx_graph(X)
    matrix = context.validate_matrix(adjacency, estimator)
    for name, count in vector_counts.items():
        parameters.validate_sample_count(matrix.shape[0], name, count)
    validate_eigenvector_memory(context.backend, max(vector_counts.values()), matrix.shape[0])
    estimator._is_networkx, estimator._input_shape = adjacency is not X, tuple(matrix.shape)
    return matrix


def make_lazy_output(context: DeviceContext, compute: Callable[[], Array | Sparse]) -> LazyValue:
    def compute_output() -> Any:
        with context.backend.activate():
            return context.to_output(compute())

    return LazyValue(compute_output)


def set_fitted_attributes(
    estimator: Estimator, context: DeviceContext, result: SpectralResult, dtype: np.dtype
) -> None:
    """Store all but `_embedding`. `_io/models/schema.py` maps the names to a saved model's."""
    vectors = result.vectors
    estimator.eigenvalues_ = context.host_to_output(result.values.astype(dtype))
    estimator.residuals_ = context.host_to_output(result.residuals.astype(dtype))
    estimator._node_vectors = make_lazy_output(context, lambda: vectors)
    estimator._node_eigenvalues = result.values[: vectors.shape[1]]
    set_graph_attributes(estimator, context, result.affinity, result.degree_regularization)


def set_graph_attributes(
    estimator: Estimator, context: DeviceContext, affinity: AffinityGraph, regularization: float
) -> None:
    estimator._affinity_matrix = make_lazy_output(context, affinity.build_matrix)
    estimator._degree_regularization = regularization
    estimator._node_points = estimator._projection_mean = estimator._projection_axes = None
    if (node_points := affinity.node_points) is not None:
        estimator._node_points = make_lazy_output(context, lambda: node_points)
    if affinity.projection is not None:
        estimator._projection_mean, estimator._projection_axes = map(
            context.to_output, affinity.projection
        )


def validate_fitted(estimator: Estimator) -> None:
    if "n_features_in_" not in vars(estimator):  # check_is_fitted is slow for a small query
        check_is_fitted(estimator)


def get_spectral_model(
    estimator: Estimator,
    affinity: AffinityConfig,
    node_labels: Array | None = None,
    centers: Array | None = None,
) -> SpectralModel:
    """Collect the state for queries. A lazy attribute is read only if the queries need it."""
    needs_vectors = centers is None and (node_labels is None or affinity.uses_nystrom)
    return SpectralModel(
        affinity=affinity,
        laplacian=estimator.laplacian,
        degree_regularization=estimator._degree_regularization,
        eigenvalues=estimator._node_eigenvalues,
        node_vectors=estimator._get_attribute("_node_vectors") if needs_vectors else None,
        node_points=estimator._get_attribute("_node_points") if centers is None else None,
        node_labels=node_labels,
        centers=centers,
        projection_mean=estimator._projection_mean,
        projection_axes=estimator._projection_axes,
        search_cache=_SEARCH_CACHES.setdefault(estimator, SearchCache()),
    )


def map_queries(
    function: RowFunction,
    X: MatrixLike,
    estimator: Estimator,
    memory_limit: float | None = None,
    width: int | None = None,
) -> Array:
    return map_chunks(
        function, classify_input(convert_networkx_graph(X)), estimator, estimator.device,
        memory_limit, width=width, workspace_row_bytes=QUERY_WORKSPACE_ROW_BYTES,
    )  # fmt: skip
