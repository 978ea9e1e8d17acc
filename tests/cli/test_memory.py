"""kmeans, spectral and predict on files that exceed the memory budget."""

import errno
import os
import tempfile
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

import gpucluster
from gpucluster._backends.selection import CPU
from gpucluster._io import allocator
from gpucluster._io.delimited_text import reader
from gpucluster._io.tables.writers import LabeledTable
from gpucluster._kmeans.model import CenterModel
from tests.support.cli import get_summary, run_cli

LIMIT = "--memory-limit 1MB"
# Arrow's buffers may outlive a test, and must not outlive the pool that counted them.
POOLS = []


@pytest.fixture(autouse=True)
def spill_directory(working_directory, tmp_path, monkeypatch):
    """The temporary directory, treated as disk-backed whatever its file system."""
    (directory := tmp_path.resolve() / "spill").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(directory))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: [])
    return directory


def write_dataset(name, n_rows=12_000, n_columns=12):
    """Save three clusters with missing values and a row ID column. Return the true labels."""
    rng = np.random.default_rng(0)
    true_labels = rng.integers(3, size=n_rows)
    X = rng.normal(0, 9, (3, n_columns))[true_labels] + rng.normal(size=(n_rows, n_columns))
    X[:, 0], X[5::997, 3], true_labels[5::997] = np.arange(n_rows), np.nan, -1
    frame = pd.DataFrame(X).add_prefix("x")
    if name.endswith(".npy"):
        np.save(name, X)
    elif name.endswith(".csv"):
        frame.round(2).to_csv(name, index=False)
    else:
        frame.to_parquet(name, use_dictionary=False, data_page_size=2**14)
    return true_labels


def get_input_arguments(name):
    return f"{name} --exclude 0" if name.endswith(".npy") else name


def get_cluster_statistics(summary):
    clusters = sorted(summary["clusters"], key=lambda cluster: cluster["size"])
    return [[cluster["size"], *cluster["means"].values()] for cluster in clusters]


@pytest.mark.parametrize(
    ("name", "command", "note"),
    [
        ("a.parquet", "kmeans -k 3", "kept in"),
        ("a.csv", "kmeans -k 3 --scale log", "kept in"),
        ("a.npy", "kmeans -k auto --max-k 4 --scale standard --plot a.png", "chosen on a sample"),
        ("a.parquet", "spectral -k 3", "Fitted a sample"),
    ],
)
def test_a_limit_changes_neither_clusters_nor_summary(
    monkeypatch, spill_directory, name, command, note
):
    monkeypatch.setattr(
        reader, "MAX_BLOCK_LENGTH", 2**16
    )  # so that the matrix grows on the disk too
    true_labels = write_dataset(name)
    expected = get_summary(f"{command} {get_input_arguments(name)}")
    summary = get_summary(f"{command} {get_input_arguments(name)} {LIMIT} --save m")
    labels = [-1 if label is None else label for label in summary["labels"]]
    assert adjusted_rand_score(true_labels, labels) == 1
    for key in ("rows", "unlabelled", "missing", "columns", "left_out", "k"):
        assert summary[key] == expected[key]
    np.testing.assert_allclose(get_cluster_statistics(summary), get_cluster_statistics(expected))
    assert summary["quality"] == pytest.approx(expected["quality"])
    assert not expected["notes"] and note in " ".join(summary["notes"])
    assert gpucluster.load("m").estimator.memory_limit is None
    assert (
        get_summary(f"predict m {get_input_arguments(name)} {LIMIT}")["labels"] == summary["labels"]
    )
    assert not any(spill_directory.iterdir())


def measure_peak_bytes(arguments):
    """Return the sum of the peak allocations of Python (with NumPy) and of Arrow."""
    default_pool = pa.default_memory_pool()
    POOLS.append(pool := pa.proxy_memory_pool(default_pool))
    # The Parquet reader ignores the proxy pool, so the default pool is sampled per batch.
    before, batches, allocations = default_pool.bytes_allocated(), LabeledTable.iter_batches, [0]

    def record_allocations(rows):
        for batch in batches(rows):
            allocations.append(default_pool.bytes_allocated() - before)
            yield batch

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LabeledTable, "iter_batches", record_allocations)
        pa.set_memory_pool(pool)
        tracemalloc.start()
        try:
            run_cli(arguments)
            return tracemalloc.get_traced_memory()[1] + max(pool.max_memory(), *allocations)
        finally:
            tracemalloc.stop()
            pa.set_memory_pool(default_pool)


@pytest.mark.parametrize("name", ["a.npy", "a.parquet"])
def test_memory_stays_within_the_limit(monkeypatch, name):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # each thread has tiles of its own
    limit, true_labels = 24_000_000, write_dataset(name, 150_000, 48)
    assert Path(name).stat().st_size > 2 * limit
    fit = f"kmeans {get_input_arguments(name)} --scale standard --save m"
    for arguments in (
        f"{fit} -k 3",
        f"predict m {get_input_arguments(name)}",
        f"{fit} -k auto --max-k 3",
    ):
        arguments += f" -o out.parquet --memory-limit {limit}"
        run_cli(arguments)  # imports and compilation do not count
        assert measure_peak_bytes(arguments) < limit
        table = pq.read_table("out.parquet")
        assert adjusted_rand_score(true_labels, table["cluster"].fill_null(-1).to_numpy()) == 1
    if name == "a.parquet":
        assert table.drop_columns("cluster").equals(pq.read_table(name))
    assert measure_peak_bytes(f"{fit} -k 3 -o out.npy") > 2 * limit


@pytest.mark.parametrize("estimator", [gpucluster.KMeans, gpucluster.MiniBatchKMeans])
def test_predict_applies_the_limit_to_every_kmeans_model(monkeypatch, estimator):
    X = np.random.default_rng(0).random((40_000, 2))
    np.save("a.npy", X)
    gpucluster.save(model := estimator(2, init=X[:2]).fit(X[:100]), "m")
    expected, row_counts, predict = model.predict(X), [], CenterModel.predict

    def record_row_count(self, context, matrix):
        row_counts.append(len(matrix))
        return predict(self, context, matrix)

    monkeypatch.setattr(CenterModel, "predict", record_row_count)
    run_cli(f"predict m a.npy -o labels.npy {LIMIT}")
    assert max(row_counts) < len(X)
    np.testing.assert_array_equal(np.load("labels.npy"), expected)


def test_low_free_memory_triggers_spilling(monkeypatch, spill_directory):
    write_dataset("a.parquet")
    monkeypatch.setattr(type(CPU), "get_free_bytes", lambda self: 4_000_000)
    assert str(spill_directory) in run_cli("kmeans a.parquet -k 3 -o out.npy").stderr


def test_ram_backed_temporary_directory_is_skipped(monkeypatch, spill_directory):
    write_dataset("a.parquet")
    mounts = [SimpleNamespace(mountpoint=str(spill_directory), fstype="tmpfs")]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(allocator, "FALLBACK_DIRECTORIES", (".",))
    assert (
        f"kept in {spill_directory.parent}.\n"
        in run_cli(f"kmeans a.parquet -k 3 -o a.npy {LIMIT}").stderr
    )
    mounts[0].mountpoint = str(spill_directory.parent)
    assert "Set TMPDIR" in run_cli(f"kmeans a.parquet -k 3 {LIMIT}", 1).stderr


def test_full_disk_error_names_the_directory(monkeypatch, spill_directory):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    write_dataset("a.parquet")
    monkeypatch.setattr(os, "posix_fallocate", raise_disk_full, raising=False)
    assert (
        f"{spill_directory} (No space"
        in run_cli(f"kmeans a.parquet -k 3 -o a.npy {LIMIT}", 1).stderr
    )
    assert sorted(path.name for path in Path().rglob("*")) == ["a.parquet", "spill"]


def test_memory_limit_parsing():
    np.save("a.npy", np.eye(3))
    np.savez("a.npz", np.eye(3))
    for size in ("2GB", "1.5GiB", "500m", "3000000"):
        run_cli(f"kmeans a.npy -k 2 --memory-limit {size}")
    for size in ("2", "0GB", "-1GB", "much", "2,5GB"):
        assert "such as 500MB" in run_cli(f"kmeans a.npy -k 2 --memory-limit {size}", 2).stderr
    for arguments in ("kmeans a.npz", "spectral a.npy --graph"):
        assert "--memory-limit has no meaning" in run_cli(f"{arguments} -k 2 {LIMIT}", 1).stderr


@pytest.mark.parametrize("dtype", ["f2", ">f4", "?"])
def test_arrays_of_any_type_and_order(dtype):
    true_labels = np.arange(70_000) % 2
    np.save(
        "a.npy", np.asfortranarray(np.tile(np.eye(2, dtype=dtype)[true_labels], 5).astype(dtype))
    )
    for options in ("", "--columns 3,0 --scale log"):
        header, *labels = run_cli(f"kmeans a.npy -k 2 {LIMIT} {options}").stdout.split()
        assert header == "cluster" and adjusted_rand_score(true_labels, labels) == 1
