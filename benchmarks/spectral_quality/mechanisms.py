"""A switch for each mechanism: a name in `gpucluster._spectral`, and a value that disables it."""

from math import inf
from unittest.mock import patch


def _return_none(*_):
    return None


SWITCHES = {
    "near duplicates": ("graph.unique_points._find_near_duplicates", _return_none),
    "hubness reduction": ("graph.affinities.reduce_hubness", _return_none),
    "distance decay": ("graph.weights.DECAY_RATE", 1e-9),
    "no decay for correlated neighbors": ("graph.weights.MAX_DIMENSION_RATIO", 1e-9),
    "density weighting": ("graph.weights.DENSITY_RANGE", (1, 1)),
    "degree regularization": ("embedding.HUB_DEGREE_DISPARITY", inf),
    "small components": ("small_components.core.MIN_LARGE_FRACTION", 1e-9),
    "candidate components": ("small_components.core.MIN_CANDIDATE_ROWS", inf),
    "low-degree discount": ("small_components.core.LOW_DEGREE_FRACTION", 0),
    "selection of regularized eigenvectors": (
        "partition.select_regularized_vectors",
        lambda core, spectrum, *_: (core, spectrum),
    ),
    "merging of surplus components": ("partition._label_components", _return_none),
    "K-Means across deep valleys": ("refinement.find_separated_centers", _return_none),
    "linear boundaries": ("refinement.linearize_boundaries", _return_none),
    "linear boundaries in noisy graphs": ("refinement.NOISY_CONDUCTANCE", inf),
    "cut edge limit": ("refinement.MAX_CUT_EDGE_RATIO", inf),
    "weighted cut limit": ("refinement.MAX_WEIGHTED_CUT_RATIO", inf),
    "local moves": ("pipeline.refine_with_local_moves", lambda backend, graph, labels, *_: labels),
    "auto: indicator alignment": ("n_clusters.ALIGNMENT_EXPONENT", 0),
    "auto: single cluster test": ("n_clusters.MAX_NOISE_SCORE", -1),
    "auto: communities without an eigengap": ("n_clusters.MIN_GAP_SCORE", -1),
}


def disable_mechanism(name):
    target, value = SWITCHES[name]
    return patch(f"gpucluster._spectral.{target}", value)
