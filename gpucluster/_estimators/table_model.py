"""A fitted estimator with the column names and the scaling of the table that it was fitted on."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_array

from gpucluster._backends.dtypes import upcast_bfloat16
from gpucluster._backends.optional_types import is_cudf
from gpucluster._backends.selection import CPU
from gpucluster._estimators.scaling import Scaling
from gpucluster._validation.arrays import is_real_ndarray, load_array, to_host_array

NO_LABEL = -1
ELEMENT_NAME = re.compile(r"(.+)\[(\d+)\]")
FLOAT_DTYPES = (np.dtype("float32"), np.dtype("float64"))


@dataclass(eq=False)
class TableModel:
    """Predicts from a raw table. The command line saves its models in this form.

    Attributes
    ----------
    estimator : a fitted estimator
        It was fitted on the scaled columns, so its centers are in scaled units.
    columns : list of str, or None
        The features' names, in the estimator's order. If None, columns are matched by position.
    scaling : Scaling

    Examples
    --------
    >>> from gpucluster import KMeans
    >>> X = [[160, 50], [162, 54], [190, 90], [192, 94]]
    >>> scaling = Scaling.fit(X, "standard")
    >>> kmeans = KMeans(2, init=[[-1, -1], [1, 1]]).fit(scaling.apply(X))
    >>> model = TableModel(kmeans, ["cm", "kg"], scaling)
    >>> model.predict({"name": ["a", "b", "c"], "kg": [91, 52, None], "cm": [188, 161, 170]})
    array([ 1,  0, -1], dtype=int32)
    """

    estimator: Any
    columns: list[str] | None
    scaling: Scaling

    def predict(self, table: Any) -> np.ndarray:
        """Return each row's cluster, or -1 if it has a missing value.

        ``table`` is a pandas or Arrow table or a dict of columns, which are matched by name. An
        array must have the model's columns, in their order.
        """
        X = self._extract_features(table)
        if CPU.sparse.issparse(X):
            return self.estimator.predict(self.scaling.apply(X))
        is_complete = self._find_complete_rows(X)
        labels = np.full(len(X), NO_LABEL, np.int32)
        if is_complete.any():
            rows = X if is_complete.all() else X[is_complete]
            labels[is_complete] = self.estimator.predict(self.scaling.apply(rows))
        return labels

    def _extract_features(self, table: Any) -> Any:
        names = _get_column_names(table)
        if names is None:
            table = load_array(to_host_array(table))
            if np.ma.is_masked(table):  # a masked value is a missing one
                table = np.where(table.mask, np.nan, table.data)
            if is_real_ndarray(table, 2):
                return table
            return check_array(
                table, dtype="numeric" if hasattr(table, "dtype") else np.float64,
                accept_sparse="csr", ensure_all_finite=False, ensure_min_samples=0,
            )  # fmt: skip
        string_names = [str(name) for name in names]
        required = string_names if self.columns is None else self.columns
        counts, keys = Counter(string_names), dict(zip(string_names, names, strict=True))
        # The command line names the elements of a column of lists embedding[0] and so on.
        elements = {
            name: m for name in required if name not in keys and (m := ELEMENT_NAME.fullmatch(name))
        }
        sources = [elements[name][1] if name in elements else name for name in required]
        if missing := [name for name in dict.fromkeys(sources) if name not in keys]:
            raise ValueError(
                f"The table lacks columns that the model needs: {_format_names(missing)}. Add or "
                "rename them."
            )
        if duplicated := [name for name in sources if counts[name] > 1]:
            raise ValueError(f"The table has several columns named {duplicated[0]!r}. Keep one.")
        lists = {
            name: _convert_lists(table[keys[name]], name)
            for name in {m[1] for m in elements.values()}
        }
        if any(int(match[2]) >= lists[match[1]].shape[1] for match in elements.values()):
            raise ValueError(
                f"The lists in {_format_names(list(lists))} are shorter than in the fit."
            )
        columns = [
            lists[source][:, int(elements[name][2])]
            if name in elements
            else _convert_column(table[keys[name]], name)
            for name, source in zip(required, sources, strict=True)
        ]
        if len(lengths := {len(column) for column in columns}) != 1:
            raise ValueError(f"The columns have lengths {sorted(lengths)}. Give them one length.")
        return np.stack(columns).T  # the scaling converts it to C order, tile by tile

    def _find_complete_rows(self, X: np.ndarray) -> np.ndarray:
        expected = getattr(self.estimator, "n_features_in_", X.shape[1])
        if X.shape[1] != expected:
            names = "" if self.columns is None else f": {_format_names(self.columns)}"
            raise ValueError(f"X has {X.shape[1]} columns, but the model needs {expected}{names}.")
        is_complete = np.ones(len(X), bool)

        def check_tile(tile: slice) -> None:
            if np.isfinite(X[tile]).all():
                return
            for row, column in np.argwhere(np.isinf(X[tile]))[:1]:
                name = column if self.columns is None else repr(self.columns[column])
                raise ValueError(
                    f"Column {name} has infinity in row {tile.start + row}. Give a finite value, "
                    "or leave it missing."
                )
            is_complete[tile] = ~np.isnan(X[tile]).any(axis=1)

        CPU.map_tiles(check_tile, *X.shape)
        return is_complete


def _get_column_names(table: Any) -> list[Any] | None:
    if hasattr(table, "column_names"):  # an Arrow table or record batch
        return table.column_names
    if isinstance(table, Mapping):
        return list(table)
    return list(table.columns) if hasattr(table, "columns") else None


def _format_names(names: list[str]) -> str:
    return ", ".join(map(repr, names))


def _convert_lists(column: Any, name: str) -> np.ndarray:
    """Return a column of lists of one length as a matrix, with NaN for a missing list."""
    import pyarrow as pa

    try:
        if isinstance(column, pa.ChunkedArray):
            column = column.combine_chunks()
        elif not isinstance(column, pa.Array):
            column = pa.array(list(column), from_pandas=True)
        is_valid = column.is_valid().to_numpy(zero_copy_only=False)
        (length,) = column.drop_null().value_lengths().unique().to_pylist()
    except (pa.ArrowException, AttributeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold lists of numbers of one length.") from error
    values = _convert_column(column.flatten(), name)
    matrix = np.full((len(column), length), np.nan, values.dtype)
    matrix[is_valid] = values.reshape(-1, length)
    return matrix


def _convert_column(column: Any, name: str) -> np.ndarray:
    """Return a column as floats, with NaN for every kind of missing value."""
    import pyarrow as pa

    try:
        column = column.to_arrow() if is_cudf(column) else to_host_array(column)
        if isinstance(column, np.ndarray):
            column = upcast_bfloat16(column)
        is_numpy = isinstance(getattr(column, "dtype", None), np.dtype) and not np.ma.isMA(column)
        if is_numpy and column.dtype in FLOAT_DTYPES and column.ndim == 1:
            return np.asarray(column)
        if not isinstance(column, pa.Array | pa.ChunkedArray):
            column = pa.array(column, from_pandas=True)
        if column.type != pa.float32():  # float32 is kept, as on the command line
            column = column.cast(pa.float64(), safe=False)
        return column.to_numpy(zero_copy_only=False)
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise ValueError(
            f"Column {name!r} must hold a number or a missing value for each row: {error}"
        ) from error
