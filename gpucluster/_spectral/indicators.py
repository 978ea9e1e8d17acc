"""Indicator vectors of node groups, as substitutes for the groups' lowest eigenvectors."""

import numpy as np

from gpucluster._backends.base import Array, Backend
from gpucluster._backends.primitives.graphs import spmm
from gpucluster._eigensolver.laplacian import compute_degrees_and_mass
from gpucluster._spectral.embedding import EigensolverConfig, Embedding
from gpucluster._spectral.graph.affinity_graph import Graph


def build_indicators(
    backend: Backend, graph: Graph, config: EigensolverConfig, groups: Array, count: int
) -> Embedding:
    """Return each group's unit indicator, Rayleigh quotient and residual. Group -1 gets none."""
    xp = backend.xp
    degrees, mass = compute_degrees_and_mass(
        backend, graph.affinity, config.kind, graph.loops, config.degree_regularization
    )
    indicators = (groups[:, None] == xp.arange(count)).astype(np.float64)
    volumes = xp.maximum(mass @ indicators, np.finfo(np.float64).tiny)  # a group may be empty
    products = degrees[:, None] * indicators - spmm(backend, graph.affinity, indicators)
    values = xp.maximum((products * indicators).sum(axis=0), 0) / volumes
    errors = (products - mass[:, None] * indicators * values) / xp.sqrt(mass)[:, None]
    residuals = xp.sqrt((errors**2).sum(axis=0) / volumes)
    values, residuals = backend.download_arrays(values, residuals)
    return Embedding(values, indicators / xp.sqrt(volumes), mass, residuals)
