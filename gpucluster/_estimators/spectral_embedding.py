"""The SpectralEmbedding estimator."""

from dataclasses import replace
from typing import Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from gpucluster._backends.base import Array, Sparse
from gpucluster._backends.pytorch import DeviceLike
from gpucluster._chunking.array_source import read_all_rows
from gpucluster._eigensolver.laplacian import LaplacianKind
from gpucluster._estimators import spectral_common
from gpucluster._estimators.base import Estimator, LazyValue
from gpucluster._estimators.landmarks import TrainingRows, fit_kernel
from gpucluster._estimators.spectral_common import EigenSolver, make_lazy_output
from gpucluster._kmeans.model import Metric
from gpucluster._memory.input_source import classify_input
from gpucluster._memory.out_of_memory import handle_out_of_memory
from gpucluster._spectral.graph.affinities import (
    PAIRWISE_AFFINITIES,
    AffinityConfig,
    AffinityLike,
    is_kernel_name,
)
from gpucluster._spectral.graph.validation import is_networkx_graph
from gpucluster._spectral.graph.weights import DEFAULT_NEIGHBORS
from gpucluster._spectral.pipeline import fit_spectral_embedding
from gpucluster._validation import parameters
from gpucluster._validation.arrays import MatrixLike
from gpucluster._validation.parameters import RandomStateLike

# scikit-learn's default n_neighbors, as a fraction of n_samples.
SCIKIT_LEARN_NEIGHBOR_FRACTION = 0.1
# Coordinates need more digits than labels do.
EMBEDDING_TOLERANCE = 1e-4


class SpectralEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Laplacian eigenmaps, with the interface of ``sklearn.manifold.SpectralEmbedding``.

    Unlike scikit-learn's, it can ``transform`` new rows.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates.
    affinity : str or callable, default="auto"
        As for ``SpectralClustering``, except that a callable takes ``X`` and returns the matrix.
    gamma : float, default=None
        The kernel's coefficient; ``1 / n_features`` if None.
    random_state : int, RandomState, Generator or None, default=None
    n_neighbors : int, default=None
        15 for "auto", and a tenth of the rows for the other neighbor graphs.
    laplacian : {"random_walk", "symmetric", "unnormalized"}, default="random_walk"
        The first two both give solutions of (D - A) u = value D u.
    eigen_tol : float or "auto", default="auto"
        The largest residual, as a fraction of the eigengap. "auto" is 1e-4.
    eigen_solver, n_jobs, metric, exact_neighbors, regularization, device
        As for ``SpectralClustering``.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        The eigenvectors after the first. If the graph has too few nodes for ``n_components``, as
        when most rows are duplicates, the remaining columns are 0, with a warning.
    eigenvalues_ : array of shape (n_components,)
        Ascending. A column of zeros repeats the largest eigenvalue.
    residuals_ : array of shape (n_components,)
    affinity_matrix_ : array or sparse matrix of shape (n_samples_fit_, n_samples_fit_)
    n_samples_fit_ : int
        ``n_samples``, or the number of landmarks if a kernel of all rows exceeds the memory.
    n_neighbors_ : int
    gamma_ : float
    n_features_in_ : int
    feature_names_in_ : ndarray, if ``X`` had string column names
    device_ : str

    Examples
    --------
    >>> import numpy as np
    >>> from gpucluster import SpectralEmbedding
    >>> turns = np.linspace(1, 10, 500)
    >>> spiral = np.c_[turns * np.cos(turns), turns * np.sin(turns)]
    >>> line = SpectralEmbedding(1, random_state=0).fit_transform(spiral)[:, 0]
    >>> bool(abs(np.corrcoef(line, turns)[0, 1]) > 0.95)
    True
    """

    eigenvalues_: Array
    residuals_: Array
    _embedding: Array | LazyValue

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: AffinityLike = "auto",
        gamma: float | None = None,
        random_state: RandomStateLike = None,
        eigen_solver: EigenSolver | None = None,
        eigen_tol: float | Literal["auto"] = "auto",
        n_neighbors: int | None = None,
        n_jobs: int | None = None,
        laplacian: LaplacianKind = "random_walk",
        metric: Metric = "euclidean",
        exact_neighbors: bool = False,
        regularization: float | Literal["auto"] = "auto",
        device: DeviceLike = "auto",
    ) -> None:
        self.n_components = n_components
        self.affinity = affinity
        self.gamma = gamma
        self.random_state = random_state
        self.eigen_solver = eigen_solver
        self.eigen_tol = eigen_tol
        self.n_neighbors = n_neighbors
        self.n_jobs = n_jobs
        self.laplacian = laplacian
        self.metric = metric
        self.exact_neighbors = exact_neighbors
        self.regularization = regularization
        self.device = device

    def _validate_parameters(self) -> None:
        parameters.validate_integer("n_components", self.n_components)
        spectral_common.validate_common_parameters(self)

    def _make_affinity_config(self) -> AffinityConfig:
        kind = spectral_common.resolve_affinity(self, self._is_networkx)
        n_samples, n_features = self._input_shape
        default_neighbors = (
            DEFAULT_NEIGHBORS if kind == "auto" else SCIKIT_LEARN_NEIGHBOR_FRACTION * n_samples
        )
        gamma = 1 / n_features if self.gamma is None else float(self.gamma)
        options = None if callable(kind) else {"gamma": gamma}
        n_neighbors = max(int(self.n_neighbors or default_neighbors), 1)
        exact = bool(self.exact_neighbors)
        return AffinityConfig(kind, n_neighbors, self.metric, exact, gamma, options, self.n_jobs)

    @handle_out_of_memory
    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Embed the rows of ``X``, or the nodes of a precomputed graph. ``y`` is ignored."""
        self._validate_parameters()
        X = read_all_rows(classify_input(X))

        def embed_all_rows() -> None:
            self._embedding = self._extend_embedding(X)

        if is_kernel_name(spectral_common.resolve_affinity(self, is_networkx_graph(X))):
            fit_kernel(self, X, self.n_components + 1, None, self._fit_rows, embed_all_rows)
        else:
            self._fit_rows(TrainingRows(X))
        return self

    def _fit_rows(self, rows: TrainingRows) -> None:
        X, count = rows.values, int(self.n_components)
        eigensolver = spectral_common.make_eigensolver_config(self, EMBEDDING_TOLERANCE)
        rng, vector_counts = parameters.make_rng(self.random_state), {"n_components + 1": count + 1}
        with self._enter_fit(X) as context:
            matrix = spectral_common.load_training_matrix(self, context, X, vector_counts)
            affinity = replace(self._make_affinity_config(), truncates_kernel=rows.truncates_kernel)
            result = fit_spectral_embedding(context, matrix, count, affinity, eigensolver, rng)
            graph, vectors = result.affinity.graph, result.vectors
            dtype = np.result_type(matrix.dtype, np.float32)
            spectral_common.set_fitted_attributes(self, context, result, dtype)
            self.n_neighbors_, self.gamma_ = affinity.n_neighbors, affinity.gamma
            self._embedding = make_lazy_output(
                context, lambda: graph.expand_to_rows(vectors).astype(dtype)
            )

    def fit_transform(self, X: MatrixLike, y: object = None) -> Array:
        """Fit, and return ``embedding_``."""
        return self.fit(X).embedding_

    @handle_out_of_memory
    def transform(self, X: MatrixLike) -> Array:
        """Return the coordinates of new rows.

        With a precomputed affinity, ``X`` has a row per new node and a column per fitted one.
        """
        spectral_common.validate_fitted(self)
        return self._extend_embedding(X)

    def _extend_embedding(self, X: MatrixLike) -> Array:
        model = spectral_common.get_spectral_model(self, self._make_affinity_config())
        return spectral_common.map_queries(model.transform, X, self, width=self._n_features_out)

    @property
    def _n_features_out(self) -> int:
        return len(self._node_eigenvalues)

    @property
    def n_samples_fit_(self) -> int:
        return int(self._get_attribute("_input_shape")[0])

    @property
    def embedding_(self) -> Array:
        return self._get_attribute("_embedding")

    @property
    def affinity_matrix_(self) -> Array | Sparse:
        return self._get_attribute("_affinity_matrix")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = self.affinity in PAIRWISE_AFFINITIES
        tags.input_tags.positive_only = tags.input_tags.pairwise
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
