"""The rule for small clusters: one gets a label if the rest splits clearly better without it.

The eigensolver computes an extra eigenvector for each candidate component, and this rule selects k
of them. So a group of outliers that takes an eigenvector costs no second solve.
"""

from dataclasses import replace

import numpy as np
import scipy.linalg

from gpucluster._backends.primitives.group_reductions import sum_by_group
from gpucluster._backends.primitives.tall_skinny import find_nearest_axes
from gpucluster._spectral.alignment import TrialClustering, sample_embedding
from gpucluster._spectral.config import ClusteringConfig
from gpucluster._spectral.embedding import Embedding
from gpucluster._spectral.indicators import build_indicators
from gpucluster._spectral.small_components.components import Components
from gpucluster._spectral.small_components.core import TINY_FRACTION, Core

# The loss of alignment that a small cluster must prevent, by its fraction of `min_large_size`.
# A cut through a Gaussian blob loses about 0.25, or down to 0.2 in a few thousand rows, and one
# through a rectangle 0.19.
SIZE_FRACTIONS, SIZE_PENALTIES = (TINY_FRACTION, 1.0), (0.2, 0.05)
MAX_TRIALS = 16


def remove_small_clusters(
    core: Core, spectrum: Embedding, k: int, rng: np.random.Generator
) -> tuple[Core, Embedding]:
    """Keep the k largest of k or more trial clusters. Remove the others and their eigenvectors."""
    backend, xp, n_computed = core.backend, core.backend.xp, len(spectrum.values)
    max_count = min(k + len(core.candidates), n_computed)
    if max_count <= k:
        return core, spectrum
    sample = sample_embedding(backend, spectrum, core.node_sizes[core.nodes], rng)
    trials = []
    for count in np.unique(np.linspace(k, max_count, MAX_TRIALS, dtype=int)).tolist():
        trials.append(sample.cluster_nodes(count))
        if (trials[-1].sizes >= core.min_large_size).sum() >= k:
            break
    best = min(trials, key=lambda trial: _compute_cost(trial, k, core))
    count, kept = len(best.sizes), np.argsort(-best.sizes, kind="stable")[:k]
    if count == k:
        return core, spectrum
    labels = find_nearest_axes(backend, spectrum.truncate(count).vectors, xp.asarray(best.axes))
    pivots = scipy.linalg.qr(best.overlaps[kept], mode="r", pivoting=True)[1]
    spectrum = spectrum.select_vectors(backend, np.r_[np.sort(pivots[:k]), count:n_computed])
    return _keep_clusters(core, spectrum, Components(labels, best.sizes), kept)


def _compute_cost(trial: TrialClustering, k: int, core: Core) -> float:
    """Return the total loss of alignment, plus the penalties of the k largest clusters."""
    penalties = _compute_penalties(np.sort(trial.sizes)[-k:], core)
    return float((1 - trial.alignments).sum() + penalties.sum())


def _compute_penalties(sizes: np.ndarray, core: Core) -> np.ndarray:
    fractions = np.maximum(sizes / core.min_large_size, SIZE_FRACTIONS[0])
    return np.interp(np.log(fractions), np.log(SIZE_FRACTIONS), SIZE_PENALTIES) * (fractions < 1)


def select_regularized_vectors(
    core: Core, spectrum: Embedding, count: int, config: ClusteringConfig
) -> tuple[Core, Embedding]:
    """Keep the `count` lowest penalized eigenvalues, and remove the candidates that have none.

    A sparse component's lowest eigenvalue can exceed several of a dense one's. If it is large, its
    indicator replaces one of them.
    """
    backend, n_large = core.backend, len(core.large_components)
    selected = np.r_[core.large_components, core.candidates]
    if len(selected) == 1:
        return core, spectrum
    labels = core.components.label_nodes(backend, selected)[core.nodes]
    components = Components(labels, core.components.sizes[selected])
    squares = spectrum.vectors**2 * spectrum.mass[:, None]
    squared_norms = backend.to_host(sum_by_group(backend, labels, len(selected), squares))
    costs = spectrum.values + _compute_penalties(components.sizes, core) @ squared_norms
    columns = np.argsort(costs, kind="stable")[:count]
    # is_missing[c, j]: the first j + 1 vectors have a squared norm below 0.5 on component c.
    is_missing = squared_norms[:, columns].cumsum(axis=1) < 0.5
    n_needed = np.arange(1, len(columns) + 1) + is_missing[:n_large].sum(axis=0)
    n_kept = max(int((n_needed <= count).sum()), 1)
    kept = spectrum.select_vectors(backend, np.sort(columns[:n_kept]))
    is_missing = is_missing[:, n_kept - 1]
    if len(missing := np.flatnonzero(is_missing[:n_large])):
        groups = components.label_nodes(backend, missing)
        added = build_indicators(backend, core.subgraph, config.eigensolver, groups, len(missing))
        vectors = backend.xp.hstack([kept.vectors * (groups < 0)[:, None], added.vectors])
        values, residuals = np.r_[kept.values, added.values], np.r_[kept.residuals, added.residuals]
        kept = Embedding(values, vectors, kept.mass, residuals)
    is_missing[:n_large] = False
    return _keep_clusters(core, kept, components, np.flatnonzero(~is_missing))


def _keep_clusters(
    core: Core, embedding: Embedding, clusters: Components, kept: np.ndarray
) -> tuple[Core, Embedding]:
    """Make each other cluster of the core's nodes a component outside the core."""
    indices = clusters.select_nodes(core.backend, kept)
    labels = core.components.labels.copy()
    labels[core.nodes] = len(core.components.sizes) + clusters.labels
    components = Components(labels, np.r_[core.components.sizes, clusters.sizes])
    core = replace(core, components=components, nodes=core.nodes[indices])
    return core, embedding.select_nodes(indices)
