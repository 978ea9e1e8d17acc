"""Indicator alignment: how closely the first eigenvectors span the indicators of clusters.

It is measured by the squared cosines of the principal angles between the two subspaces. Separated
clusters score near 1, a cut through a Gaussian blob 0.75, and one through a rectangle 0.8.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.group_reductions import sum_by_group
from gpucluster._backends.primitives.tall_skinny import find_nearest_axes
from gpucluster._kmeans.sampling import sample_indices
from gpucluster._linalg.indexing import draw_stratified_quantiles
from gpucluster._spectral.embedding import Embedding
from gpucluster._spectral.label_assignment import find_qr_axes

SAMPLE_NODES_PER_VECTOR, MIN_SAMPLE_SIZE = 40, 2048


class TrialClustering(NamedTuple):
    """As many clusters as eigenvectors."""

    axes: np.ndarray  # a node belongs to the cluster of the nearest axis
    sizes: np.ndarray
    overlaps: np.ndarray  # (clusters, vectors) inner products of unit indicators and eigenvectors

    @property
    def alignments(self) -> np.ndarray:
        return np.linalg.svd(self.overlaps, compute_uv=False) ** 2


@dataclass(frozen=True)
class EmbeddingSample:
    """Weighted nodes on the host, on which many cluster counts can be tried at little cost."""

    host: Backend
    vectors: np.ndarray  # of the symmetric form, so that inexact low-mass entries are no pivots
    basis: np.ndarray  # the weighted eigenvectors, orthonormalized in order
    mass: np.ndarray
    sizes: np.ndarray

    def cluster_nodes(self, count: int) -> TrialClustering:
        """Cluster by pivoted QR of the first `count` eigenvectors."""
        vectors = self.vectors[:, :count].copy()
        axes = find_qr_axes(self.host, vectors, count)
        labels = find_nearest_axes(self.host, vectors, axes)
        columns = np.c_[self.basis[:, :count] * self.mass[:, None] ** 0.5, self.mass, self.sizes]
        totals = sum_by_group(self.host, labels, count, np.ascontiguousarray(columns))
        sums, volumes, sizes = np.hsplit(totals, [-2, -1])
        return TrialClustering(axes, sizes.ravel(), sums / np.where(volumes, volumes, 1) ** 0.5)


def sample_embedding(
    backend: Backend, embedding: Embedding, node_sizes: Array, rng: np.random.Generator
) -> EmbeddingSample:
    """Draw half of the nodes by leverage score, so that an eigenvector on a few gets its share."""
    xp, (n_nodes, n_vectors) = backend.xp, embedding.vectors.shape
    size = max(SAMPLE_NODES_PER_VECTOR * n_vectors, MIN_SAMPLE_SIZE)
    columns = [embedding.vectors, embedding.mass, node_sizes]
    if n_nodes > size:
        leverages = backend.compute_squared_norms(embedding.vectors) * embedding.mass
        probabilities = leverages / (2 * n_vectors) + 1 / (2 * n_nodes)
        nodes = sample_indices(backend, probabilities, draw_stratified_quantiles(size, rng))
        columns = [xp.take(column, nodes, axis=0) for column in (*columns, probabilities)]
    vectors, mass, sizes, *drawn = backend.download_arrays(*columns)
    weights = 1 / (size * drawn[0]) if drawn else np.ones(n_nodes)
    vectors = vectors * mass[:, None] ** 0.5
    basis = np.linalg.qr(vectors * weights[:, None] ** 0.5)[0]
    return EmbeddingSample(backend.host, vectors, basis, mass * weights, sizes * weights)
