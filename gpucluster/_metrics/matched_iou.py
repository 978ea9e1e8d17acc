"""Mean intersection over union after matching clusters to classes, pooled over images."""

from collections.abc import Iterable, Iterator
from itertools import zip_longest
from typing import Any, Literal

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._backends.selection import CPU
from gpucluster._metrics.segmentation import (
    build_contingency_matrix,
    count_dimensions,
    encode_regions,
    encode_runs,
    get_valid_mask,
    validate_label_image,
)
from gpucluster._validation.device_context import DeviceContext, enter_device_context

type Matching = Literal["one-to-one", "majority"]
MATCHINGS = ("one-to-one", "majority")


def score_matched_iou(
    labels: Any, references: Any, matching: Matching, ignore_label: int | None, device: DeviceLike
) -> float:
    blocks: list[tuple[np.ndarray, ...]] = []
    for predicted, reference in _pair_images(labels, references):
        with enter_device_context(device, predicted) as context:
            blocks.extend(_count_overlaps(context, predicted, reference, ignore_label))
    if not blocks:
        raise ValueError(
            "No pixel can be scored: there are no images, or each pixel is -1 in labels or has "
            f"ignore_label={ignore_label} in references."
        )
    overlaps = build_contingency_matrix(CPU, *map(np.concatenate, zip(*blocks, strict=True)))
    overlaps = overlaps[np.flatnonzero(np.diff(overlaps.indptr))][:, np.unique(overlaps.indices)]
    CPU.require_memory(
        40 * overlaps.shape[0] * overlaps.shape[1],
        f"Matching {overlaps.shape[1]:,} clusters to {overlaps.shape[0]:,} classes",
        "Use segmentation_scores for labels of regions.",
    )
    return _compute_mean_iou(overlaps.toarray(), matching)


def _pair_images(labels: Any, references: Any) -> Iterator[tuple[Any, Any]]:
    def is_collection(data: Any) -> bool:
        if isinstance(data, list | tuple):
            return count_dimensions(data) > 1
        return isinstance(data, Iterable) and not hasattr(data, "shape")

    if not (is_collection(labels) or is_collection(references)):
        yield labels, references
        return
    for predicted, reference in zip_longest(labels, references):
        if predicted is None or reference is None:
            raise ValueError("labels and references have different lengths. Give one per image.")
        yield predicted, reference


def _count_overlaps(
    context: DeviceContext, labels: Any, reference: Any, ignore_label: int | None
) -> Iterator[tuple[np.ndarray, ...]]:
    """Yield one image's distinct (classes, clusters, pixel counts), unless no pixel is scored."""
    backend, labels = context.backend, validate_label_image(context, labels, "labels")
    reference = validate_label_image(context, reference, "references")
    if reference.shape != labels.shape:
        raise ValueError(
            f"labels has shape {labels.shape}, but references has shape {reference.shape}. Give "
            "both at the same resolution."
        )
    classes, clusters, lengths = encode_runs(backend, reference.ravel(), labels.ravel())
    classes, is_scored = classes.astype(np.int64), get_valid_mask(backend, clusters)
    if ignore_label is not None:
        is_scored &= classes != ignore_label
    scored = backend.xp.flatnonzero(is_scored)
    if len(scored):
        yield _sum_duplicates(backend, classes[scored], clusters[scored], lengths[scored])


def _sum_duplicates(
    backend: Backend, classes: Array, clusters: Array, counts: Array
) -> tuple[np.ndarray, ...]:
    rows, (columns, column_count) = (
        encode_regions(backend, classes)[0],
        encode_regions(backend, clusters),
    )
    keys = rows.astype(np.int64) * column_count + columns
    _, first, inverse = backend.xp.unique(keys, return_index=True, return_inverse=True)
    sums = backend.xp.bincount(inverse, weights=counts)
    return tuple(backend.download_arrays(classes[first], clusters[first].astype(np.int64), sums))


def _compute_mean_iou(overlaps: np.ndarray, matching: Matching) -> float:
    """`overlaps` is (classes, clusters), with no empty row."""
    if matching == "majority":
        classes, clusters = overlaps.argmax(axis=0), np.arange(overlaps.shape[1])
    else:
        from scipy.optimize import linear_sum_assignment

        # Among equal agreements, the higher IoU wins, so that the numbering has no effect.
        unions = overlaps.sum(axis=1, keepdims=True) + overlaps.sum(axis=0) - overlaps
        gains = overlaps + overlaps / (unions * (len(overlaps) + 1))
        classes, clusters = linear_sum_assignment(gains, maximize=True)
    intersections = np.bincount(classes, overlaps[classes, clusters], len(overlaps))
    predicted_sizes = np.bincount(classes, overlaps.sum(axis=0)[clusters], len(overlaps))
    return float(np.mean(intersections / (overlaps.sum(axis=1) + predicted_sizes - intersections)))
