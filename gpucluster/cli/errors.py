"""Conversion of exceptions and warnings into short messages and exit statuses."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperGroup

from gpucluster._io.display_text import escape_control_characters
from gpucluster.cli.console import discard_stdout
from gpucluster.cli.signals import exit_on_termination_signal

EXIT_FAILURE, EXIT_USAGE = 1, 2
EXIT_SIGINT, EXIT_SIGPIPE = 130, 141  # as a shell reports these signals
TRACEBACK_VARIABLE = "GPUCLUSTER_TRACEBACK"
EXPECTED_ERRORS = (ValueError, RuntimeError, MemoryError, ImportError, OSError)

# Library messages name Python parameters. These substitutions name the options instead.
PARAMETER_TO_OPTION = {
    r"\bheader=True": "--header",
    r"\bheader=False": "--no-header",
    r"\bweight=None": "--weight none",
    r"\bquotes=True": "--quotes",
    r"\bquotes=False": "--no-quotes",
    r"\bskip_rows=": "--skip-rows ",
    r'\bsuspect_edges="(\w+)"': r"--suspect-edges \1",
    r"\b(source|target)=(?=['\d])": r"--\1 ",
    r"\b(weight|delimiter|decimal|comments|encoding|metric|device|page)=(?=['\"\d])": r"--\1 ",
    r"\bn_(?:clusters|segments|classes|colors)(?:=|\b ?)": "-k ",
    r"\bmax\(k_values\)=?": "--max-k ",
    r"\b(min|max)_cluster_size(?:=|\b ?)": r"--\1-cluster-size ",
    r"\bmemory_limit\b": "--memory-limit",
    r"\bmax_clusters=": "--max-k ",
    r"\b(k_values|max_clusters)\b": "--max-k",
    r"as with sklearn\.preprocessing\.StandardScaler": "with --scale standard",
    r'Use scaling "none"': "Use --scale none",
    r"^X(?=[ '])": "The data",
}


def translate_parameters(message: str) -> str:
    for pattern, option in PARAMETER_TO_OPTION.items():
        message = re.sub(pattern, option, message)
    return message


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the distinct warning messages."""
    messages: list[str] = []

    def record_warning(message: Warning | str, *_: Any) -> None:
        if (text := translate_parameters(str(message))) not in messages:
            messages.append(text)

    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = record_warning  # type: ignore[assignment]
        yield messages


def print_error(error: Exception, path: Path | None = None) -> None:
    """Print at most two lines, prefixed with `path` unless the message contains it."""
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    elif isinstance(error, MemoryError):
        message = f"Out of memory. {error}"
    elif isinstance(error, EXPECTED_ERRORS):
        message = translate_parameters(str(error))
    else:
        message = f"unexpected {error!r}\nSet {TRACEBACK_VARIABLE}=1 and report the traceback."
    if path is not None and str(path) not in message:
        message = f"{path}: {message}"
    lines = map(escape_control_characters, message.splitlines()[:2])
    print("error:", "\n".join(lines), file=sys.stderr)


@contextmanager
def _report_errors() -> Iterator[None]:
    try:
        yield
    except typer.Exit:
        raise
    except KeyboardInterrupt:
        print("error: interrupted.", file=sys.stderr)
        raise typer.Exit(EXIT_SIGINT) from None
    except BrokenPipeError:
        discard_stdout()
        raise typer.Exit(EXIT_SIGPIPE) from None
    except Exception as error:
        if hasattr(error, "format_message"):  # ClickException, whose module depends on the version
            print(f"error: {error.format_message()} See --help.", file=sys.stderr)
            raise typer.Exit(EXIT_USAGE) from None
        if os.environ.get(TRACEBACK_VARIABLE):
            raise
        print_error(error)
        raise typer.Exit(EXIT_FAILURE) from None


class ErrorReportingGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args:  # Click prints the help
            return super().parse_args(ctx, args)
        with _report_errors():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _report_errors(), exit_on_termination_signal():
            return super().invoke(ctx)
