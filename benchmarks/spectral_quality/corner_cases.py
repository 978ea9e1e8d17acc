"""Seeded inputs that are rarer than the sweep's. Rows labeled -1 are not scored."""

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import make_moons

from benchmarks.spectral_quality.sweep import append_noise, draw_blobs


def _draw_moons(rng, row_count):
    return make_moons(row_count, noise=0.05, random_state=rng.integers(10**6))


def _draw_network(rng, k, size):
    """Return a 0/1 graph with hubs, and each node's planted community."""
    labels, weights = np.arange(k * size) // size, np.minimum(rng.pareto(1.5, k * size) + 1, 30)
    odds = np.outer(weights, weights) * np.where(labels[:, None] == labels, 2.5, 0.1 / k) / size
    upper = np.triu(rng.random(odds.shape) < odds, 1)
    return sp.csr_matrix(upper + upper.T, dtype=np.float64), labels


def make_jittered_duplicates(rng, copy_count=4):
    X, labels = _draw_moons(rng, 300)
    X = X.repeat(copy_count, axis=0)
    return X + 1e-4 * rng.standard_normal(X.shape), labels.repeat(copy_count)


def make_clumped_moons(rng):
    return make_jittered_duplicates(rng, 20)


def make_background_noise(rng):
    return append_noise(*_draw_moons(rng, 600), rng.uniform(-3, 3, (120, 2)))


def make_hubs(rng):
    labels = rng.integers(6, size=900)
    noise = (1 + labels[:, None] / 4) * rng.standard_normal((900, 500))
    return 0.4 * rng.standard_normal((6, 500))[labels] + noise, labels


def make_binary_features(rng):
    labels = rng.integers(4, size=1200)
    return 1.0 * (rng.random((1200, 30)) < rng.uniform(0.15, 0.85, (4, 30))[labels]), labels


def make_sparse_cluster(rng):
    X, labels = _draw_moons(rng, 1200)
    return np.r_[X, 50 + 3 * rng.standard_normal((200, 2))], np.r_[labels, np.full(200, 2)]


def make_overlap_with_outliers(rng):
    X, labels = draw_blobs(rng, [400] * 3, 4, 3)
    clumps = 60 * rng.standard_normal((3, 4)).repeat([4, 8, 20], axis=0)
    return append_noise(X, labels, clumps + 0.1 * rng.standard_normal(clumps.shape))


def make_network_with_path(rng):
    A, labels = _draw_network(rng, 2, 300)
    path = sp.diags([np.ones(99)] * 2, [-1, 1])
    return sp.block_diag([A, path], format="csr"), np.r_[labels, np.full(100, 2)]


def make_network_with_clique(rng):
    A, labels = _draw_network(rng, 3, 150)
    return sp.block_diag([A, 1 - np.eye(15)], format="csr"), np.r_[labels, np.full(15, 3)]


FAMILIES = {
    name.removeprefix("make_"): function
    for name, function in globals().items()
    if name.startswith("make_") and function.__module__ == __name__
}
