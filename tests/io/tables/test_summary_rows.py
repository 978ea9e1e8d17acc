"""Totals, means and repeated headers are errors, and samples that resemble them are not."""

import numpy as np
import pandas as pd
import pytest

from gpucluster._io.tables.readers import ParquetTable
from tests.io.tables.test_exports import FRAME, NAMES, ROWS, X, format_rows
from tests.support.tables import read_features


@pytest.mark.parametrize(
    "footer",
    [
        "{0:.0f},{1:.0f},{2:.0f}\n",
        "{0:.1f},3.5,{2:.1f}\n",
        "{},{},{}\nNA,,\n",
        "{},{},{}\n20,0,30\n",
    ],
)
def test_totals_are_not_clustered_silently(open_table, footer):
    table = open_table("a,b,c\n" + ROWS + footer.format(*X.sum(axis=0)))
    with pytest.raises(ValueError, match="row of totals"):
        read_features(table)
    with pytest.warns(UserWarning, match="row of totals"):
        read_features(table, NAMES)


def test_totals_above_the_rows(open_table):
    with pytest.raises(ValueError, match=r"Row 1 .*row of totals"):
        read_features(open_table("a,b,c\n" + "{},{},{}\n".format(*X.sum(axis=0)) + ROWS))


def test_a_sum_before_larger_values_is_a_sample(open_table):
    assert len(read_features(open_table("x\n1\n2\n3\n4\n10\n11\n12\n")).values) == 7


def test_totals_in_parquet(tmp_path):
    pd.concat([FRAME, FRAME.sum().to_frame().T]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(ValueError, match=r"Row 31 .*row of totals"):
        read_features(ParquetTable(tmp_path / "t.parquet"))


def test_subtotals(open_table):
    rows = [row for group in np.split(X, 3) for row in (*group, group.sum(axis=0))]
    with pytest.raises(ValueError, match=r"Row 11 .*subtotals"):
        read_features(open_table("a,b,c\n" + format_rows("{},{},{}", rows)))


@pytest.fixture(params=["csv", "parquet"])
def open_labeled(request, open_table, tmp_path):
    def write_and_open(rows, labels):
        names = [labels.get(index, f"s{index}") for index in range(len(rows))]
        frame = pd.DataFrame(rows, names, NAMES)
        if request.param == "csv":
            return open_table(frame.to_csv())
        frame.to_parquet(tmp_path / "t.parquet")
        return ParquetTable(tmp_path / "t.parquet")

    return write_and_open


MEANS = X.mean(axis=0)
AVERAGED = [
    (30, [*X, MEANS]),
    (30, [*X, MEANS.round(), X.std(axis=0)]),
    (32, [*X, X.min(axis=0), X.max(axis=0), MEANS.round(2)]),
    (0, [MEANS, *X]),
]


@pytest.mark.parametrize(("row", "rows"), AVERAGED)
def test_means_are_a_sample_without_a_unique_label(open_labeled, row, rows):
    with pytest.raises(ValueError, match=f"Row {row + 1} .*total or mean.*--keep-rows"):
        read_features(open_labeled(rows, {row: "Average"}))
    for labels in ({}, {5: "Average", row: "Average"}):
        assert len(read_features(open_labeled(rows, labels)).values) == len(rows)


@pytest.mark.parametrize("label", ["Total", "Average"])
@pytest.mark.parametrize("row", [0, 30])
def test_a_label_without_the_values_of_its_statistic_is_a_name(open_labeled, label, row):
    rows = np.insert(X, row, X.max(axis=0) + 1, axis=0)
    assert read_features(open_labeled(rows, {row: label})).values.tolist() == rows.tolist()


@pytest.mark.parametrize("rows", ["Total,99,8\nA,1,5\nB,7,2\n", "A,1,5\nB,7,2\nTotal,99,8\n"])
def test_a_labeled_total_of_more_rows_than_the_file_has(open_table, rows):
    with pytest.raises(ValueError, match="total or mean"):
        read_features(open_table("name,x,y\n" + rows))


def test_concatenated_files_with_integer_names(open_table):
    with pytest.raises(ValueError, match=r"Row 31 .*repeats the header"):
        read_features(open_table(pd.DataFrame(X).to_csv(index=False) * 2))
