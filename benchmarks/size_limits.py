"""K-Means with equal cluster sizes, against k-means-constrained and a fit with no limits."""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA

import gpucluster
from benchmarks.api_sweep.cases import make_rows
from benchmarks.datasets import load_patches, make_mixture
from benchmarks.harness import GPUCLUSTER, compute_speedup, import_optional, run_benchmark
from benchmarks.table import Table, format_timings

PEER, FREE = "k-means-constrained", "no limits"
PEER_CLUSTERS = 10
WARM_UP_ROWS, WARM_UP_CLUSTERS = 20_000, 40


def _load_reduced_mnist(source):
    return PCA(50, random_state=0).fit_transform(source.load_labeled("mnist")[0][:20_000])


# Each is X, and the peer's values of n_init. Its default of 10 takes minutes on MNIST.
PEER_CASES = {
    "uneven mixture": lambda _: (make_rows(20_000, 50, PEER_CLUSTERS, np.float32)[0], (10, 1)),
    "even mixture": lambda _: (make_mixture(20_000, 50, PEER_CLUSTERS), (10, 1)),
    "MNIST by PCA": lambda source: (_load_reduced_mnist(source), (1,)),
}
OVERHEAD_CASES = {
    "mixture, 1M x 128": lambda _: (make_mixture(1_000_000, 128, 1024), 1024),
    "patches, 200,000 x 75": lambda source: (load_patches(source), 256),
}


def _fit_model(X, k, device, is_limited=True):
    limits = {"min_cluster_size": len(X) // k, "max_cluster_size": -(-len(X) // k)}
    model = gpucluster.KMeans(k, random_state=0, device=device, **(limits if is_limited else {}))
    return model.fit(X)


def _compute_inertia(X, model):
    return np.square(X - model.cluster_centers_[model.labels_], dtype=np.float64).sum()


def benchmark_against_peer(source, device):
    if (peer := import_optional("k_means_constrained")) is None:
        source.skipped.add(f"size limits: needs {PEER}")
        return
    table = Table("20,000 x 50 in 10 equal clusters. Targets: 20x, and an inertia ratio of 1.005")
    for case, (X, n_init_values) in source.load_cases(PEER_CASES):
        for n_init in n_init_values:
            k, size = PEER_CLUSTERS, len(X) // PEER_CLUSTERS
            model = peer.KMeansConstrained(k, size, size, n_init=n_init, random_state=0)
            calls = {GPUCLUSTER: partial(_fit_model, X, k, device), PEER: partial(model.fit, X)}
            timings = run_benchmark(calls)
            inertia, peer_inertia = (_compute_inertia(X, timings[name].result) for name in calls)
            cells = {"data": case, "peer's n_init": n_init, **format_timings(timings)}
            cells["inertia ratio"] = f"{inertia / peer_inertia:.4f}"
            table.add_row(cells, compute_speedup(timings))


def benchmark_overhead(source, device):
    table = Table("Equal cluster sizes against no limits. Target: a time ratio under 10")
    for case, (X, k) in source.load_cases(OVERHEAD_CASES):
        _fit_model(X[:WARM_UP_ROWS], WARM_UP_CLUSTERS, device)
        fit = partial(_fit_model, X, k, device)
        timings = run_benchmark({GPUCLUSTER: fit, FREE: partial(fit, False)}, warm_up=False)
        limited, free = timings.values()
        cells = {"data": case, "k": k, **format_timings(timings)}
        cells["time ratio"] = f"{limited.seconds / free.seconds:.1f}"
        cells["inertia ratio"] = f"{limited.result.inertia_ / free.result.inertia_:.4f}"
        table.add_row(cells)
