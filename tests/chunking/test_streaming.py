"""Streaming of host and disk arrays that exceed the memory budget."""

import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import DEFAULT, Mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from sklearn.base import clone
from sklearn.datasets import make_moons
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from gpucluster import KMeans, MiniBatchKMeans, SpectralClustering, select_k
from gpucluster._chunking import streaming
from gpucluster._kmeans import pipeline
from tests.support.devices import enter_device, install_fake_gpu
from tests.support.optional import import_optional_module
from tests.support.references import make_labeled_blobs

RNG = np.random.default_rng(0)
X = (RNG.standard_normal((1500, 20)) + 2 * RNG.integers(2, size=(1500, 1))).astype(np.float32)
WEIGHTS = RNG.random(1500) * (np.arange(1500) > 400)


class CountingArray:
    """A fake disk array that records its largest read and its total, in rows."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.max_read_rows = self.total_read_rows = 0

    def __getitem__(self, rows):
        self.max_read_rows = max(self.max_read_rows, len(self.values[rows]))
        self.total_read_rows += len(self.values[rows])
        return self.values[rows].copy()


def assert_same_fit(streamed, in_memory):
    np.testing.assert_array_equal(streamed.cluster_centers_, in_memory.cluster_centers_)
    np.testing.assert_array_equal(streamed.labels_, in_memory.labels_)
    assert streamed.n_iter_ == in_memory.n_iter_
    assert streamed.inertia_ == pytest.approx(in_memory.inertia_, rel=1e-12)


@pytest.mark.parametrize("memory_limit", [70_000, 300_000])
@pytest.mark.parametrize(
    ("options", "weights"), [({}, None), ({"tol": 0.05}, WEIGHTS), ({"metric": "cosine"}, WEIGHTS)]
)
def test_streaming_is_bitwise_identical(device, memory_limit, options, weights):
    options = {"n_clusters": 7, "init": X[:7], "max_iter": 6, **options}
    rows = CountingArray(X)
    streamed = KMeans(**options, memory_limit=memory_limit).fit(rows, sample_weight=weights)
    in_memory = KMeans(**options).fit(X, sample_weight=weights)
    assert_same_fit(streamed, in_memory)
    np.testing.assert_array_equal(streamed.predict(rows), in_memory.labels_)
    np.testing.assert_allclose(
        streamed.transform(rows), in_memory.transform(X), rtol=1e-3, atol=1e-5
    )
    assert streamed.score(rows, sample_weight=weights) == pytest.approx(
        -in_memory.inertia_, rel=1e-6
    )
    assert rows.max_read_rows < len(X) / 4


@pytest.mark.parametrize("memory_limit", [1, 1.2e6, 2.5e6, 4e6])
def test_results_are_independent_of_the_workspace_size(memory_limit):
    # Sorted and of growing scale, so that centers go far beyond the first chunks' values.
    rows = RNG.standard_normal((12_000, 40)) * np.geomspace(1e-6, 1e3, 12_000)[:, None]
    options = {"n_clusters": 200, "init": rows[::60], "max_iter": 4 if memory_limit > 1 else 1}
    with enter_device("cpu-kernels"):
        assert_same_fit(
            KMeans(**options, memory_limit=memory_limit).fit(rows), KMeans(**options).fit(rows)
        )


@contextmanager
def create_disk_array(file_format, path, values):
    if file_format == "npy":
        np.save(path, values)
        yield np.load(path, mmap_mode="r")
    elif file_format == "zarr":
        yield zarr.create_array(path, data=values, chunks=(100, 10))
    else:
        with import_optional_module("h5py").File(path, "w") as file:
            yield file.create_dataset("rows", data=values, chunks=(64, 20))


@pytest.mark.parametrize("memory_limit", [None, 200_000])
@pytest.mark.parametrize("dtype", ["float32", ">f8", "uint8", "int16"])
@pytest.mark.parametrize("file_format", ["npy", "h5", "zarr"])
def test_arrays_on_disk(tmp_path, file_format, dtype, memory_limit):
    values = (abs(X) * 20).astype(dtype)
    options = {"n_clusters": 5, "init": values[:5], "max_iter": 5}
    with create_disk_array(file_format, tmp_path / f"rows.{file_format}", values) as rows:
        expected = KMeans(**options).fit(values)
        model = KMeans(**options, memory_limit=memory_limit and memory_limit // 2).fit(rows)
        assert_same_fit(model, expected)
        np.testing.assert_array_equal(model.predict(rows), expected.labels_)


def test_empty_clusters_are_relocated_as_in_memory(device):
    init = np.vstack([X[:3], np.full((3, 20), 99)])
    fits = (KMeans(6, init=init, max_iter=5, memory_limit=m).fit(X) for m in (200_000, None))
    assert_same_fit(*fits)


@pytest.mark.parametrize("init", ["k-means++", "random"])
def test_initialization_samples_every_chunk(init):
    rows, true_labels = make_labeled_blobs([[0, 0], [30, 0], [3000, 3000]], [30_000, 30_000, 8], 1)
    order = np.argsort(true_labels)
    model = KMeans(3 if init == "k-means++" else 2, init=init, random_state=0, memory_limit=2e6)
    score = adjusted_rand_score(true_labels[order], model.fit(rows[order]).labels_)
    assert score == 1 if init == "k-means++" else score > 0.99


def make_seed_case(name):
    """Return rows without cluster structure, whose fit depends on every draw, and options."""
    rng = np.random.default_rng(1)
    rows = (rng.random((9000, 6)) + np.linspace(0, 1, 9000)[:, None]).astype(np.float32)
    weights, cosine = np.where(np.arange(9000) < 2000, 0, 0.1), {"metric": "cosine"}
    return {
        "coreset": (rows, None, {}),
        "two-levels": (np.r_[rows, rows[::-1] + 1], None, {"n_clusters": 128}),
        "momentum": (rows, None, {"max_iter": 8, "tol": 0}),
        "all-rows": (rows[:1500], None, {}),
        "weights": (rows.astype(np.float64), weights, {"n_init": 2}),
        "random": (rows, rng.exponential(size=9000), {"init": "random", "n_init": 2}),
        "duplicates": (np.float32(rng.integers(9, size=(33_000, 3))), None, {}),
        "cosine": (rows, None, cosine),
        "cosine-normalized": (np.float32(rows * np.linspace(0, 900, 9000)[:, None]), None, cosine),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "coreset",
        "two-levels",
        "momentum",
        "all-rows",
        "weights",
        "random",
        "duplicates",
        "cosine",
        "cosine-normalized",
    ],
)
def test_one_seed_gives_one_result_in_memory_streamed_and_on_dask(name):
    rows, weights, options = make_seed_case(name)
    options = {"n_clusters": 5, "max_iter": 2, "random_state": 0, "device": "cpu", **options}
    in_memory = KMeans(**options).fit(rows, sample_weight=weights)
    streamed = KMeans(**options, memory_limit=40 * len(rows)).fit(rows, sample_weight=weights)
    assert_same_fit(streamed, in_memory)
    blocks = da.from_array(rows, ((700, 0, 1, len(rows) - 701), -1))
    with dask.config.set(scheduler="synchronous"):
        assert_same_fit(KMeans(**options).fit(blocks, sample_weight=weights), in_memory)


@pytest.mark.parametrize("name", ["weights", "cosine-normalized"])
def test_a_retry_after_a_memory_error_keeps_the_seed(device, monkeypatch, name):
    rows, weights, options = make_seed_case(name)
    model = KMeans(3, max_iter=1, random_state=0, **options)
    expected = clone(model).fit(rows, sample_weight=weights)
    run_lloyd = Mock(wraps=pipeline.run_lloyd_restarts, side_effect=[MemoryError, DEFAULT])
    monkeypatch.setattr(pipeline, "run_lloyd_restarts", run_lloyd)
    assert_same_fit(model.fit(rows, sample_weight=weights), expected)
    assert run_lloyd.call_count == 2


@pytest.mark.filterwarnings("ignore:X shows no cluster structure")
@pytest.mark.parametrize(
    "fit",
    [
        lambda rows: MiniBatchKMeans(5, random_state=0).fit(rows),
        lambda rows: select_k(rows, [2, 3], random_state=0).model,
    ],
)
def test_in_memory_fits_do_not_depend_on_the_input_type(fit):
    expected = fit(X)
    with dask.config.set(scheduler="synchronous"):
        assert_same_fit(fit(da.from_array(X, (700, -1))), expected)


def test_peak_memory_is_within_the_budget():
    rows = RNG.standard_normal((200_000, 32), np.float32)
    model = KMeans(200, init=rows[:200], max_iter=3, memory_limit=8e6)
    with enter_device("cpu-kernels"):
        model.fit(CountingArray(rows))
        tracemalloc.start()
        model.fit(CountingArray(rows))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8e6 + 2 * model.labels_.nbytes


def test_reading_continues_after_interpreter_shutdown(monkeypatch):
    class ClosedExecutor(ThreadPoolExecutor):
        def submit(self, *_):
            raise RuntimeError("cannot schedule new futures after interpreter shutdown")

    in_memory = KMeans(3, init=X[:3]).fit(X)
    monkeypatch.setattr(streaming, "ThreadPoolExecutor", ClosedExecutor)
    assert_same_fit(KMeans(3, init=X[:3], memory_limit=200_000).fit(CountingArray(X)), in_memory)


def test_invalid_rows_and_weights_are_reported(device):
    model, corrupted = KMeans(3, memory_limit=200_000), X.copy()
    corrupted[1234, 5] = np.nan
    with pytest.raises(ValueError, match="NaN in row 1234, column 5"):
        model.fit(corrupted)
    assert not hasattr(model, "n_features_in_")
    with pytest.raises(ValueError, match="NaN in row 1234, column 5"):
        model.set_params(init=X[:3], max_iter=1).fit(X).predict(corrupted)
    with pytest.raises(ValueError, match="all zero"):
        model.fit(X, sample_weight=np.zeros(len(X)))
    with pytest.raises(ValueError, match="one weight per row"):
        model.fit(X, sample_weight=[1, 2])
    with pytest.raises(ValueError, match="400 masked values"):
        model.fit(X, sample_weight=np.ma.masked_array(WEIGHTS, np.arange(len(X)) < 400))
    with pytest.raises(ValueError, match="Rescale the weights"):
        model.fit(X, sample_weight=np.full(len(X), 1e-320))
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(1\)"):
        KMeans(3, memory_limit=200_000).fit(np.ones_like(X))


@pytest.fixture
def small_gpu(monkeypatch):
    with enter_device("fake-arrays") as device:
        device.counters.free_bytes = 1_500_000
        monkeypatch.setattr("gpucluster._memory.planner.MIN_CHECKED_BYTES", 0)
        yield device


def test_streaming_is_automatic_if_memory_is_low(small_gpu):
    rows = np.tile(X, (20, 1))
    model = KMeans(4, init=X[:4], max_iter=2).fit(rows)
    assert max(small_gpu.counters.uploads) < rows.nbytes / 10 and model.device_ == "cuda:0"
    assert_same_fit(model, KMeans(4, init=X[:4], max_iter=2, device="cpu").fit(rows))


def test_fit_retries_with_a_smaller_budget(small_gpu, monkeypatch):
    monkeypatch.setattr(small_gpu.backend, "get_free_bytes", lambda: 2**30)  # an overestimate
    rows = np.tile(X, (20, 1))
    assert len(KMeans(4, init=X[:4], max_iter=2).fit(rows).labels_) == len(rows)


def test_a_final_memory_error_has_a_hint_and_frees_the_dataset(monkeypatch):
    dataset_refs = []

    def raise_memory_error(dataset, k):
        dataset_refs.append(weakref.ref(dataset))
        raise MemoryError("Out of memory allocating 9 bytes")

    monkeypatch.setattr(pipeline, "deduplicate_rows", raise_memory_error)
    with (
        install_fake_gpu(),
        pytest.raises(MemoryError, match=r"on cuda:0 .*memory_limit") as error_info,
    ):
        KMeans(2, device="cuda").fit(X.tolist())
    assert error_info.value and dataset_refs[0]() is None


def test_spectral_clustering_extends_from_landmarks(device):
    rows, true_labels = make_moons(6000, noise=0.05, random_state=0)
    model = SpectralClustering(2, random_state=0, memory_limit=1.5e6).fit(CountingArray(rows))
    assert adjusted_rand_score(true_labels, model.labels_) > 0.99
    assert 1000 < len(model.embedding_) == model.affinity_matrix_.shape[0] < 1500


def test_large_input_uses_landmarks_by_default(monkeypatch):
    monkeypatch.setattr("gpucluster._memory.planner.MAX_GRAPH_NODES", 5000)
    monkeypatch.setattr("gpucluster._memory.planner.MAX_LANDMARKS", 2000)
    rows, true_labels = make_moons(6000, noise=0.05, random_state=0)
    model = SpectralClustering(2, random_state=0).fit(rows)
    assert 1900 < model.n_samples_fit_ <= 2000
    assert adjusted_rand_score(true_labels, model.labels_) > 0.99
    assert len(model.set_params(memory_limit=1e9).fit(rows).embedding_) == 6000


@pytest.mark.parametrize("dtypes", ["float32", "int8", "bool", "Int32", {"x0": "int16"}])
def test_data_frames_are_streamed(small_gpu, dtypes):
    table = pd.DataFrame(np.round(X)).add_prefix("x").astype(dtypes)
    options = {"n_clusters": 4, "init": X[:4], "max_iter": 2}
    model = KMeans(**options, memory_limit=100_000).fit(table)
    labels, score = model.predict(table), model.score(table)
    assert max(small_gpu.counters.uploads) < X.size / 2
    in_memory = KMeans(**options, device="cpu").fit(table)
    assert_same_fit(model, in_memory)
    np.testing.assert_array_equal(labels, in_memory.labels_)
    assert score == pytest.approx(-in_memory.inertia_) and list(model.feature_names_in_) == list(
        table
    )
    with pytest.raises(ValueError, match="same order"):
        model.predict(table.iloc[:, ::-1])


def test_a_missing_value_in_a_streamed_frame_is_named():
    table = pd.DataFrame(X).astype("Float32")
    table.iloc[1234, 5] = pd.NA
    with pytest.raises(ValueError, match="NaN in row 1234, column 5"):
        KMeans(3, memory_limit=200_000).fit(table)


def test_a_landmark_fit_keeps_the_column_names():
    rows, true_labels = make_moons(3000, noise=0.05, random_state=0)
    model = SpectralClustering(2, random_state=0, memory_limit=1.5e6)
    model.fit(pd.DataFrame(rows, columns=["x", "y"]))
    assert list(model.feature_names_in_) == ["x", "y"] and len(model.embedding_) < 1500
    assert adjusted_rand_score(true_labels, pickle.loads(pickle.dumps(model)).labels_) > 0.99


def test_fortran_order_and_shards(tmp_path):
    np.save(tmp_path / "rows.npy", np.asfortranarray(X))
    options = {"n_clusters": 5, "init": X[:5], "max_iter": 3}
    for rows in (
        np.load(tmp_path / "rows.npy", mmap_mode="r"),
        zarr.create_array(tmp_path / "rows.zarr", data=X, chunks=(125, 20), shards=(500, 20)),
    ):
        assert_same_fit(KMeans(**options, memory_limit=2e5).fit(rows), KMeans(**options).fit(X))


def test_resident_chunks_beside_shared_buffers():
    rows, reads = CountingArray(X), []
    for max_iter in (1, 4):
        options = {"n_clusters": 5, "init": X[:5], "max_iter": max_iter, "tol": 0}
        rows.total_read_rows = 0
        assert_same_fit(KMeans(**options, memory_limit=3e5).fit(rows), KMeans(**options).fit(X))
        reads.append(rows.total_read_rows)
    assert 0 < (reads[1] - reads[0]) / 3 < len(X)


def test_score_retries_with_a_smaller_budget(small_gpu, monkeypatch):
    model, rows = KMeans(4, init=X[:4], max_iter=2).fit(X), np.tile(X, (20, 1))
    monkeypatch.setattr(small_gpu.backend, "get_free_bytes", lambda: 2**30)  # an overestimate
    assert model.score(rows) == pytest.approx(-20 * model.inertia_)
