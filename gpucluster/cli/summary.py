"""A command's summary: one dictionary, printed as text or as JSON. Its keys are public."""

import json
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np

from gpucluster._backends.selection import CPU
from gpucluster._io.display_text import escape_control_characters, shorten_name
from gpucluster._io.errors import format_names
from gpucluster._io.features import Matrix
from gpucluster._metrics.profiles import compute_profiles, format_share
from gpucluster.cli.console import open_stdout
from gpucluster.cli.text_table import count_significant_digits, format_number, format_tables

type Summary = dict[str, Any]

# The text output fits on about one screen. The JSON output is complete.
MAX_SHOWN_COLUMNS, MAX_SHOWN_CLUSTERS, MAX_SHOWN_COMPOSITIONS, MAX_SHOWN_CATEGORIES = 24, 20, 6, 3
MAX_NAME_LENGTH, MAX_CATEGORY_LENGTH = 40, 24
MIN_SHOWN_SHARE = 0.05  # of a category other than the most frequent


def list_clusters(
    sizes: np.ndarray, means: np.ndarray | None, names: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Return the size, share and means of each cluster in `means`, or else all sizes and shares."""
    clusters: list[dict[str, Any]] = []
    total = max(int(sizes.sum()), 1)
    for index, size in enumerate(sizes[: None if means is None else len(means)].tolist()):
        clusters.append({"cluster": index, "size": size, "share": size / total})
        if means is not None:
            named_means = zip(names, means[index].tolist(), strict=True)
            clusters[-1]["means"] = dict(named_means) if size else {}
    return clusters


def describe_clusters(
    labels: np.ndarray, k: int, X: Matrix | None, names: list[str] | None
) -> list[Summary]:
    """Return each cluster's size and share and, given `X`, its column means."""
    k = max(k, int(labels.max(initial=-1)) + 1)
    if X is None:
        return list_clusters(np.bincount(labels, minlength=k), None)
    names = names or [str(index) for index in range(X.shape[1])]
    profiles = compute_profiles(CPU, X, labels, k)
    return list_clusters(profiles.sizes, profiles.means, names)


def print_summary(summary: Summary, as_json: bool) -> None:
    if as_json:
        with open_stdout() as stream:
            stream.write(json.dumps(summary).encode() + b"\n")
        return
    lines = [f"{label:<10}{text}" for label, text in _format_fields(summary) if text]
    lines += _format_cluster_tables(
        summary["clusters"][:MAX_SHOWN_CLUSTERS], summary.get("overall")
    )
    if (
        summary["k"] > MAX_SHOWN_CLUSTERS
        or len(summary.get("columns", ())) > MAX_SHOWN_COLUMNS
        or len(summary.get("overall", {}).get("composition", ())) > MAX_SHOWN_COMPOSITIONS
    ):
        lines.append("Further clusters or columns are not shown. --json prints them all.")
    messages = [f"{kind}: {text}" for kind in ("note", "warning") for text in summary[f"{kind}s"]]
    lines += ["", *messages] if messages else []
    print("\n".join(map(escape_control_characters, lines)), file=sys.stderr)


def _format_fields(summary: Summary) -> Iterator[tuple[str, str]]:
    sizes = (f"{summary[unit]:,} {unit}" for unit in ("rows", "nodes", "pixels") if unit in summary)
    yield "input", ", ".join([summary["input"], *sizes])
    yield "device", summary["device"]
    yield "columns", format_names(summary.get("columns", []))
    skipped = [f"{name} ({reason})" for name, reason in summary.get("left_out", {}).items()]
    yield "left out", format_names(skipped)
    if n_unlabeled := summary.get("unlabelled"):
        counts = format_names([f"{name}: {n:,}" for name, n in summary.get("missing", {}).items()])
        cause = "masked pixel(s)" if "pixels" in summary else "row(s) with a missing value"
        yield "no label", f"{n_unlabeled:,} {cause}" + (f" ({counts})" if counts else "")
    yield "scaling", summary.get("scale", "")
    yield "clusters", f"{summary['k']}" + (" (chosen)" if summary["k_chosen"] else "")
    scores = summary["quality"].items()
    yield "quality", ", ".join(f"{key.replace('_', ' ')} {format_number(x)}" for key, x in scores)
    stages = [f"{key} {x:.2f}" for key, x in summary["seconds"].items() if key != "total"]
    yield "time", f"{summary['seconds']['total']:.2f} s ({', '.join(stages)})"
    yield "wrote", ", ".join(summary["written"])


def _format_cluster_tables(clusters: list[Summary], overall: Summary | None) -> Iterator[str]:
    """Yield the tables of sizes and means, of distinguishing columns, and of compositions."""
    if not clusters:
        return
    rows = clusters
    if overall:
        rows = [*clusters, {"cluster": "all", "share": min(overall["size"], 1), **overall}]
    labels = ["cluster", *(str(row["cluster"]) for row in rows)]
    columns = [
        ["size", *(f"{row['size']:,}" for row in rows)],
        ["share", *(format_share(row["share"]) for row in rows)],
    ]
    for name in next((row["means"] for row in rows if row.get("means")), []):
        digit_count = count_significant_digits([row["means"][name] for row in rows if row["size"]])
        cells = [format_number(r["means"][name], digit_count) if r["size"] else "" for r in rows]
        columns.append([shorten_name(name, MAX_NAME_LENGTH), *cells])
    yield from format_tables(labels, columns, "right")
    if any(cluster.get("distinguishing") for cluster in clusters):
        title = "differs most in (standard deviations from the overall mean)"
        cells = [title, *map(_format_distinguishing, clusters)]
        yield from format_tables(labels[: len(cells)], [cells], "left")
    columns = [
        [shorten_name(name, MAX_NAME_LENGTH), *(_format_composition(row, name) for row in rows)]
        for name in list((overall or {}).get("composition", ()))[:MAX_SHOWN_COMPOSITIONS]
    ]
    yield from format_tables(labels, columns, "left")


def _format_distinguishing(cluster: Summary) -> str:
    scores = cluster["distinguishing"].items()
    if cluster["size"] and not scores:
        return "(near the overall mean in every column)"
    return ", ".join(f"{shorten_name(name, MAX_NAME_LENGTH)} {x:+.1f}" for name, x in scores)


def _format_composition(row: Summary, column_name: str) -> str:
    parts: list[str] = []
    for value, count in islice(row["composition"][column_name].items(), MAX_SHOWN_CATEGORIES):
        if not parts or count >= MIN_SHOWN_SHARE * row["size"]:
            name = shorten_name(value, MAX_CATEGORY_LENGTH) or "(empty)"
            parts.append(f"{name} {format_share(count / row['size'])}")
    return ", ".join(parts)
