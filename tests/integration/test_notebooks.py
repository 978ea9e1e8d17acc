"""Every notebook runs in a fresh kernel, on less data, and is stored without outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.optional import import_optional_module

NOTEBOOKS = sorted(Path(__file__).parents[2].glob("notebooks/*.ipynb"))
# Replaces the cell that loads a network, which needs PyTorch and a download.
COLOR_FEATURES = """
right, *photos = (photo[::3, ::3] for photo in [right, *photos])
def extract_grid(photo):
    return np.sin(photo[7::14, 7::14] / 80)
"""


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_draws_without_warnings(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells), "Clear its outputs."
    if any("skimage" in cell.source for cell in cells):
        import_optional_module("skimage")

    for cell in cells:
        cell.source = cell.source.replace("N = 1_000_000", "N = 20_000")
        cell.source = cell.source.replace("for seed in range(4)", "for seed in range(1)")
        if "pytorch" in cell.metadata.get("tags", ()):
            compile(cell.source, path.name, "exec")
            cell.source = COLOR_FEATURES

    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel then draws inline
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    outputs = [output for cell in cells for output in cell.outputs]
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
    assert sum("image/png" in output.get("data", {}) for output in outputs) >= 2
