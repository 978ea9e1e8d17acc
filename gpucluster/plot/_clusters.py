"""A scatter plot of clustered rows."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from gpucluster._backends.selection import CPU, get_input_backend
from gpucluster._io.display_text import shorten_name
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.device_context import DeviceContext, enter_device_context
from gpucluster._validation.labels import encode_labels
from gpucluster.plot import _input
from gpucluster.plot._axes import get_axes, make_cluster_colors
from gpucluster.plot._projection import PlotProjection, fit_projection, sample_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

type Centers = Literal["auto", "mean"] | ArrayLike | None
NOISE_LABEL, NOISE_COLOR = -1, (0.8, 0.8, 0.8)
# A longer legend would hide the data, and its colors would be indistinguishable.
MAX_LEGEND_ENTRIES = 10
# In square points: the total area of all markers, and the (minimum, maximum) area of each.
TOTAL_MARKER_AREA, MARKER_AREA_RANGE = 15_000, (2.0, 25.0)
TOTAL_CENTER_AREA, CENTER_AREA_RANGE = 2_500, (8.0, 130.0)
# A cluster below this fraction of the mean size is drawn on top, with at least this marker area.
SMALL_CLUSTER_FRACTION, SMALL_CLUSTER_AREA = 0.1, 12.0


def clusters(
    X: MatrixLike,
    labels: ArrayLike | BaseEstimator | None = None,
    centers: Centers = "auto",
    *,
    feature_names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the rows of ``X``, colored by cluster.

    More than two columns are projected on two principal components, whose axes name their leading
    columns. A single column is jittered vertically. Above 20,000 rows, a sample that retains small
    clusters and outliers is drawn.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    labels : array of shape (n_samples,), fitted model or None, default=None
        Of any type; -1 is drawn in gray. A model gives its ``labels_``.
    centers : "auto", "mean", array of shape (n_centers, n_features) or None, default="auto"
        Drawn as crosses. "auto" is a model's ``cluster_centers_``, if it has any.
    feature_names : sequence of str, default=None
        For the axis labels. None means a data frame's column names, or else the column indices.
    ax : matplotlib.axes.Axes or None, default=None

    Returns
    -------
    matplotlib.axes.Axes
    """
    labels, centers = _unpack_model(labels, centers)
    with enter_device_context(get_input_backend(X).name, X) as context:
        backend, xp = context.backend, context.backend.xp
        rows = context.validate_points(_input.reshape_to_columns(X)).values
        n_rows, n_columns = rows.shape
        column_names = _input.get_column_names(X, feature_names, n_columns)
        labels = np.zeros(n_rows, int) if labels is None else labels
        codes = encode_labels(backend, labels, n_rows)
        sizes = backend.to_host(xp.bincount(codes))
        names = _input.get_cluster_names(backend, labels, codes, len(sizes))
        is_noise = np.array([name == NOISE_LABEL for name in names])

        rng = np.random.default_rng(0)  # The same data always gives the same plot.
        uniforms = xp.asarray(rng.random(n_rows))
        projection = fit_projection(backend, rows, column_names, codes, uniforms)
        xy = projection.project_rows(backend, rows)
        if isinstance(centers, str):
            sums = [xp.bincount(codes, weights=xy[:, axis]) for axis in (0, 1)]
            center_xy = (backend.to_host(xp.stack(sums)) / sizes).T[~is_noise]
        else:
            center_xy = _project_centers(centers, projection)
        if n_columns == 1:
            xy[:, 1] = xp.asarray(rng.uniform(-1, 1, n_rows))
        sample = sample_rows(backend, xy, codes, uniforms)
        xy, codes = backend.to_host(xy[sample]), backend.to_host(codes[sample])

    ax = get_axes(ax)
    colors = np.tile(NOISE_COLOR, (len(sizes), 1))
    colors[~is_noise] = make_cluster_colors(int((~is_noise).sum()))
    is_small = (sizes < SMALL_CLUSTER_FRACTION * sizes.mean()) & ~is_noise
    # Noise is drawn first and small clusters last. The rest is shuffled, to avoid occlusion bias.
    order = np.lexsort([rng.random(len(codes)), is_small[codes], ~is_noise[codes]])
    xy, codes = xy[order], codes[order]
    area = np.clip(TOTAL_MARKER_AREA / len(codes), *MARKER_AREA_RANGE)
    areas = np.where(is_small, max(area, SMALL_CLUSTER_AREA), area)
    ax.scatter(xy[:, 0], xy[:, 1], s=areas[codes], c=colors[codes], linewidths=0)
    if len(center_xy):
        area = np.clip(TOTAL_CENTER_AREA / len(center_xy), *CENTER_AREA_RANGE)
        x, y = center_xy.T
        ax.scatter(x, y, area, "black", marker="X", edgecolors="white", linewidths=area**0.5 / 10)
    if 1 < len(names) <= MAX_LEGEND_ENTRIES:
        _draw_legend(ax, names, colors)
    ax.set_xlabel(projection.axis_labels[0], parse_math=False)
    ax.set_ylabel(projection.axis_labels[1], parse_math=False)
    if n_columns == 1:
        ax.set(yticks=[], ylim=(-2, 2))
    return ax


def _draw_legend(ax: "Axes", names: list[object], colors: np.ndarray) -> None:
    lines = [ax.plot([], [], "o", color=color)[0] for color in colors]
    for line, name in zip(lines, names, strict=True):
        line.set_label(shorten_name(str(name), _input.MAX_NAME_LENGTH))
    for text in ax.legend(handles=lines, fontsize="small", handletextpad=0.1).get_texts():
        text.set_parse_math(False)


def _unpack_model(labels: Any, centers: Centers) -> tuple[ArrayLike | None, Centers]:
    """Return the labels as an array or None, and the centers as an array, "mean" or None."""
    if isinstance(centers, str):
        parameters.validate_option("centers", centers, ("auto", "mean", None), "an array")
    model = labels if isinstance(labels, BaseEstimator) else None
    labels = _input.get_labels(labels)
    if isinstance(centers, str) and centers == "auto":
        centers = getattr(model, "cluster_centers_", None)
        if centers is not None and getattr(model, "metric", None) == "cosine":
            centers = "mean"  # Unit-norm centers would be far from their rows.
    return labels, centers


def _project_centers(centers: ArrayLike | None, projection: PlotProjection) -> np.ndarray:
    if centers is None:
        return np.empty((0, 2))
    centers = DeviceContext(CPU, CPU).validate_array(centers, "centers")
    n_columns = len(projection.directions)
    if centers.ndim == 1 and n_columns == 1:
        centers = centers[:, None]
    if centers.shape[1:] != (n_columns,):
        raise ValueError(
            f"centers has shape {centers.shape}, but X has {n_columns} columns. Pass the X "
            'that was clustered, or centers="mean".'
        )
    return projection.project_rows(CPU, centers)
