"""Validation of input and output paths."""

import os
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path


def resolve_output(path: Path | None) -> Path | None:
    """Return None for standard output."""
    return None if str(path) in ("-", "/dev/stdout") else path


def validate_input_path(path: Path) -> None:
    if path.is_fifo() or str(path) in ("-", "/dev/stdin"):
        raise ValueError(f"{path} is a pipe, but the input is read twice. Save it to a file first.")
    if not path.is_dir():
        path.open("rb").close()


def validate_extension(path: Path, supported: Collection[str]) -> None:
    if path.suffix.lower() not in supported:
        raise ValueError(f"{path} has no supported extension. Use {', '.join(supported)}.")


def validate_distinct_paths(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise if an output is the same file as an input or as another output."""
    input_paths = {_get_file_id(path): path for path in inputs if path}
    output_ids = set()
    for path in filter(None, outputs):
        if source := input_paths.get(file_id := _get_file_id(path)):
            raise ValueError(f"{path} would overwrite the input {source}. Use another path.")
        for parent in Path(os.path.realpath(path)).parents:
            if source := input_paths.get(_get_file_id(parent)):
                raise ValueError(f"{path} is inside the input {source}. Use another directory.")
        if file_id in output_ids:
            raise ValueError(f"Two results would be written to {path}. Use a path for each.")
        output_ids.add(file_id)
    with suppress(OSError):
        status = os.fstat(sys.stdout.fileno())
        if source := input_paths.get((status.st_dev, status.st_ino)):
            raise ValueError(f"Standard output is the input {source}. Redirect it to another file.")


def _get_file_id(path: Path) -> tuple[int, int] | str:
    """Return a key that is equal for all names and links of one file."""
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino
