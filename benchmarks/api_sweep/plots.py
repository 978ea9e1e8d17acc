"""The plots, each rendered to a PNG, against equivalent Matplotlib code."""

import io
from functools import partial

import numpy as np
from sklearn.decomposition import PCA

import gpucluster
from benchmarks.api_sweep import images, kmeans
from benchmarks.api_sweep.calls import CallRegistry
from gpucluster import plot

plot_calls = CallRegistry()
CONSTANT_COST = {"time": "constant", "memory": "constant"}


def _render_png(draw, *arguments):
    from matplotlib.figure import Figure

    figure = Figure()
    draw(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO(), format="png")


def _draw_scatter(X, model, ax):
    pca = PCA(2)
    dots = ax.scatter(*pca.fit_transform(X).T, c=model.labels_, s=4, cmap="tab20")
    ax.scatter(*pca.transform(model.cluster_centers_).T, c="black", marker="X")
    ax.set(xlabel="PC 1", ylabel="PC 2")
    if model.n_clusters <= 10:  # as in plot.clusters
        ax.legend(*dots.legend_elements())


@plot_calls.register("plot.clusters")
def _prepare_clusters(case):
    model = case.get_cached(kmeans.fit_model, gpucluster, "KMeans", "X")
    for draw in (plot.clusters, _draw_scatter):
        yield partial(_render_png, draw, case.X, model)


def _draw_heat_map(frame, model, ax):
    scores = (frame.groupby(model.labels_).mean() - frame.mean()) / frame.std()
    ax.figure.colorbar(ax.imshow(scores, "RdBu_r", vmin=-2, vmax=2, aspect="auto"), label="score")
    ax.set_xticks(range(scores.shape[1]), scores.columns, rotation=45)
    ax.set_yticks(range(len(scores)), scores.index)
    if scores.shape[1] <= 14:  # as in plot.profiles
        for (row, column), score in np.ndenumerate(scores):
            ax.text(column, row, f"{score:.1f}", ha="center", va="center")


@plot_calls.register("plot.profiles")
def _prepare_profiles(case):
    model = case.get_cached(kmeans.fit_model, gpucluster, "KMeans", "X")
    for draw in (plot.profiles, _draw_heat_map):
        yield partial(_render_png, draw, case.frame, model)


def _draw_eigenvalues(values, k, ax):
    ax.plot(np.arange(1, len(values) + 1), values, "o-")
    ax.axhspan(values[k - 1], values[k], alpha=0.25, label=f"gap after k = {k}")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.legend()


@plot_calls.register("plot.spectrum", has_dtype=False, **CONSTANT_COST)
def _prepare_spectrum(case):
    values = np.linspace(0, 0.2, 2 * case.k) + 0.3 * (np.arange(2 * case.k) >= case.k)
    for draw in (plot.spectrum, _draw_eigenvalues):
        yield partial(_render_png, draw, values, case.k)


def _draw_elbow(choice, ax):
    ax.plot(choice.k_values, choice.inertias, "o-")
    ax.axvline(choice.k, linestyle="--")
    ax.set(xlabel="k", ylabel="inertia")
    twin = ax.twinx()
    twin.plot(choice.k_values, choice.scores, "s-", color="C1")
    twin.set_ylabel("mean silhouette")


@plot_calls.register("plot.selection", has_dtype=False, **CONSTANT_COST)
def _prepare_selection(case):
    choice = gpucluster.select_k(case.X[:600], range(2, case.k + 5), **case.options)
    for draw in (plot.selection, _draw_elbow):
        yield partial(_render_png, draw, choice)


def _draw_regions(photo, labels, style, ax):
    from skimage.color import label2rgb
    from skimage.segmentation import mark_boundaries

    if style == "mean":
        ax.imshow(label2rgb(labels, photo, kind="avg", bg_label=-1))
    elif style == "overlay":
        ax.imshow(label2rgb(labels, photo, bg_label=-1))
    else:
        ax.imshow(mark_boundaries(photo, labels))
    ax.set_axis_off()


@plot_calls.register("plot.segmentation", "boundaries")
@plot_calls.register("plot.segmentation, mean", "mean")
@plot_calls.register("plot.segmentation, overlay", "overlay")
def _prepare_segmentation(case, style):
    for draw in (plot.segmentation, _draw_regions):
        yield partial(
            _render_png, draw, case.photo, case.get_cached(images.compute_regions, 50), style
        )
