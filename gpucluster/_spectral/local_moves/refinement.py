"""Refinement of a partition into k clusters, which the rounding of eigenvectors leaves inexact."""

import math

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.local_moves import MoveProblem
from gpucluster._metrics.graph_cuts import CutWeights, measure_cuts
from gpucluster._spectral.embedding import EigensolverConfig
from gpucluster._spectral.graph.affinity_graph import Graph
from gpucluster._spectral.local_moves.multilevel import (
    TOTAL_MASS,
    quantize_graph,
    run_v_cycle,
    sum_masses,
)

# A node stays if its cluster would fall below this fraction of its initial volume.
MIN_VOLUME_FRACTION = 0.5
# Coarser levels improve the objectives further, but not the agreement with reference labels.
NORMALIZED_CUT_DEPTH, MODULARITY_DEPTH = 1, 2
# Above this many edges per node, as with a kernel, coarsening would take a fifth of the fit.
MAX_COARSENED_DEGREE = 256


def estimate_resolution(weights: CutWeights) -> float:
    """Return the resolution at which modularity is the likelihood of a planted partition model.

    The model is fitted to the given clusters (Newman, 2016). At resolution 1, the moves would
    drain all clusters beyond the number that modularity prefers.
    """
    total = weights.volumes.sum()
    cut_fraction, expected = weights.cuts.sum() / total, ((weights.volumes / total) ** 2).sum()
    if not 0 < cut_fraction < 1 - expected:  # the clusters are no better than random ones
        return 1.0
    inside, outside = (1 - cut_fraction) / expected, cut_fraction / (1 - expected)
    return float((inside - outside) / max(math.log(inside / outside), np.finfo(float).eps))


def refine_with_local_moves(
    backend: Backend, graph: Graph, labels: Array, k: int, eigensolver: EigensolverConfig
) -> Array:
    """Lower the normalized cut or, for a regularized network, raise the modularity.

    No cluster is emptied. The unnormalized Laplacian relaxes neither objective, and is skipped.
    """
    if eigensolver.kind == "unnormalized" or k == 1:
        return labels
    weights = measure_cuts(backend, graph.affinity, labels, labels, k)
    if not weights.cuts.any():
        return labels
    penalty, depth = None, NORMALIZED_CUT_DEPTH
    if eigensolver.degree_regularization:
        penalty, depth = estimate_resolution(weights) / TOTAL_MASS, MODULARITY_DEPTH
    if graph.affinity.nnz > MAX_COARSENED_DEGREE * graph.n_nodes:
        depth = 0
    affinity, masses = quantize_graph(backend, graph)
    min_masses = MIN_VOLUME_FRACTION * sum_masses(backend, labels, masses, k)
    # A move that only balances the volumes would discard what the eigenvectors show of a node.
    problem = MoveProblem(affinity, masses, penalty, min_masses, must_lower_cut=True)
    return run_v_cycle(backend, problem, labels.astype(np.int32, copy=False), depth)
