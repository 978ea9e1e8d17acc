"""Readers of .npy and .npz files, and the selection of features from any matrix."""

import errno
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from gpucluster._io.allocator import MatrixAllocator, compact_matrix, split_row_tiles
from gpucluster._io.errors import DECODE_ERRORS, format_names
from gpucluster._io.features import ColumnSelection, Features, Matrix

ARRAY_EXTENSIONS = (".npy", ".npz")


def read_matrix(path: Path) -> Matrix:
    """Return a real matrix: memory-mapped from .npy, and dense or CSR from .npz."""
    try:
        arrays = _load_candidates(path)
    except DECODE_ERRORS as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # a system error; seeking to a corrupt offset gives EINVAL
        raise ValueError(
            f"{path} is damaged, or holds no numeric array. Save it again with numpy.save or "
            "scipy.sparse.save_npz."
        ) from None
    if len(arrays) != 1:
        raise ValueError(
            f"{path} must hold exactly one matrix (found: {format_names(list(arrays)) or 'none'}). "
            "Save the matrix alone, or under the name X."
        )
    (matrix,) = arrays.values()
    if matrix.dtype.kind not in "biuf" or matrix.ndim not in (1, 2) or 0 in matrix.shape:
        raise ValueError(
            f"{path} has dtype {matrix.dtype} and shape {matrix.shape}. Save real numbers with "
            "shape (n_samples, n_features)."
        )
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    return sp.csr_matrix(matrix) if sp.issparse(matrix) else np.asarray(matrix)


def _load_candidates(path: Path) -> dict[str, Matrix]:
    """Return, by name, the arrays that may be the data: X, else the 2-D ones, else all."""
    contents = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(contents, np.ndarray):
        return {"X": contents}
    with contents:
        if {"format", "shape", "data"} <= set(contents):
            matrix = sp.load_npz(path)
            if hasattr(matrix, "check_format"):
                matrix.check_format()  # kernels do not check bounds
            return {"X": matrix}
        arrays = {name: contents[name] for name in (["X"] if "X" in contents else contents)}
    return {name: array for name, array in arrays.items() if array.ndim == 2} or arrays


def select_features(
    matrix: Matrix, path: Path, selection: ColumnSelection, allocator: MatrixAllocator
) -> Features:
    """Columns are named by 0-based index. Data is copied only to drop rows or columns."""
    names = [str(index) for index in range(matrix.shape[1])]
    if not (indices := selection.get_indices(names, path)):
        raise ValueError(f"--exclude removes every column of {path}. Exclude fewer.")
    has_selection = bool(selection.include or selection.exclude)
    is_complete = np.ones(matrix.shape[0], bool)

    def raise_on_infinity(rows: np.ndarray, columns: np.ndarray) -> None:
        """Report the position in the file, which the estimator's own check cannot know."""
        if len(rows):
            raise ValueError(
                f"{path} has infinity in row {rows[0]}, column {indices[columns[0]]} (0-based). "
                "Replace it with a finite value or NaN, or --exclude the column."
            )

    if isinstance(matrix, np.ndarray):
        for tile in split_row_tiles(*matrix.shape) if matrix.dtype.kind == "f" else ():
            if not np.isfinite(matrix[tile]).all():
                block = matrix[tile, indices] if has_selection else matrix[tile]
                rows, columns = np.isinf(block).nonzero()
                raise_on_infinity(tile.start + rows, columns)
                is_complete[tile] = ~np.isnan(block).any(axis=1)
        values = compact_matrix(matrix, is_complete, indices, allocator)
    else:
        csr = matrix[:, indices] if has_selection else matrix
        nonfinite = np.flatnonzero(~np.isfinite(csr.data))
        rows = np.searchsorted(csr.indptr, nonfinite, "right") - 1
        is_infinite = np.isinf(csr.data[nonfinite])
        raise_on_infinity(rows[is_infinite], csr.indices[nonfinite][is_infinite])
        is_complete[rows] = False
        values = csr if is_complete.all() else csr[is_complete]
    return Features(values, [names[index] for index in indices], is_complete)
