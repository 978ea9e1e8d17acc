"""kmeans, spectral and predict, from file to file."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse as sp
from sklearn.metrics import adjusted_rand_score

import gpucluster
from tests.support.cli import TRUE_LABELS, get_summary, run_cli

pytestmark = pytest.mark.usefixtures("frame")


def matches_true_labels(labels):
    return adjusted_rand_score(TRUE_LABELS, labels) == 1


def test_keep_rows_clusters_a_row_of_totals_with_the_default_columns(frame):
    frame.loc[len(frame)] = ["090", "a", *frame[["x", "y", "mass"]].sum()]
    frame.to_csv("t.csv", index=False)
    assert "--keep-rows" in run_cli("kmeans t.csv -k 3", 1).stderr
    summary = get_summary("kmeans t.csv -k 3 --keep-rows")
    assert (summary["columns"], len(summary["labels"])) == (["x", "y", "mass"], 91)
    assert not summary["warnings"]


def test_output_appends_a_label_column(frame, device):
    result = run_cli("kmeans t.csv -k 3")
    lines, labels = zip(*(line.rsplit(",", 1) for line in result.stdout.splitlines()), strict=True)
    assert list(lines) == Path("t.csv").read_text().splitlines()
    assert labels[0] == "cluster" and matches_true_labels(labels[1:])
    for text in (device.backend.name, "x, y, mass", "id (numbers the rows)", "kind (text)"):
        assert text in result.stderr


@pytest.mark.parametrize("scale", ["standard", "log", "none"])
def test_means_are_in_the_original_units(frame, scale):
    frame["flag"] = (TRUE_LABELS == 0) * 0.7
    frame.to_csv("t.csv", index=False)
    summary = get_summary(f"kmeans t.csv -k 3 --scale {scale}")
    groups = frame[summary["columns"]].groupby(summary["labels"])
    means = pd.DataFrame([cluster["means"] for cluster in summary["clusters"]])
    np.testing.assert_allclose(means, groups.mean())
    assert [cluster["size"] for cluster in summary["clusters"]] == groups.size().tolist()
    assert scale == "log" or matches_true_labels(summary["labels"]) == (scale == "standard")


def test_hierarchical_fit_saves_and_predicts():
    summary = get_summary("kmeans t.csv -k 32 --hierarchical --probes 1 --save m")
    estimator = gpucluster.load("m").estimator
    assert (estimator.n_probes, len(estimator.parent_centers_)) == (1, 2)
    assert get_summary("predict m t.csv")["labels"] == summary["labels"]
    assert "with -k auto" in run_cli("kmeans t.csv -k auto --hierarchical", 1).stderr
    assert "without --hierarchical" in run_cli("kmeans t.csv -k 3 --probes 2", 1).stderr


@pytest.mark.parametrize("command", ["kmeans", "spectral"])
def test_choosing_k_saving_and_predicting(frame, command):
    summary = get_summary(f"{command} t.csv -k auto --max-k 6 --save m")
    assert summary["k"] == 3 and matches_true_labels(summary["labels"])
    assert gpucluster.load("m").predict(frame).tolist() == summary["labels"]
    frame.loc[4, "x"] = None
    frame.iloc[:, ::-1].assign(extra=1.5).to_parquet("new.parquet")
    expected = [None if row == 4 else label for row, label in enumerate(summary["labels"])]
    assert get_summary("predict m new.parquet")["labels"] == expected
    frame[4:5].to_csv("one.csv", index=False)
    assert get_summary("predict m one.csv")["labels"] == [None]
    assert "Omit --plot" in run_cli("predict m one.csv --plot one.png", 1).stderr
    frame.drop(columns="y").to_csv("less.csv")
    assert "no column 'y'" in run_cli("predict m less.csv", 1).stderr


def test_predicting_with_a_model_from_python(frame):
    model = gpucluster.KMeans(3, random_state=0).fit(frame[["x", "y"]])
    gpucluster.save(model, "m")
    for file in ("t.csv", "t.npy"):
        summary = get_summary(f"predict m {file}")
        assert (summary["labels"], summary["warnings"]) == (model.labels_.tolist(), [])


@pytest.mark.parametrize("command", ["kmeans t.csv -k auto", "spectral t.npy -k auto"])
def test_plots(command):
    pytest.importorskip("matplotlib")
    run_cli(f"{command} --plot p.png")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_the_extension_decides_the_format(frame):
    frame.loc[7, "y"] = None
    frame.to_csv("t.csv", index=False, sep=";", decimal=",")
    for name in ("o.npy", "o.tsv", "o.csv.gz", "o.parquet"):
        assert (
            "1 row(s) with a missing value (y: 1)" in run_cli(f"kmeans t.csv -k 3 -o {name}").stderr
        )
    labels = np.load("o.npy")
    assert np.flatnonzero(labels < 0).tolist() == [7]
    tabs, decompressed = Path("o.tsv").read_text(), gzip.decompress(Path("o.csv.gz").read_bytes())
    assert tabs.replace("\t", ";") == decompressed.decode()
    for table in (pd.read_csv("o.tsv", sep="\t", dtype={"id": str}), pd.read_parquet("o.parquet")):
        assert table["cluster"].fillna(-1).tolist() == labels.tolist()
        assert table["id"][7] == "007"


def test_parquet_keeps_its_types(frame):
    extras = {"day": pd.Timestamp("2024-01-02", tz="UTC"), "tags": [[1, 2]] * len(frame)}
    frame.assign(kind=frame["kind"].astype("category"), **extras).to_parquet("t.parquet")
    run_cli("kmeans t.parquet -k 3 -o o.parquet")
    table = pq.read_table("o.parquet")
    assert table.drop_columns("cluster").equals(pq.read_table("t.parquet"))
    assert table["cluster"].type == pa.int32() and matches_true_labels(table["cluster"])
    assert "CSV cannot" in run_cli("kmeans t.parquet -k 3", 1).stderr


def test_existing_label_column_is_kept_and_is_not_a_feature():
    run_cli("kmeans t.csv -k 2 -o first.csv")
    assert get_summary("kmeans first.csv -k 3 -o o.csv")["columns"] == ["x", "y", "mass"]
    table = pd.read_csv("o.csv")
    assert table["cluster"].nunique() == 2 and matches_true_labels(table["cluster_2"])


def test_arrays():
    X = np.load("t.npy")
    np.savez("dense.npz", data=X, y=TRUE_LABELS)
    sp.save_npz("sparse.npz", sp.coo_array(X))
    for file in ("t.npy", "dense.npz", "sparse.npz"):
        summary = get_summary(f"kmeans {file} -k 3")
        assert summary["scale"] == "none" and matches_true_labels(summary["labels"])
    assert get_summary("kmeans t.npy -k 2 --columns 1")["columns"] == ["1"]
    assert "--scale none" in run_cli("kmeans sparse.npz -k 3 --scale log", 1).stderr
    X[1, 0] = np.nan
    np.save("missing.npy", X)
    lines = run_cli("kmeans missing.npy -k 3").stdout.splitlines()
    assert (lines[0], lines[2], len(lines)) == ("cluster", '""', 91)


def test_infinity_error_reports_indices_in_the_file():
    X = np.arange(40.0).reshape(10, 4)
    X[2, 1], X[7, 3] = np.nan, np.inf
    np.save("a.npy", X)
    sp.save_npz("a.npz", sp.csr_matrix(X))
    for name in ("a.npy", "a.npz"):
        assert "row 7, column 3" in run_cli(f"kmeans {name} -k 2 --exclude 0", 1).stderr
        assert get_summary(f"kmeans {name} -k 2 --exclude 3")["unlabelled"] == 1


def test_binary_column_error_names_the_column():
    pq.write_table(pa.table({"x": [0.5, 2, 9], "hash": [b"\xff", b"a", b"b"]}), "a.parquet")
    assert "Column 'hash'" in run_cli("kmeans a.parquet -k 2 -o a.csv", 1).stderr
    run_cli("kmeans a.parquet -k 2 -o b.parquet")


def test_pandas_index_with_duplicates_is_not_a_feature(frame):
    joined = pd.concat([frame[["x", "y"]]] * 2)
    joined.to_csv("a.csv")
    joined.to_parquet("a.parquet")
    pd.read_csv("a.csv").to_csv("b.csv", index=False)
    for name in ("a.csv", "a.parquet", "b.csv"):
        summary = get_summary(f"kmeans {name} -k 3")
        assert summary["columns"] == ["x", "y"]
        assert list(summary["left_out"].values()) == ["numbers the rows"]


def test_extension_type_is_neither_a_feature_nor_text(frame):
    frame[["x", "y"]].assign(month=pd.Period("2020-01")).to_parquet("a.parquet")
    extension_field = pa.field(
        "month", pa.int64(), metadata={"ARROW:extension:name": "other.period"}
    )
    schema = pa.schema([("x", pa.float64()), extension_field])
    pq.write_table(pa.table([frame["x"].to_numpy(), TRUE_LABELS], schema=schema), "b.parquet")
    for name, kind in (("a.parquet", "pandas.period"), ("b.parquet", "other.period")):
        assert get_summary(f"kmeans {name} -k 3 -o out.parquet")["left_out"] == {"month": kind}
        assert f"holds {kind}" in run_cli(f"kmeans {name} -k 3", 1).stderr


def test_durations_keep_their_unit_in_text(frame):
    waits = pd.to_timedelta([1.5, None, -60] * 30, "s").as_unit("ms")
    frame[["x", "y"]].assign(wait=waits).to_parquet("a.parquet")
    run_cli("kmeans a.parquet -k 3 -o out.csv")
    written = pd.read_csv("out.csv")["wait"]
    assert written[0] == "1500 ms" and pd.to_timedelta(written).array.as_unit("ms").equals(
        waits.array
    )


def test_a_column_that_cannot_be_scaled_is_named(frame):
    frame[["id", "x", "y"]].assign(debt=1e200 * frame["x"]).to_parquet("a.parquet")
    assert "Column 'debt' has" in run_cli("kmeans a.parquet -k 3", 1).stderr


def test_graphs():
    cliques = [["007", "7", "a", "=b"], ["p", "q", "r", "-1"]]
    edges = [f"{a},{b}" for clique in cliques for a in clique for b in clique if a < b]
    Path("g.csv").write_text("\n".join(["source,target", *edges, "a,p"]))
    result = run_cli("spectral g.csv --graph -k 2")
    labels = dict(line.split(",") for line in result.stdout.splitlines())
    assert labels.pop("node") == "cluster" and "modularity" in result.stderr
    assert {node for node in labels if labels[node] == labels["a"]} == {"007", "7", "a", "'=b"}
    assert "-1" in labels
    sp.save_npz("g.npz", sp.csr_matrix(np.equal.outer(TRUE_LABELS, TRUE_LABELS) * 1.0))
    assert matches_true_labels(get_summary("spectral g.npz --graph -k auto")["labels"])
    Path("g.csv").write_text("a,b,1,2\nb,c,3,4\n")
    assert "--weight 2" in run_cli("spectral g.csv --graph -k 2", 1).stderr


def test_suspect_edges_option():
    Path("g.csv").write_text("1,2\n2,3\n3,1\n3,NA\n4,5\n5,6\n6,4\n")
    assert "--suspect-edges skip" in run_cli("spectral g.csv --graph -k 2", 1).stderr
    result = run_cli("spectral g.csv --graph -k 2 --suspect-edges skip")
    assert "1 skipped as suspect" in result.stderr and "NA" not in result.stdout


def test_source_and_target_options():
    rows = (f"{i},n{i % 10},n{(i + 2 + i // 10 * 2) % 10}" for i in range(30))
    Path("g.csv").write_text("\n".join(["when,a,b", *rows]))
    assert "--source 'a' --target 'b'" in run_cli("spectral g.csv --graph -k 2 --header", 1).stderr
    summary = get_summary("spectral g.csv --graph -k 2 --source a --target 2 --weight none")
    assert (
        adjusted_rand_score([int(name[1]) % 2 for name in summary["names"]], summary["labels"]) == 1
    )


def test_rectangular_matrix_market_holds_sparse_features():
    scipy.io.mmwrite("a.mtx", sp.coo_array(np.load("t.npy")))
    assert matches_true_labels(get_summary("kmeans a.mtx -k 3")["labels"])
    Path("a.mtx").rename("a.mm")
    assert matches_true_labels(get_summary("kmeans a.mm -k 3")["labels"])
    scipy.io.mmwrite("a.mtx", sp.eye_array(4))
    assert "spectral --graph" in run_cli("kmeans a.mtx -k 3", 1).stderr


def test_a_parquet_directory_with_a_column_of_lists():
    table = pa.table({"embedding": np.load("t.npy").tolist()})
    Path("parts").mkdir()
    pq.write_table(table[:40], "parts/0.parquet")
    pq.write_table(table[40:], "parts/1.parquet")
    run_cli("kmeans parts -k 3 -o out.parquet --save m")
    labels = pq.read_table("out.parquet")["cluster"].to_pylist()
    assert matches_true_labels(labels) and get_summary("predict m parts")["labels"] == labels
    for frame in (table, table.to_pandas()):
        assert gpucluster.load("m").predict(frame).tolist() == labels
    assert "inside the input" in run_cli("kmeans parts -k 3 -o parts/0.parquet", 1).stderr


def test_json_keys_are_stable():
    keys = "command input device rows unlabelled missing columns left_out scale metric k k_chosen"
    keys += " quality clusters overall labels seconds written notes warnings"
    assert list(get_summary("kmeans t.csv -k 3")) == keys.split()


def test_size_limits():
    summary = get_summary("kmeans t.csv -k 2 --min-cluster-size 44 --max-cluster-size 46")
    assert sorted(cluster["size"] for cluster in summary["clusters"]) == [44, 46]
    message = run_cli("kmeans t.csv -k 2 --max-cluster-size 40", 1).stderr
    assert "-k 2 with --max-cluster-size 40 holds 80 rows, but there are 90" in message
    assert "with -k auto" in run_cli("kmeans t.csv -k auto --min-cluster-size 9", 1).stderr
