"""The rows, labels and names that the plots of clusters share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.group_reductions import find_group_argmax
from gpucluster._backends.selection import CPU, get_input_backend, import_array, transfer_array
from gpucluster._validation.arrays import load_array
from gpucluster._validation.frames import validate_numeric_columns
from gpucluster._validation.labels import import_labels

# Of a name among others, and of one that labels an axis by itself.
MAX_NAME_LENGTH, MAX_AXIS_LABEL_LENGTH = 28, 54


def get_labels(labels: Any) -> Any:
    """Return a fitted model's `labels_`, or else `labels` itself."""
    if not isinstance(labels, BaseEstimator):
        return labels
    check_is_fitted(labels)
    if not hasattr(labels, "labels_"):
        raise ValueError(f"This {type(labels).__name__} has no labels_. Pass a label array.")
    return labels.labels_


def reshape_to_columns(X: Any) -> Any:
    validate_numeric_columns(X, "X")
    source = get_input_backend(X)
    X = load_array(X) if source is CPU else import_array(X, source)
    if np.ndim(X) != 1:
        return X
    return (np.asanyarray(X) if source is CPU else X).reshape(-1, 1)


def get_column_names(X: Any, feature_names: Sequence[str] | None, count: int) -> list[str]:
    names = getattr(X, "columns", None) if feature_names is None else feature_names
    if names is None:
        name = getattr(X, "name", None) if count == 1 else None  # of a series
        names = [name] if name else (f"feature {index}" for index in range(count))
    if len(strings := [str(name) for name in names]) != count:
        raise ValueError(f"feature_names has {len(strings)} names, but X has {count} columns.")
    return strings


def get_cluster_names(backend: Backend, labels: ArrayLike, codes: Array, k: int) -> list[object]:
    members = find_group_argmax(backend, codes, backend.xp.zeros(len(codes)), k)
    source, labels = import_labels(labels)
    with source.activate():
        return source.to_host(labels.ravel()[transfer_array(members, backend, source)]).tolist()
