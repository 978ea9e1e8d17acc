"""Choosing the number of clusters."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpucluster._estimators import kmeans_common
from gpucluster._estimators.base import count_distinct_labels, warn_if_too_few_clusters
from gpucluster._estimators.kmeans import RANDOM_N_INIT, KMeans
from gpucluster._kmeans.dataset import KMeansResult, WeightedDataset
from gpucluster._kmeans.deduplication import deduplicate_rows, expand_labels
from gpucluster._kmeans.model_selection.gap_statistic import (
    find_dominant_feature,
    has_cluster_structure,
)
from gpucluster._kmeans.model_selection.warm_start import generate_initial_centers
from gpucluster._kmeans.pipeline import KMeansConfig, fit_kmeans, generate_initializations
from gpucluster._metrics.silhouette.mean_score import compute_mean_silhouettes
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import DeviceContext

DEFAULT_MAX_K = 15


@dataclass(frozen=True)
class Selection:
    """The result of ``select_k``.

    Attributes
    ----------
    k : int
        The chosen number of clusters.
    k_values : tuple of int
        The candidates, ascending and without duplicates.
    scores : tuple of float
        The mean silhouette for each; zero for k=1.
    inertias : tuple of float
        The inertia for each.
    model : KMeans
        Fitted with the chosen k.
    has_structure : bool
        False if neither the best-scoring k nor the largest gives clearer clusters than noise.
    """

    k: int
    k_values: tuple[int, ...]
    scores: tuple[float, ...]
    inertias: tuple[float, ...]
    model: KMeans
    has_structure: bool


def _validate_k_values(k_values: Any) -> list[int]:
    if not isinstance(k_values, Iterable) or isinstance(k_values, str):
        raise ValueError(f"k_values must list integers, like range(2, 11). Got {k_values!r}.")
    values = k_values.tolist() if hasattr(k_values, "tolist") else list(k_values)
    for value in values:
        parameters.validate_integer("k_values", value)
    if max(values, default=1) < 2:
        raise ValueError("k_values has nothing to choose from. Include a k of at least 2.")
    return sorted({int(value) for value in values}, reverse=True)


def _fit_each_k(
    context: DeviceContext,
    dataset: WeightedDataset,
    unique: WeightedDataset,
    config: KMeansConfig,
    ks: list[int],
    rng: np.random.Generator,
) -> list[KMeansResult]:
    """Fit the deduplicated rows, `unique`, for each of the descending `ks`."""
    warm_starts = generate_initial_centers(unique, ks, config.n_init, rng)
    results = []
    for k in ks:
        config = replace(config, n_clusters=k, title=f"K-Means, k={k}")
        initializations = (
            [next(warm_starts)]
            if config.uses_kmeans_plusplus
            else generate_initializations(context, dataset, config, rng)
        )
        result = fit_kmeans(context, unique, config, rng, initializations)
        # Of the per-row arrays, only the labels are kept for every k.
        result = replace(result, distances=np.empty(0))
        results.append(result)
    return results


def _make_hint(model: KMeans, dataset: WeightedDataset, rng: np.random.Generator) -> str:
    column = find_dominant_feature(dataset, rng)
    if column is None:
        return "If there are clusters, they overlap heavily. Try other k_values or features."
    name = model.feature_names_in_[column] if "feature_names_in_" in vars(model) else column
    return (
        f"Column {name!r} holds nearly all the variance, and hides the others. Scale the columns "
        "first, as with sklearn.preprocessing.StandardScaler."
    )


def _warn_if_at_bound(k: int, score: float, ks: list[int], n_rows: int) -> None:
    """Warn if a k beyond the descending `ks` could have a higher silhouette, which is at most 1."""
    is_largest, is_smallest = k == ks[0] < n_rows - 1, k == ks[-1] > 2
    if score < 1 and is_largest != is_smallest:
        end, direction = ("largest", "larger") if is_largest else ("smallest", "smaller")
        warnings.warn(
            f"k={k} is the {end} candidate, so a {direction} k may score higher. Extend k_values.",
            stacklevel=3,
        )


def select_k(
    X: MatrixLike,
    k_values: Iterable[int] | None = None,
    *,
    sample_weight: MatrixLike | None = None,
    **params: Any,
) -> Selection:
    """Fit K-Means for several k, and choose the one with the highest mean silhouette.

    Each fit is warm-started from the next larger k by Ward merges. Beyond a few thousand rows, the
    Euclidean silhouette is that of sampled rows, against whole clusters.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
    k_values : iterable of int, default=None
        The candidates, in any order. None means 2 to 15, and fewer than ``n_samples``. Of equal
        scores the smallest k wins. A 1 is chosen only if the data shows no structure.
    sample_weight : array of shape (n_samples,), default=None
        Counts in the fits and in the scores.
    **params
        Parameters of ``KMeans``, except ``n_clusters``, size limits and an array for ``init``.

    Returns
    -------
    Selection
        With ``k``, ``k_values``, ``scores``, ``inertias``, ``model`` and ``has_structure``.

    Warns
    -----
    UserWarning
        If the best clusters are no clearer than those of noise with the same variances, or if
        the chosen k is at an end of ``k_values``, so that a k beyond it may score higher.

    Examples
    --------
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(300, centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    >>> selection = select_k(X, range(2, 7), random_state=0)
    >>> selection.k, selection.model.cluster_centers_.shape
    (3, (3, 2))
    """
    if "n_clusters" in params:
        raise TypeError("select_k chooses n_clusters itself. Give the candidates as k_values.")
    model = KMeans(1, **params)
    model._validate_parameters()
    if not (isinstance(model.init, str) or callable(model.init)):
        raise ValueError('An array for init fits one k only. Give "k-means++" or a callable.')
    if model._has_size_limits:
        raise ValueError("min_cluster_size and max_cluster_size need a fixed n_clusters.")
    ks = None if k_values is None else _validate_k_values(k_values)
    config = kmeans_common.make_kmeans_config(model, RANDOM_N_INIT)
    rng = parameters.make_rng(model.random_state)

    with model._enter_fit(X) as context:
        dataset = kmeans_common.load_training_dataset(model, context, X, sample_weight)
        n_rows = dataset.points.n_rows
        ks = ks or list(range(max(min(DEFAULT_MAX_K, n_rows - 1), 2), 1, -1))
        parameters.validate_sample_count(n_rows, "max(k_values)", ks[0])
        unique, inverse = deduplicate_rows(dataset, ks[0])
        results = _fit_each_k(context, dataset, unique, config, ks, rng)
        scores = compute_mean_silhouettes(unique, [result.labels for result in results], ks, rng)

        best = max((i for i, k in enumerate(ks) if k > 1), key=lambda i: (scores[i], i))
        # Where clusters overlap, a small k may score best and still fail the gap statistic.
        tested_ks = sorted({ks[best], ks[0]})
        has_structure = any(has_cluster_structure(dataset, k, rng) for k in tested_ks)
        if not has_structure:
            warnings.warn(
                f"X shows no cluster structure: the best clusters (k={ks[best]}) are no clearer "
                "than those of noise, so that k means little. " + _make_hint(model, dataset, rng),
                stacklevel=2,
            )
            best = len(ks) - 1 if ks[-1] == 1 else best
        else:
            _warn_if_at_bound(ks[best], scores[best], ks, n_rows)
        k, result = ks[best], results[best]
        model.set_params(n_clusters=k)
        warn_if_too_few_clusters(count_distinct_labels(context.backend, result.labels, k), k)
        kmeans_common.set_fitted_attributes(model, context, dataset, expand_labels(result, inverse))
    return Selection(
        k=k,
        k_values=tuple(ks[::-1]),
        scores=tuple(scores[::-1].tolist()),
        inertias=tuple(dataset.to_public_inertia(result.inertia) for result in results[::-1]),
        model=model,
        has_structure=has_structure,
    )
