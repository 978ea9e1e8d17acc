"""Encoding of node names as indices, in order of first appearance."""

from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpucluster._backends.base import split_range
from gpucluster._backends.selection import CPU
from gpucluster._io.delimited_text.arrow_strings import match_regex

# Integer names skip hashing and index a direct-address table, up to this size per edge.
MAX_SLOTS_PER_EDGE = 4
# Shorter columns are processed in less time than a worker thread takes to wake.
MIN_PARALLEL_ROWS = 20_000
# 4, or 4.0 and 1e+05, as pandas and R write a column of IDs that they hold as floats.
INTEGER_PATTERN = r"^-?((0|[1-9]\d*)(\.0+|,00?)?|\d(\.\d+)?[eE]\+?\d\d?)$"
# Two spellings of an integer are one node only where most names are integers.
NAME_SAMPLE_SIZE, MIN_INTEGER_FRACTION = 1000, 0.8


def encode_nodes(endpoints: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """Return the node names and the 2 x n indices of the endpoints. No name may be empty."""
    n_edges, dictionary = len(endpoints[0]), None
    codes = [code for code in _map_columns(_try_parse_integers, endpoints) if code is not None]
    if len(codes) < 2 or any(code.max() > MAX_SLOTS_PER_EDGE * n_edges for code in codes):
        dictionary, codes = _dictionary_encode(endpoints)
    n_endpoints = 2 * n_edges
    dtype = np.int32 if n_endpoints < 2**31 else np.int64
    first_position = np.full(max(code.max() for code in codes) + 1, n_endpoints, dtype)
    for side, code in enumerate(codes):
        np.minimum.at(first_position, code, np.arange(side, n_endpoints, 2, dtype=dtype))
    used = np.flatnonzero(first_position < n_endpoints)
    used = used[first_position[used].argsort()]
    code_to_index = np.empty_like(first_position)
    code_to_index[used] = np.arange(len(used))
    names = pa.array(used).cast(pa.string()) if dictionary is None else dictionary.take(used)
    return names, np.stack([code_to_index.take(code) for code in codes])


def _try_parse_integers(names: pa.Array) -> np.ndarray | None:
    """Return None unless all names are unsigned integers with no leading zero: 007 is not 7."""
    if not names[0].as_py().isdecimal():  # early exit for most files with text names
        return None
    offsets = np.frombuffer(names.buffers()[1], np.int64, len(names) + 1, 8 * names.offset)
    first_bytes = np.frombuffer(names.buffers()[2], np.uint8).take(offsets[:-1])
    zeros = np.flatnonzero(first_bytes == ord("0"))
    is_signed = first_bytes.min() < ord("0")
    if is_signed or (offsets[zeros + 1] - offsets[zeros] > 1).any():
        return None
    try:
        return names.cast(pa.int64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _dictionary_encode(endpoints: list[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Return the distinct names in arbitrary order, and each column's indices into them.

    Two spellings of an integer are one name, and so are two encodings of the same visible text.
    """
    encoded = pa.chunked_array(_map_columns(pc.dictionary_encode, endpoints)).unify_dictionaries()
    names, codes = encoded.chunks[0].dictionary, [c.indices.to_numpy() for c in encoded.chunks]
    keys = respelled = _respell_integers(names)
    if not pc.all(pc.string_is_ascii(names)).as_py():
        keys = pc.replace_substring(pc.utf8_normalize(keys, "NFD"), "\u00a0", " ")
        keys = pc.replace_substring(keys, "\u200b", "")
    if keys is names or len((merged := keys.dictionary_encode()).dictionary) == len(names):
        return names, codes
    indices = merged.indices.to_numpy()
    return respelled.take(np.unique(indices, return_index=True)[1]), [indices[c] for c in codes]


def _respell_integers(names: pa.Array) -> pa.Array:
    """Rewrite 4.0 as 4 if most names are integers. Return `names` itself if none changes."""
    if match_regex(names[:NAME_SAMPLE_SIZE], INTEGER_PATTERN).mean() <= MIN_INTEGER_FRACTION:
        return names
    is_integer = match_regex(names, INTEGER_PATTERN)
    is_float = is_integer & match_regex(names, "[.,eE]")
    # Beside 1.001, the point in 1.000 may separate thousands.
    if not is_float.any() or match_regex(names.filter(~is_integer), r"^\d+\.\d{3}$").any():
        return names
    floats = pc.replace_substring(names.filter(is_float), ",", ".").to_pylist()
    values = [f"{Decimal(name).normalize():f}" for name in floats]
    return pc.replace_with_mask(names, is_float, pa.array(values, names.type))


def _map_columns[T](function: Callable[[pa.Array], T], columns: list[pa.Array]) -> list[T]:
    if len(columns[0]) < MIN_PARALLEL_ROWS:
        return [function(column) for column in columns]
    with CPU.activate():
        return CPU.map(lambda block: function(columns[block.start]), split_range(len(columns), 1))
