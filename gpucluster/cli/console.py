"""Binary standard output, escaping of terminal text, and progress bars."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

PROGRESS_DELAY_SECONDS = 0.3  # shorter operations show no bar


def discard_stdout() -> None:
    """Redirect standard output to the null device, so that the flush at exit cannot fail again."""
    with suppress(OSError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), sys.stdout.fileno())


@contextmanager
def open_stdout() -> Iterator[BinaryIO]:
    # Under PYTHONUNBUFFERED, sys.stdout.buffer is a raw file, which does not retry a short write.
    stream = io.BufferedWriter(sys.stdout.buffer)
    try:
        yield stream
        stream.flush()
        sys.stdout.buffer.flush()
    except OSError:
        discard_stdout()
        raise
    finally:
        stream.detach()


@contextmanager
def show_progress(
    title: str, total: int, unit: str, enabled: bool = True
) -> Iterator[Callable[[int], object]]:
    """Yield a function that advances a progress bar on a terminal. A `total` of 0 is unknown."""
    from tqdm import tqdm

    with tqdm(
        desc=title,
        total=total or None,
        unit=f" {unit}",
        unit_scale=unit == "rows",
        leave=False,
        delay=PROGRESS_DELAY_SECONDS,
        disable=not (enabled and sys.stderr.isatty()),
    ) as bar:
        yield bar.update
