"""HierarchicalKMeans against superkmeans and faiss, and its time and memory at large k."""

import time
from functools import partial

import numpy as np

import gpucluster
from benchmarks import datasets
from benchmarks.harness import GPUCLUSTER, import_optional, run_benchmark, time_call
from benchmarks.processes import read_memory_counter, run_in_subprocess
from benchmarks.table import Table, format_seconds

CASES = {
    "patches 300k x 75, k=8192": lambda source: (datasets.load_patches(source, 300_000), 8192),
    "Fashion-MNIST 70k x 784, k=2048": lambda source: (
        datasets.load_fashion_mnist(source)[0],
        2048,
    ),
    "mixture 300k x 64, k=8192": lambda _: (datasets.make_mixture(300_000, 64, 1000), 8192),
}
SETTINGS = {
    "default": {},
    "n_refinements=0": {"n_refinements": 0},
    "n_probes=2, max_iter=1": {"n_probes": 2, "max_iter": 1},
    'allocation="size"': {"allocation": "size"},
}
BLOCK_ROWS = 100_000


def _fit_tree(X, k, device, **options):
    model = gpucluster.HierarchicalKMeans(k, random_state=0, device=device, **options).fit(X)
    return model.cluster_centers_, model.labels_


def _train_superkmeans(superkmeans, X, k):
    model = superkmeans.SuperKMeans(k, X.shape[1], hierarchical=True)
    return model, model.train(X)


def _fit_faiss(faiss, X, k):
    model = faiss.Kmeans(X.shape[1], k)
    model.train(X)
    return model.centroids, model.assign(X)[1]


def _measure_quality(X, centers, labels):
    """Return the inertia of the library's own labels, and the imbalance factor that faiss uses."""
    inertia = np.square(X - centers[labels]).sum(dtype=np.float64)
    return inertia, len(centers) * np.square(np.bincount(labels) / len(labels)).sum()


def _print_comparison(table, case, X, fits):
    """`fits` maps names to (seconds, (centers, labels)). The first is the baseline."""
    baseline_seconds, baseline = next(iter(fits.values()))
    baseline_inertia = _measure_quality(X, *baseline)[0]
    for name, (seconds, result) in fits.items():
        inertia, imbalance = _measure_quality(X, *result)
        cells = {"data": case, "fit": name, "time": format_seconds(seconds)}
        cells |= {"inertia": f"{inertia / baseline_inertia:.3f}", "imbalance": f"{imbalance:.2f}"}
        table.add_row(cells, baseline_seconds / seconds)


def _time_settings(X, k, device):
    calls = {name: partial(_fit_tree, X, k, device, **SETTINGS[name]) for name in SETTINGS}
    calls["default"]()  # compiles
    timings = run_benchmark(calls, 2, warm_up=False)
    return {f"{GPUCLUSTER}, {name}": (each.seconds, each.result) for name, each in timings.items()}


def benchmark_superkmeans(source, device):
    if (superkmeans := import_optional("superkmeans")) is None:
        source.skipped.add("hierarchical: needs superkmeans, which has wheels up to Python 3.13")
        return
    table = Table("HierarchicalKMeans, relative to hierarchical superkmeans with its assignment")
    for case, (X, k) in source.load_cases(CASES):
        training = time_call(partial(_train_superkmeans, superkmeans, X, k), 2, warm_up=False)
        model, centers = training.result
        labeling = time_call(partial(model.assign_training_points, X, centers), 1, warm_up=False)
        result = centers, labeling.result
        fits = {
            "superkmeans": (training.seconds + labeling.seconds, result),
            "superkmeans, time of training only": (training.seconds, result),
        }
        _print_comparison(table, case, X, fits | _time_settings(X, k, device))


def benchmark_faiss(source, device):
    if (faiss := import_optional("faiss")) is None:
        source.skipped.add("hierarchical-faiss: needs faiss")
        return
    table = Table("HierarchicalKMeans, relative to faiss's default with its assignment")
    for case, (X, k) in source.load_cases(CASES):
        timing = time_call(partial(_fit_faiss, faiss, X, k), 1, warm_up=False)
        fits = {"faiss": (timing.seconds, timing.result)}
        _print_comparison(table, case, X, fits | _time_settings(X, k, device))


def _measure_large_fits(n, d, k_values, device):
    """Return the time of each fit, and the process's peak memory beyond X after it."""
    X = np.empty((n, d), np.float32)
    rng, centers = np.random.default_rng(1), datasets.make_mixture(1000, d, 30)
    for block in np.split(X, n // BLOCK_ROWS):
        rng.standard_normal(dtype=np.float32, out=block)
        block += rng.choice(centers, len(block))
    _fit_tree(X[: 3 * BLOCK_ROWS], 1000, device)  # compiles
    results = []
    for k in k_values:
        start = time.perf_counter()
        _fit_tree(X, k, device)
        results.append((time.perf_counter() - start, read_memory_counter("VmHWM") - X.nbytes))
    return results


def benchmark_scaling(source, device):
    table = Table("HierarchicalKMeans at ten times the k")
    cases = {
        "mixture 5M x 64": lambda _: (5_000_000, 64, (6554, 65_536)),
        "mixture 10M x 8": lambda _: (10_000_000, 8, (100_000, 1_000_000)),
    }
    for case, (n, d, k_values) in source.load_cases(cases):
        results = run_in_subprocess(_measure_large_fits, n, d, k_values, device)
        for k, (seconds, peak) in zip(k_values, results, strict=True):
            cells = {"data": case, "k": f"{k:,}", "time": format_seconds(seconds)}
            cells["ratio"] = f"{seconds / results[0][0]:.1f}"
            table.add_row(cells | {"peak memory beyond X": f"{peak / 1e6:.0f} MB"})
