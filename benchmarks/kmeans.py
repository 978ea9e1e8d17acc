"""K-Means against scikit-learn, intelex, faiss and superkmeans."""

from collections import Counter
from functools import partial

import numpy as np
import scipy.sparse
import sklearn.cluster
import sklearn.datasets
from scipy.spatial.distance import cdist

import gpucluster
from benchmarks.datasets import (
    load_camera_patches,
    load_fashion_mnist,
    load_patches,
    load_retina_pixels,
    make_mixture,
    make_uniform,
)
from benchmarks.harness import GPUCLUSTER, SKLEARN, compute_speedup, import_optional, run_benchmark
from benchmarks.table import Table, format_seconds
from gpucluster._backends.base import split_range

ITERATION_COUNT = 25
CASES = {
    "retina pixels 2M x 3, k=16": lambda _: (load_retina_pixels(), 16),
    "retina pixels 2M x 3, k=64": lambda _: (load_retina_pixels(), 64),
    "mixture 500k x 32, k=100": lambda _: (make_mixture(500_000, 32, 100), 100),
    "patches 255k x 64, k=256": lambda _: (load_camera_patches(), 256),
    "MNIST 70k x 784, k=10": lambda source: (source.load_labeled("mnist")[0], 10),
    "MNIST 70k x 784, k=256": lambda source: (source.load_labeled("mnist")[0], 256),
    "mixture 200k x 128, k=1024": lambda _: (make_mixture(200_000, 128, 1024), 1024),
    "mixture 50k x 768, k=256": lambda _: (make_mixture(50_000, 768, 256), 256),
}
# Data on which distance bounds prune least, or which has no duplicate rows.
HARD_CASES = {
    "uniform 1M x 3, k=64": lambda _: (make_uniform(1_000_000, 3), 64),
    "uniform 200k x 64, k=128": lambda _: (make_uniform(200_000, 64), 128),
    "uniform 50k x 768, k=16": lambda _: (make_uniform(50_000, 768), 16),
    "mixture 1M x 2, k=500": lambda _: (make_mixture(1_000_000, 2, 500), 500),
    "mixture 1M x 16, k=16": lambda _: (make_mixture(1_000_000, 16, 16), 16),
    "float64 mixture 500k x 32, k=100": lambda _: (make_mixture(500_000, 32, 100).astype("d"), 100),
    "float64 uniform 100k x 256, k=64": lambda _: (make_uniform(100_000, 256).astype("d"), 64),
}
SEEDS = range(3)
# The default suite starts no further seed once a case has taken this long.
MAX_CASE_SECONDS = 100
# Above this n * d * k, scikit-learn's default takes minutes, and faiss is the faster peer.
MAX_SKLEARN_WORK = 2e9


def _load_fashion_rows(source, row_count):
    return load_fashion_mnist(source)[0][:row_count]


def _make_cluster_count_cases(name, load, row_count, k_values):
    return {
        f"{name} {row_count // 1000}k, k={k}": lambda source, k=k: (load(source, row_count), k)
        for k in k_values
    }


CLUSTER_COUNT_CASES = {
    **_make_cluster_count_cases("patches", load_patches, 100_000, (8, 32, 128, 512, 2048)),
    **_make_cluster_count_cases("Fashion-MNIST", _load_fashion_rows, 30_000, (8, 32, 128, 512)),
}
LARGE_K_CASES = {
    **_make_cluster_count_cases("patches", load_patches, 300_000, (8192, 65_536)),
    **_make_cluster_count_cases("Fashion-MNIST", _load_fashion_rows, 70_000, (2048,)),
}


def compute_inertia(X, centers):
    """Score the centers of any library with the same float64 formula."""
    centers, total = np.asarray(centers, np.float64), 0.0
    for block in split_range(X.shape[0], min(20_000, 2**24 // len(centers))):
        rows = X[block].astype(np.float64)
        scores = (centers**2).sum(axis=1) - 2 * (rows @ centers.T)
        values = rows.data if scipy.sparse.issparse(rows) else rows
        total += scores.min(axis=1).sum() + (values**2).sum()
    return total


def format_time_and_inertia(seconds, inertias):
    return {
        name: f"{format_seconds(value)} ({inertias[name] / inertias[GPUCLUSTER]:.4f})"
        for name, value in seconds.items()
    }


def compare_centers(X, calls, repeats=3, call_count=1, warm_up=True):
    """Time `calls` that return centers. Return the cells of a table row, and the speedup."""
    timings = run_benchmark(calls, repeats, warm_up=warm_up)
    seconds = {name: timing.seconds / call_count for name, timing in timings.items()}
    inertias = {name: compute_inertia(X, timing.result) for name, timing in timings.items()}
    return format_time_and_inertia(seconds, inertias), compute_speedup(timings)


def fit_centers(X, estimator_class, *arguments, **options):
    return estimator_class(*arguments, **options).fit(X).cluster_centers_


def make_lloyd_options(X, k):
    """Return the KMeans options for a fixed iteration count from k random rows."""
    rows = X[np.random.default_rng(0).choice(X.shape[0], k, replace=False)]
    centers = rows.toarray() if scipy.sparse.issparse(rows) else rows
    return {"init": centers, "n_init": 1, "max_iter": ITERATION_COUNT, "tol": 0}


def fit_faiss(faiss, X, k, initial_centers=None, **options):
    model = faiss.Kmeans(X.shape[1], k, **options)
    model.train(X, init_centroids=initial_centers)
    model.assign(X)
    return model.centroids


def _fit_superkmeans(superkmeans, X, k):
    """superkmeans accepts no initial centers, and samples random rows."""
    model = superkmeans.SuperKMeans(
        k, X.shape[1], hierarchical=False, iters=ITERATION_COUNT, sampling_fraction=1.0,
        max_points_per_cluster=len(X), early_termination=False,
    )  # fmt: skip
    centers = model.train(X)
    model.assign_training_points(X, centers)
    return centers


def _get_estimators(device):
    classes = {GPUCLUSTER: partial(gpucluster.KMeans, device=device)}
    classes[SKLEARN] = sklearn.cluster.KMeans
    if intelex := import_optional("sklearnex.cluster"):
        classes["intelex"] = intelex.KMeans
    return classes


def benchmark_lloyd(source, device, cases=CASES):
    table = Table(f"{ITERATION_COUNT} Lloyd iterations from equal centers: time (relative inertia)")
    for case, (X, k) in source.load_cases(cases):
        options, float32_calls = make_lloyd_options(X, k), {}
        calls = {
            name: partial(fit_centers, X, estimator_class, k, **options)
            for name, estimator_class in _get_estimators(device).items()
        }
        if faiss := import_optional("faiss"):
            limits = {"niter": ITERATION_COUNT, "max_points_per_centroid": len(X)}
            float32_calls["faiss"] = partial(fit_faiss, faiss, X, k, options["init"], **limits)
        if superkmeans := import_optional("superkmeans"):
            float32_calls["superkmeans"] = partial(_fit_superkmeans, superkmeans, X, k)
        cells = dict.fromkeys(calls | float32_calls, "float32 only")
        results, speedup = compare_centers(X, calls | (float32_calls if X.dtype == "f" else {}))
        table.add_row({"data": case} | cells | results, speedup)
    table.print_mean_speedup()


def benchmark_default_fit(source, device):
    """faiss is listed apart: it fits a sample, and does not iterate to convergence."""
    title = "Default fit, mean of the seeds: time (relative inertia)"
    table = Table(f"{title}, and speedup over the faster of scikit-learn and intelex")
    estimators, faiss = _get_estimators(device), import_optional("faiss")
    for case, (X, k) in source.load_cases(CASES):
        seconds, inertias = Counter(), Counter()
        for seed in SEEDS:
            calls = {
                name: partial(fit_centers, X, estimator_class, k, random_state=seed)
                for name, estimator_class in estimators.items()
            }
            if faiss:
                calls["faiss"] = partial(fit_faiss, faiss, X, k, seed=seed)
            for name, timing in run_benchmark(calls, repeats=1, warm_up=seed == 0).items():
                seconds[name] += timing.seconds
                inertias[name] += compute_inertia(X, timing.result)
            if seconds.total() > MAX_CASE_SECONDS:
                break
        baseline = min(seconds[name] for name in estimators if name != GPUCLUSTER)
        means = {name: total / (seed + 1) for name, total in seconds.items()}
        cells = {"seeds": seed + 1} | format_time_and_inertia(means, inertias)
        table.add_row({"data": case, **cells}, baseline / seconds[GPUCLUSTER])
    table.print_mean_speedup()


def benchmark_cluster_counts(source, device, cases=CLUSTER_COUNT_CASES):
    table = Table("Default fits along k: time (relative inertia), and speedup over the faster peer")
    for case, (X, k) in source.load_cases(cases):
        estimators = _get_estimators(device)
        estimators[GPUCLUSTER](min(k, 1024), max_iter=3).fit(X[: 40 * 1024])  # compiles
        calls = {
            name: partial(fit_centers, X, estimators[name], k, random_state=0)
            for name in (GPUCLUSTER, SKLEARN)[: 1 + (X.size * k <= MAX_SKLEARN_WORK)]
        }
        if faiss := import_optional("faiss"):
            calls["faiss"] = partial(fit_faiss, faiss, X, k, min_points_per_centroid=1)
        if len(calls) == 1:
            source.skipped.add(f"{case}: needs faiss")
            continue
        results, speedup = compare_centers(X, calls, repeats=2, warm_up=False)
        cells = dict.fromkeys([GPUCLUSTER, SKLEARN, "faiss"], "-") | results
        table.add_row({"data": case, **cells}, speedup)


def _make_blob_grid(_):
    grid = 10.0 * np.indices((8, 8)).reshape(2, -1).T
    return sklearn.datasets.make_blobs(64_000, centers=grid, random_state=0)


def benchmark_cluster_recovery(source, device, seed_count=20):
    table = Table(f"Seeds, of {seed_count}, for which the default fit finds every cluster")
    cases = {"birch1": lambda source: source.load_labeled("birch1"), "64 blobs": _make_blob_grid}
    for case, (X, truth) in source.load_cases(cases):
        expected = np.array([X[truth == label].mean(axis=0) for label in np.unique(truth)])
        k, counts = len(expected), Counter()
        for name, estimator_class in _get_estimators(device).items():
            for seed in range(seed_count):
                centers = fit_centers(X, estimator_class, k, random_state=seed)
                counts[name] += len(set(cdist(centers, expected).argmin(axis=1))) == k
        table.add_row({"data": case, **counts})
