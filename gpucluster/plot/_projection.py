"""The 2-D projection and the row sample of a scatter plot."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.decomposition import PCA

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.group_reductions import find_group_argmax
from gpucluster._backends.selection import CPU
from gpucluster._io.display_text import shorten_name
from gpucluster.plot._input import MAX_AXIS_LABEL_LENGTH, MAX_NAME_LENGTH

# More markers only cause overplotting, and more rows do not visibly change the PCA.
PLOT_SAMPLE_SIZE, PCA_SAMPLE_SIZE = 20_000, 2_000
MIN_ROWS_PER_CLUSTER = 100
# Every occupied cell of a GRID_SIDE x GRID_SIDE grid gets a marker, so that outliers are visible.
GRID_SIDE = 100
# An axis names the columns whose loading is at least this fraction of the largest.
MIN_LEADING_RATIO, MAX_LEADING_COLUMNS = 0.5, 3


class PlotProjection(NamedTuple):
    """An affine map from rows to plot coordinates."""

    origin: np.ndarray
    directions: np.ndarray  # (features, 2)
    axis_labels: tuple[str, str]

    def project_rows(self, backend: Backend, rows: Array | Sparse) -> Array:
        xp = backend.xp
        directions = xp.asarray(self.directions)
        if backend.sparse.issparse(rows):
            coordinates = rows @ directions
        else:  # Tiles bound the size of the float64 copy.
            parts = backend.map_tiles(
                lambda tile: xp.asarray(rows[tile], np.float64) @ directions, *rows.shape
            )
            coordinates = xp.concatenate(parts)
        return coordinates - xp.asarray(self.origin)


def _sample_stratified(backend: Backend, codes: Array, uniforms: Array, size: int) -> Array:
    """Return a Bernoulli sample mask: about `size` rows, plus up to as many of small clusters."""
    xp = backend.xp
    sizes = xp.bincount(codes)
    min_rows = min(MIN_ROWS_PER_CLUSTER, size / len(sizes))
    return uniforms < xp.maximum(size / len(codes), min_rows / sizes)[codes]


def fit_projection(
    backend: Backend, rows: Array | Sparse, names: list[str], codes: Array, uniforms: Array
) -> PlotProjection:
    """Keep one or two columns as they are, and project more on their principal components."""
    n_columns = rows.shape[1]
    if n_columns > 2:
        is_sampled = _sample_stratified(backend, codes, uniforms, PCA_SAMPLE_SIZE)
        sample = backend.to_host(rows[backend.xp.flatnonzero(is_sampled)]).astype(np.float64)
        if (sample.max(axis=0) - sample.min(axis=0)).max() > 0:
            return _fit_pca(sample, names)
    first, second = (shorten_name(name, MAX_AXIS_LABEL_LENGTH) for name in [*names, ""][:2])
    return PlotProjection(np.zeros(2), np.eye(n_columns, 2), (first, second))


def _describe_loadings(loadings: np.ndarray, names: list[str]) -> str:
    """Return the largest terms of a principal component, as many as fit beside an axis."""
    order, text = np.argsort(-abs(loadings), kind="stable")[:MAX_LEADING_COLUMNS], ""
    for column in order[abs(loadings[order]) >= MIN_LEADING_RATIO * abs(loadings).max()]:
        term = f"{loadings[column]:+.2f} {shorten_name(names[column], MAX_NAME_LENGTH)}"
        if len(text) + len(term) > MAX_AXIS_LABEL_LENGTH:
            break
        text += f"{term}  "
    return text.rstrip()


def _fit_pca(sample: Any, names: list[str]) -> PlotProjection:
    if CPU.sparse.issparse(sample) and sample.shape[0] <= 2:  # too few rows for ARPACK
        sample = sample.toarray()
    solver = "arpack" if CPU.sparse.issparse(sample) else "randomized"
    pca = PCA(2, svd_solver=solver, random_state=0).fit(sample)
    first, second = (
        f"PC {number} ({fraction:.0%} of the variance)\n{_describe_loadings(loadings, names)}"
        for number, fraction, loadings in zip(
            (1, 2), pca.explained_variance_ratio_, pca.components_, strict=True
        )
    )
    directions = np.ascontiguousarray(pca.components_.T)
    return PlotProjection(pca.mean_ @ directions, directions, (first, second))


def sample_rows(backend: Backend, coordinates: Array, codes: Array, uniforms: Array) -> Array:
    """Return the indices of a sample that retains small clusters and outliers."""
    xp = backend.xp
    is_sampled = _sample_stratified(backend, codes, uniforms, PLOT_SAMPLE_SIZE)
    cells = xp.zeros(len(codes), xp.int64)
    for column in (coordinates[:, 0], coordinates[:, 1]):
        minimum, maximum = backend.download_scalars(column.min(), column.max())
        bins = (column - minimum) / (maximum - minimum or 1) * (GRID_SIDE - 1)
        cells = cells * GRID_SIDE + bins.astype(xp.int64)
    # Prefer a row that is already in the sample, so that the plotted density is preserved.
    cell_rows = find_group_argmax(backend, cells, is_sampled - uniforms, GRID_SIDE**2)
    is_sampled[cell_rows[cell_rows >= 0]] = True
    return xp.flatnonzero(is_sampled)
