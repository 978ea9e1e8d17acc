"""The HierarchicalKMeans estimator."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClusterMixin
from sklearn.utils import Tags

from gpucluster._backends.base import Array
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._backends.selection import CPU, transfer_array
from gpucluster._chunking.array_source import read_all_rows
from gpucluster._chunking.chunked_dataset import open_chunked_dataset
from gpucluster._chunking.map_chunks import map_chunks
from gpucluster._estimators import kmeans_common
from gpucluster._estimators.base import Estimator, warn_if_too_few_clusters
from gpucluster._kmeans.hierarchical.pipeline import (
    ALLOCATIONS,
    Allocation,
    HierarchicalConfig,
    HierarchicalResult,
    fit_hierarchical_kmeans,
)
from gpucluster._kmeans.hierarchical.sources import assign_chunks
from gpucluster._kmeans.hierarchical.tree import TreeModel
from gpucluster._kmeans.model import DATASET_FACTORIES, Metric
from gpucluster._memory.estimates import PROBE_ROW_BYTES
from gpucluster._memory.input_source import InputSource, classify_input
from gpucluster._memory.out_of_memory import handle_out_of_memory
from gpucluster._memory.planner import (
    BATCH_FRACTION,
    ExecutionMode,
    ExecutionPlan,
    choose_batch_rows,
    execute_plan,
    plan_execution,
)
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike, to_host_array
from gpucluster._validation.device_context import DeviceContext, enter_device_context
from gpucluster._validation.parameters import RandomStateLike


class HierarchicalKMeans(ClusterMixin, Estimator):
    """K-Means for large codebooks, with a two-level tree of centers.

    The rows are divided among a few parents, and each parent's rows are clustered
    separately. A row is compared with all parents, and then only with the centers of its nearest
    parents, so the time grows with ``sqrt(n_clusters)``.

    Parameters
    ----------
    n_clusters : int, default=8
    n_parents : int, default=None
        The maximum number of parents. None means ``2 * sqrt(n_clusters)``, with at least 16
        centers for each.
    n_probes : int, default=4
        A row's label is the nearest center under its ``n_probes`` nearest parents. More probes
        are slower, and find the nearest of all centers more often. The value may be changed
        after a fit.
    allocation : {"inertia", "size"}, default="inertia"
        How the centers are divided among the parents. "inertia" gives more to those whose rows
        are spread wider, and seeds them by k-means++. "size" follows the weight alone, and seeds
        them at random rows, which gives clusters of more even size.
    max_iter : int, default=4
        The maximum number of Lloyd iterations on each level.
    n_refinements : int, default=1
        The Lloyd iterations on all rows that follow, with labels from the ``n_probes`` search.
    random_state : int, RandomState, Generator or None, default=None
    metric : {"euclidean", "cosine"}, default="euclidean"
    memory_limit : int, default=None
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
        The leaves of the tree, sorted by parent.
    parent_indices_ : array of shape (n_clusters,)
        Each center's row in ``parent_centers_``.
    parent_centers_ : array of shape (n_parents, n_features)
        A parent that has no rows is dropped.
    labels_ : array of shape (n_samples,)
        What ``predict`` returns for the fitted rows. For Dask input it is a lazy Dask array.
    inertia_ : float
        The weighted sum of squared distances to the centers of ``labels_``, or of 1 - cos.
    n_iter_ : int
        The largest number of iterations that the centers of any parent took.
    n_features_in_ : int
    feature_names_in_ : ndarray, if ``X`` had string column names
    device_ : str

    Examples
    --------
    >>> import numpy as np
    >>> from gpucluster import HierarchicalKMeans
    >>> X = np.random.default_rng(0).random((2000, 8))
    >>> model = HierarchicalKMeans(100, random_state=0).fit(X)
    >>> model.cluster_centers_.shape, model.parent_centers_.shape
    ((100, 8), (6, 8))
    """

    cluster_centers_: Array
    parent_centers_: Array
    parent_indices_: Array
    labels_: Array
    inertia_: float
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        n_parents: int | None = None,
        n_probes: int = 4,
        allocation: Allocation = "inertia",
        max_iter: int = 4,
        n_refinements: int = 1,
        random_state: RandomStateLike = None,
        metric: Metric = "euclidean",
        memory_limit: float | None = None,
        device: DeviceLike = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.n_parents = n_parents
        self.n_probes = n_probes
        self.allocation = allocation
        self.max_iter = max_iter
        self.n_refinements = n_refinements
        self.random_state = random_state
        self.metric = metric
        self.memory_limit = memory_limit
        self.device = device

    def _validate_parameters(self) -> None:
        parameters.validate_integer("n_clusters", self.n_clusters)
        parameters.validate_integer("n_parents", self.n_parents, 1, None)
        parameters.validate_integer("n_probes", self.n_probes)
        parameters.validate_option("allocation", self.allocation, ALLOCATIONS)
        parameters.validate_integer("max_iter", self.max_iter)
        parameters.validate_integer("n_refinements", self.n_refinements, 0)
        parameters.validate_option("metric", self.metric, DATASET_FACTORIES)
        parameters.validate_number("memory_limit", self.memory_limit, 1, None)

    @handle_out_of_memory
    def fit(self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None) -> Self:
        """Cluster the rows of ``X``, each counted ``sample_weight`` times. ``y`` is ignored."""
        self._validate_parameters()
        rng, k = parameters.make_rng(self.random_state), int(self.n_clusters)
        config = HierarchicalConfig(
            k, self.n_parents and int(self.n_parents), int(self.n_probes), self.allocation,
            int(self.max_iter), int(self.n_refinements),
        )  # fmt: skip

        def run_plan(plan: ExecutionPlan) -> None:
            if plan.mode is ExecutionMode.IN_MEMORY:
                self._fit_in_memory(plan, sample_weight, config, rng)
            else:
                self._fit_in_chunks(plan, sample_weight, config, rng)

        execute_plan(self._plan_execution(X), run_plan, rng)
        return self

    def _plan_execution(self, X: Any) -> ExecutionPlan:
        return plan_execution(
            classify_input(X), self.device, self.memory_limit, extra_row_bytes=PROBE_ROW_BYTES
        )

    def _fit_in_memory(
        self,
        plan: ExecutionPlan,
        weights: Any,
        config: HierarchicalConfig,
        rng: np.random.Generator,
    ) -> None:
        X = read_all_rows(plan.source)
        with self._enter_fit(X) as context:
            dataset = kmeans_common.load_training_dataset(self, context, X, weights)
            points = dataset.points
            batch_rows = choose_batch_rows(plan, points.row_size * points.values.dtype.itemsize)
            result = fit_hierarchical_kmeans(dataset, config, batch_rows, rng)
            self._set_fitted_attributes(context, result)
            self.labels_ = context.to_output(result.assignment.labels)

    def _fit_in_chunks(
        self,
        plan: ExecutionPlan,
        weights: Any,
        config: HierarchicalConfig,
        rng: np.random.Generator,
    ) -> None:
        read_plan = replace(plan, budget=plan.budget and (1 - BATCH_FRACTION) * plan.budget)
        chunks = open_chunked_dataset(read_plan, self, weights, self.metric, config.n_clusters)
        with self._rollback_on_error(), chunks as (context, dataset):
            kmeans_common.validate_chunked_dataset(dataset, config.n_clusters, weights is not None)
            batch_rows = choose_batch_rows(plan, dataset.row_size * dataset.result_dtype.itemsize)
            result = fit_hierarchical_kmeans(dataset, config, batch_rows, rng)
            self._set_fitted_attributes(context, result)
            self.labels_, self.device_ = result.assignment.labels, dataset.statistics[0].device_name
            if plan.source.is_dask:
                self.labels_ = self._predict_source(plan.source, dataset.sizes)

    def _set_fitted_attributes(self, context: DeviceContext, result: HierarchicalResult) -> None:
        warn_if_too_few_clusters(result.n_distinct, len(result.tree.leaves))
        parents, leaves, offsets = result.tree
        indices = np.repeat(np.arange(len(parents), dtype=np.int32), np.diff(offsets))
        self.cluster_centers_, self.parent_centers_, self.parent_indices_ = (
            transfer_array(array, CPU, context.input_backend)
            for array in (leaves, parents, indices)
        )
        self.inertia_, self.n_iter_ = result.assignment.inertia, result.n_iter

    def _get_tree_model(self) -> TreeModel:
        leaves = kmeans_common.get_center_model(self)
        parameters.validate_integer("n_probes", self.n_probes)
        indices = np.asarray(to_host_array(self.parent_indices_))
        return TreeModel(leaves, self.parent_centers_, indices, int(self.n_probes))

    def _predict_source(self, source: InputSource, block_sizes: list[int] | None = None) -> Array:
        return map_chunks(
            self._get_tree_model().predict, source, self, self.device, self.memory_limit,
            workspace_row_bytes=PROBE_ROW_BYTES, block_sizes=block_sizes,
        )  # fmt: skip

    def fit_predict(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> Array:
        """Fit, and return ``labels_``."""
        return self.fit(X, sample_weight=sample_weight).labels_

    @handle_out_of_memory
    def predict(self, X: MatrixLike) -> Array:
        """Return the index of each row's nearest center under its ``n_probes`` nearest parents."""
        return self._predict_source(classify_input(X))

    @handle_out_of_memory
    def score(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> float:
        """Return the negative inertia of ``X``, with the labels that ``predict`` gives it."""
        model = self._get_tree_model()

        def run_plan(plan: ExecutionPlan) -> float:
            if plan.mode is not ExecutionMode.IN_MEMORY:
                chunks = open_chunked_dataset(plan, self, sample_weight, self.metric, reset=False)
                with chunks as (_, dataset):
                    return assign_chunks(dataset, model.download_tree(), model.n_probes).inertia
            rows = read_all_rows(plan.source)
            with enter_device_context(plan.device, rows) as context:
                matrix = context.validate_matrix(rows, self, reset=False)
                return model.query_rows(context, matrix, sample_weight).inertia

        return -execute_plan(self._plan_execution(X), run_plan)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags
