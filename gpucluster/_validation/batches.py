"""Validation of a batch: one array whose first axis counts the problems, or a list of arrays."""

import math
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.batch import sum_segments, to_offsets
from gpucluster._backends.selection import CPU, get_input_backend, import_array
from gpucluster._validation.arrays import convert_to_matrix, load_unmasked
from gpucluster._validation.device_context import (
    MIN_MAGNITUDE,
    DeviceContext,
    validate_init_magnitude,
)
from gpucluster._validation.finiteness import NotFiniteError
from gpucluster._validation.frames import validate_numeric_columns


def is_list(data: Any) -> bool:
    return isinstance(data, list | tuple)


def get_first_array(data: Any) -> Any:
    """Return an array on the device of the batch."""
    return data[0] if is_list(data) and len(data) else data


def split_segments(values: Array, offsets: np.ndarray) -> list[Array]:
    return [values[start:stop] for start, stop in pairwise(offsets.tolist())]


def _import_dense(data: Any, name: str) -> Any:
    """Return `data` as an array on its own device."""
    source = get_input_backend(data)
    if scipy.sparse.issparse(data) or source.sparse.issparse(data):
        raise TypeError(f"{name} is sparse, but a batch must be dense. Call toarray().")
    if type(data) is not np.ndarray:
        validate_numeric_columns(data, name)
    if source is not CPU:
        return import_array(data, source)
    array = np.asarray(load_unmasked(data, name))
    if array.dtype == object and array.ndim == 0:
        raise TypeError(f"{name} has type {type(data).__name__}. Give an array or a list.")
    if array.dtype == object and array.ndim == 2 and array.size:  # such as nullable columns
        return convert_to_matrix(data, None, name)
    return array


def _concatenate_problems(data: Any, name: str, axes: tuple[str, ...]) -> tuple[Any, np.ndarray]:
    """Merge the first axis with the first of each problem's `axes`. Also return the offsets."""
    source = get_input_backend(get_first_array(data))
    if not is_list(data):
        array = _import_dense(data, name)
        if array.ndim != len(axes) + 1 or 0 in array.shape:
            raise ValueError(
                f"{name} has shape {array.shape}. Give a non-empty array of shape (n_problems, "
                f"{', '.join(axes)}), or a list with one array for each problem."
            )
        with source.activate():
            return array.reshape(-1, *array.shape[2:]), np.arange(len(array) + 1) * array.shape[1]
    if not data:
        raise ValueError(f"{name} is an empty list. Give at least one problem.")
    parts = [_import_dense(part, f"{name}[{index}]") for index, part in enumerate(data)]
    for index, part in enumerate(parts):
        if part.ndim != len(axes):
            raise ValueError(f"{name}[{index}] has shape {part.shape}, not ({', '.join(axes)}).")
        if part.shape[1:] != parts[0].shape[1:] or get_input_backend(part) is not source:
            raise ValueError(
                f"{name}[{index}] has shape {part.shape} on {get_input_backend(part).name}, and "
                f"{name}[0] has {parts[0].shape} on {source.name}. All problems need the same "
                "features and device."
            )
    with source.activate():
        return source.xp.concatenate(parts), to_offsets(np.array([len(part) for part in parts]))


def validate_batch_points(context: DeviceContext, X: Any, k: int) -> tuple[Points, np.ndarray]:
    """Return the rows of all problems, and the offsets of each."""
    rows, offsets = _concatenate_problems(X, "X", ("n_samples", "n_features"))
    if (sizes := np.diff(offsets)).min() < k:
        raise ValueError(
            f"X[{sizes.argmin()}] has n_samples={sizes.min()}, fewer than n_clusters={k}. Lower "
            "n_clusters, or fit that problem separately."
        )
    try:
        points = context.validate_points(rows)
    except NotFiniteError as error:
        _, value_name, row, column = error.args
        index = np.searchsorted(offsets, row, side="right") - 1
        raise NotFiniteError(f"X[{index}]", value_name, row - offsets[index], column) from None
    if points.ranges.smallest.min() < MIN_MAGNITUDE:
        backend = context.backend
        totals = backend.to_host(sum_segments(backend, abs(points.values).max(axis=1), offsets))
        if (is_tiny := (totals > 0) & (totals < MIN_MAGNITUDE * sizes)).any():
            raise ValueError(
                f"X[{is_tiny.argmax()}] has values under {MIN_MAGNITUDE:.0e}, whose squares would "
                "underflow. Rescale it."
            )
    return points, offsets


def validate_batch_weights(
    context: DeviceContext, sample_weight: Any, points: Points, offsets: np.ndarray
) -> Array | None:
    if sample_weight is not None and not np.isscalar(sample_weight):
        sample_weight, ends = _concatenate_problems(sample_weight, "sample_weight", ("n_samples",))
        if len(ends) != len(offsets):
            raise ValueError(
                f"sample_weight has {len(ends) - 1} problems, but X has {len(offsets) - 1}."
            )
        if index := int((ends != offsets).argmax()):
            raise ValueError(
                f"sample_weight[{index - 1}] has {ends[index] - ends[index - 1]} weights, but "
                f"X[{index - 1}] has {offsets[index] - offsets[index - 1]} rows."
            )
    return context.validate_weights(sample_weight, points)


def validate_total_weights(backend: Backend, weights: Array | None, offsets: np.ndarray) -> None:
    if weights is None:
        return
    if (totals := backend.to_host(sum_segments(backend, weights, offsets))).min() < MIN_MAGNITUDE:
        raise ValueError(
            f"X[{totals.argmin()}] has a total weight of {totals.min():.1g}. Each problem needs a "
            "row of positive sample_weight, which for the cosine metric must not be all zero."
        )


def validate_batch_centers(
    context: DeviceContext, init: Any, shape: tuple[int, int, int], points: Points
) -> Array:
    """Return the concatenated initial centers. Every problem gets a copy of a 2D `init`."""
    source = get_input_backend(get_first_array(init))
    with source.activate():
        parts = [_import_dense(part, "init") for part in init] if is_list(init) else None
        if parts is not None and len({part.shape for part in parts}) != 1:
            raise ValueError(f"The arrays in init differ in shape. Each must have {shape[1:]}.")
        centers = source.xp.stack(parts) if parts else _import_dense(init, "init")
        if centers.shape not in (shape, shape[1:]):
            raise ValueError(
                f"init has shape {centers.shape}, not (n_problems, n_clusters, n_features)={shape}."
            )
        centers = source.xp.broadcast_to(centers, shape).reshape(math.prod(shape[:2]), -1)
    centers = context.validate_array(centers, "init")
    validate_init_magnitude(centers, points)
    return centers
