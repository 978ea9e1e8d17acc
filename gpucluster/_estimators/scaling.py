"""Standardization of columns that have different units."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from gpucluster._backends.dtypes import is_real_dtype
from gpucluster._backends.selection import CPU
from gpucluster._validation import parameters

type ScalingKind = Literal["standard", "log", "none"]
SCALING_KINDS = ("standard", "log", "none")
ROUNDING_EPSILONS = 4  # a column whose relative deviation is smaller is constant


@dataclass(frozen=True, eq=False)
class Scaling:
    """The column scaling of a `TableModel`. It maps each value x to (x - mean) / scale.

    Attributes
    ----------
    kind : {"standard", "log", "none"}
        "log" first replaces x by sign(x) log(1 + |x|).
    mean, scale : float64 arrays of shape (n_features,)
        Empty for "none". A column that is constant, up to rounding errors, has a scale of 1.
    """

    kind: ScalingKind
    mean: np.ndarray = field(default_factory=lambda: np.empty(0))
    scale: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fit(cls, X: ArrayLike, kind: ScalingKind, names: Sequence[str] | None = None) -> Self:
        """Compute the mean and scale of each column, in tiles, so that ``X`` may be a memory map.

        An error identifies a column by its entry in ``names``, or else by its index.
        """
        parameters.validate_option("scaling", kind, SCALING_KINDS)
        if kind == "none":
            return cls(kind)
        X = _validate_dense(X)
        if not len(X):
            raise ValueError("X has no rows. Pass at least one.")
        # Relative to the first row, a constant column is exactly zero, and offsets lose no bits.
        origin = _transform_tile(X[:1], kind)[0]

        def compute_moments(tile: slice) -> tuple[int, np.ndarray, np.ndarray]:
            rows = _transform_tile(X[tile], kind)
            with np.errstate(all="ignore"):
                rows -= origin
                mean = np.einsum("ij->j", rows) / len(rows)
                rows -= mean
                return len(rows), mean, np.einsum("ij,ij->j", rows, rows)

        counts, means, squared_deviations = map(
            np.array, zip(*CPU.map_tiles(compute_moments, *X.shape), strict=True)
        )
        with np.errstate(all="ignore"):
            mean = (counts[:, None] * means).sum(axis=0) / len(X)
            variance = (squared_deviations + counts[:, None] * (means - mean) ** 2).sum(
                axis=0
            ) / len(X)
        _validate_variances(variance, mean, names)
        mean, scale = origin + mean, np.sqrt(variance)
        noise = ROUNDING_EPSILONS * np.finfo(np.result_type(X.dtype, np.float32)).eps * abs(mean)
        return cls(kind, mean, np.where(scale > noise, scale, 1.0))

    def apply(self, X: Any, out: np.ndarray | None = None) -> Any:
        """Return the scaled rows, in ``out`` if given, which may be ``X`` itself."""
        if self.kind == "none":
            if out is not None and out is not X:
                out[...] = X
            return X if out is None else out
        X = _validate_dense(X)
        if X.shape[1] != len(self.mean):
            raise ValueError(
                f"X has {X.shape[1]} columns, but the scaling has {len(self.mean)}. Give the "
                "columns of the fit, in their order."
            )
        scaled = np.empty(X.shape, np.result_type(X.dtype, np.float32)) if out is None else out

        def scale_tile(tile: slice) -> None:
            rows = _transform_tile(X[tile], self.kind)
            rows -= self.mean
            np.divide(rows, self.scale, out=scaled[tile], casting="same_kind")

        CPU.map_tiles(scale_tile, *X.shape)
        return scaled


def _validate_variances(
    variances: np.ndarray, mean_offsets: np.ndarray, names: Sequence[str] | None
) -> None:
    """`mean_offsets` are relative to the first row, so they are zero for constant columns."""
    has_overflow = ~np.isfinite(variances)
    has_underflow = (variances < np.finfo(np.float64).tiny) & (mean_offsets != 0)
    for is_invalid, cause in (
        (has_overflow, "NaN, infinity, or values whose squares overflow. Drop or impute them"),
        (has_underflow, "values whose squares underflow. Rescale it, or take its logarithm,"),
    ):
        if is_invalid.any():
            column = int(is_invalid.argmax())
            name = column if names is None else repr(names[column])
            raise ValueError(f"Column {name} has {cause} first.")


def _validate_dense(X: Any) -> np.ndarray:
    if CPU.sparse.issparse(X):
        raise ValueError('Scaling would densify a sparse matrix. Use scaling "none".')
    X = np.asarray(X)
    if X.ndim != 2 or not is_real_dtype(X.dtype):
        raise ValueError(f"X is {X.dtype} of shape {X.shape}. Give a 2D array of real numbers.")
    return X


def _transform_tile(tile: np.ndarray, kind: ScalingKind) -> np.ndarray:
    """Return a float64 copy of the values that are standardized."""
    # Always in C order, because the order of summation affects the rounding.
    rows = tile.astype(np.float64, order="C")
    return np.copysign(np.log1p(abs(rows)), rows, out=rows) if kind == "log" else rows
