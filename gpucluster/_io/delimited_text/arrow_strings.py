"""Operations on Arrow string arrays."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def to_mask(booleans: pa.Array) -> np.ndarray:
    return booleans.to_numpy(zero_copy_only=False)


def match_regex(strings: pa.Array, pattern: str) -> np.ndarray:
    return to_mask(pc.match_substring_regex(strings, pattern))


def is_empty(strings: pa.Array) -> np.ndarray:
    return pc.binary_length(strings).to_numpy() == 0


def get_data_buffer(strings: pa.Array) -> pa.Buffer:
    """Return a zero-copy view of the concatenated bytes of an array of type `pa.string()`."""
    _, offsets, data = strings.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[strings.offset, strings.offset + len(strings)]]
    return data[int(start) : int(end)]


def find_characters(strings: pa.Array, characters: str) -> str:
    """Return those of `characters` that occur in any string. This is far faster than a regex."""
    text = get_data_buffer(strings).to_pybytes().decode(errors="replace")
    return "".join(character for character in characters if character in text)
