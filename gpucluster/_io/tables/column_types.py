"""Rules that tell a table's features from its other columns, by type, name and values."""

import re

import numpy as np
import pyarrow as pa

from gpucluster._io.allocator import split_row_tiles

ROW_ID_REASON = "numbers the rows"
MIN_ROW_ID_COUNT = 3  # two values may be consecutive by chance
ID_NAME = re.compile(r"(?i:.*id|(.*[\W_])?(idx|index|key|n[or]\.?)|id[\W_].*|row|#|unnamed: \d+)")
# Measurements whose names match `ID_NAME`. A camel-case suffix, as in grID, denotes a key.
ID_LOOKALIKE = re.compile(
    r"(?!.*[a-z]I[Dd]$)(?i:(.*[\W_])?([a-z]*(paid|acid|lipid|centroid|steroid|thyroid|[eo]noid)"
    r"|aid|android|bid|covid|fluid|grid|humid|hybrid|(in)?valid|liquid|medicaid|mid|opioid|rapid"
    r"|solid|(price|cost|market|stock|heat|uv|mass|quality|risk|crime|health)[\W_]index"
    r"|(votes?|count|num)[\W_]no))"
)
N_MUSICAL_KEYS = 12
# A key may repeat where an export has duplicate rows, and float64 merges the keys above 2**53.
MIN_DISTINCT_KEY_FRACTION, MAX_EXACT_INTEGER = 0.9, 2**53
# The names that pandas and readr give an unnamed index. Its values may repeat after a concat.
INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|\.\.\.1")
# A word of the name, unless it follows a preposition, as in sales_to_date or DaysSinceDate.
DATE_NAME = re.compile(
    r"(?!.+ (to|since|until|by|at|on|per|before|after) )(.* )?(date|datetime|timestamp|datum|fecha)"
    r"( .*)?|(.* )?(created|updated) at"
)
# A spreadsheet's serial number for 1927. Unix times and YYYYMMDD are larger, and years smaller.
MIN_DATE_NUMBER = 10_000
# The labels of an earlier run are not a feature.
LABEL_COLUMN = "cluster"
LABEL_NAME = re.compile(rf"{LABEL_COLUMN}(_\d+)?(_distance)?")


def get_value_type(dtype: pa.DataType) -> pa.DataType:
    return dtype.value_type if pa.types.is_dictionary(dtype) else dtype


def is_numeric_type(dtype: pa.DataType) -> bool:
    return pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)


def is_string_type(dtype: pa.DataType) -> bool:
    return pa.types.is_string(dtype) or dtype in (pa.large_string(), pa.string_view())


def is_vector_type(dtype: pa.DataType) -> bool:
    is_list = isinstance(dtype, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return is_list and is_numeric_type(dtype.value_type)


def get_extension_name(field: pa.Field) -> str | None:
    """Return the name of a non-string Arrow extension type, such as pandas.period, or None."""
    if isinstance(field.type, pa.BaseExtensionType):
        return None if is_string_type(field.type.storage_type) else field.type.extension_name
    name = (field.metadata or {}).get(b"ARROW:extension:name")  # an unregistered extension type
    return name.decode() if name and not is_string_type(field.type) else None


def is_key_name(name: str, n_rows: int) -> bool:
    if name.lower() == "key":  # in a short table, musical keys may be distinct by chance
        return MIN_DISTINCT_KEY_FRACTION * n_rows >= N_MUSICAL_KEYS
    return bool(ID_NAME.fullmatch(name)) and not ID_LOOKALIKE.fullmatch(name)


def is_row_id(values: np.ndarray, may_be_key: bool) -> bool:
    """Match consecutive integers or, if `may_be_key`, mostly distinct ones."""
    values = values[~np.isnan(values)]
    # Tiles bound the temporaries. They overlap by one value, so that no difference is missed.
    tiles = [values[tile.start : tile.stop + 1] for tile in split_row_tiles(len(values))]
    if len(values) < MIN_ROW_ID_COUNT or any((tile != np.rint(tile)).any() for tile in tiles):
        return False
    if not may_be_key:
        return all((np.diff(tile) == 1).all() for tile in tiles)
    values.sort()  # in place: the tiles are views
    n_distinct = 1 + sum(np.count_nonzero(np.diff(tile)) for tile in tiles)
    is_inexact = bool(values[-1] > MAX_EXACT_INTEGER)
    return is_inexact or bool(n_distinct > MIN_DISTINCT_KEY_FRACTION * len(values))


def is_date_number(name: str, values: np.ndarray) -> bool:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    return bool(DATE_NAME.fullmatch(words) and np.fmin.reduce(values) >= MIN_DATE_NUMBER)
