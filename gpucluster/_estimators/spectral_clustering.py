"""The SpectralClustering estimator."""

import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from gpucluster._backends.base import Array, Sparse
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._chunking.array_source import read_all_rows
from gpucluster._eigensolver.laplacian import LaplacianKind
from gpucluster._eigensolver.solve import CLUSTERING_TOLERANCE
from gpucluster._estimators import spectral_common
from gpucluster._estimators.base import (
    Estimator,
    LazyAttribute,
    LazyValue,
    count_distinct_labels,
    warn_if_too_few_clusters,
)
from gpucluster._estimators.landmarks import TrainingRows, fit_kernel, fit_with_landmarks
from gpucluster._estimators.spectral_common import EigenSolver, make_lazy_output
from gpucluster._kmeans.model import Metric
from gpucluster._memory.estimates import GraphSize
from gpucluster._memory.input_source import classify_input
from gpucluster._memory.out_of_memory import handle_out_of_memory
from gpucluster._memory.planner import ExecutionMode, ExecutionPlan, execute_plan, plan_execution
from gpucluster._spectral.config import ClusteringConfig
from gpucluster._spectral.graph.affinities import (
    NEIGHBOR_AFFINITIES,
    PAIRWISE_AFFINITIES,
    AffinityConfig,
    AffinityLike,
    is_kernel_name,
)
from gpucluster._spectral.graph.validation import is_networkx_graph
from gpucluster._spectral.graph.weights import DEFAULT_NEIGHBORS
from gpucluster._spectral.label_assignment import AssignmentMethod, normalize_embedding
from gpucluster._spectral.local_moves.networks import NetworkModel, NetworkResult
from gpucluster._spectral.model import SpectralModel
from gpucluster._spectral.pipeline import (
    SpectralClusteringResult,
    fit_spectral_clustering,
)
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import DeviceContext
from gpucluster._validation.parameters import RandomStateLike

SCIKIT_LEARN_NEIGHBORS = 10
DEFAULT_MAX_CLUSTERS = 50


class SpectralClustering(ClusterMixin, Estimator):
    """Spectral clustering, with the interface of ``sklearn.cluster.SpectralClustering``.

    Parameters
    ----------
    n_clusters : int or "auto", default=8
        "auto" chooses from 1 to ``max_clusters``. For a precomputed network, it finds
        the communities of highest modularity.
    eigen_solver : {None, "eigsh", "arpack", "lobpcg", "amg"}, default=None
        "eigsh" and "arpack" run eigsh on the whole graph; the others on a coarsened one, which
        is far faster for large graphs. Either answer is verified and refined.
    n_components : int, default=None
        The number of eigenvectors; ``n_clusters`` if None.
    random_state : int, RandomState, Generator or None, default=None
    n_init : int, default=10
        K-Means on the embedding runs about ``n_init / 5`` seedings, then breathing k-means.
    gamma : float, default=None
        The kernel's coefficient; 1 if None.
    affinity : str or callable, default="auto"
        "auto" is a self-tuning neighbor graph, or "rbf" if ``gamma`` is given. Also
        "nearest_neighbors", "precomputed", "precomputed_nearest_neighbors", and any kernel of
        ``sklearn.metrics.pairwise_kernels``. A NetworkX graph is taken as precomputed.
    n_neighbors : int, default=None
        15 for "auto", and 10 (the row itself included) for the other neighbor graphs.
    eigen_tol : float or "auto", default="auto"
        The largest residual, as a fraction of the gap to the eigenvalues not requested.
        "auto" is 0.05, and 0 means as exact as rounding allows.
    assign_labels : {"kmeans", "discretize", "cluster_qr"}, default="kmeans"
    degree, coef0, kernel_params, n_jobs
        Passed to ``pairwise_kernels``.
    verbose : bool, default=False
        Report each stage on standard error.
    laplacian : {"symmetric", "random_walk", "unnormalized"}, default="symmetric"
    metric : {"euclidean", "cosine"}, default="euclidean"
        The distance behind the neighbor graphs and "rbf".
    exact_neighbors : bool, default=False
        Use an exact search. Otherwise up to 10% of the neighbors may be missed in large data,
        and data with high hubness is first projected on its principal components.
    regularization : float or "auto", default="auto"
        This multiple of the mean degree is added to every degree. "auto" is 1 for a precomputed
        network with hubs, and otherwise 0.
    min_cluster_size : int, default=None
        A weakly connected component with fewer rows joins a neighboring cluster, and a larger one
        gets its own. If None, a small one gets a cluster if the rest splits better without it.
    max_clusters : int, default=None
        The upper bound for ``n_clusters="auto"``, which warns if the bound decides the count.
        None means 50, except that a network's communities have no bound.
    memory_limit : int, default=None
        The bytes that a call may use on its device. If the graph or kernel of all rows needs
        more, a sample of landmarks is clustered, and all rows are labeled as by ``predict``. With
        a neighbor graph, that is also done for Dask input and, with None, above 2,000,000 rows.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
        Where to compute. "auto" reads ``GPUCLUSTER_DEVICE``, else takes a GPU if one works.

    Attributes
    ----------
    labels_ : array of shape (n_samples,)
    affinity_matrix_ : array or sparse matrix of shape (n_samples_fit_, n_samples_fit_)
    embedding_ : array of shape (n_samples_fit_, n_components)
        The Laplacian's first eigenvectors; for "symmetric", with rows scaled to unit length.
    n_clusters_ : int
    n_samples_fit_ : int
        The rows of ``affinity_matrix_`` and ``embedding_``: all, or the number of landmarks.
    eigenvalues_ : array of shape (n_components,)
        With ``n_clusters="auto"``, the first ``max_clusters + 1``, or 51 by default. For a
        network's communities, the eigenpairs are computed when first read or saved.
    residuals_ : array like ``eigenvalues_``
        The norm of L v - value * v for each unit eigenvector.
    n_features_in_ : int
    feature_names_in_ : ndarray, if ``X`` had string column names
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from sklearn.metrics import adjusted_rand_score
    >>> from gpucluster import SpectralClustering
    >>> X, y = make_moons(500, noise=0.05, random_state=0)
    >>> adjusted_rand_score(y, SpectralClustering(2, random_state=0).fit_predict(X))
    1.0
    """

    labels_: Array
    eigenvalues_ = LazyAttribute()
    residuals_ = LazyAttribute()

    def __init__(
        self,
        n_clusters: int | Literal["auto"] = 8,
        *,
        eigen_solver: EigenSolver | None = None,
        n_components: int | None = None,
        random_state: RandomStateLike = None,
        n_init: int = 10,
        gamma: float | None = None,
        affinity: AffinityLike = "auto",
        n_neighbors: int | None = None,
        eigen_tol: float | Literal["auto"] = "auto",
        assign_labels: AssignmentMethod = "kmeans",
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        verbose: bool = False,
        laplacian: LaplacianKind = "symmetric",
        metric: Metric = "euclidean",
        exact_neighbors: bool = False,
        regularization: float | Literal["auto"] = "auto",
        min_cluster_size: int | None = None,
        max_clusters: int | None = None,
        memory_limit: float | None = None,
        device: DeviceLike = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.eigen_solver = eigen_solver
        self.n_components = n_components
        self.random_state = random_state
        self.n_init = n_init
        self.gamma = gamma
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_tol = eigen_tol
        self.assign_labels = assign_labels
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.laplacian = laplacian
        self.metric = metric
        self.exact_neighbors = exact_neighbors
        self.regularization = regularization
        self.min_cluster_size = min_cluster_size
        self.max_clusters = max_clusters
        self.memory_limit = memory_limit
        self.device = device

    def _validate_parameters(self) -> None:
        spectral_common.validate_common_parameters(self)
        parameters.validate_integer("n_clusters", self.n_clusters, 1, "auto")
        parameters.validate_number("memory_limit", self.memory_limit, 1, None)
        parameters.validate_integer("max_clusters", self.max_clusters, 2, None)
        parameters.validate_integer("min_cluster_size", self.min_cluster_size, 1, None)
        parameters.validate_integer("n_components", self.n_components, 1, None)
        parameters.validate_integer("n_init", self.n_init)
        parameters.validate_integer("verbose", self.verbose, 0, True, False)
        parameters.validate_number("degree", self.degree)
        parameters.validate_number("coef0", self.coef0, None)
        if not isinstance(self.kernel_params, dict):
            parameters.validate_option("kernel_params", self.kernel_params, (None,), also="a dict")
        parameters.validate_option(
            "assign_labels", self.assign_labels, ("kmeans", "discretize", "cluster_qr")
        )
        if self.n_components is None:
            return
        if self.n_clusters == "auto":
            raise ValueError(
                f'n_clusters="auto" also chooses n_components, which is {self.n_components}. '
                "Set it to None."
            )
        if self.assign_labels != "kmeans" and self.n_components < int(self.n_clusters):
            raise ValueError(
                f'assign_labels="{self.assign_labels}" needs n_components >= n_clusters. Got '
                f"n_components={self.n_components} and n_clusters={self.n_clusters}. "
                'Raise n_components, or use assign_labels="kmeans".'
            )

    def _make_affinity_config(self) -> AffinityConfig:
        kind = spectral_common.resolve_affinity(self, self._is_networkx)
        default_neighbors = DEFAULT_NEIGHBORS if kind == "auto" else SCIKIT_LEARN_NEIGHBORS
        gamma = 1.0 if self.gamma is None else float(self.gamma)
        options = dict(self.kernel_params or {})
        if not callable(kind):
            options.update(gamma=gamma, degree=self.degree, coef0=self.coef0)
        n_neighbors, exact = int(self.n_neighbors or default_neighbors), bool(self.exact_neighbors)
        return AffinityConfig(kind, n_neighbors, self.metric, exact, gamma, options, self.n_jobs)

    def _make_config(self, truncates_kernel: bool) -> ClusteringConfig:
        return ClusteringConfig(
            affinity=replace(self._make_affinity_config(), truncates_kernel=truncates_kernel),
            eigensolver=spectral_common.make_eigensolver_config(self, CLUSTERING_TOLERANCE),
            n_clusters=self._get_max_clusters(),
            selects_n_clusters=self.n_clusters == "auto",
            n_vectors=self.n_components,
            assignment=self.assign_labels,
            n_init=self.n_init,
            min_cluster_size=self.min_cluster_size,
            verbose=bool(self.verbose),
            has_explicit_bound=self.max_clusters is not None,
        )

    def _get_max_clusters(self) -> int:
        if self.n_clusters == "auto":
            return int(self.max_clusters or DEFAULT_MAX_CLUSTERS)
        return int(self.n_clusters)

    @handle_out_of_memory
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Cluster the rows of ``X``, or the nodes of a precomputed graph. ``y`` is ignored."""
        self._validate_parameters()
        source = classify_input(X)
        kind = spectral_common.resolve_affinity(self, is_networkx_graph(X))
        n_vectors = int(self.n_components or self._get_max_clusters())
        if callable(kind) or is_kernel_name(kind):
            X = read_all_rows(source)

            def label_all_rows() -> None:
                self.labels_ = self.predict(X)

            fit_kernel(self, X, n_vectors, self.memory_limit, self._fit_rows, label_all_rows)
            return self
        if kind not in NEIGHBOR_AFFINITIES:
            self._fit_rows(TrainingRows(read_all_rows(source)))
            return self
        size = GraphSize(int(self.n_neighbors or DEFAULT_NEIGHBORS), n_vectors)

        def run_plan(plan: ExecutionPlan) -> None:
            if plan.mode is ExecutionMode.IN_MEMORY:
                self._fit_rows(TrainingRows(read_all_rows(source)))
                return
            with self._rollback_on_error():
                self.labels_ = fit_with_landmarks(self, plan, size, self._fit_rows, self._get_model)

        execute_plan(plan_execution(source, self.device, self.memory_limit, graph=size), run_plan)
        return self

    def _fit_rows(self, rows: TrainingRows) -> None:
        min_clusters = 1 if self.n_clusters == "auto" else int(self.n_clusters)
        vector_counts = {"n_clusters": min_clusters, "n_components": self.n_components or 1}
        rng = parameters.make_rng(self.random_state)
        with self._enter_fit(rows.values) as context:
            matrix = spectral_common.load_training_matrix(self, context, rows.values, vector_counts)
            config = self._make_config(rows.truncates_kernel)
            result = fit_spectral_clustering(context, matrix, config, rng, rows.weights)
            dtype = np.result_type(matrix.dtype, np.float32)
            if isinstance(result, NetworkResult):
                self._set_network_attributes(context, result, dtype)
                is_bounded = result.communities.unbounded_count > self.n_clusters_
            else:
                self._set_fitted_attributes(context, result, dtype)
                n_distinct = count_distinct_labels(context.backend, result.labels, self.n_clusters_)
                warn_if_too_few_clusters(n_distinct, self.n_clusters_)
                is_bounded = self._get_max_clusters() == self.n_clusters_ < matrix.shape[0]
            if self.n_clusters == "auto" and is_bounded:
                warnings.warn(
                    f"The number of clusters reached its bound, max_clusters={self.n_clusters_}. "
                    "Raise max_clusters to allow more.",
                    stacklevel=3,
                )

    def _set_network_attributes(
        self, context: DeviceContext, result: NetworkResult, dtype: np.dtype
    ) -> None:
        backend, kind, (k, labels, _) = context.backend, self.laplacian, result.communities
        compute_spectrum = result.compute_spectrum

        def compute_vectors() -> Array:
            return compute_spectrum().truncate(k).vectors

        def compute_embedding() -> Array:
            return normalize_embedding(backend, compute_vectors(), kind).astype(dtype)

        def compute_values() -> np.ndarray:
            with backend.activate():
                return compute_spectrum().values[:k]

        spectral_common.set_graph_attributes(
            self, context, result.affinity, result.degree_regularization
        )
        self.n_clusters_, self.labels_ = k, context.to_output(labels.copy())
        self._centers, self._volume_fractions = None, context.to_output(result.volume_fractions)
        self._node_eigenvalues = LazyValue(compute_values)
        for name, compute in {
            "eigenvalues_": lambda: backend.xp.asarray(compute_spectrum().values, dtype),
            "residuals_": lambda: backend.xp.asarray(compute_spectrum().residuals, dtype),
            "_embedding": compute_embedding,
            "_node_vectors": compute_vectors,
            "_node_labels": lambda: labels,
        }.items():
            setattr(self, name, make_lazy_output(context, compute))

    def _set_fitted_attributes(
        self, context: DeviceContext, result: SpectralClusteringResult, dtype: np.dtype
    ) -> None:
        graph, labels, vectors = result.affinity.graph, result.labels, result.vectors
        kind = self.laplacian  # the lazy embedding must not see a later set_params

        def compute_embedding() -> Array:
            normalized = normalize_embedding(context.backend, vectors, kind)
            return graph.expand_to_rows(normalized).astype(dtype)

        spectral_common.set_fitted_attributes(self, context, result, dtype)
        self.n_clusters_ = result.n_clusters if self.n_clusters == "auto" else int(self.n_clusters)
        self.labels_ = context.to_output(graph.expand_to_rows(labels).copy())
        self._centers = None if result.centers is None else context.to_output(result.centers)
        self._volume_fractions = None
        self._node_labels = make_lazy_output(context, lambda: labels)
        self._embedding = make_lazy_output(context, compute_embedding)

    def _get_model(self) -> SpectralModel | NetworkModel:
        spectral_common.validate_fitted(self)
        if self._volume_fractions is not None:
            node_labels = self._get_attribute("_node_labels")
            return NetworkModel(self._make_affinity_config(), node_labels, self._volume_fractions)
        labels = self._get_attribute("_node_labels") if self._centers is None else None
        return spectral_common.get_spectral_model(
            self, self._make_affinity_config(), labels, self._centers
        )

    @handle_out_of_memory
    def predict(self, X: MatrixLike) -> Array:
        """Return the cluster of each new row.

        With a precomputed affinity, ``X`` has a row per new node and a column per fitted one.
        """
        return spectral_common.map_queries(self._get_model().predict, X, self, self.memory_limit)

    @property
    def n_samples_fit_(self) -> int:
        return int(self._get_attribute("_input_shape")[0])

    @property
    def embedding_(self) -> Array:
        return self._get_attribute("_embedding")

    @property
    def affinity_matrix_(self) -> Array | Sparse:
        return self._get_attribute("_affinity_matrix")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.affinity in PAIRWISE_AFFINITIES
        tags.input_tags.positive_only = tags.input_tags.pairwise
        return tags
