"""`gpucluster kmeans`, `spectral` and `predict`: read, cluster, write and report."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np

from gpucluster._backends.selection import CPU, select_backend
from gpucluster._estimators import kmeans_common
from gpucluster._estimators.minibatch import MiniBatchKMeans
from gpucluster._estimators.scaling import Scaling
from gpucluster._estimators.select_k import Selection
from gpucluster._estimators.spectral_clustering import SpectralClustering
from gpucluster._estimators.spectral_embedding import SpectralEmbedding
from gpucluster._estimators.table_model import NO_LABEL, TableModel
from gpucluster._io.atomic_write import validate_output_path, write_atomically
from gpucluster._io.features import Features, Matrix
from gpucluster._io.models.serialization import write_model
from gpucluster._io.tables.writers import LabeledTable
from gpucluster._memory.estimates import PLOT_ROW_BYTES
from gpucluster.cli import fitting, paths, table_output
from gpucluster.cli.composition import CountingTable
from gpucluster.cli.console import open_stdout, show_progress
from gpucluster.cli.distances import compute_center_distances
from gpucluster.cli.errors import record_warnings
from gpucluster.cli.explanation import Explanation, make_eigengap_notes, make_near_tie_notes
from gpucluster.cli.figures import open_figure, validate_plot_path
from gpucluster.cli.memory import MemoryBudget, take_rows
from gpucluster.cli.options import Arguments
from gpucluster.cli.summary import (
    MAX_SHOWN_CLUSTERS,
    MAX_SHOWN_COLUMNS,
    Summary,
    describe_clusters,
    print_summary,
)
from gpucluster.cli.table_input import read_input


@dataclass
class RunResult:
    model: TableModel
    scaled: Matrix  # only the rows without missing values
    labels: np.ndarray  # of those rows
    quality: dict[str, float]
    selection: Selection | None = None
    notes: tuple[str, ...] = ()


def run_fit(args: Arguments, algorithm: str) -> None:
    if args.n_clusters is not None:
        args.reject_options("max_k", "without -k auto")
    else:
        args.reject_options("hierarchical min_cluster_size max_cluster_size", "with -k auto")
    if args.hierarchical:
        args.reject_options("min_cluster_size max_cluster_size", "with --hierarchical")
    else:
        args.reject_options("probes", "without --hierarchical")

    def fit_model(features: Features, budget: MemoryBudget) -> RunResult:
        kind = args.scale or ("standard" if features.is_table else "none")
        scaling = Scaling.fit(features.values, kind, features.column_names)
        scaled = _scale_features(features, scaling, budget)
        estimator, selection, notes = fitting.fit_estimator(scaled, args, algorithm, budget)
        labels = estimator.labels_
        if args.graph:
            quality = fitting.score_graph_partition(features.values, labels, args.device)
        else:
            quality = fitting.score_silhouette(scaled, labels, estimator, args.seed)
        if not isinstance(estimator, SpectralClustering):
            quality["inertia"] = estimator.inertia_
        # Reset the parameters that are specific to this run, before the model is saved.
        estimator.set_params(device="auto", memory_limit=None)
        if not args.hierarchical:
            estimator.set_params(verbose=0)
        model = TableModel(estimator, features.table_columns, scaling)
        return RunResult(model, scaled, labels, quality, selection, notes)

    _run_command(args, algorithm, fit_model)


def run_predict(args: Arguments, model: Any) -> None:
    if not isinstance(model, TableModel):
        names = getattr(model, "feature_names_in_", None)  # scikit-learn's optional attribute
        model = TableModel(model, None if names is None else list(names), Scaling("none"))
    estimator = model.estimator.set_params(device=args.device)
    if isinstance(estimator, SpectralEmbedding):
        raise ValueError(f"{args.model} holds a SpectralEmbedding, which has no clusters.")
    if isinstance(estimator, SpectralClustering):
        args.reject_options("distances", "for a spectral model, which stores no centers")

    def predict_labels(features: Features, budget: MemoryBudget) -> RunResult:
        n_rows, n_columns = features.values.shape
        if n_columns != estimator.n_features_in_:
            raise ValueError(
                f"{args.model} needs {estimator.n_features_in_} columns, but {args.file} has "
                f"{n_columns}. Select them with --columns or --exclude."
            )
        scaled = _scale_features(features, model.scaling, budget)
        if n_rows == 0:
            return RunResult(model, scaled, np.empty(0, np.int32), {})
        vars(estimator).pop("feature_names_in_", None)  # the reader has matched the names
        if isinstance(estimator, MiniBatchKMeans):  # which has no memory_limit parameter
            labels = kmeans_common.predict_labels(estimator, scaled, budget.remaining_limit)
        else:
            labels = estimator.set_params(memory_limit=budget.remaining_limit).predict(scaled)
        quality = fitting.score_silhouette(scaled, labels, estimator, seed=0)
        return RunResult(model, scaled, labels, quality)

    _run_command(args, "predict", predict_labels, model.columns)


def _scale_features(features: Features, scaling: Scaling, budget: MemoryBudget) -> Matrix:
    """Scale in place where the summary can still recover the unscaled cluster means."""
    values = features.values
    if scaling.kind == "none" or not isinstance(values, np.ndarray):
        return scaling.apply(values)
    if features.is_table and scaling.kind == "standard" and values.dtype == np.float64:
        return scaling.apply(values, values)
    dtype = np.result_type(values.dtype, np.float32)
    return scaling.apply(values, budget.allocator.allocate(values.shape, dtype))


def _run_command(
    args: Arguments,
    command: str,
    cluster_rows: Callable[[Features, MemoryBudget], RunResult],
    model_columns: list[str] | None = None,
) -> None:
    output = paths.resolve_output(args.output)
    output_paths = (output, args.save, args.plot)
    paths.validate_input_path(args.file)
    paths.validate_distinct_paths(output_paths, (args.file, args.model))
    if output:
        table_output.validate_output_format(output, args.graph)
    if args.graph:
        args.reject_options("distances", "for a graph")
    if output and output.suffix.lower() == ".npy":
        args.reject_options("distances", "for .npy output, which holds only the labels")
    if args.plot:
        validate_plot_path(args.plot)
    for path in filter(None, output_paths):
        validate_output_path(path)
    with record_warnings() as warnings:
        device = select_backend(args.device).backend.name
        timestamps = [args.start_time, time.perf_counter()]
        budget = MemoryBudget(args.memory_limit)
        data = read_input(args, budget.allocator, model_columns)
        if output or not args.json:
            table_output.validate_column_types(data.table, output)
        timestamps.append(time.perf_counter())
        result = cluster_rows(data.features, budget)
        summary, notes = _build_summary(args, command, device, data.features, result)
        notes = [*data.notes, *budget.notes, *result.notes, *notes]
        is_complete, distances = data.features.is_complete, None
        if args.distances:
            distances = np.zeros(len(is_complete))
            estimator = result.model.estimator
            distances[is_complete] = compute_center_distances(
                result.scaled, result.labels, estimator
            )
        timestamps.append(time.perf_counter())
        labels = np.full(len(is_complete), NO_LABEL, np.int32)
        labels[is_complete] = result.labels
        numeric_columns = data.features.table_columns or ()
        counted = CountingTable(data.table, set(numeric_columns), labels, summary["k"])
        labeled = LabeledTable(
            data.table if args.graph else counted,
            labels,
            numeric_columns,
            lambda _: None,
            distances,
        )
        with write_atomically(*output_paths) as (table_file, model_file, plot_file):
            if model_file:
                write_model(result.model, model_file)
            if plot_file:
                _plot_result(plot_file, args, result, budget, data.features.column_names)
            del result  # free the scaled rows before the table is read again
            if table_file:
                notes += _write_labels(labeled, table_file)
    pipe_error = None
    if output is None and args.json:
        if args.graph:
            summary["names"] = next(data.table.iter_batches())[0].to_pylist()
        summary["labels"] = np.ma.masked_equal(labels, NO_LABEL).tolist()
        if distances is not None:
            summary["distances"] = np.ma.masked_array(distances, ~is_complete).tolist()
    elif output is None:
        try:
            notes += _write_labels(labeled, None)
        except BrokenPipeError as error:  # as with `| head`: print the summary first
            pipe_error = error
    if not args.graph:
        counted.add_compositions(summary["clusters"], summary["overall"])
    timestamps.append(time.perf_counter())
    stages = zip(("start", "read", "cluster", "write"), np.diff(timestamps).tolist(), strict=True)
    summary["seconds"] = {"total": timestamps[-1] - args.start_time, **dict(stages)}
    summary["written"] = [str(path) for path in output_paths if path]
    print_summary(summary | {"notes": notes, "warnings": warnings}, args.json)
    if pipe_error:
        raise pipe_error


def _write_labels(labeled: LabeledTable, file: BinaryIO | None) -> list[str]:
    """Write the labeled table to `file`, or to standard output. Return notes for the summary."""
    show_bar = file is not None or not sys.stdout.isatty()
    with show_progress("Writing", len(labeled.labels), "rows", show_bar) as on_progress:
        labeled = replace(labeled, on_progress=on_progress)
        if file is not None:
            return table_output.write_file(labeled, file)
        with open_stdout() as stream:
            return table_output.write_stream(labeled, stream)


def _build_summary(
    args: Arguments, command: str, device: str, features: Features, result: RunResult
) -> tuple[Summary, list[str]]:
    """Return the summary, without its compositions, and notes on the clusters."""
    estimator, n_rows = result.model.estimator, len(features.is_complete)
    is_spectral = isinstance(estimator, SpectralClustering)
    k = int(estimator.n_clusters_ if is_spectral else estimator.n_clusters)
    summary: Summary = {"command": command, "input": str(args.file), "device": device}
    if args.graph:
        summary["nodes"] = n_rows
    else:
        summary |= {
            "rows": n_rows,
            "unlabelled": n_rows - len(result.labels),
            "missing": features.missing_counts,
            "columns": features.column_names,
            "left_out": features.skip_reasons,
            "scale": result.model.scaling.kind,
            "metric": estimator.metric,
        }
    summary |= {"k": k, "k_chosen": command != "predict" and args.n_clusters is None}
    notes = []
    if selection := result.selection:
        summary["silhouettes"] = dict(zip(selection.k_values, selection.scores, strict=True))
        notes += make_near_tie_notes(selection)
    elif is_spectral and summary["k_chosen"] and not args.graph:
        notes += make_eigengap_notes(estimator.eigenvalues_, k)
    summary["quality"] = result.quality
    if args.graph:
        return summary | {"clusters": describe_clusters(result.labels, k, None, None)}, notes
    is_fit, scaling = command != "predict", result.model.scaling
    explanation = Explanation(features, result.scaled, scaling, result.labels, k, is_fit)
    limits = (None, None) if args.json else (MAX_SHOWN_CLUSTERS, MAX_SHOWN_COLUMNS)
    summary |= explanation.describe(*limits)
    return summary, notes + (explanation.make_code_notes() if is_fit else [])


def _plot_result(
    file: BinaryIO, args: Arguments, result: RunResult, budget: MemoryBudget, names: list[str]
) -> None:
    """Plot the clusters, their profiles and, for -k auto, the curve from which k was selected."""
    from gpucluster import plot

    if not len(result.labels):
        raise ValueError(f"Every row of {args.file} has a missing value. Omit --plot.")
    estimator, is_auto_k = result.model.estimator, args.model is None and args.n_clusters is None
    rows = estimator.embedding_ if args.graph else result.scaled
    indices = budget.sample_to_fit(rows, CPU, PLOT_ROW_BYTES, args.seed)
    rows, labels = take_rows(rows, indices), result.labels[indices]
    centers = getattr(estimator, "cluster_centers_", None)
    if centers is not None and estimator.metric == "cosine":
        centers = "mean"  # Unit-norm centers would be far from their rows.
    if args.graph:
        names = [f"eigenvector {index}" for index in range(rows.shape[1])]
    elif result.model.columns is None:
        names = [f"column {name}" for name in names]
    is_scaled_axis = len(names) <= 2 and result.model.scaling.kind != "none"
    axis_names = [f"{name} (scaled)" for name in names] if is_scaled_axis else names
    with open_figure(file, 1 + (not args.graph) + is_auto_k) as axes:
        plot.clusters(rows, labels, centers, feature_names=axis_names, ax=axes[0])
        if not args.graph:
            plot.profiles(rows, labels, feature_names=names, ax=axes[1])
        if result.selection:
            plot.selection(result.selection, ax=axes[-1])
        elif is_auto_k:
            plot.spectrum(estimator, ax=axes[-1])
