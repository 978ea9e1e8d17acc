"""Families of seeded problems with known answers. Rows labeled -1 are not scored."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn import datasets


def draw_centers(rng, count, dimension, min_distance):
    centers = rng.standard_normal((1, dimension))
    while len(centers) < count:
        step = rng.standard_normal(dimension)
        candidate = rng.choice(centers) + step / np.linalg.norm(step) * min_distance * rng.uniform(
            1, 1.6
        )
        if np.linalg.norm(centers - candidate, axis=1).min() >= min_distance:
            centers = np.vstack([centers, candidate])
    return centers


def draw_blobs(rng, sizes, dimension, min_distance=6.5):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return draw_centers(rng, len(sizes), dimension, min_distance)[labels] + rng.standard_normal(
        (len(labels), dimension)
    ), labels


def append_noise(X, labels, noise):
    return np.vstack([X, noise]), np.r_[labels, np.full(len(noise), -1)]


def make_unequal_sizes(rng):
    return draw_blobs(
        rng, np.exp(rng.uniform(3.5, 7.5, rng.integers(3, 8))).astype(int), rng.integers(2, 10)
    )


def make_majority(rng):
    return draw_blobs(
        rng,
        [rng.integers(1500, 3500), *rng.integers(30, 90, rng.integers(2, 6))],
        rng.integers(2, 10),
    )


def make_discrete_column(rng):
    X, labels = draw_blobs(
        rng, [rng.integers(800, 2000)] * rng.integers(2, 5), rng.integers(1, 3), 6
    )
    return np.c_[X, rng.integers(rng.integers(2, 4), size=len(X))], labels


def make_distant_group(rng):
    X, labels = draw_blobs(rng, [500, 500, rng.integers(40, 120)], rng.integers(2, 6), 4.5)
    X[labels == 2] += rng.uniform(50, 400)
    return X, labels // 2


def make_one_feature(rng):
    return draw_blobs(rng, [rng.integers(300, 2500)] * rng.integers(2, 5), 1, 5)


def make_autocorrelated(rng):
    class_count, window = rng.integers(2, 5), rng.integers(10, 25)
    noise = uniform_filter1d(rng.standard_normal((4 * class_count, 100, 64)), window, axis=1)[
        :, 20:80
    ].reshape(-1, 64)
    labels = np.repeat(np.arange(4 * class_count) % class_count, 60)
    return rng.standard_normal((class_count, 64))[labels] + 1.6 * window**0.5 * noise, labels


def make_far_outliers(rng):
    X, labels = draw_blobs(rng, [400] * rng.integers(2, 6), rng.integers(2, 10))
    return append_noise(
        X, labels, 200 * rng.standard_normal((int(len(X) * rng.uniform(0.01, 0.1)), X.shape[1]))
    )


def make_noisy_shapes(rng):
    options = {
        "n_samples": rng.integers(600, 4000),
        "noise": rng.uniform(0.03, 0.07),
        "random_state": rng.integers(10**6),
    }
    X, labels = (
        datasets.make_moons(**options)
        if rng.random() < 0.5
        else datasets.make_circles(factor=0.45, **options)
    )
    return append_noise(X, labels, rng.uniform(X.min(0), X.max(0), (len(X) // 100, 2)))


def make_parallel_bars(rng):
    labels = np.repeat(np.arange(rng.integers(2, 5)), rng.integers(500, 1200))
    return np.c_[
        rng.uniform(0, 60, len(labels)), 8 * labels + rng.standard_normal(len(labels))
    ], labels


def make_high_dimensional(rng):
    X, labels = draw_blobs(rng, [200] * rng.integers(3, 8), rng.integers(100, 600), 12)
    return X, labels


def make_heavy_tails(rng):
    X, labels = draw_blobs(rng, [500] * rng.integers(2, 6), rng.integers(2, 8), 9)
    return X + rng.standard_t(3, X.shape), labels


def make_small(rng):
    return draw_blobs(rng, rng.integers(6, 40, rng.integers(2, 5)), rng.integers(2, 8), 8)


FAMILIES = {name[5:]: function for name, function in globals().items() if name.startswith("make_")}
