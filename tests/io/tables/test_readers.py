"""Each variant of a table gives the reference features, or an error that names the cause."""

import gzip

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpucluster._io.delimited_text import reader
from gpucluster._io.tables import readers
from tests.support.tables import read_features, write_csv

CLEAN = "name,cm,g\nAda,1.5,3750\nBo,-2.25,410\nCy,0.5,12000\nDi,4,8\n"
VALUES = [[1.5, 3750], [-2.25, 410], [0.5, 12000], [4, 8]]
HEADER, BODY = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("3750", "3.750").replace("12000", "12.000"),
    "thousands commas": CLEAN.replace("3750", '"3,750"').replace("12000", '"12,000"'),
    "thousands spaces": GERMAN.replace("12000", "12\u202f000"),
    "currency": CLEAN.replace("3750", "$3750").replace("410", "$410").replace("12000", "$12000"),
    "minus sign": CLEAN.replace("-", "\u2212"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "title": "Weights, 2024\n\n" + CLEAN,
    "title and CRLF": ("\nWeights\n\n" + CLEAN).replace("\n", "\r\n"),
    "padded title": "Weights,,\n,,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "blank rows": CLEAN.replace("Bo", "\n,,\n  \nBo") + "\n\n,,\n",
    "all lines end in commas": CLEAN.replace("\n", ",\n"),
    "rows end in commas": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "the header ends in a comma": HEADER + ",\n" + BODY,
    "semicolons in text": HEADER
    + "\n"
    + BODY.replace(",", ";x,", 1).replace("y", ";").replace("o", ";"),
    "a cell of two lines": CLEAN.replace("Bo", '"B,\n""o"""'),
    "a frame's index": ",cm,g\n0,1.5,3750\n2,-2.25,410\n5,0.5,12000\n3,4,8\n",
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variant_gives_the_reference_features(open_table, text):
    features = read_features(open_table(text))
    assert (features.table_columns, features.values.tolist()) == (["cm", "g"], VALUES)


def test_compressed_and_encoded(open_table):
    assert (
        read_features(open_table(gzip.compress(CLEAN.encode()), "t.csv.GZ")).values.tolist()
        == VALUES
    )
    for encoding in ("cp1252", "utf-16"):
        text = CLEAN.replace("cm", "µm").encode(encoding)
        assert read_features(open_table(text, encoding=encoding)).table_columns == ["µm", "g"]


@pytest.mark.parametrize("preamble", ["", "Weights\n"])
def test_no_header(open_table, preamble):
    table = open_table(preamble + BODY)
    assert read_features(table).values.tolist() == VALUES
    assert write_csv(table) == BODY.replace("\n", ",0\n")


def test_numeric_column_names(open_table):
    rows = "1.5,2,9\n7,3,1\n2,8,8\n"
    assert read_features(open_table("0,1,2\n" + rows)).table_columns == ["0", "1", "2"]
    assert read_features(open_table("gdp,2019,2020\n" + rows)).table_columns == [
        "gdp",
        "2019",
        "2020",
    ]
    assert len(read_features(open_table("2019,2020,2021\n" + rows, header=True)).values) == 3
    assert len(read_features(open_table("2019,2020,2021\n" + rows, header=False)).values) == 4


INVALID_TABLES = {
    "is not a finite number": CLEAN.replace("410", "4l0"),
    "row 1: 'x' in column 'g'": CLEAN.replace("3750", "x"),
    "'inf' in column": CLEAN.replace("410", "inf"),
    "decimals or thousands": 'a,b\n"1,250",3\n"2,500",4\n',
    "'1.250' may be": "a;b\n1.250;3\n2.500;4\n",
    "one decimal mark": GERMAN.replace("0,5", "0.5"),
    "line 4 .* has 2 cell": CLEAN.replace("Bo,-2.25,410", "\nBo,410"),
    "line 2 .* has 4 cell": CLEAN.replace("Ada", "Ada,B"),
    "has 2 cell.*rows have 3": "cm,g\n" + BODY.replace("Bo", "Ada"),
    "has 1 cell.*rows have 2": "x\n1,5\n2,25\n3,5\n",
    "header or a row": "2019,2020,2021\n1.5,2,9\n7,3,1\n",
    "second header": CLEAN.replace("Ada", "who,length,mass\nAda"),
    "not closed": 'a,b,c\n1,2,x\n5,3,y\n2,2,"z\n3,4,w\n',
    "sums the others": CLEAN + "Total,3.75,16168\n",
    "has no rows": "",
    "has no rows\\.": "a,b\n",
    "no numeric column": "a,b\nx,y\nz,w\n",
    "not utf-8 text": CLEAN.replace("Bo", "Zoë").encode("cp1252"),
}


@pytest.mark.parametrize(("message", "text"), INVALID_TABLES.items(), ids=list(INVALID_TABLES))
def test_error_names_the_cause(open_table, message, text):
    with pytest.raises(ValueError, match=message):
        read_features(open_table(text))


def test_later_batches_are_checked_like_the_first(open_table, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BLOCK_LENGTH", 256)
    values = np.random.default_rng(0).normal(size=(400, 2))
    text = "a,b,late\n" + "".join(f"{a},{b},\n" for a, b in values)
    features = read_features(open_table(text + "1,2,words\n"))
    assert features.skip_reasons == {"late": "text"}
    np.testing.assert_array_equal(features.values[:-1], values)
    with pytest.raises(ValueError, match="row 401: '2x'"):
        read_features(open_table(text + "1,2x,\n"))
    with pytest.raises(ValueError, match="damaged"):
        read_features(open_table(gzip.compress(text.encode())[:-20], "t.csv.gz"))


def test_non_feature_columns_are_skipped(open_table):
    table = open_table(
        "n,userID,code,day,cluster,void,age,x\n"
        "1,70,007,2024-01-02,0,,31,1\n2,12,113,2024-01-03,1,,25,1\n3,45,020,2024-01-09,0,,47,2\n"
    )
    keys = dict.fromkeys(["n", "userID", "code"], "numbers the rows")
    others = {"day": "text", "cluster": "earlier labels", "void": "empty"}
    assert read_features(table).skip_reasons == keys | others
    assert read_features(table, ["x,n", "cluster"]).values.tolist() == [
        [1, 1, 0],
        [1, 2, 1],
        [2, 3, 0],
    ]
    assert read_features(table, exclude=["x"]).table_columns == ["age"]
    with pytest.raises(ValueError, match="Did you mean 'age'"):
        read_features(table, ["ages"])
    with pytest.raises(ValueError, match="column 'day' is not"):
        read_features(table, ["day"])


def test_missing_values(open_table):
    table = open_table("a,b\n1,NA\n2.5,\n3,n/a\n9,5\n-999,1\n4,gone\n", na_values=("gone",))
    features = read_features(table, na_values=("-999", "gone"))
    assert (features.values.tolist(), features.missing_counts) == ([[9, 5]], {"a": 1, "b": 4})
    assert features.is_complete.tolist() == [False, False, False, True, False, False]


def test_row_ids_may_have_missing_values(open_table):
    assert read_features(open_table("n,x\n-,-\n1,5\n2,3\n3,9\n")).table_columns == ["x"]


def test_parquet_features_follow_the_column_types(tmp_path):
    columns = {"a": [1.5, None, 3], "b": [4, 9, 6], "digits": ["1", "5", "2"], "ok": [True] * 3}
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    table = readers.ParquetTable(tmp_path / "t.parquet")
    features = read_features(table)
    assert features.values.tolist() == [[1.5, 4], [3, 6]]
    assert features.skip_reasons == {"digits": "text", "ok": "bool"}
    assert read_features(table, ["ok,digits"]).values.tolist() == [[1, 1], [1, 5], [1, 2]]
