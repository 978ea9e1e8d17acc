"""K-Means and spectral clustering on the GPU, with a fast CPU path."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpucluster import graph, image, metrics, plot
    from gpucluster._estimators.functions import k_means, spectral_clustering
    from gpucluster._estimators.hierarchical import HierarchicalKMeans
    from gpucluster._estimators.kmeans import KMeans
    from gpucluster._estimators.kmeans_batch import KMeansBatch, fit_kmeans_batch
    from gpucluster._estimators.minibatch import MiniBatchKMeans
    from gpucluster._estimators.scaling import Scaling
    from gpucluster._estimators.select_k import Selection, select_k
    from gpucluster._estimators.spectral_clustering import SpectralClustering
    from gpucluster._estimators.spectral_embedding import SpectralEmbedding
    from gpucluster._estimators.table_model import TableModel
    from gpucluster._io.models.serialization import load, save

__version__ = "0.2.0.dev0"
__all__ = [
    "HierarchicalKMeans",
    "KMeans",
    "KMeansBatch",
    "MiniBatchKMeans",
    "Scaling",
    "Selection",
    "SpectralClustering",
    "SpectralEmbedding",
    "TableModel",
    "fit_kmeans_batch",
    "graph",
    "image",
    "k_means",
    "load",
    "metrics",
    "plot",
    "save",
    "select_k",
    "spectral_clustering",
]

# Names are imported on first use, so that the command line starts without scikit-learn.
_MODULE_BY_NAME = {
    "HierarchicalKMeans": "_estimators.hierarchical",
    "KMeans": "_estimators.kmeans",
    "KMeansBatch": "_estimators.kmeans_batch",
    "MiniBatchKMeans": "_estimators.minibatch",
    "Scaling": "_estimators.scaling",
    "Selection": "_estimators.select_k",
    "SpectralClustering": "_estimators.spectral_clustering",
    "SpectralEmbedding": "_estimators.spectral_embedding",
    "TableModel": "_estimators.table_model",
    "fit_kmeans_batch": "_estimators.kmeans_batch",
    "k_means": "_estimators.functions",
    "load": "_io.models.serialization",
    "save": "_io.models.serialization",
    "select_k": "_estimators.select_k",
    "spectral_clustering": "_estimators.functions",
}

if not TYPE_CHECKING:  # a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name in _MODULE_BY_NAME:
            return getattr(import_module(f"gpucluster.{_MODULE_BY_NAME[name]}"), name)
        if name in __all__:
            return import_module(f"gpucluster.{name}")
        raise AttributeError(f"module 'gpucluster' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
