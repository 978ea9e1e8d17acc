"""Error messages and exit statuses."""

import errno
import os
import signal
from pathlib import Path

import pytest
from typer.testing import CliRunner

from gpucluster._io.tables import writers
from gpucluster.cli import app
from tests.support.cli import run_cli, run_python

pytestmark = pytest.mark.usefixtures("frame")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("kmeans absent.csv -k 2", "absent.csv: No such file"),
        ("kmeans . -k 2", "bad.parquet is damaged"),
        ("kmeans t.csv -k 91", "at least 91"),
        ("kmeans t.csv -k 2 -o t.csv", "overwrite the input"),
        ("kmeans t.csv -k 2 --save link.csv", "overwrite the input"),
        ("kmeans t.csv -k 2 -o o.csv --save ./o.csv", "Two results"),
        ("kmeans t.csv -k 2 -o o.xlsx", "Use .csv"),
        ("kmeans t.csv -k 2 -o absent/o.csv", "No such file"),
        ("kmeans t.csv -k 2 --device tpu", "tpu"),
        ("kmeans t.npy -k 2 --header", "no meaning for an array"),
        ("kmeans bad.npy -k 2", "damaged"),
        ("kmeans bad.parquet -k 2 -o o.csv --save m", "damaged"),
        ("kmeans bad.xlsx -k 2", "Save it as CSV"),
        ("spectral t.csv --graph -k 2 --scale log", "no meaning for a graph"),
        ("predict t.csv t.npy", "t.csv"),
        ("kmeans t.csv", "-k"),
        ("kmeans t.csv -k 0", "nor auto"),
        ("kmeans t.csv -k 2 --scale big", "standard"),
        ("--color", "--color"),
    ],
)
def test_errors_are_short_and_leave_no_file(arguments, message):
    os.link("t.csv", "link.csv")
    for name in ("bad.npy", "bad.parquet", "bad.xlsx"):
        Path(name).write_text("nonsense")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = CliRunner().invoke(app, arguments.split())
    assert result.exit_code in (1, 2) and result.stdout == ""
    assert message in result.stderr and "unexpected" not in result.stderr
    assert result.stderr.startswith("error: ") and result.stderr.count("\n") <= 2
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(("failure", "status"), [("full", 1), ("SIGINT", 130), ("SIGTERM", 143)])
def test_output_is_atomic(monkeypatch, failure, status):
    def write_partially(labeled, file, delimiter):
        file.write(b"half")
        if failure == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        signal.raise_signal(getattr(signal, failure))

    monkeypatch.setattr(writers, "write_text", write_partially)
    Path("o.csv").write_text("old")
    run_cli("kmeans t.csv -k 3 -o o.csv --save m", status)
    assert sorted(os.listdir()) == ["o.csv", "t.csv", "t.npy"]
    assert Path("o.csv").read_text() == "old"


def test_closed_pipe_prints_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = run_python(
            "-m", "gpucluster", "kmeans", "t.csv", "-k3", "--save", "m", stdout=pipe
        )
    assert result.returncode == 141 and Path("m").exists()
    assert "silhouette" in result.stderr and "rror" not in result.stderr
