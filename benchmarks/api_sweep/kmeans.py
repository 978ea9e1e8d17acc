"""K-Means, its methods, silhouettes and select_k."""

from functools import partial

import numpy as np
import sklearn.cluster
import sklearn.metrics
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, normalize

import gpucluster
from benchmarks.api_sweep.calls import CallRegistry
from gpucluster import Scaling, metrics

kmeans_calls = CallRegistry()
LIBRARIES = (gpucluster, sklearn.cluster)
BATCH_ROWS = 4096
CODEBOOK_SIZE = 4096
K_VALUES = range(2, 6)


def _make_estimator(case, library, name):
    options = case.options if library is gpucluster else {"random_state": 0}
    return getattr(library, name)(case.k, **options)


def fit_model(case, library, name, data="X"):
    return _make_estimator(case, library, name).fit(getattr(case, data))


def fit_online_model(case, library):
    return fit_model(case, library, "MiniBatchKMeans").partial_fit(case.X[:BATCH_ROWS])


@kmeans_calls.register("KMeans.fit", "KMeans", "fit")
@kmeans_calls.register("KMeans.fit_predict", "KMeans", "fit_predict")
@kmeans_calls.register("KMeans.fit_transform", "KMeans", "fit_transform")
@kmeans_calls.register("KMeans.fit, sparse", "KMeans", "fit", "documents")
@kmeans_calls.register("MiniBatchKMeans.fit", "MiniBatchKMeans", "fit")
@kmeans_calls.register("MiniBatchKMeans.fit_predict", "MiniBatchKMeans", "fit_predict")
@kmeans_calls.register("MiniBatchKMeans.fit_transform", "MiniBatchKMeans", "fit_transform")
@kmeans_calls.register("MiniBatchKMeans.fit, sparse", "MiniBatchKMeans", "fit", "documents")
def _prepare_fit(case, name, method, data="X"):
    for library in LIBRARIES:
        yield partial(getattr(_make_estimator(case, library, name), method), getattr(case, data))


@kmeans_calls.register("KMeans.fit, cosine")
def _prepare_cosine(case):
    yield partial(gpucluster.KMeans(case.k, metric="cosine", **case.options).fit, case.X)
    yield lambda: _make_estimator(case, sklearn.cluster, "KMeans").fit(normalize(case.X))


@kmeans_calls.register("KMeans.fit, size limits (baseline: no limits)")
def _prepare_size_limits(case):
    max_size = -(-len(case.X) // case.k)
    yield partial(gpucluster.KMeans(case.k, max_cluster_size=max_size, **case.options).fit, case.X)
    yield partial(_make_estimator(case, sklearn.cluster, "KMeans").fit, case.X)


@kmeans_calls.register("k_means, weighted")
def _prepare_function(case):
    weights = abs(case.X[:, 0])
    yield partial(gpucluster.k_means, case.X, case.k, sample_weight=weights, **case.options)
    yield partial(sklearn.cluster.k_means, case.X, case.k, sample_weight=weights, random_state=0)


@kmeans_calls.register("KMeans.predict", "KMeans", "predict")
@kmeans_calls.register("KMeans.transform", "KMeans", "transform")
@kmeans_calls.register("KMeans.score", "KMeans", "score")
@kmeans_calls.register("KMeans.predict, sparse", "KMeans", "predict", "documents")
@kmeans_calls.register("KMeans.transform, sparse", "KMeans", "transform", "documents")
@kmeans_calls.register("KMeans.score, sparse", "KMeans", "score", "documents")
@kmeans_calls.register("MiniBatchKMeans.predict", "MiniBatchKMeans", "predict")
@kmeans_calls.register("MiniBatchKMeans.transform", "MiniBatchKMeans", "transform")
@kmeans_calls.register("MiniBatchKMeans.score", "MiniBatchKMeans", "score")
def _prepare_method(case, name, method, data="X"):
    for library in LIBRARIES:
        model = case.get_cached(fit_model, library, name, data)
        yield partial(getattr(model, method), getattr(case, data))


@kmeans_calls.register("MiniBatchKMeans.partial_fit", time="constant", memory="constant")
def _prepare_partial_fit(case):
    for library in LIBRARIES:
        yield partial(case.get_cached(fit_online_model, library).partial_fit, case.X[:BATCH_ROWS])


def _make_codebook_estimators(case):
    k = min(CODEBOOK_SIZE, len(case.X) // 10)
    yield gpucluster.HierarchicalKMeans(k, **case.options)
    yield sklearn.cluster.KMeans(k, init="random", n_init=1, max_iter=10, random_state=0)


@kmeans_calls.register("HierarchicalKMeans.fit", "fit")
@kmeans_calls.register("HierarchicalKMeans.fit_predict", "fit_predict")
def _prepare_hierarchical_fit(case, method):
    for estimator in _make_codebook_estimators(case):
        yield partial(getattr(estimator, method), case.X)


@kmeans_calls.register("HierarchicalKMeans.predict", "predict")
@kmeans_calls.register("HierarchicalKMeans.score", "score")
def _prepare_hierarchical_method(case, method):
    for estimator in _make_codebook_estimators(case):
        yield partial(getattr(estimator.fit(case.X[: 4 * CODEBOOK_SIZE]), method), case.X)


@kmeans_calls.register("fit_kmeans_batch")
def _prepare_batch(case):
    problems = np.array_split(case.X, max(len(case.X) // BATCH_ROWS, 2))
    yield partial(gpucluster.fit_kmeans_batch, problems, case.k, **case.options)
    yield lambda: [_make_estimator(case, sklearn.cluster, "KMeans").fit(X) for X in problems]


@kmeans_calls.register("KMeans.exemplars", "KMeans")
@kmeans_calls.register("MiniBatchKMeans.exemplars", "MiniBatchKMeans")
def _prepare_exemplars(case, name):
    yield partial(case.get_cached(fit_model, gpucluster, name, "X").exemplars, case.X, 5)
    centers = case.get_cached(fit_model, sklearn.cluster, name, "X").cluster_centers_
    search = NearestNeighbors(n_neighbors=5, algorithm="brute")
    yield lambda: search.fit(case.X).kneighbors(centers)


@kmeans_calls.register("Scaling.fit")
def _prepare_scaling_fit(case):
    yield partial(Scaling.fit, case.X, "standard")
    yield partial(StandardScaler().fit, case.X)


@kmeans_calls.register("Scaling.apply")
def _prepare_scaling_apply(case):
    yield partial(Scaling.fit(case.X, "standard").apply, case.X)
    yield partial(StandardScaler().fit(case.X).transform, case.X)


def fit_table_model(case):
    scaling = Scaling.fit(case.X, "standard")
    model = _make_estimator(case, gpucluster, "KMeans").fit(scaling.apply(case.X))
    return gpucluster.TableModel(model, list(case.frame), scaling)


def fit_pipeline(case):
    return make_pipeline(StandardScaler(), _make_estimator(case, sklearn.cluster, "KMeans")).fit(
        case.frame
    )


@kmeans_calls.register("TableModel.predict")
def _prepare_table(case):
    for make in (fit_table_model, fit_pipeline):
        yield partial(case.get_cached(make).predict, case.frame)


@kmeans_calls.register("silhouette_score, euclidean", "silhouette_score", "euclidean", time="n^2")
@kmeans_calls.register("silhouette_score, cosine", "silhouette_score", "cosine")
@kmeans_calls.register("silhouette_samples", "silhouette_samples", "euclidean", time="n^2")
@kmeans_calls.register(
    "silhouette_score, sparse", "silhouette_score", "euclidean", "documents", time="n^2"
)
def _prepare_silhouette(case, name, metric, data="X"):
    sample, labels = (part[: case.size.scored_rows] for part in (getattr(case, data), case.truth))
    yield partial(getattr(metrics, name), sample, labels, metric=metric, device=case.device)
    yield partial(getattr(sklearn.metrics, name), sample, labels, metric=metric)


@kmeans_calls.register("select_k", time="n^2")
def _prepare_select_k(case):
    sample = case.X[: case.size.scored_rows]
    yield partial(gpucluster.select_k, sample, K_VALUES, **case.options)
    yield lambda: [
        sklearn.metrics.silhouette_score(sample, sklearn.cluster.KMeans(count).fit_predict(sample))
        for count in K_VALUES
    ]
