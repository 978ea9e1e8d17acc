"""Oversized input is rejected, under an address space limit that any allocation would exceed."""

import sys

import numpy as np
import psutil
import pyarrow as pa
import pytest
import scipy.sparse as sp
import tifffile

from gpucluster import (
    KMeans,
    MiniBatchKMeans,
    SpectralClustering,
    SpectralEmbedding,
    graph,
    image,
    metrics,
)
from gpucluster._backends.cpu.backend import CpuBackend
from tests.support import references

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
AVAILABLE_BYTES = 2**30
COLUMN = np.arange(100_000.0)[:, None]
MTX_HEADER = "%%MatrixMarket matrix"


@pytest.fixture(autouse=True)
def address_space_limit(monkeypatch):
    monkeypatch.setenv("GPUCLUSTER_DEVICE", "cpu")
    pa.allocate_buffer(1)  # Arrow's first use reserves a gibibyte of addresses
    process = psutil.Process()
    previous_limits = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(
        psutil.RLIMIT_AS, (process.memory_info().vms + AVAILABLE_BYTES, previous_limits[1])
    )
    yield
    process.rlimit(psutil.RLIMIT_AS, previous_limits)


def make_dense(*shape):
    return np.broadcast_to(np.float32(1), shape)


def make_sparse(*shape):
    return sp.coo_array(([1.0, 1.0], ([0, 1], [1, 0])), shape)


def make_model(k):
    model = KMeans(2).fit(COLUMN[:9])
    model.cluster_centers_ = COLUMN[:k]
    return model


TOO_LARGE = {
    "more than 2,147,483,646 rows": [
        lambda: MiniBatchKMeans().fit(make_dense(2**31, 2)),
        lambda: KMeans().fit(make_sparse(2**31, 2)),
        lambda: SpectralClustering().fit(make_sparse(2**31, 2)),
        lambda: SpectralEmbedding().fit(make_dense(2**31, 2)),
        lambda: graph.laplacian(make_sparse(2**31, 2**31)),
        lambda: metrics.silhouette_score(make_dense(2**31, 2), np.broadcast_to(0, 2**31)),
    ],
    "more than 2,147,483,646 columns": [
        lambda: KMeans(2).fit(make_sparse(9, 2**31)),
        lambda: graph.neighbors_graph(make_dense(9, 2**31)),
    ],
    "GiB.*Drop the empty": [
        lambda: KMeans(2).fit(make_sparse(9, 10**9)),
        lambda: graph.spectrum(make_sparse(10**9, 10**9), 2),
    ],
    "labels would need.*Dask": [
        lambda: KMeans().fit(make_dense(10**12, 2)),
        lambda: SpectralClustering().fit(make_dense(10**12, 2)),
        lambda: make_model(2).predict(make_dense(10**12, 1)),
    ],
    "dense centers.*Lower n_clusters": [
        lambda: KMeans(1000).fit(make_sparse(1000, 10**6)),
        lambda: MiniBatchKMeans(1000).partial_fit(make_sparse(1000, 10**6)),
        lambda: KMeans(10**6).fit(make_dense(10**7, 1000)),
        lambda: KMeans(2).fit(make_dense(9, 2**31)),
    ],
    "eigenvectors.*Lower n_clusters or n_components": [
        lambda: SpectralClustering(50_000, affinity="precomputed").fit(references.path(100_000)),
        lambda: SpectralClustering(50_000).fit(COLUMN),
        lambda: SpectralEmbedding(50_000, affinity="auto").fit(COLUMN),
        lambda: graph.spectrum(references.path(100_000), 50_000),
    ],
    "Lower n_neighbors": [
        lambda: SpectralClustering(n_neighbors=50_000).fit(make_sparse(100_000, 2)),
        lambda: SpectralEmbedding(affinity="nearest_neighbors").fit(COLUMN),
        lambda: graph.neighbors_graph(COLUMN, 50_000),
    ],
    "dense affinity.*sparse": [
        lambda: SpectralClustering(affinity="precomputed").fit(make_dense(10**5, 10**5)),
        lambda: SpectralEmbedding(affinity=np.cov).fit(COLUMN),
        lambda: graph.spectrum(make_dense(10**4, 10**4), 2),
    ],
    "100,000 x 100,000 values.*fewer rows": [lambda: make_model(100_000).transform(COLUMN)],
    "pixels.*scale it down": [
        lambda: image.segment(make_dense(50_000, 50_000), 2),
        lambda: image.segment(make_dense(40_000, 40_000, 3), 2),
        lambda: image.quantize(make_dense(40_000, 40_000, 3), 2),
        lambda: image.superpixels(make_dense(40_000, 40_000, 3), 9),
    ],
}


@pytest.mark.parametrize(
    ("message", "index"),
    [(message, index) for message, calls in TOO_LARGE.items() for index in range(len(calls))],
)
def test_oversized_input_is_rejected(message, index):
    with pytest.raises(ValueError, match=message):
        TOO_LARGE[message][index]()


def test_the_entry_limit_is_independent_of_memory(monkeypatch):
    monkeypatch.setattr(CpuBackend, "get_free_bytes", lambda _: 2**50)
    with pytest.raises(ValueError, match="entries, and the limit is 2,147,483,647"):
        graph.neighbors_graph(COLUMN, 50_000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{MTX_HEADER} coordinate pattern general\n{10**9} {10**9} 1\n1 2", "1,000,000,000 nodes"),
        (f"{MTX_HEADER} coordinate pattern general\n2 2 {10**12}\n1 2", "fewer than declared"),
        (f"{MTX_HEADER} array real general\n{10**6} {10**6}\n1", "fewer than declared"),
    ],
)
def test_a_small_file_that_declares_a_huge_graph(tmp_path, text, message):
    (tmp_path / "huge.mtx").write_text(text)
    with pytest.raises(ValueError, match=message):
        graph.read(tmp_path / "huge.mtx")


def test_an_image_file_that_is_larger_than_memory(tmp_path):
    tifffile.imwrite(tmp_path / "huge.tif", shape=(40_000, 40_000), dtype="u1")  # a sparse file
    with pytest.raises(ValueError, match="GiB of memory"):
        image.read(tmp_path / "huge.tif", max_pixels=None)


def test_a_pnm_file_with_too_many_pixels(tmp_path):
    with (tmp_path / "huge.ppm").open("wb") as file:
        file.write(b"P6\n30000 30000\n255\n")
        file.truncate(3 * 30_000**2)  # a sparse file
    with pytest.raises(ValueError, match=r"huge\.ppm.*max_pixels.*Scale it down"):
        image.read(tmp_path / "huge.ppm")
