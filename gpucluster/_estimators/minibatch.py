"""The MiniBatchKMeans estimator."""

from dataclasses import replace
from functools import cache
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags

from gpucluster._backends.base import Array
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._estimators import kmeans_common
from gpucluster._estimators.base import (
    Estimator,
    LazyValue,
    count_distinct_labels,
    warn_if_too_few_clusters,
)
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.init.ward_merge import WeightedCentroids
from gpucluster._kmeans.minibatch.online import (
    OnlineKMeansState,
    RunningStatistics,
    update_online_state,
)
from gpucluster._kmeans.minibatch.pipeline import (
    MiniBatchConfig,
    fit_minibatch_kmeans,
    initialize_online_state,
)
from gpucluster._kmeans.model import Metric, make_dataset
from gpucluster._kmeans.pipeline import Init
from gpucluster._memory.out_of_memory import handle_out_of_memory
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import DeviceContext
from gpucluster._validation.parameters import RandomStateLike

RANDOM_N_INIT = 3
# Up to this many values, copying a batch for lazy labels is cheaper than labeling it at once.
MAX_LAZY_BATCH_VALUES = 2**20


def _make_lazy_property(name: str) -> Any:
    def get_value(model: "MiniBatchKMeans") -> Any:
        if name not in vars(model) and "cluster_centers_" in vars(model):
            raise AttributeError(
                f"{name} is not kept with compute_labels=False. Call predict or score instead."
            )
        return model._get_attribute(name)

    return property(get_value, lambda model, value: vars(model).update({name: value}))


class MiniBatchKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """K-Means from batches of rows, with the interface of ``sklearn.cluster.MiniBatchKMeans``.

    Parameters
    ----------
    n_clusters : int, default=8
    init : {"k-means++", "random"}, array of shape (n_clusters, n_features) or callable
        As in `KMeans`, but the search and the callable see ``init_size`` rows.
    max_iter : int, default=100
        The maximum number of epochs of ``fit``.
    batch_size : int, default=1024
        The rows in each step of ``fit``, drawn by weight. It is raised to 16 for each cluster.
        If that covers ``X``, the steps are Lloyd iterations. A fit that lasts an epoch or more
        ends with up to 8 of those.
    verbose : int, default=0
        Show a progress bar on standard error.
    compute_labels : bool, default=True
        Whether to set ``labels_``. If False, ``partial_fit`` sets no ``inertia_`` either.
    random_state : int, RandomState, Generator or None, default=None
    tol : float, default=0.0
        Stop once the centers' squared shift is under ``tol`` times the features' mean variance.
    max_no_improvement : int or None, default=10
        Stop after this many consecutive batches that together have not lowered the inertia by 0.6%.
    init_size : int or None, default=None
        The sample size of the initialization: 3 times ``batch_size`` by default, and at least 16
        for each cluster.
    n_init : int or "auto", default="auto"
        The number of initializations, of which the best is run. "auto" is 3 for "random" or a
        callable, and 1 otherwise.
    reassignment_ratio : float, default=0.01
        Centers with less than this fraction of the largest weight may be reassigned, and
        outliers may form a new cluster. Either happens only if it lowers the inertia, so small
        distant clusters stay. 0 disables both.
    metric : {"euclidean", "cosine"}, default="euclidean"
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_ : array of shape (n_clusters, n_features)
    labels_ : array of shape (n_samples,)
        The nearest center of each row of the last call, if ``compute_labels``.
    inertia_ : float
        The weighted sum of those rows' squared distances to their nearest centers.
    n_iter_ : int
        The number of epochs of ``fit``, rounded up.
    n_steps_ : int
        The number of steps so far.
    n_features_in_ : int
    feature_names_in_ : ndarray, if ``X`` had string column names
    device_ : str

    Examples
    --------
    >>> from gpucluster import MiniBatchKMeans
    >>> model = MiniBatchKMeans(2, random_state=0)
    >>> for batch in [[0, 0], [0, 2]], [[9, 0], [9, 2]]:
    ...     model = model.partial_fit(batch)
    >>> sorted(model.cluster_centers_.tolist())
    [[0.0, 1.0], [9.0, 1.0]]
    """

    cluster_centers_: Array
    labels_, inertia_ = _make_lazy_property("labels_"), _make_lazy_property("inertia_")

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Init = "k-means++",
        max_iter: int = 100,
        batch_size: int = 1024,
        verbose: int = 0,
        compute_labels: bool = True,
        random_state: RandomStateLike = None,
        tol: float = 0.0,
        max_no_improvement: int | None = 10,
        init_size: int | None = None,
        n_init: int | Literal["auto"] = "auto",
        reassignment_ratio: float = 0.01,
        metric: Metric = "euclidean",
        device: DeviceLike = "auto",
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.batch_size = batch_size
        self.verbose = verbose
        self.compute_labels = compute_labels
        self.random_state = random_state
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.init_size = init_size
        self.n_init = n_init
        self.reassignment_ratio = reassignment_ratio
        self.metric = metric
        self.device = device

    def _validate_parameters(self) -> None:
        kmeans_common.validate_common_parameters(self)
        parameters.validate_integer("batch_size", self.batch_size)
        parameters.validate_option("compute_labels", self.compute_labels, (True, False))
        parameters.validate_integer("max_no_improvement", self.max_no_improvement, 0, None)
        parameters.validate_integer("init_size", self.init_size, 1, None)
        parameters.validate_number("reassignment_ratio", self.reassignment_ratio)

    def _make_config(self) -> MiniBatchConfig:
        return MiniBatchConfig(
            kmeans=kmeans_common.make_kmeans_config(self, RANDOM_N_INIT),
            batch_size=int(self.batch_size),
            init_size=self.init_size,
            max_no_improvement=self.max_no_improvement,
            reassignment_ratio=self.reassignment_ratio,
        )

    @handle_out_of_memory
    def fit(self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None) -> Self:
        """Cluster the rows of ``X``, each counted ``sample_weight`` times. ``y`` is ignored."""
        self._validate_parameters()
        rng, k = parameters.make_rng(self.random_state), int(self.n_clusters)
        with self._enter_fit(X) as context:
            dataset = kmeans_common.load_training_dataset(self, context, X, sample_weight)
            result = fit_minibatch_kmeans(context, dataset, self._make_config(), rng)
            if float(result.state.clusters.weights.min()) == 0:
                n_distinct = count_distinct_labels(context.backend, result.kmeans.labels, k)
                warn_if_too_few_clusters(n_distinct, k)
            kmeans_common.set_fitted_attributes(self, context, dataset, result.kmeans)
            if not self.compute_labels:
                del self.__dict__["labels_"]
            self._store_state(context, result.state)
            self._seed, self.n_steps_ = int(rng.integers(2**63)), result.n_steps
        return self

    @handle_out_of_memory
    def partial_fit(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> Self:
        """Update the centers with one batch, ``X``. The first needs ``n_clusters`` rows or more.

        Batches may come in any order, even cluster by cluster. ``y`` is ignored.
        """
        self._validate_parameters()
        with self._enter_fit(X) as context:
            if "_cluster_weights" in self.__dict__:
                batch = make_dataset(context, self.metric, X, sample_weight, self)
                state = self._load_state(context, batch.points.n_features)
                dtype = np.result_type(batch.points.result_dtype, self.cluster_centers_.dtype)
            else:
                batch = kmeans_common.load_training_dataset(self, context, X, sample_weight)
                rng, dtype = parameters.make_rng(self.random_state), batch.points.result_dtype
                state = initialize_online_state(context, batch, self._make_config(), rng)
                self._seed, self.n_steps_ = int(rng.integers(2**63)), 0
            self.n_steps_ += 1
            seed = (self._seed, self.n_steps_)
            state = update_online_state(state, batch, self.reassignment_ratio, seed)
            self._store_state(context, state)
            centers = state.clusters.centers.astype(dtype)
            self.cluster_centers_ = context.to_output(centers)
            if self.compute_labels:
                self._label_batch(context, batch, centers.astype(np.float64))
            else:
                for name in ("labels_", "inertia_"):
                    self.__dict__.pop(name, None)
        return self

    def _label_batch(self, context: DeviceContext, batch: WeightedDataset, centers: Array) -> None:
        is_lazy = batch.points.size <= MAX_LAZY_BATCH_VALUES
        if is_lazy:  # the caller may overwrite its arrays
            points = replace(batch.points, values=batch.points.values.copy())
            weights = None if batch.weights is None else batch.weights.copy()
            batch = replace(batch, points=points, weights=weights)

        @cache
        def compute_result() -> tuple[Array, float]:
            with context.backend.activate():
                result = KMeansResult.from_centers(batch, centers)
                return context.to_output(result.labels), batch.to_public_inertia(result.inertia)

        lazy_result = LazyValue(lambda: compute_result()[0]), LazyValue(lambda: compute_result()[1])
        self.labels_, self.inertia_ = lazy_result if is_lazy else compute_result()

    def _store_state(self, context: DeviceContext, state: OnlineKMeansState) -> None:
        # One attribute per array, so that pickling and saving download each of them.
        self._running_means, self._cluster_weights = map(context.to_output, state.clusters)
        self._candidate_centers, self._candidate_weights = map(context.to_output, state.candidates)
        self._running_statistics = tuple(map(float, state.statistics))

    def _load_state(self, context: DeviceContext, n_features: int) -> OnlineKMeansState:
        centers = context.to_device(self.cluster_centers_)
        means = context.to_device(self.__dict__.get("_running_means", centers))
        weights = context.to_device(self._cluster_weights)
        candidates = WeightedCentroids(
            context.to_device(self._candidate_centers), context.to_device(self._candidate_weights)
        )
        expected = (self.n_clusters, n_features)
        if not centers.shape == candidates.centers.shape == expected:
            raise ValueError(
                f"The model was fitted with {len(weights)} clusters, and cluster_centers_ has "
                f"shape {centers.shape}, but (n_clusters, n_features) = {expected}. Call fit "
                "instead."
            )
        # The float64 means keep updates below float32 resolution, unless the user set a center.
        means = context.backend.xp.where(means.astype(np.float32) == centers, means, centers)
        clusters = WeightedCentroids(means.astype(np.float64, order="C"), weights)
        return OnlineKMeansState(clusters, candidates, RunningStatistics(*self._running_statistics))

    def fit_predict(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> Array:
        """Fit, and return each row's nearest center."""
        self.fit(X, sample_weight=sample_weight)
        return self.labels_ if self.compute_labels else self.predict(X)

    def fit_transform(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> Array:
        """Fit, and return each row's distance to each center."""
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @handle_out_of_memory
    def predict(self, X: MatrixLike) -> Array:
        """Return the index of each row's nearest center."""
        return kmeans_common.predict_labels(self, X)

    @handle_out_of_memory
    def transform(self, X: MatrixLike) -> Array:
        """Return each row's distance to each center: Euclidean, or 1 - cos."""
        return kmeans_common.compute_distances(self, X)

    @handle_out_of_memory
    def score(
        self, X: MatrixLike, y: object = None, sample_weight: MatrixLike | None = None
    ) -> float:
        """Return the negative inertia of ``X`` under the fitted centers."""
        return -kmeans_common.compute_inertia(self, X, sample_weight)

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
