"""Conversion of pixel values to colors whose scale is independent of the dtype."""

from typing import Literal

import numpy as np

from gpucluster._backends.base import Array, split_range
from gpucluster._backends.primitives.colors import (
    MAX_LEVEL,
    build_lab_table,
    convert_to_lab,
)
from gpucluster._image.image import Image, count_valid_pixels
from gpucluster._image.normalization import ValueRange, estimate_value_ranges, map_to_levels
from gpucluster._linalg.pca import compute_principal_axes

type ColorSpace = Literal["lab", "rgb"]
COLOR_SPACES = ("lab", "rgb")
WHITE = 100.0
# Further principal components of a spectrum are mostly noise, and each costs 4 bytes per pixel.
MAX_COMPONENTS = 6
MAX_EXACT_PCA_CHANNELS, SUBSPACE_SIZE, SUBSPACE_ITERATIONS = 256, 16, 3
# The projection is rounded to multiples of this, so its products with levels sum exactly.
PROJECTION_QUANTUM = 2.0**-32


def convert_colors(image: Image, color_space: ColorSpace, rows: slice = slice(None)) -> Array:
    """Return (rows, width, depth) float32 colors, with black and white 100 apart and 0 if masked.

    Grayscale and RGB become L* and CIELAB, or are only rescaled if `color_space` is "rgb". Other
    channel counts are projected on their leading principal components.
    """
    backend, xp = image.backend, image.backend.xp
    values, valid = image.values[rows], None if image.valid is None else image.valid[rows]
    selected = Image(backend, values, valid)
    value_ranges = estimate_value_ranges(image)
    projection = None if image.channel_count in (1, 3) else _fit_projection(image, value_ranges)
    is_lab = color_space == "lab" and projection is None
    lab_table = xp.asarray(build_lab_table()) if is_lab else None
    depth = image.channel_count if projection is None else projection.shape[1]
    colors = xp.empty((len(values), image.shape[1], depth), xp.float32)

    def convert_tile(tile: slice) -> None:
        levels = map_to_levels(selected, tile, value_ranges)
        if projection is not None:
            colors[tile] = levels.astype(xp.float64) @ projection
        elif lab_table is not None:
            convert_to_lab(backend, levels, lab_table, colors[tile])
        else:
            colors[tile] = levels * (WHITE / MAX_LEVEL)

    backend.map_tiles(convert_tile, len(values), image.row_size)
    return colors


def _fit_projection(image: Image, value_ranges: list[ValueRange]) -> Array:
    """Return the matrix that maps integer levels to their scaled principal components."""
    depth = image.channel_count
    if depth <= MAX_EXACT_PCA_CHANNELS:
        axes = compute_principal_axes(_multiply_scatter(image, value_ranges), MAX_COMPONENTS)
    else:  # Randomized subspace iteration, whose cost is linear in the channel count.
        product = np.random.default_rng(0).standard_normal((depth, SUBSPACE_SIZE))
        for _ in range(SUBSPACE_ITERATIONS):
            basis = np.linalg.qr(product)[0]
            product = _multiply_scatter(image, value_ranges, image.backend.xp.asarray(basis))
        axes = basis @ compute_principal_axes(basis.T @ product, MAX_COMPONENTS)
    scale = WHITE / (MAX_LEVEL * np.sqrt(depth))
    return image.backend.xp.asarray(np.rint(axes * scale / PROJECTION_QUANTUM) * PROJECTION_QUANTUM)


def _multiply_scatter(
    image: Image, value_ranges: list[ValueRange], basis: Array | None = None
) -> np.ndarray:
    """Return the scatter matrix of the levels on the host, or its product with `basis`."""
    backend, xp, depth = image.backend, image.backend.xp, image.channel_count
    # Sums of integers are exact in any order.
    sums, products = xp.zeros(depth), xp.zeros((depth, depth) if basis is None else basis.shape)
    for tile in split_range(image.shape[0], backend.get_tile_elements() // image.row_size):
        levels = map_to_levels(image, tile, value_ranges).reshape(-1, depth).astype(xp.float64)
        sums += levels.sum(axis=0)
        products += levels.T @ (levels if basis is None else levels @ basis)
    means = sums / count_valid_pixels(image.values, image.valid)
    return backend.to_host(products - sums[:, None] * (means if basis is None else means @ basis))
