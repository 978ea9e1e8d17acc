"""The kmeans command, end to end, against a script with pandas and scikit-learn."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks import datasets
from benchmarks.harness import GPUCLUSTER, compute_speedup, run_benchmark
from benchmarks.table import Table, format_timings

N_COLUMNS, N_CLUSTERS = 20, 16
BASELINE = "pandas + scikit-learn"
# Each program reports its own peak, since getrusage includes its parent's (Linux only).
PEAK_REPORTER = """
import atexit, pathlib, sys
status = pathlib.Path("/proc/self/status")
atexit.register(lambda: status.exists() and print(status.read_text().split("VmHWM:")[1].split()[0]))
"""
COMMAND = "from gpucluster.cli import main; main()"
SCRIPT = """
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.preprocessing import StandardScaler
source, target, k = sys.argv[1:]
kind = source.rpartition(".")[2]
table = getattr(pd, f"read_{kind}")(source)
table["cluster"] = KMeans(int(k), random_state=0).fit_predict(StandardScaler().fit_transform(table))
getattr(table, f"to_{kind}")(target, index=False)
"""


def _make_table(n_rows, n_columns=N_COLUMNS):
    """Return columns in different units, with about seven digits each."""
    digits = np.arange(n_columns) % 4
    rows = datasets.make_mixture(n_rows, n_columns, N_CLUSTERS)
    columns = [
        (x.astype(float) * 10.0**d).round(6 - d) for x, d in zip(rows.T, digits, strict=True)
    ]
    return pa.table(columns, [f"x{index}" for index in range(n_columns)])


def run_program(program, *arguments):
    """Run `program` in a new process, and return its peak resident bytes."""
    command = [sys.executable, "-c", PEAK_REPORTER + program, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    return float(process.stdout or "nan") * 1024


def _compute_inertia(table, path):
    """Return the inertia of an output file's labels, on the standardized columns."""
    if path.suffix == ".csv":
        options = pyarrow.csv.ConvertOptions(include_columns=["cluster"])
        labels = pyarrow.csv.read_csv(path, convert_options=options)[0].to_numpy()
    else:
        labels = pq.read_table(path, columns=["cluster"])[0].to_numpy()
    sizes, total = np.bincount(labels), 0.0
    for column in map(np.asarray, table.columns):
        total += np.var(column - (np.bincount(labels, column) / sizes)[labels]) / column.var()
    return total


def _compare_programs(table, suffix, directory, device):
    source, output, baseline = (
        directory / f"{name}.{suffix}" for name in ("in", "out", "baseline")
    )
    (pq.write_table if suffix == "parquet" else pyarrow.csv.write_csv)(table, source)
    command = ["kmeans", source, "-k", N_CLUSTERS, "-o", output, "--device", device]
    run_program(COMMAND, *command)  # compiles
    # Both programs write a new file, and neither waits for earlier writes.
    output.unlink()
    if hasattr(os, "sync"):
        os.sync()
    calls = {
        GPUCLUSTER: lambda: run_program(COMMAND, *command),
        BASELINE: lambda: run_program(SCRIPT, source, baseline, N_CLUSTERS),
    }
    timings = run_benchmark(calls, repeats=1, warm_up=False)
    paths = output, baseline
    ratio = _compute_inertia(table, output) / _compute_inertia(table, baseline)
    cells = format_timings(timings) | {
        "peak memory": " / ".join(f"{t.result / 1e9:.2f}" for t in timings.values()) + " GB",
        "inertia ratio": f"{ratio:.3f}",
        "output": " / ".join(f"{path.stat().st_size / 1e6:.0f}" for path in paths) + " MB",
    }
    return cells, compute_speedup(timings)


def benchmark_commands(source, device):
    report = Table(f"gpucluster kmeans -k {N_CLUSTERS}, from the start of the process to its end")
    cases = {
        f"{size} x {N_COLUMNS} {name}": lambda _, n=n, name=name: (_make_table(n), name.lower())
        for size, n in (("500k", 500_000), ("5M", 5_000_000))
        for name in ("Parquet", "CSV")
    }
    cases["500 x 10k CSV"] = lambda _: (_make_table(500, 10_000), "csv")
    for case, (table, suffix) in source.load_cases(cases):
        with tempfile.TemporaryDirectory() as directory:
            cells, speedup = _compare_programs(table, suffix, Path(directory), device)
            report.add_row({"file": case, **cells}, speedup)
