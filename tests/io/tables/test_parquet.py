"""Parquet directories, pandas indexes, columns of lists and page checksums."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpucluster._io.tables.readers import ParquetTable
from tests.support.tables import read_features

VECTORS = [[1.5, 2, 3], None, [4, 5, 6.5]]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def open_parquet(columns, **options):
    pq.write_table(pa.table(columns), "t.parquet", **options)
    return ParquetTable(Path("t.parquet"))


def test_a_directory_is_read_in_natural_order():
    with pytest.raises(ValueError, match=r"no \.parquet files"):
        ParquetTable(Path())
    Path("_SUCCESS").touch()
    Path(".part.2.parquet").touch()
    pq.write_table(pa.table({"y": [7.5], "x": [0.5]}), "part.10.parquet")
    pq.write_table(pa.table({"x": [4, 9], "y": [1.5, 3]}), "part.2.parquet")
    assert read_features(ParquetTable(Path())).values.tolist() == [[4, 1.5], [9, 3], [0.5, 7.5]]
    pq.write_table(pa.table({"x": [1]}), "part.11.parquet")
    with pytest.raises(ValueError, match=r"part\.2\.parquet has the column 'y'"):
        ParquetTable(Path())


def test_only_some_files_may_store_an_unnamed_pandas_index():
    frame = pd.DataFrame({"x": [1.5, 7, 2, 4, 8]})
    frame[:2].to_parquet("a.parquet")
    frame.iloc[[4, 2, 3]].to_parquet("b.parquet")
    assert read_features(ParquetTable(Path())).values.tolist() == [[1.5], [7], [8], [2], [4]]


def test_partition_keys_are_text_columns():
    frame = pd.DataFrame(
        {"x": [1.5, 7, 2], "city": ["a b", "a b", "c"], "year": [1999, 2001, 2001]}
    )
    frame.to_parquet("parts", partition_cols=["city", "year"])
    table = ParquetTable(Path("parts"))
    assert read_features(table).skip_reasons == {"city": "text", "year": "text"}
    assert pa.Table.from_batches(table.iter_batches())["city"].to_pylist() == ["a b", "a b", "c"]
    assert read_features(table, ["year"]).values.ravel().tolist() == [1999, 2001, 2001]


def test_a_named_pandas_index_is_not_a_feature():
    frame = pd.DataFrame({"store": [7, 7, 2], "time": [0.5, 9, 2], "x": [1.5, 7, 2]})
    frame.set_index(["store", "time"]).to_parquet("t.parquet")
    table = ParquetTable(Path("t.parquet"))
    assert read_features(table).skip_reasons == dict.fromkeys(["store", "time"], "pandas index")
    assert read_features(table, ["time"]).values.ravel().tolist() == [0.5, 9, 2]


@pytest.mark.parametrize(
    "dtype", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float32(), 3)]
)
def test_a_column_of_lists_is_a_block_of_features(dtype):
    table = open_parquet({"id": [7, 3, 5], "v": pa.array(VECTORS, dtype)})
    for columns in ((), ["v"], ["v[0]", "v[1]", "v[2]"]):
        features = read_features(table, columns)
        assert features.column_names == ["v[0]", "v[1]", "v[2]"]
        assert features.values.tolist() == VECTORS[::2]
        assert features.values.dtype == dtype.value_type.to_pandas_dtype()
    assert read_features(table, ["v,id"], ["v[1]"]).values.tolist() == [[1.5, 3, 7], [4, 6.5, 5]]


def test_lists_of_different_lengths():
    table = open_parquet({"x": [1.5, 7, 2], "v": [[1, 2], [3, 4], [5]]})
    assert read_features(table).column_names == ["x"]
    with pytest.raises(ValueError, match="row 3: the list in column 'v' has 1"):
        read_features(table, ["v"])


def test_a_page_that_fails_its_checksum():
    values = np.arange(9) * 1.5
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = open_parquet({"x": values}, **options).path
    path.write_bytes(path.read_bytes().replace(values[3:5].tobytes(), bytes(16)))
    with pytest.raises(ValueError, match=r"damaged.*checksum"):
        read_features(ParquetTable(path))
