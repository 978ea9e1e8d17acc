"""Offload of small sequential searches to the host, to avoid launches and synchronizations."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

from gpucluster._backends.base import Array
from gpucluster._kmeans.dataset import WeightedDataset

# Up to this many multiply-adds per assignment step, one CPU core is as fast as GPU launches.
MAX_HOST_WORK = 2**24


def _download_dataset(
    dataset: WeightedDataset, arrays: tuple[Array, ...]
) -> tuple[WeightedDataset, list[Array]]:
    """Return host copies of `dataset` and `arrays`. Dense data takes one synchronization."""
    backend, points = dataset.backend, dataset.points
    columns: dict[str, Any] = {
        field.name: value
        for field in fields(dataset)
        if isinstance(value := getattr(dataset, field.name), backend.xp.ndarray)
    }
    dense = [] if points.is_sparse else [points.values]
    origin, *copies = backend.download_arrays(points.origin, *columns.values(), *arrays, *dense)
    values = copies.pop() if dense else backend.to_host(points.values)
    points = replace(points, backend=backend.host, values=values, origin=origin)
    columns = dict(zip(columns, copies, strict=False))
    return replace(dataset, points=points, **columns), copies[len(columns) :]


def run_on_host_if_small(
    find_centers: Callable[..., Array], dataset: WeightedDataset, k: int, *arrays: Array
) -> Array:
    """Return the k centers of `find_centers(dataset, *arrays)`, on the dataset's device."""
    backend, points = dataset.backend, dataset.points
    if backend.host is backend or k * (points.size + points.n_features) > MAX_HOST_WORK:
        return find_centers(dataset, *arrays)
    host_dataset, host_arrays = _download_dataset(dataset, arrays)
    return backend.to_device(find_centers(host_dataset, *host_arrays))
