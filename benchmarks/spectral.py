"""Spectral clustering against scikit-learn."""

import warnings
from functools import partial

import numpy as np
import scipy.sparse
import sklearn.cluster
import sklearn.datasets
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score

import gpucluster
from benchmarks import datasets
from benchmarks.harness import (
    GPUCLUSTER,
    SKLEARN,
    compute_speedup,
    import_optional,
    run_benchmark,
    time_call,
)
from benchmarks.processes import measure_peak_memory
from benchmarks.table import Table, format_seconds

ALL_SOLVERS = ("arpack", "lobpcg", "amg")
# (X, labels, the scikit-learn solvers that finish in minutes)
CASES = {
    "PenDigits 11k x 16": lambda source: (*source.load_labeled("pendigits"), ALL_SOLVERS),
    "USPS 9k x 256": lambda source: (*source.load_labeled("usps"), ALL_SOLVERS),
    "MNIST 70k x 784": lambda source: (*source.load_labeled("mnist"), ("lobpcg", "amg")),
    "Fashion-MNIST 70k x 784": lambda source: (
        *datasets.load_fashion_mnist(source),
        ("lobpcg", "amg"),
    ),
    "two moons 200k": lambda _: (*datasets.make_moons(200_000, 0.06), ALL_SOLVERS),
    "birch1 100k, k=100": lambda source: (*source.load_labeled("birch1"), ("arpack", "amg")),
}
# A scikit-learn solver is accurate if its NMI is within this of the best solver's.
NMI_TOLERANCE = 0.03


def _fit_gpucluster(X, k, device):
    return gpucluster.SpectralClustering(k, random_state=0, device=device).fit_predict(X)


def _fit_sklearn(X, k, solver):
    return sklearn.cluster.SpectralClustering(
        k, affinity="nearest_neighbors", eigen_solver=solver, n_jobs=-1, random_state=0
    ).fit_predict(X)


def _format_quality(truth, labels):
    nmi, ari = normalized_mutual_info_score(truth, labels), adjusted_rand_score(truth, labels)
    return f"NMI {nmi:.3f}, ARI {ari:.3f}"


def benchmark_default_fit(source, device):
    table = Table("SpectralClustering(k), against scikit-learn's fastest accurate solver")
    for case, (X, truth, solvers) in source.load_cases(CASES):
        k = len(np.unique(truth))
        solvers = [solver for solver in solvers if solver != "amg" or import_optional("pyamg")]
        baselines = {solver: partial(_fit_sklearn, X, k, solver) for solver in solvers}
        timings = run_benchmark({GPUCLUSTER: partial(_fit_gpucluster, X, k, device), **baselines})
        scores = {s: normalized_mutual_info_score(truth, timings[s].result) for s in solvers}
        accurate = [s for s in solvers if scores[s] >= max(scores.values()) - NMI_TOLERANCE]
        solver = min(accurate, key=lambda s: timings[s].seconds)
        timings = {GPUCLUSTER: timings[GPUCLUSTER], SKLEARN: timings[solver]}
        cells = {
            name: f"{format_seconds(timing.seconds)}, {_format_quality(truth, timing.result)}"
            for name, timing in timings.items()
        }
        peak = measure_peak_memory(_fit_gpucluster, X, k, device)
        cells |= {"its solver": solver, "gpucluster's peak memory": f"{peak / 1e9:.2f} GB"}
        table.add_row({"data": case, **cells}, compute_speedup(timings))


def benchmark_cluster_counts(source, device):
    table = Table("SpectralClustering(k) on 4,000 PenDigits rows, against scikit-learn's arpack")
    cases = {
        f"k={k}": lambda source, k=k: (*source.load_labeled("pendigits"), k)
        for k in (30, 100, 250, 500)
    }
    for case, (X, truth, k) in source.load_cases(cases):
        X, truth = X[:4000], truth[:4000]
        calls = {
            GPUCLUSTER: partial(_fit_gpucluster, X, k, device),
            SKLEARN: partial(_fit_sklearn, X, k, "arpack"),
        }
        timings = run_benchmark(calls, repeats=1)
        cells = {
            name: f"{format_seconds(timing.seconds)}, {_format_quality(truth, timing.result)}"
            for name, timing in timings.items()
        }
        table.add_row({"data": case, **cells}, compute_speedup(timings))


def benchmark_large_kernels(source, device):
    table = Table('affinity="rbf" on 100,000 rows, whose dense kernel has 80 GB')

    def make_blobs(_):
        return sklearn.datasets.make_blobs(100_000, 10, centers=5, random_state=0)

    def make_moons(_):
        return datasets.make_moons(100_000, 0.06)

    cases = {
        f"{name}, gamma={gamma}": lambda source, load=load, gamma=gamma: (*load(source), gamma)
        for name, load, gammas in (
            ("moons", make_moons, (30, 5000)),
            ("blobs", make_blobs, (0.05, 1)),
        )
        for gamma in gammas
    }
    for case, (X, truth, gamma) in source.load_cases(cases):
        model = gpucluster.SpectralClustering(
            len(set(truth)), affinity="rbf", gamma=gamma, random_state=0, device=device
        )
        timing = time_call(partial(model.fit_predict, X), repeats=1)
        cells = {
            "time": format_seconds(timing.seconds),
            "ARI": f"{adjusted_rand_score(truth, timing.result):.4f}",
            "fitted rows": f"{model.n_samples_fit_:,}",
        }
        table.add_row({"data": case, **cells})


def benchmark_faiss_pipeline(source, device, k=10):
    """The baseline is faiss's IVF search, then scikit-learn's solvers on that graph."""
    table = Table("SpectralClustering(10) on MNIST, against faiss with scikit-learn's solvers")
    if not (faiss := import_optional("faiss")) or not import_optional("pyamg"):
        source.skipped.add("the faiss pipeline: needs faiss-cpu and pyamg")
        return

    def fit_faiss(X, solver):
        index = faiss.index_factory(X.shape[1], "PCA64,IVF256,Flat")
        index.train(X[:: len(X) // 10_000])
        index.add(X)
        faiss.extract_index_ivf(index).nprobe = 8
        neighbors = index.search(X, 10)[1]
        starts = np.arange(0, neighbors.size + 1, 10)
        A = scipy.sparse.csr_matrix((np.ones(neighbors.size), neighbors.ravel(), starts))
        return sklearn.cluster.spectral_clustering(
            (A + A.T) / 2, n_clusters=k, eigen_solver=solver, random_state=0
        )

    for _, (X, truth) in source.load_cases(datasets.make_labeled_loaders("MNIST")):
        calls = {GPUCLUSTER: partial(_fit_gpucluster, X, k, device)}
        calls |= {f"faiss, {solver}": partial(fit_faiss, X, solver) for solver in ("lobpcg", "amg")}
        for library, timing in run_benchmark(calls, repeats=1).items():
            time, quality = format_seconds(timing.seconds), _format_quality(truth, timing.result)
            table.add_row({"library": library, "time": time, "quality": quality})


def benchmark_scaling(source, device):
    table = Table("SpectralClustering(2) on two moons")
    cases = {
        f"two moons {n:,}, noise {noise}": lambda _, n=n, noise=noise: datasets.make_moons(n, noise)
        for noise in (0.06, 0.1)
        for n in (100_000, 1_000_000)
    }
    for name, (X, truth) in source.load_cases(cases):
        timing = time_call(partial(_fit_gpucluster, X, 2, device), repeats=2, warm_up=False)
        cells = {
            "time": format_seconds(timing.seconds),
            "ARI": f"{adjusted_rand_score(truth, timing.result):.4f}",
            "peak memory": f"{measure_peak_memory(_fit_gpucluster, X, 2, device) / 1e9:.2f} GB",
        }
        table.add_row({"data": name, **cells})


def benchmark_predict(source, device):
    table = Table("predict, on a held-out seventh of the rows")
    cases = datasets.make_labeled_loaders("MNIST", "USPS")
    for name, (X, truth) in source.load_cases(cases):
        is_test = np.arange(len(X)) % 7 == 0
        model = gpucluster.SpectralClustering(10, random_state=0, device=device).fit(X[~is_test])
        timing = time_call(partial(model.predict, X[is_test]), repeats=1)
        cells = {
            "fitted rows": _format_quality(truth[~is_test], model.labels_),
            "held-out rows": _format_quality(truth[is_test], timing.result),
            "time": format_seconds(timing.seconds),
        }
        table.add_row({"data": name, **cells})


def benchmark_shape_sets(source, device):
    table = Table("36 shape sets")
    for _, sets in source.load_cases(
        {"shapes": lambda source: np.load(source.get_path("shapes.npz"))}
    ):
        scores, hits = {GPUCLUSTER: [], SKLEARN: []}, []
        for name in sorted({key.partition("/")[0] for key in sets}):
            X, references = sets[f"{name}/X"].astype(np.float64), sets[f"{name}/y"]
            counts = set(references.max(axis=1).tolist())
            with warnings.catch_warnings(action="ignore"):
                labelings = {
                    GPUCLUSTER: {k: _fit_gpucluster(X, k, device) for k in counts},
                    SKLEARN: {k: _fit_sklearn(X, k, None) for k in counts},
                }
            for library, labels in labelings.items():
                aris = (adjusted_rand_score(y[y > 0], labels[y.max()][y > 0]) for y in references)
                scores[library].append(max(aris))
            hits.append(len(set(_fit_gpucluster(X, "auto", device))) in counts)
        cells = {f"mean ARI, {library}": f"{np.mean(aris):.3f}" for library, aris in scores.items()}
        table.add_row(cells | {'"auto" finds a reference k': f"{sum(hits)} of {len(hits)}"})
