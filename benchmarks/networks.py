"""Spectral clustering of real networks."""

from functools import partial

import numpy as np
import scipy.sparse
import sklearn.cluster
from sklearn.metrics import normalized_mutual_info_score

import gpucluster
from benchmarks.harness import (
    GPUCLUSTER,
    SKLEARN,
    compute_speedup,
    import_optional,
    run_benchmark,
    time_call,
)
from benchmarks.table import Table, format_seconds

FILES = {
    "polblogs": ("polblogs.edges", "polblogs.clusters"),
    "email-Eu-core": ("email-Eu-core.txt", "email-Eu-core-department-labels.txt"),
    "football": ("football.edges", "football.clusters"),
    "Cora": ("cora.cites", "cora.labels"),
}
SEEDS = range(5)
# The CPU loads its kernels only after fits of about this many entries in total.
WARM_UP_ENTRIES = 100_000


def _load_adjacency(source, file):
    return (gpucluster.graph.read(source.get_path(f"graphs/{file}")).adjacency > 0).astype(
        np.float64
    )


def load_labeled_network(source, files):
    edges, labels = files
    A, nodes = gpucluster.graph.read(source.get_path(f"graphs/{edges}"))
    group = dict(np.loadtxt(source.get_path(f"graphs/{labels}"), dtype=str).tolist())
    return (A > 0).astype(np.float64), np.array([group[node] for node in nodes])


def _fit_gpucluster(A, k, device, seed=0):
    return gpucluster.SpectralClustering(
        k, affinity="precomputed", random_state=seed, device=device
    ).fit_predict(A)


def _fit_sklearn(A, k, solver=None):
    return sklearn.cluster.SpectralClustering(
        k, affinity="precomputed", eigen_solver=solver, random_state=0
    ).fit_predict(A)


def _fit_louvain(A):
    networkx = import_optional("networkx")
    labels = np.empty(A.shape[0], int)
    groups = networkx.community.louvain_communities(networkx.from_scipy_sparse_array(A), seed=0)
    for label, group in enumerate(groups):
        labels[list(group)] = label
    return labels


def _make_leiden_call(A):
    """Return a call of igraph's Leiden with its default two iterations, on a prebuilt graph."""
    graph = import_optional("igraph").Graph(
        A.shape[0], np.transpose(scipy.sparse.triu(A).nonzero())
    )
    return lambda: graph.community_leiden("modularity").membership


def _format_quality(A, truth, labels):
    nmi = normalized_mutual_info_score(truth, labels)
    modularity = gpucluster.metrics.modularity(A, labels)
    return f"{nmi:.3f} (k={len(set(labels))}, modularity {modularity:.3f})"


def benchmark_labeled_networks(source, device):
    table = Table(f"Networks: NMI (gpucluster's is the mean of {len(SEEDS)} seeds)")
    cases = {name: partial(load_labeled_network, files=files) for name, files in FILES.items()}
    for case, (A, truth) in source.load_cases(cases):
        k, fit = len(set(truth)), partial(_fit_gpucluster, A, device=device)
        timings = run_benchmark({GPUCLUSTER: partial(fit, k), SKLEARN: partial(_fit_sklearn, A, k)})
        scores = [normalized_mutual_info_score(truth, fit(k, seed=seed)) for seed in SEEDS]
        has_networkx = import_optional("networkx")
        cells = {
            GPUCLUSTER: f"{np.mean(scores):.3f}",
            SKLEARN: f"{normalized_mutual_info_score(truth, timings[SKLEARN].result):.3f}",
            'n_clusters="auto"': _format_quality(A, truth, fit("auto")),
            "Louvain": _format_quality(A, truth, _fit_louvain(A))
            if has_networkx
            else "needs NetworkX",
        }
        table.add_row({"data": f"{case}, k={k}", **cells}, compute_speedup(timings))


def benchmark_communities(source, device):
    table = Table('n_clusters="auto" against igraph\'s Leiden')
    if not import_optional("igraph"):
        source.skipped.add("communities: needs igraph")
        return
    files = {name: edges for name, (edges, _) in FILES.items()} | {"DBLP": "dblp.csv.gz"}
    cases = {name: partial(_load_adjacency, file=file) for name, file in files.items()}
    for case, A in source.load_cases(cases):
        for _ in range(WARM_UP_ENTRIES // A.nnz):
            _fit_gpucluster(A, "auto", device)
        timings = run_benchmark(
            {
                GPUCLUSTER: partial(_fit_gpucluster, A, "auto", device),
                "Leiden": _make_leiden_call(A),
            }
        )
        cells = {
            name: f"{format_seconds(timing.seconds)}, k={len(np.unique(timing.result))}, "
            f"modularity {gpucluster.metrics.modularity(A, timing.result):.4f}"
            for name, timing in timings.items()
        }
        table.add_row({"data": case, **cells}, compute_speedup(timings))


def benchmark_dblp(source, device, k=50):
    table = Table(f"DBLP, 317,080 nodes, k={k}")
    cases = {"DBLP": lambda source: gpucluster.graph.read(source.get_path("graphs/dblp.csv.gz"))}
    for _, (A, _) in source.load_cases(cases):
        calls = {GPUCLUSTER: partial(_fit_gpucluster, A, k, device)}
        if import_optional("pyamg"):  # The other solvers take far longer.
            calls["scikit-learn (amg)"] = partial(_fit_sklearn, A, k, "amg")
        for library, call in calls.items():  # Print each row at once: the baseline is very slow.
            timing = time_call(call, repeats=1, warm_up=False)
            cells = {
                "time": format_seconds(timing.seconds),
                "modularity": f"{gpucluster.metrics.modularity(A, timing.result):.3f}",
                "largest cluster": f"{np.bincount(timing.result).max() / A.shape[0]:.0%}",
            }
            table.add_row({"library": library, **cells})
