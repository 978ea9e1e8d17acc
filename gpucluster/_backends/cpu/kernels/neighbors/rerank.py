"""Exact reranking of each query's list of candidates."""

import numpy as np

from gpucluster._backends.base import Array, split_range
from gpucluster._backends.cpu.kernels.dense.distances import compute_distance
from gpucluster._backends.cpu.kernels.neighbors.top_k import insert_neighbor
from gpucluster._backends.cpu.kernels.runtime import jit
from gpucluster._backends.cpu.kernels.runtime.arrays import view_input
from gpucluster._backends.points import Points
from gpucluster._backends.primitives.neighbors import Neighbors, allocate_neighbors

# The queries of a block stay in the L2 cache. Its pairs are sorted by candidate, so that a row that
# several of them share is read from memory once.
BLOCK_BYTES = 2**19


@jit.kernel
def _rerank_pairs(
    queries: Array, query_indices: Array, rows: Array, pairs: Array, neighbors: Neighbors
) -> None:
    """A pair has a row in its high 32 bits, and an index into `query_indices` in the low ones."""
    for pair in pairs:
        row, item = pair >> 32, pair & 0xFFFFFFFF
        distance = compute_distance(queries, query_indices[item], rows, row)
        insert_neighbor(neighbors, item, distance, row)


def rerank_candidates(
    queries: Points, query_indices: Array, rows: Points, candidates: Array, k: int
) -> Neighbors:
    neighbors = allocate_neighbors(rows.backend, len(candidates), k)
    inputs = view_input(queries.values), view_input(query_indices), view_input(rows.values)

    def rerank_block(block: slice) -> None:
        items = np.arange(block.start, block.stop)[:, None]
        pairs = np.sort(candidates[block].astype(np.int64) << 32 | items, axis=None)
        _rerank_pairs(*inputs, pairs, neighbors)

    block_size = BLOCK_BYTES // queries.values[0].nbytes
    rows.backend.map(rerank_block, split_range(len(candidates), block_size))
    return neighbors
