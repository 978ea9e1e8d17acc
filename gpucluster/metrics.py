"""Scores of a clustering.

Each function computes on ``device``. Arrays come back as NumPy for host input, and as CuPy for
CUDA input.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from typing import Any

from gpucluster._backends.base import Array
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._metrics.graph_cuts import CutWeights, measure_cuts
from gpucluster._metrics.matched_iou import MATCHINGS, Matching, score_matched_iou
from gpucluster._metrics.segmentation import SegmentationScores, score_segmentation
from gpucluster._metrics.silhouette.inputs import compute_silhouettes
from gpucluster._spectral.graph.validation import enter_affinity_context
from gpucluster._validation import parameters
from gpucluster._validation.arrays import GraphLike, MatrixLike
from gpucluster._validation.device_context import enter_device_context
from gpucluster._validation.labels import encode_labels
from gpucluster._validation.parameters import RandomStateLike

__all__ = [
    "SegmentationScores",
    "matched_iou_score",
    "modularity",
    "normalized_cut",
    "segmentation_scores",
    "silhouette_samples",
    "silhouette_score",
]

type _Labels = MatrixLike | Sequence[object]
type _Metric = str | Callable[..., float]


def silhouette_samples(
    X: MatrixLike,
    labels: _Labels,
    *,
    metric: _Metric = "euclidean",
    device: DeviceLike = "auto",
    **kwds: Any,
) -> Array:
    """Return each row's silhouette, as ``sklearn.metrics.silhouette_samples`` does.

    That is (b - a) / max(a, b), with a the row's mean distance to the rest of its cluster, and b
    its smallest mean distance to another cluster. A singleton cluster's row scores zero.

    Parameters
    ----------
    X : array or sparse matrix of shape (n_samples, n_features)
        With ``metric="precomputed"``, the square matrix of distances.
    labels : array of shape (n_samples,)
        Of any type, with 2 to ``n_samples - 1`` distinct values.
    metric : str or callable, default="euclidean"
        "euclidean" takes quadratic time and "cosine" linear time; both take linear memory.
        Metrics other than these and "precomputed" are computed by scikit-learn, on the host.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"
    **kwds
        Options of the metric, for ``sklearn.metrics.pairwise_distances``.

    Returns
    -------
    array of shape (n_samples,)
        Values from -1 to 1.

    Examples
    --------
    >>> silhouette_samples([[0], [1], [5]], ["near", "near", "far"]).round(6).tolist()
    [0.8, 0.75, 0.0]
    """
    with enter_device_context(device, X) as context:
        values, dtype = compute_silhouettes(context, X, labels, metric, kwds)
        return context.to_output(values.astype(dtype, copy=False))


def silhouette_score(
    X: MatrixLike,
    labels: _Labels,
    *,
    metric: _Metric = "euclidean",
    sample_size: int | None = None,
    random_state: RandomStateLike = None,
    device: DeviceLike = "auto",
    **kwds: Any,
) -> float:
    """Return the mean silhouette, as ``sklearn.metrics.silhouette_score`` does.

    Parameters
    ----------
    X, labels, metric, device, **kwds
        As for ``silhouette_samples``.
    sample_size : int or None, default=None
        Score only this many random rows, against each other. Give several times as many as
        there are clusters: a sample with few rows of each scores far too low.
    random_state : int, RandomState, Generator or None, default=None
        A seed draws the same rows as in scikit-learn.

    Examples
    --------
    >>> round(silhouette_score([[0], [1], [9], [10]], [0, 0, 1, 1]), 3)
    0.889
    """
    parameters.validate_integer("sample_size", sample_size, 1, None)
    with enter_device_context(device, X) as context:
        values, _ = compute_silhouettes(context, X, labels, metric, kwds, sample_size, random_state)
        return float(values.mean())


def normalized_cut(A: GraphLike, labels: _Labels, *, device: DeviceLike = "auto") -> float:
    """Return the sum of cut(S, V - S) / vol(S) over the clusters S.

    Lower is better. For two clusters this is ``networkx.normalized_cut_size`` with weights. A
    cluster that has no edge adds nothing.

    Parameters
    ----------
    A : array, sparse matrix or NetworkX graph
        Non-negative affinities. As in ``SpectralClustering``, the diagonal (self-loops) is
        ignored, and a directed graph is averaged with its transpose, with a warning.
    labels : array of shape (n_nodes,)
        Of any type, in the order of the nodes.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"

    Examples
    --------
    >>> path = [[0, 2, 0, 0], [2, 0, 1, 0], [0, 1, 0, 2], [0, 0, 2, 0]]
    >>> normalized_cut(path, ["a", "a", "b", "b"])
    0.4
    """
    return _measure_partition(A, labels, device).normalized_cut


def modularity(
    A: GraphLike, labels: _Labels, *, resolution: float = 1.0, device: DeviceLike = "auto"
) -> float:
    """Return the fraction of weight inside clusters, minus its expectation given the degrees.

    Higher is better. This is ``networkx.community.modularity`` of the undirected graph without
    its self-loops.

    Parameters
    ----------
    A, labels, device
        As for ``normalized_cut``.
    resolution : float, default=1.0
        The factor on the expected fraction. Above 1 it favors smaller clusters.

    Examples
    --------
    >>> path = [[0, 2, 0, 0], [2, 0, 1, 0], [0, 1, 0, 2], [0, 0, 2, 0]]
    >>> round(modularity(path, ["a", "a", "b", "b"]), 9)
    0.3
    """
    parameters.validate_number("resolution", resolution)
    return _measure_partition(A, labels, device).compute_modularity(resolution)


def segmentation_scores(
    labels: MatrixLike, truths: MatrixLike | Sequence[MatrixLike], *, device: DeviceLike = "auto"
) -> SegmentationScores:
    """Score a segmentation against one or several references, and average over them.

    Parameters
    ----------
    labels : integer array
        A label per pixel. Pixels labeled -1 are left out of every score.
    truths : integer array of the same shape, or several
        Several come in a list, or along a first axis. Here -1 is a region like any other.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"

    Returns
    -------
    SegmentationScores
        A named tuple. ``covering`` is the size-weighted mean, over a reference's regions, of the
        best intersection over union with a region of ``labels``. ``pri``, the probabilistic Rand
        index, is the fraction of pixel pairs on which both agree. For these two, 1 is best. ``vi``
        is the variation of information in bits, of which 0 is best.

    Examples
    --------
    >>> segmentation_scores([[0, 0], [0, 0]], [[1, 1], [2, 2]])._asdict()  # doctest: +ELLIPSIS
    {'covering': 0.5, 'pri': 0.333..., 'vi': 1.0}
    """
    with enter_device_context(device, labels) as context:
        return score_segmentation(context, labels, truths)


def matched_iou_score(
    labels: MatrixLike | Iterable[MatrixLike],
    references: MatrixLike | Iterable[MatrixLike],
    *,
    matching: Matching = "one-to-one",
    ignore_label: int | None = None,
    device: DeviceLike = "auto",
) -> float:
    """Match clusters to reference classes, and return the classes' mean intersection over union.

    The pixels of all images are pooled, so one matching serves them all.

    Parameters
    ----------
    labels : integer array, or a list or iterator of them
        A cluster per pixel. Pixels labeled -1 are left out.
    references : integer array, or a list or iterator of them
        A class per pixel, with the shape of the corresponding ``labels``.
    matching : {"one-to-one", "majority"}, default="one-to-one"
        "one-to-one" maximizes the number of pixels that agree, and the pixels of an unmatched
        cluster count as missed. "majority" gives each cluster its most frequent class.
    ignore_label : int or None, default=None
        Pixels of this reference class, such as "void", are left out.
    device : {"auto", "cpu", "cuda", "cuda:N"} or torch.device, default="auto"

    Returns
    -------
    float
        From 0 to 1, averaged over the classes that occur. An unmatched class scores 0.

    Examples
    --------
    >>> matched_iou_score([0, 0, 1, 2], [7, 7, 5, 5])
    0.75
    >>> matched_iou_score([0, 0, 1, 2], [7, 7, 5, 5], matching="majority")
    1.0
    """
    parameters.validate_option("matching", matching, MATCHINGS)
    parameters.validate_integer("ignore_label", ignore_label, None, None)
    return score_matched_iou(labels, references, matching, ignore_label, device)


def _measure_partition(A: GraphLike, labels: _Labels, device: DeviceLike) -> CutWeights:
    if isinstance(labels, Mapping):
        raise ValueError("labels is a mapping. Give [labels[node] for node in nodes], in order.")
    with enter_affinity_context(A, device) as (context, affinity):
        n = affinity.shape[0]
        if isinstance(labels, Sized) and len(labels) != n:
            raise ValueError(
                f"A has {n:,} nodes, but there are {len(labels):,} labels. Give one label per "
                "node, in the order of the nodes."
            )
        if affinity.nnz == 0:
            raise ValueError(
                "A has no edges between different nodes, so the score is undefined. Give a graph "
                "with at least one."
            )
        codes = encode_labels(context.backend, labels, n)
        return measure_cuts(context.backend, affinity, codes, codes, int(codes.max()) + 1)
