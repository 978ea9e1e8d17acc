"""The parts of a summary that explain the clusters, and --distances."""

import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

import gpucluster
from gpucluster._io.display_text import get_display_width
from gpucluster._io.tables.readers import InMemoryTable
from gpucluster.cli import text_table
from gpucluster.cli.composition import CountingTable
from gpucluster.cli.explanation import make_eigengap_notes, make_near_tie_notes
from tests.support.cli import TRUE_LABELS, get_summary, run_cli

pytestmark = pytest.mark.usefixtures("frame")
FEATURES = ["x", "y", "mass"]


@pytest.mark.parametrize("scale", ["standard", "log", "none"])
def test_shares_overall_means_and_distinguishing_columns(frame, scale):
    frame[:80].to_csv("t.csv", index=False)
    frame[:50].to_csv("new.csv", index=False)
    for command in (f"kmeans t.csv -k 3 --scale {scale} --save m", "predict m new.csv"):
        summary = get_summary(command)
        rows, labels = frame[FEATURES][: summary["rows"]], np.array(summary["labels"])
        assert summary["overall"]["means"] == pytest.approx(rows.mean().to_dict())
        rows = np.sign(rows) * np.log1p(rows.abs()) if scale == "log" else rows
        scores = (rows.groupby(labels).mean() - rows.mean()) / rows.std(ddof=0)
        for index, cluster in enumerate(summary["clusters"]):
            assert cluster["share"] == (labels == index).mean()
            expected = scores.loc[index].sort_values(key=abs, ascending=False)
            expected = expected[expected.abs() >= 0.25].to_dict()
            assert list(cluster["distinguishing"]) == list(expected)
            assert cluster["distinguishing"] == pytest.approx(expected)


@pytest.mark.parametrize("output", ["o.csv", "o.npy"])
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_composition_covers_the_categorical_columns(frame, output, extension):
    frame = frame.assign(name=frame["id"].radd("n"), grade=np.arange(90) % 2, same="s")
    frame.loc[0, "x"], frame.loc[1, "kind"] = None, None
    getattr(frame, f"to_{extension}")(f"t.{extension}", index=False)
    summary = get_summary(f"kmeans t.{extension} -k 3 --columns x,y -o {output}")
    assert summary["overall"]["composition"] == {
        "kind": {"c": 30, "a": 29, "b": 29, "": 1},
        "grade": {"1": 45, "0": 44},
    }
    kinds = [cluster["composition"]["kind"] for cluster in summary["clusters"]]
    assert sorted(kinds, key=max) == [{"a": 29}, {"b": 29, "": 1}, {"c": 30}]


def test_composition_accumulates_over_batches():
    class SplitTable(InMemoryTable):
        def iter_batches(self, columns=None):
            (batch,) = super().iter_batches(columns)
            yield from (batch[:3], batch[3:])

    columns = {"list": pa.array([[1]] * 7), "kind": pa.array(list("aabcbcc")).dictionary_encode()}
    clusters, overall = [{"cluster": 1}], {}
    table = CountingTable(SplitTable(columns), (), np.array([0, 1, 1, 1, 1, -1, 1]), 2)
    table.add_compositions(clusters, overall)
    assert clusters[0]["composition"] == {"kind": {"b": 2, "c": 2, "a": 1}}


@pytest.mark.parametrize(
    ("pattern", "count", "is_categorical"),
    [
        ("city {}", 3000, True), ("city {}", 10_001, False), ("{}-24", 15, True),
        ("{}th", 15, True), ("{}", 12, True), ("$1,{}.50", 15, False), ("2{}-01-31", 15, False),
        ("{}:30", 15, False), ("{}e-3", 15, False),
    ],
)  # fmt: skip
def test_text_is_categorical_with_more_values_than_numbers(pattern, count, is_categorical):
    values, overall = [pattern.format(index) for index in range(count)], {}
    cells = pa.array(values + [f" {value}" for value in values])
    table = CountingTable(InMemoryTable({"x": cells}), (), np.arange(2 * count) % 2, 2)
    table.add_compositions([], overall)
    assert overall["composition"] == ({"x": dict.fromkeys(values, 2)} if is_categorical else {})


def get_table_lines(command):
    return run_cli(command).stderr.partition("\n\n")[2].splitlines()


def test_means_have_enough_digits_to_differ():
    columns = {"lat": 47.611 + TRUE_LABELS / 500, "time": 1.7e12 + TRUE_LABELS * 1e6}
    pd.DataFrame(columns | {"same": 0.1, "sum": 9999.7}).to_csv("t.csv", index=False)
    lines = get_table_lines("kmeans t.csv -k 3")
    assert sum("(near the overall mean in every column)" in line for line in lines) == 1
    assert sorted(line.split()[3:] for line in lines[1:4]) == [
        ["47.611", "1.7e+12", "0.1", "9999.7"],
        ["47.613", "1.700001e+12", "0.1", "9999.7"],
        ["47.615", "1.700002e+12", "0.1", "9999.7"],
    ]


def test_a_wide_table_shows_the_means_of_its_distinguishing_columns():
    X = np.random.default_rng(0).normal(size=(90, 60))
    X[:, 36:] += 10 * TRUE_LABELS[:, None]
    pd.DataFrame(X).add_prefix("x").to_csv("t.csv", index=False)
    lines = get_table_lines("kmeans t.csv -k 3")
    headers = " ".join(line for line in lines if line.startswith("cluster")).split()
    assert [name for name in headers if name[0] == "x"] == [f"x{i}" for i in range(36, 60)]


@pytest.mark.parametrize("line_width", [50, 100])
def test_tables_are_aligned_and_fit_the_terminal(frame, line_width, monkeypatch):
    monkeypatch.setattr(text_table, "get_line_width", lambda: line_width)
    names = {"x": "年収", "y": "e\u0301\x1b[0m\u202e", "mass": "Q1 " + "very " * 40 + "long"}
    frame.rename(columns=names).to_csv("t.csv", index=False)
    lines = get_table_lines("kmeans t.csv -k 3")
    assert "年収  e\u0301\\x1b[0m\\u202e" in lines[0]
    assert len(lines[0]) + 1 == len(lines[1])  # two wide characters, and one combining
    assert max(map(get_display_width, lines)) <= line_width
    assert any("Q1 very" in line and "very long" in line for line in lines)


@pytest.mark.parametrize(("columns", "expected"), [(0, 100), (10, 40), (72, 72), (200, 100)])
def test_the_line_width_is_that_of_standard_error(columns, expected, monkeypatch):
    termios = pytest.importorskip("termios")
    with open((pair := os.openpty())[0], "rb"), open(pair[1], "w") as terminal:
        termios.tcsetwinsize(terminal, (24, columns))
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            assert text_table.get_line_width() == expected


def test_a_plot_draws_names_as_text_in_a_font_that_has_them(frame):
    # Of Matplotlib's own fonts, only STIX has U+210A. Plane 3 ends with characters that few have.
    names = {"x": "$_$ <b>\x07\u210a", "y": "\U000323af\U000323ae" + "y" * 200}
    frame[["x", "y"]].rename(columns=names).to_csv("t.csv", index=False)
    (warning,) = get_summary("kmeans t.csv -k 3 --plot p.svg")["warnings"]
    assert "No installed font has the characters '\U000323af\U000323ae'" in warning
    svg = Path("p.svg").read_text("utf-8")
    assert ElementTree.fromstring(svg).tag.endswith("svg") and "y" * 60 not in svg
    assert "$_$ &lt;b&gt;\\x07\u210a (scaled)" in svg


def test_a_cosine_plot_draws_the_means_as_centers(monkeypatch):
    drawn = []
    monkeypatch.setattr("gpucluster.plot.clusters", lambda *args, **_: drawn.append(args[2]))
    run_cli("kmeans t.csv -k 3 --metric cosine --scale none --plot p.svg")
    assert drawn == ["mean"]


def test_text_has_the_three_tables():
    lines = [" ".join(line.split()) for line in run_cli("kmeans t.csv -k 3").stderr.splitlines()]
    assert "cluster size share x y mass" in lines and "all a 33%, b 33%, c 33%" in lines
    assert any(line.startswith("all 90 100% 0.33") for line in lines)
    assert any(line[2:].startswith("y +1.4, mass +1.") for line in lines)
    assert sum(line[2:] in ("a 100%", "b 100%", "c 100%") for line in lines) == 3


def test_a_deciding_code_is_named():
    x, y = np.random.default_rng(0).normal(size=(2, 90))
    pd.DataFrame({"x": x, "y": y, "sales year": 2007 + TRUE_LABELS % 2}).to_csv("t.csv")
    (note,) = get_summary("kmeans t.csv -k 6")["notes"]
    assert "sales year (100%)" in note and "--exclude 'sales year'" in note
    # Unscaled, a flag that agrees with distant clusters has not decided them.
    flag = TRUE_LABELS % 2
    pd.DataFrame({"x": x + 100 * flag, "y": y, "flag": flag}).to_csv("t.csv")
    assert get_summary("kmeans t.csv -k 2 --scale none")["notes"] == []
    assert get_summary("kmeans t.npy -k 3")["notes"] == []
    pd.DataFrame({"x": x + 100 * flag, "meters": (y + 100 * flag) * 1e-9}).to_csv("t.csv")
    assert get_summary("kmeans t.csv -k 2")["notes"] == []


def test_the_hint_excludes_codes_whose_names_have_commas(frame):
    frame[["x"]].assign(**{"a,b": TRUE_LABELS, "c": TRUE_LABELS}).to_csv("t.csv", index=False)
    (note,) = get_summary("kmeans t.csv -k 3")["notes"]
    options = note.partition(" pass ")[2].removesuffix(".")
    assert get_summary(f"kmeans t.csv -k 3 {options}")["columns"] == ["x"]


def test_a_note_names_the_column_that_caused_a_renaming(frame):
    frame.assign(cluster_distance=0).to_csv("t.csv", index=False)
    (note,) = get_summary("kmeans t.csv -k 3 --distances -o o.csv")["notes"]
    assert note == "The table has a column named cluster_distance, so the new one is cluster_2."


@pytest.mark.parametrize(("runner_up", "is_tie"), [(0.49, True), (0.47, False)])
def test_near_ties(runner_up, is_tie):
    selection = gpucluster.Selection(3, (2, 3, 4), (0.3, 0.5, runner_up), (3, 2, 1), None, True)
    notes = make_near_tie_notes(selection)
    assert ["0.500, against 0.490 for k=4." in note for note in notes] == [True] * is_tie


def test_eigengap_ties():
    (note,) = make_eigengap_notes(np.array([0, 0.01, 0.1, 0.1, 1]), 4)
    assert "10.0-fold after it, and 9.7-fold after k=2" in note
    assert make_eigengap_notes(np.array([0, 0.05, 0.1, 0.1, 1]), 4) == []
    assert make_eigengap_notes(np.zeros(5), 4) == []


@pytest.mark.parametrize("options", ["--metric euclidean --max-cluster-size 45", "--metric cosine"])
def test_distances_are_to_the_assigned_centers(frame, options):
    frame.loc[4, "x"] = None
    frame.to_csv("t.csv", index=False, sep=";", decimal=",")
    run_cli(f"kmeans t.csv -k 2 {options} --distances --save m -o o.csv")
    table, model = pd.read_csv("o.csv", sep=";", decimal=","), gpucluster.load("m")
    assert table["cluster_distance"].isna().tolist() == [row == 4 for row in range(90)]
    table = table.dropna()
    scaled, centers = model.scaling.apply(table[FEATURES]), model.estimator.cluster_centers_
    distances = cdist(scaled, centers, model.estimator.metric)
    expected = distances[np.arange(89), table["cluster"].astype(int)]
    np.testing.assert_allclose(table["cluster_distance"], expected)
    predicted = get_summary("predict m t.csv --distances")["distances"]
    assert predicted.pop(4) is None and predicted == pytest.approx(distances.min(axis=1))
    assert get_summary("kmeans o.csv -k 2 --distances -o again.parquet")["columns"] == FEATURES
    assert list(pd.read_parquet("again.parquet"))[-2:] == ["cluster_2", "cluster_2_distance"]


def test_spectral_distances_are_to_the_means():
    X = np.load("t.npy")
    sp.save_npz("t.npz", sp.csr_matrix(X))
    run_cli("spectral t.npz -k 3 --distances --save m -o o.csv")
    table = pd.read_csv("o.csv")
    means = pd.DataFrame(X).groupby(table["cluster"]).transform("mean")
    np.testing.assert_allclose(table["cluster_distance"], np.linalg.norm(X - means, axis=1))
    Path("g.csv").write_text("a,b\nb,c\n")
    for command in ("predict m t.npz", "spectral g.csv --graph -k 2", "kmeans t.npy -k 2 -o o.npy"):
        assert "--distances has no meaning" in run_cli(f"{command} --distances", 1).stderr
