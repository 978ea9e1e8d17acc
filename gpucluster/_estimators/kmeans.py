"""The KMeans estimator."""

from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from gpucluster._backends.base import Array
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._chunking.array_source import read_all_rows
from gpucluster._chunking.chunked_dataset import open_chunked_dataset
from gpucluster._chunking.map_chunks import map_chunks
from gpucluster._estimators import kmeans_common
from gpucluster._estimators.base import Estimator, count_distinct_labels, warn_if_too_few_clusters
from gpucluster._kmeans.chunked.dataset import ChunkedKMeansResult
from gpucluster._kmeans.constrained.limits import make_size_limits
from gpucluster._kmeans.constrained.pipeline import fit_constrained_kmeans
from gpucluster._kmeans.model import Metric
from gpucluster._kmeans.pipeline import Init, KMeansConfig, fit_kmeans
from gpucluster._memory.estimates import SIZE_LIMIT_ROW_BYTES
from gpucluster._memory.input_source import classify_input
from gpucluster._memory.out_of_memory import handle_out_of_memory
from gpucluster._memory.planner import (
    ExecutionMode,
    ExecutionPlan,
    execute_plan,
    limit_workspace,
    plan_execution,
)
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.parameters import RandomStateLike

RANDOM_N_INIT = 10


def _make_size_limits_error(plan: ExecutionPlan) -> ValueError:
    message = "min_cluster_size and max_cluster_size need all rows in one device's memory"
    if plan.source.is_dask:
        return ValueError(f"{message}, but X is a Dask collection. Pass X.compute().")
    return ValueError(
        f"{message}: {plan.required_bytes:,} bytes, but the budget is {plan.budget:,.0f}. Raise "
        "memory_limit, or fit a sample with proportional limits."
    )


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """K-Means clustering, with the interface of ``sklearn.cluster.KMeans``.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        "k-means++", the default, is greedy k-means++ followed by breathing k-means, a local search.
        The others run Lloyd's algorithm from random rows, from the array, or from
        ``init(X, n_clusters, random_state=...)``.
    n_init : int or "auto", default="auto"
        The number of initializations, of which the best is kept. "auto" is 10 for "random" or a
        callable, and 1 otherwise. With "k-means++", only the best seeding enters the local search;
        from 128 clusters on, large fits repeat the whole initialization.
    max_iter : int, default=300
        The maximum number of Lloyd iterations on all rows, per initialization.
    tol : float, default=1e-4
        Stop once the centers' squared shift is under ``tol`` times the features' mean variance.
    verbose : int, default=0
        Show a progress bar on standard error.
    random_state : int, RandomState, Generator or None, default=None
    copy_x : bool, default=True
        Ignored: the input is never modified.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        Ignored: both give the same result.
    metric : {"euclidean", "cosine"}, default="euclidean"
        With "cosine" (spherical K-Means), rows count by their direction alone, centers have unit
        length, and ``transform``, ``score`` and ``inertia_`` are in 1 - cos. A row of zeros
        gets label 0.
    min_cluster_size, max_cluster_size : int, default=None
        Hard limits on the number of rows with each label in ``labels_``, whatever their weights.
        ``predict``, ``transform`` and ``score`` ignore them. The rows must fit in memory.
    memory_limit : int, default=None
        The bytes that a call may use on its device, beside its input and its results. Dense
        host, memory-mapped, Zarr and HDF5 arrays and pandas frames that need more are streamed,
        with the same iterations. None means 75% of the free memory. With Dask, it bounds each
        worker's caches.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
        Where to compute. "auto" reads ``GPUCLUSTER_DEVICE``, else takes a GPU if one works.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        Each row's nearest center or, with size limits, the assignment of least inertia that
        satisfies them. Like the centers, it is CuPy for CUDA input, else NumPy. For Dask input
        it is a lazy Dask array.
    inertia_ : float
        The weighted sum of squared distances to the centers of ``labels_``.
    n_iter_ : int
    n_features_in_ : int
    feature_names_in_ : ndarray, if ``X`` had string column names
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> from gpucluster import KMeans
    >>> model = KMeans(2, random_state=0).fit([[0, 0], [0, 2], [9, 0], [9, 2]])
    >>> sorted(model.cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 1.0]]
    """

    cluster_centers_: Array
    labels_: Array
    inertia_: float
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
        n_init: int | Literal["auto"] = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: RandomStateLike = None,
        copy_x: bool = True,
        algorithm: Literal["lloyd", "elkan"] = "lloyd",
        metric: Metric = "euclidean",
        min_cluster_size: int | None = None,
        max_cluster_size: int | None = None,
        memory_limit: float | None = None,
        device: DeviceLike = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.min_cluster_size = min_cluster_size
        self.max_cluster_size = max_cluster_size
        self.memory_limit = memory_limit
        self.device = device

    def _validate_parameters(self) -> None:
        kmeans_common.validate_common_parameters(self)
        parameters.validate_number("memory_limit", self.memory_limit, 1, None)
        parameters.validate_option("copy_x", self.copy_x, (True, False))
        parameters.validate_option("algorithm", self.algorithm, ("lloyd", "elkan"))
        min_size, max_size = self.min_cluster_size, self.max_cluster_size
        parameters.validate_integer("min_cluster_size", min_size, 0, None)
        parameters.validate_integer("max_cluster_size", max_size, 1, None)
        if min_size is not None and max_size is not None and min_size > max_size:
            raise ValueError(
                f"min_cluster_size={min_size} exceeds max_cluster_size={max_size}. Swap them."
            )

    @property
    def _has_size_limits(self) -> bool:
        return bool(self.min_cluster_size or self.max_cluster_size)

    @handle_out_of_memory
    def fit(self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None) -> Self:
        """Cluster the rows of ``X``, each counted ``sample_weight`` times. ``y`` is ignored."""
        self._validate_parameters()
        config = kmeans_common.make_kmeans_config(self, RANDOM_N_INIT)
        rng = parameters.make_rng(self.random_state)

        def run_plan(plan: ExecutionPlan) -> None:
            if plan.mode is ExecutionMode.IN_MEMORY:
                self._fit_in_memory(plan, sample_weight, config, rng)
            elif self._has_size_limits:
                raise _make_size_limits_error(plan)
            else:
                self._fit_in_chunks(plan, sample_weight, config, rng)

        source, row_bytes = classify_input(X), SIZE_LIMIT_ROW_BYTES * self._has_size_limits
        plan = plan_execution(source, self.device, self.memory_limit, extra_row_bytes=row_bytes)
        execute_plan(plan, run_plan, rng)
        return self

    def _fit_in_memory(
        self, plan: ExecutionPlan, weights: Any, config: KMeansConfig, rng: np.random.Generator
    ) -> None:
        X, k = read_all_rows(plan.source), config.n_clusters
        with self._enter_fit(X) as context:
            dataset = kmeans_common.load_training_dataset(self, context, X, weights)
            if (points := limit_workspace(plan, dataset.points)) is not dataset.points:
                dataset = replace(dataset, points=points)
            if self._has_size_limits:
                sizes = self.min_cluster_size, self.max_cluster_size
                limits = make_size_limits(*sizes, dataset.points.n_rows, k)
                result = fit_constrained_kmeans(context, dataset, limits, config, rng)
            else:
                result = fit_kmeans(context, dataset, config, rng)
            warn_if_too_few_clusters(count_distinct_labels(context.backend, result.labels, k), k)
            kmeans_common.set_fitted_attributes(self, context, dataset, result)

    def _fit_in_chunks(
        self, plan: ExecutionPlan, weights: Any, config: KMeansConfig, rng: np.random.Generator
    ) -> None:
        chunks = open_chunked_dataset(plan, self, weights, self.metric, config.n_clusters)
        with self._rollback_on_error(), chunks as (context, dataset):
            kmeans_common.validate_chunked_dataset(dataset, config.n_clusters, weights is not None)
            result = fit_kmeans(context, dataset, config, rng)
            assert isinstance(result, ChunkedKMeansResult)
            warn_if_too_few_clusters(result.n_distinct_labels, config.n_clusters)
            self.cluster_centers_ = context.to_output(result.centers.astype(dataset.result_dtype))
            inertia = dataset.prototype.to_public_inertia(result.inertia)
            self.inertia_, self.n_iter_ = inertia + result.zero_row_weight, result.n_iter
            self.labels_, self.device_ = result.labels, dataset.statistics[0].device_name
            if plan.source.is_dask:
                self.labels_ = map_chunks(
                    kmeans_common.get_center_model(self).predict, plan.source, self, self.device,
                    self.memory_limit, block_sizes=dataset.sizes,
                )  # fmt: skip

    def fit_predict(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> Array:
        """Fit, and return ``labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> Array:
        """Fit, and return each row's distance to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @handle_out_of_memory
    def predict(self, X: MatrixLike) -> Array:
        """Return the index of each row's nearest center."""
        return kmeans_common.predict_labels(self, X, self.memory_limit)

    @handle_out_of_memory
    def transform(self, X: MatrixLike) -> Array:
        """Return each row's distance to each center: Euclidean, or 1 - cos."""
        return kmeans_common.compute_distances(self, X, self.memory_limit)

    @handle_out_of_memory
    def score(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> float:
        """Return the negative inertia of ``X`` under the fitted centers."""
        return -kmeans_common.compute_inertia(self, X, sample_weight, self.memory_limit)

    def exemplars(self, X: MatrixLike, n: int = 1) -> Array:
        """Return the indices in ``X`` of the ``n`` rows nearest to each center, nearest first.

        The shape is (n_clusters, n). Rows of every cluster are candidates.
        """
        return kmeans_common.select_exemplars(self, X, n)

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
