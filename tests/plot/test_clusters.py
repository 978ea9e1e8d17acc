"""The scatter plot of clustered rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import pdist

from gpucluster import KMeans, plot
from tests.support.plots import X, Y, get_legend_texts, get_markers

MEANS = np.array([X[label == Y].mean(axis=0) for label in range(3)])


def test_clusters_draws_each_row_in_its_clusters_color(device, ax):
    data = device.put(X)
    model = KMeans(3, random_state=0).fit(data)
    assert plot.clusters(data, model, ax=ax) is ax
    order, colors = get_markers(ax)[:, 0].argsort(), ax.collections[0].get_facecolors()
    assert (get_markers(ax)[order] == X[X[:, 0].argsort()]).all()
    pairs = set(zip(Y[X[:, 0].argsort()], map(tuple, colors[order]), strict=True))
    assert len(pairs) == len(np.unique(colors, axis=0)) == 3
    assert (get_markers(ax, 1) == device.get(model.cluster_centers_)).all()


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
def test_a_plane_in_many_dimensions_keeps_its_distances(device, convert, ax):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(9, 2)))[0].T
    plot.clusters(device.put(convert(X @ rotation + 100)), Y, MEANS @ rotation + 100, ax=ax)
    drawn, given = np.r_[get_markers(ax), get_markers(ax, 1)], np.r_[X, MEANS]
    assert np.sort(pdist(drawn)) == pytest.approx(np.sort(pdist(given)))
    assert "variance" in ax.get_xlabel()


def test_names_are_drawn_literally(ax):
    frame = pd.DataFrame(X, columns=["$_$ spent", "age"])
    labels = pd.Series(np.array(["$^$", "007", "_b"])[Y], index=range(150, 0, -1), dtype="category")
    plot.clusters(frame, labels, "mean", ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$_$ spent", "age")
    assert get_legend_texts(ax) == ["$^$", "007", "_b"]
    assert get_markers(ax, 1) == pytest.approx(MEANS)


def test_one_column_is_jittered_and_noise_has_no_center(device, ax):
    plot.clusters(device.put(X[:, 0]), device.put(Y - 1), "mean", ax=ax)
    assert sorted(get_markers(ax)[:, 0]) == sorted(X[:, 0])
    assert get_markers(ax)[:, 1].std() > 0.3
    assert get_markers(ax, 1) == pytest.approx(MEANS[1:] * [1, 0])


def test_cosine_centers_lie_among_their_rows(ax):
    rows = X[Y > 0]
    plot.clusters(rows, KMeans(2, metric="cosine", random_state=0).fit(rows), ax=ax)
    assert np.sort(get_markers(ax, 1), axis=0) == pytest.approx(np.sort(MEANS[1:], axis=0))


def test_a_sample_keeps_small_clusters_on_top_and_outliers(device, ax):
    rows, labels = np.random.default_rng(0).normal(size=(200_000, 2)), np.ones(200_000, int)
    labels[:5], rows[77] = 0, (40, 40)
    plot.clusters(device.put(rows), device.put(labels), ax=ax)
    assert 15_000 < len(get_markers(ax)) < 25_000
    assert sorted(get_markers(ax)[-5:].tolist()) == sorted(rows[:5].tolist())
    assert [40, 40] in get_markers(ax).tolist()
    assert ax.collections[0].get_sizes()[-1] > ax.collections[0].get_sizes()[0]


@pytest.mark.parametrize(
    "rows",
    [
        np.ones((1, 5)),
        np.ones((9, 5)),
        np.eye(2, 5),
        sp.eye(2, 5),
        sp.eye(3),
        sp.csr_array((4, 5)),
        np.eye(40, dtype=bool),
    ],
)
def test_degenerate_data_is_drawn_in_distinct_colors(rows, ax):
    plot.clusters(rows, np.arange(rows.shape[0]), ax=ax)
    assert np.isfinite(get_markers(ax)).all()
    assert len(np.unique(ax.collections[0].get_facecolors(), axis=0)) == rows.shape[0]


def test_principal_axes_name_their_leading_columns(ax):
    first, second, noise = np.random.default_rng(0).normal(size=(3, 5000))
    frame = pd.DataFrame({"a": noise, "b": 80 * first, "c": -60 * first, "d": 9 * second})
    plot.clusters(frame, ax=ax)
    assert ax.get_xlabel().splitlines()[1] == "+0.80 b  -0.60 c"
    assert ax.get_ylabel().splitlines()[1] == "+1.00 d"
