"""Selecting the number of clusters: by eigengap, as 1, or by counting communities."""

import numpy as np

from gpucluster._backends.primitives.graphs import sum_rows
from gpucluster._spectral.alignment import sample_embedding
from gpucluster._spectral.embedding import Embedding
from gpucluster._spectral.local_moves.communities import find_communities
from gpucluster._spectral.small_components.core import MIN_SELECTED_ROWS, Core
from gpucluster._spectral.valleys import has_density_valley

# Eigenvalues below this fraction of the largest count as zero. The floor is relative because all
# eigenvalues shrink as n_samples grows.
EIGENVALUE_FLOOR_FRACTION = 3e-4
# Elongated shapes have eigengaps too. This power of the indicator alignment discounts them.
ALIGNMENT_EXPONENT = 4
# Sampling noise gives a single cluster an eigengap score of up to this.
MAX_NOISE_SCORE = 1.0
# Nested clusters can have several gaps with this score. The largest k among them is selected.
MAX_SCORE = 2.0
# A lower score is no eigengap. A graph has no sparse cut either, if the eigenvalue before its best
# gap is above this fraction of the mean eigenvalue.
MIN_GAP_SCORE, MIN_EXPANDER_RATIO = 0.5, 3e-3


def select_n_clusters(
    core: Core, spectrum: Embedding, max_count: int, rng: np.random.Generator
) -> int:
    """Return a count of clusters in the core, of at most `max_count`."""
    backend, graph = core.backend, core.subgraph
    if spectrum.values[-1] == 0:
        return max_count
    score, k = _find_eigengap(core, spectrum, rng)
    has_no_gap, has_points = score < MIN_GAP_SCORE, core.graph.points is not None
    if has_no_gap and _is_categorical(core):
        return max_count
    if has_points and score <= MAX_NOISE_SCORE and not has_density_valley(core.graph, rng):
        return 1
    mean_eigenvalue = float((sum_rows(backend, graph.affinity) / spectrum.mass).mean())
    is_expander = spectrum.values[k - 1] > MIN_EXPANDER_RATIO * mean_eigenvalue
    if core.graph.is_unweighted or (has_no_gap and (is_expander or not has_points)):
        communities = find_communities(backend, graph, None, round(core.min_large_size))
        return min(communities.n_clusters, max_count)
    return k


def _is_categorical(core: Core) -> bool:
    """Return whether all distinct rows are neighbors, and each has the row count of a cluster."""
    graph, min_size = core.subgraph, max(core.min_large_size, MIN_SELECTED_ROWS)
    is_complete = graph.affinity.nnz == graph.n_nodes * (graph.n_nodes - 1)
    has_duplicates = graph.loops is not None
    return is_complete and has_duplicates and bool(core.node_sizes[core.nodes].min() >= min_size)


def compute_eigengaps(values: np.ndarray) -> np.ndarray:
    """Return the logarithmic gap after each k from 2 on. `values` ascend to a positive one."""
    return np.diff(np.log(values + EIGENVALUE_FLOOR_FRACTION * values[-1]))[1:]


def _find_eigengap(core: Core, spectrum: Embedding, rng: np.random.Generator) -> tuple[float, int]:
    """Return the best score of a gap in the logarithms of the eigenvalues, and its k."""
    sample = sample_embedding(core.backend, spectrum, core.node_sizes[core.nodes], rng)
    gaps = compute_eigengaps(spectrum.values)
    best = 0.0, min(2, len(spectrum.values))
    for index in np.argsort(-gaps, kind="stable").tolist():
        if gaps[index] < best[0]:  # the alignment is at most 1
            break
        trial = sample.cluster_nodes(index + 2)
        if (trial.sizes >= core.min_large_size).sum() > 1:
            score = gaps[index] * trial.alignments.min() ** ALIGNMENT_EXPONENT
            best = max(best, (min(score, MAX_SCORE), index + 2))
    return best
