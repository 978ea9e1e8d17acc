"""A heat map of the clusters' standardized column means."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from gpucluster._backends.selection import get_input_backend
from gpucluster._io.display_text import shorten_name
from gpucluster._metrics.profiles import (
    compute_deviations,
    compute_profiles,
    format_share,
    select_largest,
)
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import enter_device_context
from gpucluster._validation.labels import encode_labels
from gpucluster.plot import _input
from gpucluster.plot._axes import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# More tick labels would overlap on a figure of the default size.
MAX_COLUMNS, MAX_CLUSTERS = 20, 20
MAX_ANNOTATED_COLUMNS = 14
# In standard deviations. The colors of larger values saturate, so that outliers hide nothing.
COLOR_LIMIT = 2.0
WHITE_TEXT_THRESHOLD = 0.6 * COLOR_LIMIT


def profiles(
    X: MatrixLike,
    labels: ArrayLike | BaseEstimator,
    *,
    feature_names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw each cluster's mean of each column, in standard deviations from the overall mean.

    Of more than 20 columns, those whose variance the clusters explain best are drawn. Of more than
    20 clusters, the largest are.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
        Scaled or not, and with any columns: they need not be those that were clustered.
    labels : array of shape (n_samples,), or fitted model
        Of any type. A model gives its ``labels_``.
    feature_names : sequence of str, default=None
        None means a data frame's column names, or else the column indices.
    ax : matplotlib.axes.Axes or None, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    labels = _input.get_labels(labels)
    with enter_device_context(get_input_backend(X).name, X) as context:
        backend, rows = (
            context.backend,
            context.validate_points(_input.reshape_to_columns(X)).values,
        )
        column_names = _input.get_column_names(X, feature_names, rows.shape[1])
        codes = encode_labels(backend, labels, rows.shape[0])
        k = int(codes.max()) + 1
        cluster_names = _input.get_cluster_names(backend, labels, codes, k)
        means = compute_profiles(backend, rows, codes, k)
        deviations = compute_deviations(backend, rows, means.overall_means)
    clusters = select_largest(means.sizes, MAX_CLUSTERS)
    columns = select_largest(means.compute_explained_fractions(deviations), MAX_COLUMNS)
    scores = means.standardize(deviations)[np.ix_(clusters, columns)]

    ax = get_axes(ax)
    image = ax.imshow(
        scores, "RdBu_r", vmin=-COLOR_LIMIT, vmax=COLOR_LIMIT, aspect="auto", interpolation="none"
    )
    colorbar_label = "standard deviations from the overall mean"
    ax.figure.colorbar(image, ax=ax, label=colorbar_label, extend="both", ticks=range(-2, 3))
    if len(columns) <= MAX_ANNOTATED_COLUMNS:
        _annotate_cells(ax, scores)
    style: dict[str, Any] = {"parse_math": False, "fontsize": "small"}
    names = [shorten_name(column_names[column], _input.MAX_NAME_LENGTH) for column in columns]
    ax.set_xticks(
        range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", **style
    )
    names = [
        shorten_name(str(cluster_names[index]), _input.MAX_NAME_LENGTH)
        + f" ({format_share(means.shares[index])})"
        for index in clusters
    ]
    ax.set_yticks(range(len(names)), names, **style)
    ax.set_ylabel(
        "cluster" if len(clusters) == k else f"the {len(clusters)} largest of {k:,} clusters"
    )
    if len(columns) < len(column_names):
        ax.set_xlabel(f"the {len(columns)} most distinguishing of {len(column_names):,} columns")
    return ax


def _annotate_cells(ax: "Axes", scores: np.ndarray) -> None:
    size = "small" if max(scores.shape) <= MAX_ANNOTATED_COLUMNS // 2 else "x-small"
    for (row, column), score in np.ndenumerate(scores):
        color = "white" if abs(score) > WHITE_TEXT_THRESHOLD else "black"
        text = f"{score:z.{int(abs(score) < 10)}f}"
        ax.text(
            column, row, text, color=color, fontsize=size, ha="center", va="center", in_layout=False
        )
