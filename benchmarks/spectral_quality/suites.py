"""The suites `quality`, `sweep` and `ablation`."""

import warnings
from functools import partial

import numpy as np
import sklearn.cluster

import gpucluster
from benchmarks.spectral_quality import sweep
from benchmarks.spectral_quality.mechanisms import SWITCHES, disable_mechanism
from benchmarks.spectral_quality.scores import SCORES, score_problem
from benchmarks.table import Table

SWEEP_SEEDS = range(20)
# A problem is lost if the better of scikit-learn's two estimators has this much more ARI.
MAX_ARI_DEFICIT = 0.15
MIN_SCORE_CHANGE = 0.005


def _fit_gpucluster(X, k, device, seed=0, **options):
    model = gpucluster.SpectralClustering(k, random_state=seed, device=device, **options)
    with warnings.catch_warnings(action="ignore"):
        return model.fit_predict(X)


def _fit_kmeans(X, k):
    return sklearn.cluster.KMeans(k, n_init=5, random_state=0).fit_predict(X)


def _fit_spectral(X, k):
    model = sklearn.cluster.SpectralClustering(k, affinity="nearest_neighbors", random_state=0)
    with warnings.catch_warnings(action="ignore"):
        return model.fit_predict(X)


def benchmark_quality(source, device):
    table, fit = Table("Quality of SpectralClustering"), partial(_fit_gpucluster, device=device)
    for name, score in source.load_cases(SCORES):
        table.add_row({"score": name, "value": f"{score(fit):.3f}"})


def benchmark_sweep(source, device):
    table = Table("Problems lost to scikit-learn's KMeans or SpectralClustering")
    fit = partial(_fit_gpucluster, device=device)
    families = {name: lambda _, make=make: make for name, make in sweep.FAMILIES.items()}
    for name, make in source.load_cases(families):
        scores, lost_count = [], 0
        for seed in SWEEP_SEEDS:
            problem = make(np.random.default_rng(seed))
            scores.append(score_problem(fit, *problem))
            if (bound := scores[-1] + MAX_ARI_DEFICIT) < 1:  # otherwise no baseline can win
                baselines = _fit_kmeans, _fit_spectral
                lost_count += any(score_problem(other, *problem) > bound for other in baselines)
        cells = {"mean ARI": f"{np.mean(scores):.3f}", "lost": f"{lost_count} of {len(scores)}"}
        table.add_row({"family": name, **cells})


def benchmark_ablation(source, device):
    table = Table(f"Scores that change by {MIN_SCORE_CHANGE} or more without each mechanism")
    fit, scores = partial(_fit_gpucluster, device=device), dict(source.load_cases(SCORES))
    baseline = {name: score(fit) for name, score in scores.items()}
    for mechanism in SWITCHES:
        with disable_mechanism(mechanism):
            changes = {name: score(fit) - baseline[name] for name, score in scores.items()}
        moved = [f"{name} {change:+.3f}" for name, change in changes.items()
                 if abs(change) >= MIN_SCORE_CHANGE]  # fmt: skip
        table.add_row({"without": mechanism, "changes": "; ".join(moved) or "none"})
