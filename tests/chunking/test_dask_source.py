"""Dask input, in this process and on a cluster of worker processes."""

import os
import pickle
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from sklearn.datasets import make_moons
from sklearn.metrics import adjusted_rand_score

from gpucluster import HierarchicalKMeans, KMeans, SpectralClustering, load, save
from gpucluster._kmeans.chunked import dataset as chunked
from gpucluster._kmeans.chunked.chunk import Chunk
from tests.chunking.test_streaming import WEIGHTS, X, assert_same_fit
from tests.support.references import make_labeled_blobs

PARAMS = {"n_clusters": 6, "init": X[:6], "max_iter": 8}
UNEVEN = da.from_array(X, chunks=((400, 0, 1, 699, 400), (12, 8)))


@pytest.fixture
def in_process():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(host="127.0.0.1", **options) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        client.wait_for_workers(2)
        yield client


@pytest.mark.parametrize("weights", [None, WEIGHTS, da.from_array(WEIGHTS, 333)])
def test_uneven_and_empty_blocks(device, in_process, weights):
    model = KMeans(**PARAMS).fit(UNEVEN, sample_weight=weights)
    in_memory = KMeans(**PARAMS).fit(X, sample_weight=None if weights is None else WEIGHTS)
    assert isinstance(model.labels_, da.Array) and model.device_ == in_memory.device_
    assert_same_fit(model, in_memory)
    assert model.score(UNEVEN, sample_weight=weights) == pytest.approx(-in_memory.inertia_)
    np.testing.assert_allclose(model.transform(UNEVEN).compute(), in_memory.transform(X), rtol=1e-4)


def test_unknown_sizes(in_process):
    is_kept, rows = X[:, 0] > 0, da.from_array(X, (300, -1))
    rows, weights = rows[rows[:, 0] > 0], da.from_array(WEIGHTS, 300)[rows[:, 0] > 0]
    for dask_weights, host_weights in ((None, None), (weights, WEIGHTS[is_kept])):
        model = KMeans(**PARAMS).fit(rows, sample_weight=dask_weights)
        assert_same_fit(model, KMeans(**PARAMS).fit(X[is_kept], sample_weight=host_weights))
        assert model.labels_.shape == (is_kept.sum(),) and np.isnan(rows.shape[0])


def test_predict_is_lazy_and_keeps_its_centers(in_process):
    model, reads = KMeans(**PARAMS).fit(X), []
    rows = da.from_array(X, (500, -1)).map_blocks(lambda x: reads.append(1) or x, meta=X[:0])
    labels, expected = model.predict(rows), model.labels_
    model.set_params(init=X[6:12]).fit(X)
    assert not reads
    np.testing.assert_array_equal(labels.compute(), expected)


def test_a_large_array_with_no_cluster_is_streamed(in_process):
    assert_same_fit(KMeans(**PARAMS, memory_limit=2e5).fit(UNEVEN), KMeans(**PARAMS).fit(X))


@pytest.mark.parametrize("memory_limit", [None, 2e5])
def test_blocks_that_are_sparse_or_on_a_gpu(gpu, in_process, memory_limit):
    in_memory = KMeans(**PARAMS).fit(X, sample_weight=WEIGHTS)
    for convert in (gpu.put, scipy.sparse.csr_matrix):
        rows = da.from_array(X, (750, -1)).map_blocks(convert, meta=convert(X[:0]))
        model = KMeans(**PARAMS, memory_limit=memory_limit).fit(
            rows, sample_weight=gpu.put(WEIGHTS)
        )
        assert_same_fit(model, in_memory)


@pytest.mark.parametrize("dtypes", ["int8", "int64", "bool", "Int32", {"x0": "int16"}])
@pytest.mark.parametrize("device", ["cpu-arrays"], indirect=True)  # compiles no kernel per dtype
def test_frames_have_their_in_memory_dtype(in_process, device, dtypes):
    table = pd.DataFrame(np.round(X)).add_prefix("x").astype(dtypes)
    assert_same_fit(KMeans(**PARAMS).fit(dd.from_pandas(table, 2)), KMeans(**PARAMS).fit(table))


def test_a_stream_takes_weights_of_unknown_size(in_process):
    weights = dd.from_pandas(pd.Series(WEIGHTS), 2).to_dask_array()
    model = KMeans(**PARAMS, memory_limit=2e5).fit(UNEVEN, sample_weight=weights)
    assert_same_fit(model, KMeans(**PARAMS).fit(X, sample_weight=WEIGHTS))


def select_first_rows(rows, k, random_state):
    return rows[:k]


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
@pytest.mark.parametrize("small_weight", [1e-7, 0])
@pytest.mark.parametrize("init", ["random", select_first_rows, "k-means++"])
def test_skewed_weights_leave_enough_rows_for_initialization(in_process, init, small_weight):
    rows = np.random.default_rng(0).standard_normal((6000, 2))
    weights = np.where(np.arange(6000) < 10, 1, small_weight)
    model, in_memory = (
        KMeans(30, init=init, n_init=1, max_iter=15, random_state=0).fit(x, sample_weight=weights)
        for x in (da.from_array(rows, ((10, 2990, 3000), 2)), rows)
    )
    assert model.cluster_centers_.shape == (30, 2)
    assert model.inertia_ <= 1.15 * in_memory.inertia_


def test_cosine_relocation_across_blocks_of_different_norms(in_process):
    rows = X[:40] * np.repeat([1e3, 1e7], 20)[:, None]
    options = {"init": np.tile(X[0], (12, 1)), "max_iter": 1, "metric": "cosine"}
    model, in_memory = (KMeans(12, **options).fit(x) for x in (da.from_array(rows, (20, -1)), rows))
    np.testing.assert_allclose(model.cluster_centers_, in_memory.cluster_centers_, atol=1e-9)


def test_a_kernel_affinity_accepts_an_unknown_row_count(in_process):
    rows = da.from_array(X[:100], (50, -1))
    model = SpectralClustering(2, gamma=0.01, random_state=0)
    labels = model.fit_predict(rows[rows[:, 0] < 99])
    np.testing.assert_array_equal(labels, model.fit_predict(X[:100]))


def test_threads_restarts_and_copies(tmp_path):
    options = {"n_clusters": 5, "init": "random", "n_init": 3, "max_iter": 3, "random_state": 0}
    with dask.config.set(scheduler="synchronous"):
        serial = KMeans(**options).fit(UNEVEN)
    with dask.config.set(scheduler="threads"):
        model = KMeans(**options).fit(UNEVEN)
        save(model, tmp_path / "fitted.model")
        for copy in (load(tmp_path / "fitted.model"), pickle.loads(pickle.dumps(model))):
            assert isinstance(copy.labels_, np.ndarray)
            assert_same_fit(copy, serial)


def test_invalid_input(in_process):
    corrupted = X.copy()
    corrupted[900, 2] = np.inf
    rows = da.from_array(corrupted, (400, -1))
    with pytest.raises(ValueError, match="infinity in row 900, column 2"):
        KMeans(2).fit(rows)
    with pytest.raises(ValueError, match="row 100 of block 2"):
        KMeans(2).fit(rows[rows[:, 0] < 99])
    with pytest.raises(ValueError, match="no rows"):
        KMeans(2).fit(rows[rows[:, 0] > 99])
    with pytest.raises(ValueError, match="2D"):
        KMeans(2).fit(rows[:, 0])
    with pytest.raises(ValueError, match="is a Delayed"):
        KMeans(2).fit(dask.delayed(X))
    for invalid in (1j, pd.Timedelta(1)):
        with pytest.raises(ValueError, match=r"real numeric type: 'invalid'"):
            KMeans(2).fit(dd.from_pandas(pd.DataFrame({"x": [1, 2], "invalid": invalid}), 1))
    with pytest.raises(ValueError, match=r"numeric type: 'name'"):
        KMeans(2).fit(dd.from_pandas(pd.DataFrame({"x": [1, 2], "name": ["a", "b"]}), 1))


def test_a_block_with_undeclared_features_is_rejected(in_process):
    rows = da.from_array(X, (750, -1)).map_blocks(lambda block: block[:, :3], meta=X[:0])
    with pytest.raises(ValueError, match="declares 20 features"):
        KMeans(**PARAMS).fit(X).predict(rows).compute()


def test_data_frames_on_a_cluster(client):
    table = pd.DataFrame(X).add_prefix("x")
    frame = dd.from_pandas(table, 5)
    model = KMeans(**PARAMS, device="cpu").fit(frame, sample_weight=frame["x0"].abs())
    assert_same_fit(
        model, KMeans(**PARAMS, device="cpu").fit(table, sample_weight=table["x0"].abs())
    )
    assert list(model.feature_names_in_) == list(table)
    np.testing.assert_array_equal(frame.assign(c=model.predict(frame)).c.compute(), model.labels_)
    default = KMeans(6, random_state=0, device="cpu").fit(frame)
    assert default.inertia_ < 1.01 * KMeans(6, random_state=0).fit(X).inertia_


@pytest.mark.parametrize("seed", range(4))
def test_outlier_clusters_in_a_small_last_block_get_centers(in_process, seed):
    rows, true_labels = make_labeled_blobs([[0, 0], [12, 0]], 30_000)
    rows = np.r_[rows, [[-9999, 0]] * 3, [[1000, 1000]] * 2]
    model = KMeans(4, random_state=seed).fit(da.from_array(rows, (20_000, -1)))
    assert adjusted_rand_score(np.r_[true_labels, 2, 2, 2, 3, 3], model.predict(rows)) == 1


def test_bounds_stay_on_the_workers(client, monkeypatch):
    run_iteration, assigner_ids = chunked.ChunkedLloydState.run_iteration, []

    def record_assigners(state, *args):
        result = run_iteration(state, *args)
        assigner_ids.append(state._executor.map_task(lambda chunk, _: id(chunk._cache.assigner)))
        return result

    monkeypatch.setattr(chunked.ChunkedLloydState, "run_iteration", record_assigners)
    KMeans(**PARAMS, device="cpu").fit(da.from_array(X, (750, -1)))
    assert (
        len(assigner_ids) == 8
        and id(None) not in assigner_ids[0]
        and assigner_ids[-2] == assigner_ids[-1]
    )


def test_a_fit_leaves_nothing_on_the_workers(client):
    model = KMeans(**PARAMS, device="cpu").fit(da.from_array(X, (750, -1)))
    client.submit(int, pure=False).result()  # follows the releases to the scheduler
    task_keys = client.run_on_scheduler(lambda dask_scheduler: list(map(str, dask_scheduler.tasks)))
    assert model.n_iter_ and not [key for key in task_keys if "Block" in key]


def test_results_are_independent_of_the_cache(in_process, monkeypatch):
    run_task = Chunk.run_task
    monkeypatch.setattr(
        Chunk, "run_task", lambda chunk, *args: chunk.clear_cache() or run_task(chunk, *args)
    )
    assert_same_fit(KMeans(**PARAMS).fit(UNEVEN), KMeans(**PARAMS).fit(X))


def test_a_fit_survives_a_killed_worker(client, monkeypatch):
    run_iteration, iterations = chunked.ChunkedLloydState.run_iteration, []
    worker_pid = next(iter(client.run(os.getpid).values()))

    def kill_worker(state, *args):
        iterations.append(1)
        if len(iterations) == 4:
            os.kill(worker_pid, signal.SIGKILL)
        return run_iteration(state, *args)

    monkeypatch.setattr(chunked.ChunkedLloydState, "run_iteration", kill_worker)
    model = KMeans(**PARAMS, device="cpu").fit(da.from_array(X, (150, -1)))
    assert len(iterations) > 4 and worker_pid not in client.run(os.getpid).values()
    assert_same_fit(model, KMeans(**PARAMS, device="cpu").fit(X))


def test_hierarchical_kmeans_fits_its_batches_on_the_workers(client):
    options = {"n_clusters": 12, "n_parents": 3, "metric": "cosine", "random_state": 0}
    model = HierarchicalKMeans(**options, memory_limit=5e5, device="cpu").fit(UNEVEN)
    assert_same_fit(model, HierarchicalKMeans(**options, device="cpu").fit(X))


def test_spectral_clustering(client):
    rows, true_labels = make_moons(3000, noise=0.05, random_state=0)
    model = SpectralClustering(2, random_state=0, memory_limit=1.2e6, device="cpu")
    labels = model.fit_predict(da.from_array(rows, (700, -1)))
    assert isinstance(labels, da.Array) and len(model.embedding_) < 1500
    assert adjusted_rand_score(true_labels, labels.compute()) > 0.99
