"""`Arguments`, which gives each parameter's type and default, and their Typer declarations."""

import codecs
import re
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from typer import Argument, BadParameter, Option

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " "}
MIN_MEMORY_LIMIT = 10**6  # a smaller value probably lacks its unit


@dataclass(frozen=True)
class Arguments:
    """The parsed command line. An option that the command lacks has its default value."""

    file: Path = Path()
    model: Path | None = None
    images: list[Path] = field(default_factory=list)
    more_files: list[Path] | None = None
    k: str = "auto"
    max_k: int | None = None
    hierarchical: bool = False
    probes: int | None = None
    min_cluster_size: int | None = None
    max_cluster_size: int | None = None
    output: Path | None = None
    save: Path | None = None
    plot: Path | None = None
    json: bool = False
    distances: bool = False
    columns: list[str] | None = None
    exclude: list[str] | None = None
    scale: Literal["standard", "log", "none"] | None = None
    metric: Literal["euclidean", "cosine"] = "euclidean"
    method: Literal["spectral", "kmeans"] = "spectral"
    seed: int = 0
    device: str = "auto"
    memory_limit: int | None = None
    page: int | None = None
    features: Path | None = None
    mask: Path | None = None
    shared: bool = False
    graph: bool = False
    source: str | None = None
    target: str | None = None
    weight: str | None = None
    suspect_edges: Literal["error", "skip", "keep"] | None = None
    comments: str | None = None
    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quotes: bool | None = None
    missing: list[str] | None = None
    keep_rows: bool | None = None
    encoding: str = "utf-8"
    start_time: float = field(default_factory=time.perf_counter)

    @property
    def n_clusters(self) -> int | None:
        """The value of -k, or None for auto."""
        return None if self.k == "auto" else int(self.k)

    def reject_options(self, names: str, context: str) -> None:
        """Raise if any of the space-separated options is set, because it would be ignored."""
        for name in names.split():
            if getattr(self, name) != getattr(Arguments, name):
                raise ValueError(f"--{name.replace('_', '-')} has no meaning {context}. Omit it.")


def _validate_k(value: str) -> str:
    if value != "auto" and not (value.isdecimal() and int(value) > 0):
        raise BadParameter(f"{value!r} is neither a positive integer nor auto.")
    return value


def _validate_color_count(value: str) -> str:
    if not (value.isdecimal() and int(value) > 0):
        raise BadParameter(f"{value!r} is not a positive integer.")
    return value


def _parse_delimiter(value: str | None) -> str | None:
    value = value and DELIMITER_NAMES.get(value, value)
    if value is not None and (len(value) != 1 or not value.isascii() or value in '"\r\n'):
        raise BadParameter(f"{value!r} is not one ASCII character, tab or space.")
    return value


def _parse_encoding(value: str) -> str:
    try:
        "a".encode(value)
    except LookupError:
        raise BadParameter(f"{value!r} is unknown. Try utf-8, cp1252 or utf-16.") from None
    return codecs.lookup(value).name


def _parse_size(value: str) -> int:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(?:([kmgt])(i?))?b?", value.strip().lower())
    if match:
        number, prefix, binary = match.groups()
        size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    if not match or size < MIN_MEMORY_LIMIT:
        raise BadParameter(f"{value!r} is not a size of 1MB or more, such as 500MB or 2GB.")
    return size


PathOption = partial(Option, metavar="PATH", readable=False)
OutputOption = partial(PathOption, "-o", "--output")
FILE = Argument(metavar="FILE", help="CSV, TSV, Parquet, .npy, .npz or .mtx.")
MODEL = Argument(metavar="MODEL", help="A file that --save wrote.")
IMAGES = Argument(metavar="IMAGE...", help="PNG, JPEG, TIFF and others.")
MORE_FILES = Argument(metavar="[IMAGE...]", help="With a model of images, FILE is an image too.")
CLUSTERS = Option("-k", metavar="N|auto", callback=_validate_k, help="The number of clusters.")
REGIONS = Option(
    "-k",
    metavar="N|auto",
    callback=_validate_k,
    help="The number of regions, or of shared classes.",
)
COLORS = Option("-k", metavar="N", callback=_validate_color_count, help="The number of colors.")
SEED = Option(metavar="N", min=0, max=2**32 - 1, help="The random seed.")
DEVICE = Option(metavar="NAME", help="Where to compute: auto, cpu, cuda or cuda:N.")
REQUIRED = (FILE, MODEL, IMAGES, CLUSTERS, COLORS)

# Option groups, keyed by field of `Arguments`.
TABLE_OPTIONS = {
    "output": OutputOption(help="A .csv, .tsv, .parquet or .npy file. Default: standard output."),
    "columns": Option(metavar="A,B", help="Use only these columns (0-based for arrays)."),
    "exclude": Option(metavar="A,B", help="Ignore these columns."),
    "device": DEVICE,
    "memory_limit": Option(
        metavar="SIZE", parser=_parse_size, help="Such as 2GB. Default: 75% of free memory."
    ),
    "distances": Option("--distances", help="Add each row's distance to its cluster's center."),
    "plot": PathOption(help="Plot the clusters in a .png, .jpg, .svg or .pdf file."),
    "json": Option("--json", help="Print the summary as JSON; without -o, with the labels."),
}
FIT_OPTIONS = TABLE_OPTIONS | {
    "scale": Option(help="Default: standard, or none for arrays."),
    "metric": Option(help="The distance between rows."),
    "max_k": Option(
        metavar="N",
        min=2,
        help="The largest k that -k auto tries. Default: 15 for kmeans, 50 for spectral, "
        "and no bound for a network.",
    ),
    "seed": SEED,
    "save": PathOption(help="Save the model, for predict."),
}
KMEANS_OPTIONS = FIT_OPTIONS | {
    "hierarchical": Option("--hierarchical", help="Use a tree of centers: faster for a large -k."),
    "probes": Option(metavar="N", min=1, help="The parents that each row searches. Default: 4."),
    "min_cluster_size": Option(metavar="N", min=0, help="The minimum number of rows per cluster."),
    "max_cluster_size": Option(metavar="N", min=1, help="The maximum number of rows per cluster."),
}
SPECTRAL_OPTIONS = FIT_OPTIONS | {
    "graph": Option("--graph", help="FILE is an edge list or an adjacency matrix."),
    "source": Option(metavar="COLUMN", help="The column of source nodes: a name or an index."),
    "target": Option(metavar="COLUMN", help="The column of target nodes: a name or an index."),
    "weight": Option(metavar="COLUMN", help="The weight column: a name, an index or none."),
    "suspect_edges": Option(help="For lines that may not be edges, such as NA or a total."),
}
TEXT_OPTIONS = {
    "delimiter": Option(
        metavar="CHAR", callback=_parse_delimiter, help="One character, tab or space."
    ),
    "decimal": Option(help="The decimal mark."),
    "header": Option("--header/--no-header", help="Whether the first row is a header."),
    "skip_rows": Option(metavar="N", min=0, help="The number of lines above the table."),
    "comments": Option(metavar="CHARS", help="Comment characters. Default: #% for a graph."),
    "quotes": Option("--quotes/--no-quotes", help="Whether double quotes enclose cells."),
    "missing": Option(metavar="CELL", help="An additional missing value, such as -999."),
    "keep_rows": Option("--keep-rows", help="Cluster rows that look like totals or means."),
    "encoding": Option(metavar="NAME", callback=_parse_encoding, help="The text encoding."),
}
PAGE = Option(metavar="N", min=0, help="The 0-based page or frame of an image.")
IMAGE_OPTIONS = {
    "output": OutputOption(help="A .png, .tif or .npy file, or a directory."),
    "page": PAGE,
    "seed": SEED,
    "device": DEVICE,
    "json": Option("--json", help="Print a line of JSON for each image."),
}
IMAGE_INPUT_OPTIONS = {
    "features": PathOption(help="An .npz file with a feature grid for each image, by its stem."),
    "mask": PathOption(help="The pixels to use: an image or .npy file, or a directory of them."),
    "page": PAGE,
}
SEGMENT_OPTIONS = {
    **IMAGE_INPUT_OPTIONS,
    "shared": Option("--shared", help="Find -k classes that mean the same in every image."),
    "save": PathOption(help="Save the classes, for predict. Implies --shared."),
    "method": Option(help="Connected regions, or classes of similar pixels."),
    "plot": PathOption(help="Plot the result in a .png, .jpg, .svg or .pdf file, or a directory."),
    **IMAGE_OPTIONS,
}
