"""The validated parameters of a spectral clustering."""

from dataclasses import dataclass

from gpucluster._spectral.embedding import EigensolverConfig
from gpucluster._spectral.graph.affinities import AffinityConfig
from gpucluster._spectral.label_assignment import AssignmentMethod

# Until n_clusters is selected, the graph's construction assumes this fraction of its upper bound.
EXPECTED_CLUSTER_FRACTION = 0.5


@dataclass(frozen=True)
class ClusteringConfig:
    affinity: AffinityConfig
    eigensolver: EigensolverConfig
    n_clusters: int  # the upper bound, if `selects_n_clusters`
    selects_n_clusters: bool
    n_vectors: int | None  # None for one eigenvector per cluster
    assignment: AssignmentMethod
    n_init: int
    min_cluster_size: int | None
    verbose: bool
    has_explicit_bound: bool = False  # the default bound does not apply to a network

    @property
    def expected_n_clusters(self) -> int:
        if self.selects_n_clusters:
            return max(round(EXPECTED_CLUSTER_FRACTION * self.n_clusters), 2)
        return self.n_clusters
