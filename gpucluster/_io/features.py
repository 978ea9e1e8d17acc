"""The feature matrix that is read from a table or an array, and the selection of its columns."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import scipy.sparse as sp

from gpucluster._io.errors import format_names

type Matrix = np.ndarray | sp.csr_matrix


@dataclass(frozen=True)
class Features:
    values: Matrix  # only the rows without missing values
    column_names: list[str]  # for an array, the column indices
    is_complete: np.ndarray  # for each row of the file, whether it is in `values`
    is_table: bool = False
    skip_reasons: dict[str, str] = field(default_factory=dict)  # by column name
    missing_counts: dict[str, int] = field(default_factory=dict)  # by column name

    @property
    def table_columns(self) -> list[str] | None:
        """The names by which a saved model selects its columns, or None for an array."""
        return self.column_names if self.is_table else None


@dataclass(frozen=True)
class ColumnSelection:
    """The values of --columns and --exclude. An item is a name, or comma-separated names."""

    include: Sequence[str] = ()
    exclude: Sequence[str] = ()

    def get_indices(
        self, names: list[str], path: Path, groups: Mapping[int, Sequence[int]] | None = None
    ) -> list[int]:
        """An index in `groups` stands for several, as a column of lists does for its elements."""

        def find_indices(items: Sequence[str]) -> list[int]:
            indices = _find_columns(items, names, path)
            return [member for i in indices for member in (groups or {}).get(i) or [i]]

        excluded = set(find_indices(self.exclude))
        included = find_indices(self.include) or range(len(names))
        return [index for index in dict.fromkeys(included) if index not in excluded]


def _find_columns(items: Sequence[str], names: list[str], path: Path) -> list[int]:
    indices = {name: index for index, name in enumerate(names)}
    lists = ([item] if item.strip() in indices else item.split(",") for item in items)
    requested = [name.strip() for group in lists for name in group]
    for name in requested:
        if name not in indices:
            similar = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {similar[0]!r}?" if similar else f"It has {format_names(names)}."
            raise ValueError(f"{path} has no column {name!r}. {hint}")
    return [indices[name] for name in requested]
