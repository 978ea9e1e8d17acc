"""Option parsing and --help."""

import subprocess

import pytest

from tests.support.cli import run_cli, run_python

pytestmark = pytest.mark.usefixtures("frame")


def test_saving_and_loading_kmeans_loads_no_file_library(tmp_path):
    code = "from gpucluster import KMeans, load, save; save(KMeans(1).fit([[0]]), 'm'); load('m')"
    result = run_python("-X", "importtime", "-c", code, cwd=tmp_path, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "numpy" in modules
    assert modules.isdisjoint({"pyarrow", "PIL", "tifffile", "imagecodecs"})


def test_help_loads_no_heavy_library():
    result = run_python(
        "-X", "importtime", "-m", "gpucluster", "kmeans", "-h", stdout=subprocess.PIPE
    )
    assert "--scale" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "pyarrow", "rich"))


@pytest.mark.parametrize("k", ["0", "auto", "1.5"])
def test_color_count_must_be_a_positive_integer(k):
    assert "not a positive integer" in run_cli(f"quantize a.png -k {k}", 2).stderr
