"""fit_kmeans_batch against loops over faiss and scikit-learn."""

from functools import partial

import numpy as np
import sklearn.cluster

import gpucluster
from benchmarks import datasets
from benchmarks.harness import GPUCLUSTER, SKLEARN, import_optional, run_benchmark
from benchmarks.kmeans import compute_inertia, fit_centers, fit_faiss, format_time_and_inertia
from benchmarks.table import Table

# A loop's time is proportional to its problems, so a peer fits a spaced subset of this size.
MAX_PEER_ROWS = {"faiss": 500_000, SKLEARN: 100_000}


def split_features(X, width):
    """Return the subspaces of a product quantizer, as a strided view."""
    return X[:, : X.shape[1] // width * width].reshape(len(X), -1, width).swapaxes(0, 1)


def _make_normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


CASES = {
    "Fashion-MNIST 98 x 20k x 8, k=256": lambda source: (
        split_features(datasets.load_fashion_mnist(source)[0][:20_000], 8),
        256,
    ),
    "patches 9 x 20k x 8, k=256": lambda source: (
        split_features(datasets.load_patches(source, 20_000), 8),
        256,
    ),
    "normal 98 x 20k x 8, k=256": lambda _: (_make_normal(98, 20_000, 8), 256),
    "normal 2,000 x 4,096 x 1, k=16": lambda _: (_make_normal(2000, 4096, 1), 16),
    "mixture 500 x 1,000 x 32, k=10": lambda _: (
        datasets.make_mixture(500_000, 32, 10).reshape(500, 1000, 32),
        10,
    ),
}


def _fit_each(fit, problems):
    return [fit(np.ascontiguousarray(X)) for X in problems]


def _sum_inertias(problems, centers):
    return sum(map(compute_inertia, problems, centers))


def benchmark_batches(source, device):
    table = Table("fit_kmeans_batch and loops over the peers, by default: time (relative inertia)")
    for case, (X, k) in source.load_cases(CASES):
        fits = {SKLEARN: partial(fit_centers, estimator_class=sklearn.cluster.KMeans, n_clusters=k)}
        if faiss := import_optional("faiss"):
            fits["faiss"] = partial(fit_faiss, faiss, k=k, min_points_per_centroid=1)
        steps = {name: -(-X.shape[0] * X.shape[1] // MAX_PEER_ROWS[name]) for name in fits}
        calls = {
            GPUCLUSTER: partial(gpucluster.fit_kmeans_batch, X, k, random_state=0, device=device),
            **{name: partial(_fit_each, fits[name], X[:: steps[name]]) for name in fits},
        }
        timings = run_benchmark(calls, repeats=2)
        centers = timings[GPUCLUSTER].result.cluster_centers
        seconds, inertias = {GPUCLUSTER: timings[GPUCLUSTER].seconds}, {GPUCLUSTER: 1.0}
        for name, step in steps.items():
            problems, own_inertia = X[::step], _sum_inertias(X[::step], centers[::step])
            seconds[name] = timings[name].seconds * len(X) / len(problems)
            inertias[name] = _sum_inertias(problems, timings[name].result) / own_inertia
        speedup = min(seconds[name] for name in fits) / seconds[GPUCLUSTER]
        table.add_row({"data": case, **format_time_and_inertia(seconds, inertias)}, speedup)
