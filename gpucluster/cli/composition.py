"""Each cluster's composition by the categorical columns that were not clustered."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._io.tables.readers import Table

# A column is categorical if it has very few distinct values, or is text whose values repeat.
MAX_NUMERIC_CATEGORIES, MAX_TEXT_CATEGORIES, MIN_ROWS_PER_CATEGORY = 12, 10_000, 2
# A number, or the start of a date or time. A range such as 18-24 is text.
NUMBER_OR_DATE = re.compile(
    r"[-+($€£¥\s]*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?[-)%$€£¥\s]*$|\d+([-/.]\w+[-/.]\d|:\d\d)"
)
MAX_COUNTS = 2**22  # clusters times categories, per column


class CategoryCounts:
    """The contingency table of the labels and one column. A missing value is the empty string."""

    def __init__(self, k: int) -> None:
        self._categories = pa.array([], pa.string())
        self.counts = np.zeros((0, k), np.int64)

    def try_update(self, cells: pa.Array, labels: np.ndarray) -> bool:
        """Count the labeled rows. Return False if the column cannot be categorical."""
        k = self.counts.shape[1]
        try:
            encoded = pc.dictionary_encode(cells.cast(pa.string()).fill_null(""))
            values = pc.utf8_trim_whitespace(encoded.dictionary)
        except pa.ArrowException:  # lists, or bytes that are not text
            return False
        # Codes are in order of first occurrence, so that the known categories keep theirs.
        merged = pc.dictionary_encode(pa.concat_arrays([self._categories, values]))
        codes = merged.indices.to_numpy()[len(self._categories) :]
        self._categories = merged.dictionary
        if len(self._categories) > min(MAX_TEXT_CATEGORIES, MAX_COUNTS // k):
            return False
        if new_count := len(self._categories) - len(self.counts):
            self.counts = np.pad(self.counts, [(0, new_count), (0, 0)])
        cell_indices = (codes[encoded.indices.to_numpy()] * k + labels)[labels >= 0]
        np.add.at(self.counts.reshape(-1), cell_indices, 1)
        return True

    @property
    def is_categorical(self) -> bool:
        values = self._categories.filter(self.counts.any(axis=1)).to_pylist()
        number_count = sum(bool(NUMBER_OR_DATE.match(value)) for value in values)
        is_few = 2 * number_count < len(values) or len(values) <= MAX_NUMERIC_CATEGORIES
        return bool(is_few and 1 < len(values) <= self.counts.sum() / MIN_ROWS_PER_CATEGORY)

    def to_dict(self, counts: np.ndarray) -> dict[str, int]:
        """Name the non-zero `counts`, most frequent first."""
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        names = self._categories.take(order).to_pylist()
        return dict(zip(names, counts[order].tolist(), strict=True))


class CountingTable(Table):
    """A view of `table` that counts the categories while a writer reads it, to save a pass."""

    def __init__(self, table: Table, features: Collection[str], labels: np.ndarray, k: int) -> None:
        self.schema, self.layout = table.schema, table.layout
        self.has_byte_order_mark = table.has_byte_order_mark
        self._table, self._labels, self._k = table, labels, k
        names = table.column_names
        self._indices = [index for index, name in enumerate(names) if name not in features]
        self._columns: dict[int, CategoryCounts] = {}
        self._is_counted = not self._indices

    def iter_batches(self, columns: list[int] | None = None) -> Iterator[pa.RecordBatch]:
        """`columns` must include those that are not features."""
        self._columns, end = {index: CategoryCounts(self._k) for index in self._indices}, 0
        for batch in self._table.iter_batches(columns):
            labels = self._labels[end : (end := end + len(batch))]
            self._count_batch(batch, columns or range(batch.num_columns), labels)
            yield batch
        self._is_counted = True

    def _count_batch(
        self, batch: pa.RecordBatch, indices: Sequence[int], labels: np.ndarray
    ) -> None:
        for position, index in enumerate(indices):
            counts = self._columns.get(index)
            if counts and not counts.try_update(batch.column(position)[: len(labels)], labels):
                del self._columns[index]

    def add_compositions(self, clusters: list[dict[str, Any]], overall: dict[str, Any]) -> None:
        """Add "composition" to the summary's rows. Reads the table unless a writer has."""
        if not self._is_counted:
            for _ in self.iter_batches(self._indices):
                if not self._columns:
                    break
        names = self.column_names
        columns = {names[i]: column for i, column in self._columns.items() if column.is_categorical}
        for row in (*clusters, overall):
            row["composition"] = {}
        for name, column in columns.items():
            overall["composition"][name] = column.to_dict(column.counts.sum(axis=1))
            for cluster in clusters:
                cluster["composition"][name] = column.to_dict(column.counts[:, cluster["cluster"]])
