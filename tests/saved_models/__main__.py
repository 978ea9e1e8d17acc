"""Write the files of the current format version that do not exist yet."""

import numpy as np

import gpucluster as gc
from gpucluster import Scaling
from gpucluster._io.models.schema import VERSION
from gpucluster.image import ImageSegmenter
from tests.saved_models import MODEL_DIRECTORY, behavior


def models(X):
    yield "kmeans", gc.KMeans(3, init=X[:3]).fit(X)
    yield (
        "hierarchical-kmeans",
        gc.HierarchicalKMeans(9, n_parents=3, n_probes=2, random_state=0).fit(X),
    )
    stream = gc.MiniBatchKMeans(3, random_state=0)
    yield "minibatch-kmeans", stream.partial_fit(X[:20]).partial_fit(X[20:])
    yield "spectral-clustering", gc.SpectralClustering(3, n_neighbors=6, random_state=0).fit(X)
    yield "spectral-clustering-rbf", gc.SpectralClustering(3, gamma=0.2, random_state=0).fit(X[:18])
    yield "spectral-embedding", gc.SpectralEmbedding(random_state=0).fit(X)
    segmenter = ImageSegmenter(3).fit([np.zeros((6, 6))], features=[X.reshape(6, 6, 2)])
    yield "image-segmenter", segmenter
    scaling = Scaling.fit(X, "log")
    kmeans = gc.KMeans(3, random_state=0).fit(scaling.apply(X))
    yield "table", gc.TableModel(kmeans, ["größe", "mass (g)"], scaling)


noise = np.random.default_rng(0).normal(size=(45, 2))
X, rows = np.split(noise + np.tile([[0, 0], [7, 0], [0, 7]], (15, 1)), [36])
directory = MODEL_DIRECTORY / f"version-{VERSION}"
directory.mkdir(exist_ok=True)
for name, model in models(X):
    if not (path := directory / f"{name}.model").exists():
        gc.save(model, path)
        np.savez_compressed(path.with_suffix(".npz"), rows=rows, **behavior(model, rows))
