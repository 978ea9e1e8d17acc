"""Plots for choosing the number of clusters: the eigengap, the elbow and the silhouette."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from gpucluster._backends.selection import CPU
from gpucluster._estimators.select_k import Selection
from gpucluster._estimators.spectral_clustering import SpectralClustering
from gpucluster._estimators.spectral_embedding import SpectralEmbedding
from gpucluster._spectral.n_clusters import compute_eigengaps
from gpucluster._validation import parameters
from gpucluster._validation.device_context import DeviceContext
from gpucluster.graph import Spectrum
from gpucluster.plot._axes import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type SpectrumLike = SpectralClustering | SpectralEmbedding | Spectrum | ArrayLike
# A model's plot has 2k eigenvalues, and at least this many. More would compress the eigengap.
MIN_EIGENVALUE_COUNT = 8


def spectrum(source: SpectrumLike, k: int | None = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a Laplacian's smallest eigenvalues, and shade the gap after the first ``k``.

    Parameters
    ----------
    source : fitted SpectralClustering or SpectralEmbedding, graph.Spectrum, or array
        A ``SpectralClustering`` with a fixed ``n_clusters`` stores no eigenvalue beyond its gap,
        so its ``affinity_matrix_`` is decomposed again, which takes about as long as a fit.
    k : int or None, default=None
        None is a model's ``n_clusters_``, or else the k from 2 up with the largest ratio of
        successive eigenvalues.
    ax : matplotlib.axes.Axes or None, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    parameters.validate_integer("k", k, 1, None)
    if isinstance(source, BaseEstimator):
        check_is_fitted(source)
    if isinstance(source, SpectralClustering):
        count = k or source.n_clusters_
        values = _compute_model_eigenvalues(source, max(2 * count, MIN_EIGENVALUE_COUNT))
    else:
        values = _validate_eigenvalues(source)
        count = k or _find_eigengap(values)
    if k is not None and k >= len(values):
        raise ValueError(
            f"The gap after k={k} needs {k + 1} eigenvalues, and there are {len(values)}. "
            "Compute more, or lower k."
        )

    ax, ranks = get_axes(ax), np.arange(1, len(values) + 1)
    ax.plot(ranks, values, "o-", color="C0", markersize=5, linewidth=1)
    if count < len(values):
        ax.axhspan(
            values[count - 1], values[count], color="C1", alpha=0.25, linewidth=0,
            label=f"gap after k = {count}",
        )  # fmt: skip
        ax.plot(ranks[:count], values[:count], "o", color="C1", markersize=7)
        ax.legend(loc="upper left")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.locator_params(axis="x", integer=True)
    return ax


def _download_eigenvalues(values: ArrayLike) -> np.ndarray:
    return DeviceContext(CPU, CPU).validate_array(values, "source")


def _compute_model_eigenvalues(model: SpectralClustering, count: int) -> np.ndarray:
    values = model.eigenvalues_
    if model.n_clusters != "auto" and len(values) < min(count, len(model.labels_)):
        regularization = model.regularization if model._degree_regularization else 0
        refit = clone(model).set_params(
            n_clusters="auto", max_clusters=count, n_components=None, affinity="precomputed",
            metric="euclidean", regularization=regularization,
            assign_labels="cluster_qr", verbose=False, random_state=0,
        )  # fmt: skip
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of clusters reached its bound")
            values = refit.fit(model.affinity_matrix_).eigenvalues_
    return _download_eigenvalues(values[:count])


def _validate_eigenvalues(source: SpectrumLike) -> np.ndarray:
    if isinstance(source, SpectralEmbedding):
        return np.r_[0, _download_eigenvalues(source.eigenvalues_)]  # It omits the zero eigenvalue.
    if isinstance(source, BaseEstimator):
        raise TypeError(
            f"A {type(source).__module__}.{type(source).__name__} has no spectrum to draw. Pass "
            "gpucluster's SpectralClustering, the result of graph.spectrum, or eigenvalues."
        )
    values = _download_eigenvalues(source.eigenvalues if isinstance(source, Spectrum) else source)
    if values.ndim != 1:
        raise ValueError(
            f"source has shape {values.shape}, but eigenvalues must be 1-D. For an affinity "
            "matrix A, pass graph.spectrum(A, 10)."
        )
    return np.sort(values)


def _find_eigengap(values: np.ndarray) -> int:
    """Return the k >= 2 that maximizes the relative eigengap, or len(values) if there is none."""
    shifted = values - min(values[0], 0)  # A zero can be rounded to a negative value.
    if len(values) < 3 or shifted[1] == shifted[-1]:
        return len(values)
    return int(compute_eigengaps(shifted).argmax()) + 2


def selection(choice: Selection, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the inertia (the elbow) and the silhouette against k, and mark the chosen k.

    Parameters
    ----------
    choice : the result of ``select_k``
    ax : matplotlib.axes.Axes or None, default=None

    Returns
    -------
    matplotlib.axes.Axes
        The Axes of the inertia. The silhouette is on a twin Axes, with its scale on the right.
    """
    if not isinstance(choice, Selection):
        raise TypeError(f"choice must be the result of select_k(X), not a {type(choice).__name__}.")
    ax, k_values = get_axes(ax), np.array(choice.k_values)
    twin = ax.twinx()
    ax.plot(k_values, choice.inertias, "o-", color="C0", markersize=5)
    has_score = k_values > 1
    twin.plot(k_values[has_score], np.array(choice.scores)[has_score], "C1s-", markersize=5)
    for curve_ax, title, color in ((ax, "inertia", "C0"), (twin, "mean silhouette", "C1")):
        curve_ax.set_ylabel(title, color=color)
        curve_ax.tick_params(axis="y", labelcolor=color)
    ax.axvline(choice.k, color="grey", linestyle="--", linewidth=1)
    caveat = "" if choice.has_structure else "; no clearer than noise"
    ax.set_xlabel(f"k (chosen: {choice.k}{caveat})")
    ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True)
    return ax
