"""Count the launches and host synchronizations of default calls, on the fake CuPy.

`launches` counts raw kernels, array operations and copies. An array operation counts once, even if
CuPy implements it with several kernels. What eigsh itself does is reported under `eigsh` and is not
in the totals; the operator that it applies is gpucluster's, and is included.

`product_fraction` is the fraction of the rows x centers products that 25 Lloyd iterations and the
final assignment compute, with the padding of tiles and the second pass over near ties.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import gpucluster
import gpucluster.image
from benchmarks.datasets import DataSource, load_patches, make_mixture
from benchmarks.product_fraction import measure_product_fraction
from tests.support.devices import enter_device
from tests.support.emulator.build import get_cache_directory

PACKAGE_DIRECTORY = f"{Path(gpucluster.__file__).parent}/"
# These modules only forward a call, so their operations are attributed to their callers.
FORWARDING_MODULES = ("_backends/base.py", "_backends/cuda/backend.py", "_backends/cuda/launch.py")
PHOTO = "bsds500/101085.jpg"


@dataclass
class Counts:
    launches: int = 0
    synchronizations: int = 0
    operations: Counter = field(default_factory=Counter)

    def add_operation(self, operation, launch_count, synchronization_count):
        self.launches += launch_count
        self.synchronizations += synchronization_count
        self.operations[operation] += launch_count

    def to_dict(self):
        return {"launches": self.launches, "synchronizations": self.synchronizations}


@dataclass
class Profile:
    total: Counts = field(default_factory=Counts)
    eigsh: Counts = field(default_factory=Counts)
    by_function: dict = field(default_factory=lambda: defaultdict(Counts))

    def record_operation(self, operation, *counts):
        if operation == "eigsh":
            self.eigsh.add_operation(operation, *counts)
        elif any(counts):
            self.total.add_operation(operation, *counts)
            self.by_function[find_calling_function()].add_operation(operation, *counts)

    def to_dict(self):
        return self.total.to_dict() | {"eigsh": self.eigsh.to_dict()}


def find_calling_function():
    frame = sys._getframe()
    while frame := frame.f_back:
        path = frame.f_code.co_filename
        if path.startswith(PACKAGE_DIRECTORY) and not path.endswith(FORWARDING_MODULES):
            return f"{path.removeprefix(PACKAGE_DIRECTORY)}:{frame.f_code.co_qualname}"
    return "(other)"


@contextmanager
def profile_operations(fake_gpu):
    """Yield a `Profile` of what runs on `fake_gpu` inside the block."""
    profile = Profile()
    fake_gpu.observer = profile.record_operation
    try:
        yield profile
    finally:
        fake_gpu.observer = None


def prepare_kmeans(source):
    rows = make_mixture(100_000, 32, 20)
    return lambda: gpucluster.KMeans(20, random_state=0).fit(rows)


def prepare_spectral(source):
    rows, _ = source.load_labeled("pendigits")
    return lambda: gpucluster.SpectralClustering(10, random_state=0).fit(rows)


def prepare_segment(source):
    photo = gpucluster.image.read(source.get_path(PHOTO))
    return lambda: gpucluster.image.segment(photo)


def prepare_feature_segment(source):
    photo = gpucluster.image.read(source.get_path(PHOTO))
    grid = np.load(source.get_path("features/bsds500.npz"))[Path(PHOTO).stem]
    return lambda: gpucluster.image.segment(photo, features=grid)


CASES = {
    "kmeans": prepare_kmeans,
    "spectral": prepare_spectral,
    "segment": prepare_segment,
    "segment with features": prepare_feature_segment,
}
LLOYD_CASES = {
    "lloyd": lambda source: (source.load_labeled("mnist")[0], 256),
    "patches": lambda source: (load_patches(source), 1024),
}


@contextmanager
def enter_fake_gpu(use_cache):
    with enter_device("fake-kernels") as device:
        if use_cache:
            device.counters.launch_cache_directory = get_cache_directory()
        yield device.counters


def print_profile(name, profile, by_function, file):
    total, eigsh = profile.total, profile.eigsh
    print(
        f"{name}: {total.launches:,} launches, {total.synchronizations:,} synchronizations; "
        f"eigsh adds {eigsh.launches:,} and {eigsh.synchronizations:,}",
        file=file,
        flush=True,
    )
    if not by_function:
        return
    for function, counts in sorted(profile.by_function.items(), key=lambda item: -item[1].launches):
        frequent = ", ".join(f"{key} {count}" for key, count in counts.operations.most_common(3))
        print(
            f"{counts.launches:7}{counts.synchronizations:5}  {function}  ({frequent})", file=file
        )


def parse_options(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks gpu-counts", description=__doc__)
    add = parser.add_argument
    add("--data", type=Path, help=f"a directory with mnist.npz, pendigits.npz and {PHOTO}")
    add("--only", default="", help="run only the cases whose name contains this")
    add("--json", action="store_true", help="print one JSON object, and the text on stderr")
    add("--by-function", action="store_true", help="also print the counts by calling function")
    add("--no-cache", action="store_true", help="emulate launches even if their result is cached")
    options = parser.parse_args(arguments)
    if not any(options.only.lower() in name for name in CASES | LLOYD_CASES):
        parser.error(f"--only={options.only} matches none of {', '.join(CASES | LLOYD_CASES)}")
    return options


def main(arguments):
    options = parse_options(arguments)
    source, results = DataSource(options.data, options.only), {}
    for name, call in source.load_cases(CASES):
        with enter_fake_gpu(not options.no_cache) as gpu, profile_operations(gpu) as profile:
            call()
        results[name] = profile.to_dict()
        print_profile(name, profile, options.by_function, sys.stderr if options.json else None)
    for name, (rows, k) in source.load_cases(LLOYD_CASES):
        with enter_fake_gpu(not options.no_cache):
            results[name] = {"product_fraction": measure_product_fraction(rows, k)}
        print(f"{name}: {results[name]}", file=sys.stderr if options.json else None, flush=True)
    if options.json:
        print(json.dumps(results, indent=2))
    if source.skipped:
        print("Skipped:", *sorted(source.skipped), sep="\n- ", file=sys.stderr)
