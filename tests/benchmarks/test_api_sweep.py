"""The API sweep has a call for every public function, method and command."""

import inspect
import re

import gpucluster
from benchmarks.api_sweep.registry import CALLS
from gpucluster.cli import app

COMMANDS_WITHOUT_INPUT = ("demo", "info")


def iter_public_names(module):
    """Yield each function and each of our own methods, as "prefix.name" or as "name" alone."""
    prefix = module.__name__.rpartition(".")[2]
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from iter_public_names(value)
        elif not inspect.isclass(value):
            yield name if prefix in ("gpucluster", "metrics") else f"{prefix}.{name}"
        else:
            for method_name, method in inspect.getmembers(value, inspect.isroutine):
                if method_name[0] != "_" and "gpucluster" in getattr(method, "__module__", ""):
                    yield f"{name}.{method_name}"


def test_every_public_call_is_in_the_sweep():
    commands = [c.name for c in app.registered_commands if c.name not in COMMANDS_WITHOUT_INPUT]
    expected = {*iter_public_names(gpucluster), *(f"command {name}" for name in commands)}
    assert {"KMeans.fit", "plot.profiles", "modularity", "command predict"} <= expected
    # A call is named "subject, variant (baseline: ...)".
    subjects = (re.split(r",| \(", call.name)[0] for call in CALLS)
    assert expected - {name for subject in subjects for name in subject.split(" and ")} == set()


def test_call_names_are_unique():
    assert len({call.name for call in CALLS}) == len(CALLS)
