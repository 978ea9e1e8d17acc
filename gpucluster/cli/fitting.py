"""Construction and fitting of a command's estimator, and quality scores of its clusters."""

import sys
from typing import Any, NamedTuple

import numpy as np

from gpucluster import metrics
from gpucluster._backends.selection import select_backend
from gpucluster._estimators.hierarchical import HierarchicalKMeans
from gpucluster._estimators.kmeans import KMeans
from gpucluster._estimators.select_k import DEFAULT_MAX_K, Selection, select_k
from gpucluster._estimators.spectral_clustering import SpectralClustering
from gpucluster._io.features import Matrix
from gpucluster._memory.estimates import CANDIDATE_K_BYTES
from gpucluster.cli.memory import MemoryBudget, sample_rows, take_rows
from gpucluster.cli.options import Arguments

# The silhouette takes quadratic time. A sample of this size estimates it to about 0.01.
MIN_SILHOUETTE_ROWS, MAX_SILHOUETTE_ROWS, SILHOUETTE_ROWS_PER_CLUSTER = 2000, 20_000, 20


class FitResult(NamedTuple):
    estimator: KMeans | HierarchicalKMeans | SpectralClustering
    selection: Selection | None = None
    notes: tuple[str, ...] = ()


def fit_estimator(X: Matrix, args: Arguments, algorithm: str, budget: MemoryBudget) -> FitResult:
    """`X` holds scaled rows or, with --graph, an adjacency matrix."""
    k, max_k = args.n_clusters, args.max_k
    parameters: dict[str, Any] = {
        "metric": args.metric,
        "random_state": args.seed,
        "device": args.device,
        "memory_limit": budget.remaining_limit,
        "verbose": sys.stderr.isatty(),
    }
    if X.shape[0] < (k or 2):
        raise ValueError(
            f"-k {args.k} needs at least {k or 2} complete rows, but {args.file} has "
            f"{X.shape[0]}. Lower -k, or provide more rows."
        )
    if algorithm == "spectral":
        parameters["affinity"] = "precomputed" if args.graph else "auto"
        estimator = SpectralClustering(k or "auto", max_clusters=max_k, **parameters).fit(X)
        return FitResult(estimator, notes=() if args.graph else _make_landmark_notes(estimator))
    if args.hierarchical and k is not None:
        del parameters["verbose"]
        tree = HierarchicalKMeans(k, **parameters)
        return FitResult(tree.set_params(n_probes=args.probes or tree.n_probes).fit(X))
    if k is not None:
        limits = {name: getattr(args, name) for name in ("min_cluster_size", "max_cluster_size")}
        return FitResult(KMeans(k, **limits, **parameters).fit(X))
    row_bytes = CANDIDATE_K_BYTES * (max_k or DEFAULT_MAX_K)
    backend = select_backend(args.device).backend
    sample = take_rows(X, budget.sample_to_fit(X, backend, row_bytes, args.seed))
    sample_size = sample.shape[0]
    k_values = range(2, max(min(max_k, sample_size - 1), 2) + 1) if max_k else None
    selection = select_k(sample, k_values, **parameters)
    if sample_size == X.shape[0]:
        return FitResult(selection.model, selection)
    del sample
    note = f"To fit in memory, k was chosen on a sample of {sample_size:,} rows."
    return FitResult(KMeans(selection.k, **parameters).fit(X), selection, (note,))


def _make_landmark_notes(estimator: SpectralClustering) -> tuple[str, ...]:
    n_fitted = estimator.n_samples_fit_
    note = f"Fitted a sample of {n_fitted:,} rows, so very small clusters may be lost."
    return (note,) if n_fitted < len(estimator.labels_) else ()


def score_graph_partition(adjacency: Matrix, labels: np.ndarray, device: str) -> dict[str, float]:
    return {
        "modularity": metrics.modularity(adjacency, labels, device=device),
        "normalized_cut": metrics.normalized_cut(adjacency, labels, device=device),
    }


def score_silhouette(
    X: Matrix, labels: np.ndarray, estimator: KMeans | SpectralClustering, seed: int
) -> dict[str, float]:
    """Return the silhouette of a sample of rows, or no score if it is undefined."""
    if isinstance(estimator, SpectralClustering) and estimator.affinity == "precomputed":
        return {}
    size = max(MIN_SILHOUETTE_ROWS, SILHOUETTE_ROWS_PER_CLUSTER * int(labels.max()))
    indices = sample_rows(len(labels), min(size, MAX_SILHOUETTE_ROWS), seed)
    X, labels = take_rows(X, indices), labels[indices]
    if not 1 < len(np.unique(labels)) < len(labels):
        return {}
    score = metrics.silhouette_score(X, labels, metric=estimator.metric, device=estimator.device)
    return {"silhouette": score}
