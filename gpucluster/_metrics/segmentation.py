"""The BSDS region metrics (Arbeláez et al. 2011), from a sparse contingency matrix."""

from typing import Any, NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend, Sparse
from gpucluster._backends.primitives.graphs import expand_row_indices
from gpucluster._backends.selection import CPU, get_input_backend
from gpucluster._validation.arrays import load_unmasked
from gpucluster._validation.device_context import DeviceContext

MASKED = -1


class SegmentationScores(NamedTuple):
    """Covering and probabilistic Rand index (1 is best); variation of information in bits."""

    covering: float
    pri: float
    vi: float


def validate_label_image(context: DeviceContext, labels: Any, name: str) -> Array:
    """Return the parameter `name` as an integer array on the context's device."""
    if get_input_backend(labels) is CPU:
        labels = np.asarray(load_unmasked(labels, name))
    labels = context.to_device(labels)
    if labels.ndim == 0 or labels.size == 0:
        raise ValueError(f"{name} has shape {labels.shape}. Give an array with a label per pixel.")
    if labels.dtype.kind not in "biu":
        raise ValueError(
            f"{name} has type {labels.dtype}, but labels are integers. If its values are whole "
            "numbers, convert it with .astype(int)."
        )
    return labels


def get_valid_mask(backend: Backend, labels: Array) -> Array:
    return labels != MASKED if labels.dtype.kind == "i" else backend.xp.ones(labels.shape, bool)


def encode_regions(backend: Backend, labels: Array) -> tuple[Array, int]:
    """Return int32 codes for flat `labels`, possibly with gaps, and their exclusive bound."""
    xp = backend.xp
    labels = labels.astype(xp.int64, copy=False)
    minimum, maximum = int(labels.min()), int(labels.max())
    if maximum - minimum < len(labels):
        return (labels - minimum).astype(xp.int32), maximum - minimum + 1
    distinct, codes = xp.unique(labels, return_inverse=True)
    return codes.astype(xp.int32), len(distinct)


def count_dimensions(data: Any) -> int:
    """Count dimensions without converting, as a list may hold device arrays."""
    if isinstance(data, list | tuple):
        return 1 + (count_dimensions(data[0]) if data else 0)
    return getattr(data, "ndim", 0)


def encode_runs(backend: Backend, truth: Array, labels: Array) -> tuple[Array, Array, Array]:
    """Run-length encode flat label pairs: return each run's two labels and its float64 length."""
    xp = backend.xp
    is_run_start = xp.ones(len(labels) + 1, bool)
    is_run_start[1:-1] = (labels[1:] != labels[:-1]) | (truth[1:] != truth[:-1])
    offsets = xp.flatnonzero(is_run_start)
    # Sums of integers are exact in float64, in any order.
    return truth[offsets[:-1]], labels[offsets[:-1]], xp.diff(offsets).astype(xp.float64)


def build_contingency_matrix(
    backend: Backend, truth: Array, labels: Array, counts: Array
) -> Sparse:
    """Count the pixels that each reference region (row) shares with each predicted one (column)."""
    rows, n_rows = encode_regions(backend, truth)
    columns, n_columns = encode_regions(backend, labels)
    return backend.sparse.coo_matrix((counts, (rows, columns)), shape=(n_rows, n_columns)).tocsr()


def _compute_scores(backend: Backend, contingency: Sparse, n: int) -> np.ndarray:
    xp, overlaps, rows = backend.xp, contingency.data, expand_row_indices(backend, contingency)
    sizes = xp.bincount(rows, weights=overlaps, minlength=contingency.shape[0])
    true_sizes = sizes[rows]
    predicted_sizes = xp.bincount(contingency.indices, weights=overlaps)[contingency.indices]
    size_sums = true_sizes + predicted_sizes
    best_iou = xp.zeros(len(sizes))
    xp.maximum.at(best_iou, rows, overlaps / (size_sums - overlaps))
    # Ordered pixel pairs that share a region in exactly one of the two segmentations.
    discordant_pairs = (overlaps * (size_sums - 2 * overlaps)).sum()
    bits = (overlaps * xp.log2((true_sizes / overlaps) * (predicted_sizes / overlaps))).sum()
    rand_index = 1 - discordant_pairs / max(n * (n - 1.0), 1)
    return backend.download_scalars((sizes * best_iou).sum() / n, rand_index, bits / n)


def score_segmentation(context: DeviceContext, labels: Any, truths: Any) -> SegmentationScores:
    backend, labels = context.backend, validate_label_image(context, labels, "labels")
    is_valid = get_valid_mask(backend, labels)
    predicted = labels[is_valid]
    if len(predicted) == 0:
        raise ValueError("Every pixel of labels is -1, which means masked. Nothing can be scored.")
    scores = []
    is_stack = count_dimensions(truths) == labels.ndim + 1 and len(truths) > 0
    for reference in truths if is_stack else [truths]:
        truth = validate_label_image(context, reference, "truths")
        if truth.shape != labels.shape:
            raise ValueError(
                f"labels has shape {labels.shape}, but a reference has shape {truth.shape}. Give "
                "one label image of the same shape, or several in a list or along the first axis."
            )
        runs = encode_runs(backend, truth[is_valid], predicted)
        contingency = build_contingency_matrix(backend, *runs)
        scores.append(_compute_scores(backend, contingency, len(predicted)))
    return SegmentationScores(*np.mean(scores, axis=0).tolist())
