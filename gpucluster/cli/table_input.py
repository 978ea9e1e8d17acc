"""Selection of a reader by the input's extension: a table, an array or a graph."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gpucluster._io.allocator import MatrixAllocator
from gpucluster._io.arrays import ARRAY_EXTENSIONS, read_matrix, select_features
from gpucluster._io.delimited_text.files import get_format_extension
from gpucluster._io.delimited_text.reader import TextOptions
from gpucluster._io.features import ColumnSelection, Features, Matrix
from gpucluster._io.matrix_market import is_matrix_market, read_matrix_market
from gpucluster._io.tables import readers
from gpucluster._io.tables.feature_extraction import extract_features
from gpucluster.cli.console import show_progress
from gpucluster.cli.options import Arguments

GRAPH_EXTENSIONS = (".edges", ".edgelist")
UNSUPPORTED = (".xlsx", ".xls", ".ods", ".numbers", ".json", ".jsonl", ".zip", ".feather", ".arrow")
NON_GRAPH_OPTIONS = "columns exclude scale metric missing keep_rows memory_limit"
GRAPH_OPTIONS = "source target weight suspect_edges"
TEXT_ONLY_OPTIONS = "delimiter decimal header skip_rows quotes comments encoding"


class Input(NamedTuple):
    table: readers.Table  # written back beside the labels; for an array, it has no columns
    features: Features
    notes: Sequence[str] = ()


def read_input(
    args: Arguments, allocator: MatrixAllocator, model_columns: list[str] | None = None
) -> Input:
    """Read `args.file`. `model_columns` are the columns that a saved model needs from a table."""
    if args.graph:
        return _read_graph(args)
    path, extension = args.file, get_format_extension(args.file)
    args.reject_options(GRAPH_OPTIONS, "without --graph")
    if extension in GRAPH_EXTENSIONS:
        raise ValueError(f"{path} is a graph. Cluster it with: gpucluster spectral --graph")
    if extension in UNSUPPORTED:
        raise ValueError(f"{path} has an unsupported format. Save it as CSV or Parquet.")
    selection = ColumnSelection(args.columns or (), args.exclude or ())
    is_text = extension not in ARRAY_EXTENSIONS and not _is_parquet(path)
    if extension in ARRAY_EXTENSIONS or (is_text and is_matrix_market(path, args.encoding)):
        features = select_features(_read_array(args, extension), path, selection, allocator)
        data = Input(readers.InMemoryTable({}), features)
    else:
        if model_columns:
            args.reject_options("columns exclude", "for a model that names its columns")
            selection = ColumnSelection(model_columns)
        data = _read_table(args, selection, allocator)
    if not data.features.is_complete.any() and args.model is None:
        counts = data.features.missing_counts
        hint = f" Column {max(counts, key=counts.__getitem__)!r} has the most." if counts else ""
        raise ValueError(f"Every row of {path} has a missing value.{hint} Use --exclude.")
    return data


def _read_array(args: Arguments, extension: str) -> Matrix:
    args.reject_options(f"{TEXT_ONLY_OPTIONS} missing keep_rows", "for an array")
    if extension != ".npy":
        args.reject_options("memory_limit", f"for {extension}, which unlike .npy is read whole")
    if extension in ARRAY_EXTENSIONS:
        return read_matrix(args.file)
    matrix, _ = read_matrix_market(args.file, args.encoding)
    if matrix.shape[0] == matrix.shape[1] and args.model is None:
        raise ValueError(
            f"{args.file} is square, so it is a graph. Cluster it with: gpucluster spectral "
            "--graph. If its rows are samples, save it as .npz."
        )
    return sp.csr_matrix(matrix)


def _is_parquet(path: Path) -> bool:
    return path.is_dir() or get_format_extension(path) in readers.PARQUET_EXTENSIONS


def _read_table(args: Arguments, selection: ColumnSelection, allocator: MatrixAllocator) -> Input:
    path, na_values, notes = args.file, tuple(args.missing or ()), []
    if _is_parquet(path):
        args.reject_options(TEXT_ONLY_OPTIONS, "for Parquet")
        table: readers.FileTable = readers.ParquetTable(path, args.memory_limit)
    else:
        options = {name: getattr(args, name) for name in TEXT_ONLY_OPTIONS.split()}
        table = readers.TextTable(path, TextOptions(**options, na_values=na_values))
    with show_progress("Reading", table.n_rows, "rows") as on_progress:
        features = extract_features(
            table, selection, na_values, on_progress, allocator, bool(args.keep_rows)
        )
    if table.layout and table.layout.n_skipped_lines:
        notes.append(f"Skipped {table.layout.n_skipped_lines} line(s) above the table.")
    if table.layout and table.layout.header is None:
        hint = " If the first row holds their names, pass --header." * (args.header is None)
        notes.append(f"The file was read with no header, so columns are named by position.{hint}")
    if table.n_blank_rows:
        notes.append(f"Skipped {table.n_blank_rows:,} blank row(s).")
    return Input(table, features, notes)


def _read_graph(args: Arguments) -> Input:
    from gpucluster import graph

    args.reject_options(NON_GRAPH_OPTIONS, "for a graph")
    path, notes = args.file, []
    if _is_parquet(path):
        raise ValueError(f"--graph does not read Parquet. Save the edges of {path} as CSV.")
    if get_format_extension(path) in ARRAY_EXTENSIONS:
        args.reject_options(f"{TEXT_ONLY_OPTIONS} {GRAPH_OPTIONS}", "for an array")
        adjacency = read_matrix(path)
        nodes = pa.array(np.arange(adjacency.shape[0]))
    else:
        options: dict[str, Any] = {name: getattr(args, name) for name in TEXT_ONLY_OPTIONS.split()}
        for name in GRAPH_OPTIONS.split():
            column = getattr(args, name)
            options[name] = int(column) if column and column.isdecimal() else column
        options = {name: value for name, value in options.items() if value is not None}
        if args.weight == "none":
            options["weight"] = None
        network = graph.read(path, **options)
        adjacency, nodes = network.adjacency, pa.array(network.nodes, pa.string())
        removed = {
            "merged as duplicates": network.n_merged,
            "dropped as self-loops": network.n_self_loops,
            "dropped for zero weight": network.n_zero_weights,
            "skipped as suspect": network.n_skipped,
        }
        edges = f"{network.n_edges:,} {'weighted' if network.weighted else 'unweighted'} edges"
        counts = (f"{count:,} {reason}" for reason, count in removed.items() if count)
        notes.append(f"Read {'; '.join([edges, *counts])}.")
    features = Features(adjacency, [], np.ones(len(nodes), bool))
    return Input(readers.InMemoryTable({"node": nodes}), features, notes)
