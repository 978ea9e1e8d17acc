"""Sample images, and their conversion to colors."""

import numpy as np

from gpucluster._image.color import convert_colors
from gpucluster.image._input import open_image

BYTES = np.random.default_rng(0).integers(1, 255, (18, 21, 9), dtype=np.uint8)
RGB = BYTES[..., :3]
LEFT_MASK = np.tile(np.arange(21) < 12, (18, 1))


def load_colors(values, color_space="lab", **options):
    """Return an image's colors and its mask of valid pixels, on the host."""
    with open_image(values, **options) as (_, image):
        to_host = image.backend.to_host
        valid = np.ones(image.shape, bool) if image.valid is None else to_host(image.valid)
        return to_host(convert_colors(image, color_space)), valid


def assert_same_colors(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)


def make_grid_edges(side):
    nodes = np.arange(side * side).reshape(side, side)
    first = np.r_[nodes[:, :-1].ravel(), nodes[:-1].ravel()]
    second = np.r_[nodes[:, 1:].ravel(), nodes[1:].ravel()]
    order = np.lexsort((second, first))
    return first[order], second[order]


def make_feature_grid(classes, patch_size=4, depth=24, noise_std=0.3, seed=0):
    """Return the noisy mean, over each patch, of a fixed vector for each pixel's class."""
    vectors = np.random.default_rng(100).standard_normal((classes.max() + 1, depth))[classes]
    rows, columns = (length // patch_size for length in classes.shape)
    means = vectors.reshape(rows, patch_size, columns, patch_size, depth).mean(axis=(1, 3))
    return means + noise_std * np.random.default_rng(seed).standard_normal(means.shape)
