"""Memory estimates from shapes, and the validation of sizes against available memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from gpucluster._backends.base import Backend
from gpucluster._backends.selection import CPU
from gpucluster._memory.input_source import ArrayLayout

# Rows and columns have int32 indices, and the largest value is a sentinel.
MAX_ROWS = 2**31 - 2
# A dense affinity and its transpose together have fewer than 2**31 entries.
MAX_DENSE_ROWS = 2**15 - 1

# Lower bounds for validation, so that no input that could fit is rejected.
SPARSE_ROW_BYTES = 8  # an indptr entry and a label
SPARSE_COLUMN_BYTES = 24  # two extrema and an origin
CENTER_VALUE_BYTES = 32  # float64 before and after an iteration, and a two-limb sum
EIGENVECTOR_VALUE_BYTES = 32  # a float64 entry, its product, its residual and its update
PIXEL_BYTES = 8  # a label and one temporary
NODE_NAME_BYTES = 64  # a short Python string and its list slot

# Typical costs for planning, per row unless stated.
TEMPORARY_ROW_BYTES = 64
LABEL_BYTES = 4
MIN_CACHE_ROW_BYTES = 8  # a chunk's minimal distance bounds
WEIGHT_ROW_BYTES = 24
BOUND_ROW_BYTES = 68  # Yinyang bounds
CACHED_CENTER_VALUE_BYTES = 24  # per center value, in each chunk that caches an assigner
NEIGHBOR_BYTES = 64  # per neighbor, which may add an edge in both directions
DENSE_ENTRY_BYTES = 56  # per entry of a dense affinity, with its sparse copies and its Laplacian
SOLVER_VECTOR_BYTES = 80  # per eigenvector
QUERY_NEIGHBOR_BYTES = 32  # per neighbor of an out-of-sample query
PROBE_ROW_BYTES = 64  # the nearest parents in a tree search, and their distances
BATCH_ROW_BYTES = 256  # in a batch of groups: bounds, and the seeding's probabilities
CANDIDATE_K_BYTES = 8  # per candidate of select_k: a label and its working copy
SIZE_LIMIT_ROW_BYTES = 200  # a few arcs, each with a cost, a sort key and a heap entry
PLOT_ROW_BYTES = 64  # coordinates, a random key, a color code and an argsort
# Copies of a row: in a graph fit, and in a streamed chunk.
GRAPH_ROW_COPIES, STREAMED_ROW_COPIES = 3, 3


@dataclass(frozen=True)
class GraphSize:
    """The parameters that determine the memory of a spectral fit."""

    n_neighbors: int
    n_vectors: int

    def estimate_node_bytes(self, row_bytes: int) -> int:
        graph_bytes = NEIGHBOR_BYTES * self.n_neighbors + SOLVER_VECTOR_BYTES * self.n_vectors
        return graph_bytes + GRAPH_ROW_COPIES * row_bytes


def estimate_in_memory_row_bytes(layout: ArrayLayout) -> int:
    """Count a copy of the row if one is needed, as much again for bounds, and temporaries."""
    return (1 if layout.is_zero_copy else 2) * layout.row_bytes + TEMPORARY_ROW_BYTES


def estimate_streamed_row_bytes(layout: ArrayLayout) -> int:
    """Count two buffers and the reader's copy if they are needed, and temporaries."""
    copy_count = 0 if layout.is_zero_copy else STREAMED_ROW_COPIES
    return copy_count * layout.row_bytes + TEMPORARY_ROW_BYTES


def validate_input_size(X: Any, name: str) -> None:
    shape: Any = getattr(X, "shape", ())
    if len(shape) != 2:
        return
    for size, axis_name in zip(shape, ("rows", "columns"), strict=True):
        if isinstance(size, int) and size > MAX_ROWS:
            raise ValueError(f"{name} has more than {MAX_ROWS:,} {axis_name}. Use a subset.")
    if scipy.sparse.issparse(X):
        CPU.require_memory(
            SPARSE_ROW_BYTES * shape[0] + SPARSE_COLUMN_BYTES * shape[1],
            f"{name}, with {shape[0]:,} rows and {shape[1]:,} columns,",
            "Drop the empty ones.",
        )


def validate_center_memory(backend: Backend, n_clusters: int, n_features: int) -> None:
    backend.require_memory(
        CENTER_VALUE_BYTES * int(n_clusters) * n_features,
        f"{n_clusters:,} dense centers of {n_features:,} features",
        "Lower n_clusters, or use fewer features.",
    )


def validate_eigenvector_memory(backend: Backend, n_vectors: int, n_nodes: int) -> None:
    backend.require_memory(
        EIGENVECTOR_VALUE_BYTES * int(n_vectors) * n_nodes,
        f"{n_vectors:,} eigenvectors of {n_nodes:,} rows",
        "Lower n_clusters or n_components, or use fewer rows.",
    )


def validate_output_memory(X: Any, width: int | None) -> None:
    """Validate the host memory for one label per row or, given `width`, that many floats."""
    shape: Any = getattr(X, "shape", ())
    if len(shape) == 2 and isinstance(shape[0], int):
        itemsize = 8 if width and getattr(X, "dtype", None) == np.float64 else 4
        CPU.require_memory(
            itemsize * shape[0] * (width or 1),
            f"A result of {shape[0]:,} x {width:,} values" if width else f"{shape[0]:,} labels",
            "Pass fewer rows at a time, or a Dask array, whose results are lazy.",
        )


def validate_image_size(backend: Backend, height: int, width: int) -> None:
    hint = "Crop it or scale it down."
    if height * width > MAX_ROWS:
        raise ValueError(f"image has more than {MAX_ROWS:,} pixels. {hint}")
    description = f"An image of {width:,} x {height:,} pixels"
    backend.require_memory(PIXEL_BYTES * height * width, description, hint)
