"""The documentation's examples run, and its links resolve."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_iris
from typer.testing import CliRunner

import gpucluster
from gpucluster.cli import app
from tests.support.references import make_network

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(code):
    exec(code, {})


def test_command_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = load_iris(as_frame=True).data.assign(year=2007)
    table.to_csv("penguins.csv", index=False)
    table.to_parquet("new.parquet")
    np.save("points.npy", table.to_numpy())
    np.savetxt("friends.txt", np.transpose(make_network(12, 30)[0].nonzero()), fmt="%d")
    Path("photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg", "photos/b.jpg"):
        Image.linear_gradient("L").convert("RGB").resize((60, 60)).save(name)

    block = re.search(r"```sh\n(.*?)```", (ROOT / "docs/cli.md").read_text("utf-8"), re.S)
    for line in block[1].splitlines():
        arguments = shlex.split(line.replace("photos/*.jpg", "photos/a.jpg photos/b.jpg"))[1:]
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
        assert Path(arguments[arguments.index("-o") + 1]).exists()


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in list_anchors(target)


def test_the_api_page_has_every_public_name():
    modules = gpucluster, gpucluster.graph, gpucluster.metrics, gpucluster.image, gpucluster.plot
    public = {name for module in modules for name in module.__all__}
    listed = re.findall(r"`(?:gpucluster\.)?(\w+)`", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(listed) - {"gpucluster", "device", "partial_fit"} == public
