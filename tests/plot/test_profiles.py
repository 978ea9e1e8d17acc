"""The heat map of standardized means."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from gpucluster import KMeans, plot
from tests.support.plots import X, Y, get_pixels


def get_texts(artists):
    return [artist.get_text() for artist in artists]


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_matrix])
def test_cells_are_standardized_means(device, convert, ax):
    rows = np.c_[X * (X > 1), X[:, 0] + 1e9, np.full(len(X), 0.1)]
    assert plot.profiles(device.put(convert(rows)), device.put(Y), ax=ax) is ax
    varying = rows[:, :3]
    means = np.array([varying[label == Y].mean(axis=0) for label in range(3)])
    expected = np.c_[(means - varying.mean(axis=0)) / varying.std(axis=0), np.zeros(3)]
    np.testing.assert_allclose(get_pixels(ax), expected, atol=1e-5)
    assert get_texts(ax.texts)[:4] == [f"{value:.1f}" for value in expected[0]]


def test_names_and_shares_are_drawn_literally(ax):
    frame = pd.DataFrame(X[:100], columns=["$_$ spent", "age"])
    plot.profiles(frame, ["$^$"] * 75 + ["b"] * 25, ax=ax)
    assert get_texts(ax.get_xticklabels()) == ["$_$ spent", "age"]
    assert get_texts(ax.get_yticklabels()) == ["$^$ (75%)", "b (25%)"]
    with pytest.raises(ValueError, match="feature_names has 1 names, but X has 2"):
        plot.profiles(X, KMeans(2).fit(X), feature_names=["a"], ax=ax)


def test_the_best_columns_and_the_largest_clusters_are_drawn(ax):
    labels = np.arange(30).repeat(np.arange(30) + 10)
    rows = np.random.default_rng(0).normal(size=(len(labels), 60))
    rows[:, 40:] += labels[:, None]
    plot.profiles(rows, labels, ax=ax)
    assert get_texts(ax.get_xticklabels()) == [f"feature {index}" for index in range(40, 60)]
    assert get_texts(ax.get_yticklabels())[0].startswith("10 (")
    assert "20 largest of 30" in ax.get_ylabel() and "of 60 columns" in ax.get_xlabel()
