"""Validation and transfer of input to the compute device, and of results back to the input's."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.borrowing import synchronize_borrowed
from gpucluster._backends.optional_types import is_cudf
from gpucluster._backends.points import ColumnRanges, Points
from gpucluster._backends.primitives.distances import sample_distances
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._backends.pytorch import normalize_tensor
from gpucluster._backends.selection import (
    CPU,
    get_input_backend,
    import_array,
    select_backend,
    transfer_array,
)
from gpucluster._memory.estimates import validate_input_size
from gpucluster._memory.input_source import get_storage_dtype
from gpucluster._validation.arrays import (
    convert_to_float64,
    convert_to_matrix,
    is_real_csr,
    is_real_ndarray,
    validate_features,
    validate_matrix_shape,
    validate_weight_shape,
)
from gpucluster._validation.finiteness import make_not_finite_error
from gpucluster._validation.frames import validate_numeric_columns

# Squared distances, and their sums over many rows, must stay within float64.
MAX_MAGNITUDE, MIN_MAGNITUDE = 1e140, 1e-140
ZERO_WEIGHTS_MESSAGE = "sample_weight is all zero. At least one weight must be non-zero."


@dataclass(frozen=True)
class DeviceContext:
    backend: Backend  # the compute device
    input_backend: Backend  # the device of the input, and so of the results

    def to_output(self, result: Any) -> Any:
        return transfer_array(result, self.backend, self.input_backend)

    def host_to_output(self, result: np.ndarray) -> Array:
        return transfer_array(result, self.backend.host, self.input_backend)

    def to_device(self, data: Any) -> Any:
        """Transfer an array or CSR matrix from any device, without validation."""
        source = get_input_backend(data)
        return transfer_array(import_array(data, source), source, self.backend)

    def validate_function_result(self, data: Any) -> Any:
        """Validate and transfer the matrix that a user's callable returned, on any device."""
        context = DeviceContext(self.backend, get_input_backend(data))
        return context.validate_matrix(data, name="The function's result")

    def validate_array(self, data: Any, name: str) -> Array:
        """Return a small array, from any device, as finite float64 on the compute device."""
        validate_numeric_columns(data, name)
        if not is_real_ndarray(data, 1, 2) and get_input_backend(data) is CPU:
            data = convert_to_float64(data, name)
        data = self.backend.xp.ascontiguousarray(self.to_device(data), dtype=np.float64)
        if not bool(self.backend.xp.isfinite(data).all()):
            raise ValueError(f"{name} has NaN or infinity. Give finite values.")
        return data

    def validate_matrix(
        self, X: Any, estimator: Any = None, reset: bool = True, name: str = "X"
    ) -> Any:
        """Return `X` as a dense or CSR device matrix, and record or validate its features."""
        validate_input_size(X, name)
        X, source = normalize_tensor(X), self.input_backend
        if is_real_ndarray(X, 2) or is_real_csr(X):
            matrix = X
        else:
            validate_numeric_columns(X, name)
            if source is CPU:
                matrix = convert_to_matrix(X, estimator, name)
            else:
                matrix = import_array(X, source)
                validate_matrix_shape(matrix, name)
        validate_features(estimator, X if source is CPU or is_cudf(X) else matrix, reset)
        dtype = get_storage_dtype(matrix.dtype)
        if source.sparse.issparse(matrix):
            with source.activate():
                dtype = np.result_type(dtype, np.float32)
                matrix = source.sparse.csr_matrix(matrix.astype(dtype, copy=False))
        elif matrix.dtype != dtype:
            with source.activate():
                matrix = matrix.astype(dtype, order="C")
        return transfer_array(matrix, source, self.backend)

    def validate_points(self, X: Any, estimator: Any = None, reset: bool = True) -> Points:
        return self.make_points(self.validate_matrix(X, estimator, reset), sets_scale=reset)

    def make_points(self, values: Any, sets_scale: bool = True) -> Points:
        """Wrap a result of `validate_matrix`, and validate that its distances are finite.

        With `sets_scale`, as for the whole input of a fit, they must not underflow either.
        """
        if self.backend.sparse.issparse(values) and not values.has_canonical_format:
            values = values.copy()
            values.sum_duplicates()
        points = as_points(self.backend, values)
        if not math.isfinite(points.magnitude):
            raise make_not_finite_error(self.backend, values, "X")
        if points.magnitude > MAX_MAGNITUDE:
            raise ValueError(
                f"X's largest magnitude is {points.magnitude:.1e}, whose square would overflow. "
                "Rescale X, or drop rows that have such a fill value."
            )
        if sets_scale:
            validate_no_underflow(
                points.ranges, lambda: self.backend.to_host(sample_distances(points))
            )
        return points

    def validate_weights(
        self, sample_weight: Any, points: Points, is_complete: bool = True
    ) -> Array | None:
        """Return the weights on the device. Unless `is_complete`, they may be all near zero."""
        if sample_weight is None:
            return None
        if np.isscalar(sample_weight):
            sample_weight = np.full(points.n_rows, sample_weight)
        weights = self.validate_array(sample_weight, "sample_weight")
        validate_weight_shape(weights, points.n_rows)
        minimum, maximum = self.backend.download_scalars(weights.min(), weights.max())
        if minimum < 0:
            raise ValueError("Negative values in sample_weight. Weights must be at least zero.")
        if is_complete and maximum == 0:
            raise ValueError(ZERO_WEIGHTS_MESSAGE)
        overflows = math.sqrt(maximum) * max(points.magnitude, 1) > MAX_MAGNITUDE
        if overflows or (is_complete and maximum < MIN_MAGNITUDE):
            raise make_weight_range_error(maximum)
        return weights


def make_weight_range_error(magnitude: float) -> ValueError:
    return ValueError(
        f"With sample_weight of about {magnitude:.1e}, weighted sums would overflow or underflow. "
        "Rescale the weights."
    )


def validate_no_underflow(
    ranges: ColumnRanges, sample_squared_distances: Callable[[], np.ndarray]
) -> None:
    """Reject rows that differ only in columns near underflow, even beside constant columns."""
    largest, smallest = ranges
    if largest.min() >= MIN_MAGNITUDE:
        return
    is_tiny, is_varying = largest < MIN_MAGNITUDE, smallest < largest
    magnitude = float(largest[is_tiny].max())
    if magnitude == 0 or is_varying[~is_tiny].any():
        return
    # Ranges ignore signs and zeros, so sampled distances must confirm that the rest is constant.
    if is_tiny.all() or (is_varying.any() and sample_squared_distances().max() < MIN_MAGNITUDE**2):
        raise ValueError(
            f"X's rows differ only in values of magnitude {magnitude:.1e} or less, whose squares "
            "would underflow. Rescale X."
        )


@contextmanager
def enter_device_context(device: object, data: Any) -> Iterator[DeviceContext]:
    """Choose the device for `data`, and keep it active. On exit, no kernel reads foreign arrays."""
    input_backend = get_input_backend(data)
    backend = select_backend(device, input_backend).backend
    with backend.activate(), synchronize_borrowed(backend):
        yield DeviceContext(backend, input_backend)


def validate_init_magnitude(centers: Array, points: Points) -> None:
    if float(abs(centers).max()) > min(MAX_MAGNITUDE, float(np.finfo(points.result_dtype).max)):
        raise ValueError("init has values too large in magnitude. Pass centers near the data.")
