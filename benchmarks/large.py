"""Data that exceeds memory: streaming, Dask and landmarks."""

import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import gpucluster
from benchmarks import datasets
from benchmarks.harness import GPUCLUSTER, import_optional
from benchmarks.kmeans import ITERATION_COUNT, compare_centers, fit_centers
from benchmarks.processes import measure_peak_memory, run_in_subprocess
from benchmarks.table import Table, format_seconds

ROWS, FEATURES, CLUSTERS, DATA_LIMIT = 8_000_000, 128, 256, 2**30


def _write_mixture(path):
    rows = np.lib.format.open_memmap(path, "w+", np.float32, (ROWS, FEATURES))
    rng = np.random.default_rng(0)
    centers = rng.standard_normal((CLUSTERS, FEATURES), dtype=np.float32) * np.float32(0.7)
    for part in np.split(rows, 80):
        rng.standard_normal(dtype=np.float32, out=part)
        part += centers[rng.integers(CLUSTERS, size=len(part))]
    rows.flush()


def _fit_file(path, data_limit, device):
    if data_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (data_limit, data_limit))
    X = np.load(path, mmap_mode="r" if data_limit else None)
    options = {"init": np.array(X[:CLUSTERS]), "tol": 0, "device": device}
    for limit in (None, 3e7):  # compile
        gpucluster.KMeans(CLUSTERS, max_iter=2, memory_limit=limit, **options).fit(X[:100_000])
    start = time.perf_counter()
    model = gpucluster.KMeans(CLUSTERS, max_iter=ITERATION_COUNT, **options).fit(X)
    return time.perf_counter() - start, model.labels_, model.inertia_


def benchmark_streaming(source, device):
    table = Table(f"{ITERATION_COUNT} iterations on a 4 GB file, 8M x 128, k=256")
    with tempfile.TemporaryDirectory() as directory:
        _write_mixture(path := Path(directory) / "rows.npy")
        results = []
        for name, limit in (("in memory", None), ("mapped, with RLIMIT_DATA at 1 GiB", DATA_LIMIT)):
            results.append(run_in_subprocess(_fit_file, path, limit, device))
            base_seconds, base_labels, base_inertia = results[0]
            seconds, labels, inertia = results[-1]
            cells = {
                "time": f"{format_seconds(seconds)} ({seconds / base_seconds:.2f}x)",
                "same labels": f"{(labels == base_labels).mean():.4%}",
                "relative inertia change": f"{inertia / base_inertia - 1:.0e}",
            }
            table.add_row({"rows": name, **cells})


def benchmark_dask(source, device):
    if (dask_ml := import_optional("dask_ml.cluster")) is None:
        source.skipped.add("Dask: needs dask-ml")
        return
    table = Table("Default fit on a local cluster of 2 workers: time (relative inertia)")
    cases = {
        "mixture 1M x 32, k=50": lambda _: (datasets.make_mixture(1_000_000, 32, 50), 50),
        "mixture 4M x 8, k=10": lambda _: (datasets.make_mixture(4_000_000, 8, 10), 10),
    }
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with import_optional("distributed").Client(host="127.0.0.1", **options) as client:
        for name, (X, k) in source.load_cases(cases):
            array = import_optional("dask.array")
            blocks = client.scatter(np.split(X, 4), hash=False)
            shape = (len(X) // 4, X.shape[1])
            rows = array.concatenate([array.from_delayed(b, shape, X.dtype) for b in blocks])
            fit = partial(fit_centers, rows, n_clusters=k, random_state=0)
            calls = {GPUCLUSTER: partial(fit, gpucluster.KMeans, device=device)}
            calls["dask-ml"] = partial(fit, dask_ml.KMeans)
            cells, speedup = compare_centers(X, calls, repeats=1)
            table.add_row({"data": name, **cells}, speedup)


def _fit_ten_million_moons(device):
    X, truth = datasets.make_moons(10_000_000, 0.06)
    start = time.perf_counter()
    labels = gpucluster.SpectralClustering(2, random_state=0, device=device).fit_predict(X)
    elapsed, score = time.perf_counter() - start, adjusted_rand_score(truth, labels)
    print(f"\n10M two-moons points: {format_seconds(elapsed)}, ARI {score:.4f}")


def benchmark_landmarks(source, device):
    table = Table("SpectralClustering with landmarks: NMI (landmark count)")
    cases = datasets.make_labeled_loaders("MNIST", "birch1")
    cases["two moons 500k, noise 0.1"] = lambda _: datasets.make_moons(500_000, 0.1)
    for name, (X, truth) in source.load_cases(cases):
        cells = {}
        for limit in (None, 200_000_000, 50_000_000):
            options = {"random_state": 0, "memory_limit": limit, "device": device}
            model = gpucluster.SpectralClustering(len(set(truth)), **options).fit(X)
            score = normalized_mutual_info_score(truth, model.labels_)
            cells[f"memory_limit={limit}"] = f"{score:.3f} ({model.n_samples_fit_:,})"
        table.add_row({"data": name, **cells})
    for _ in source.load_cases({"two moons 10M": lambda _: None}):
        peak = measure_peak_memory(_fit_ten_million_moons, device)
        print(f"Peak memory, with the data: {peak / 1e9:.2f} GB")
