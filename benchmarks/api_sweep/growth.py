"""Each call's time and memory at ten times the size, compared with its expected complexity.

The size is the row count in one suite, and each other axis in turn in a second.
"""

import ctypes
import gc
import math
import re
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from benchmarks.api_sweep.calls import EXPECTED_GROWTH
from benchmarks.api_sweep.cases import SIZES, Case
from benchmarks.api_sweep.registry import CALLS, measure_calls
from benchmarks.processes import read_memory_counter
from benchmarks.table import Table, format_seconds

BASE = SIZES["large"]._replace(
    rows=60_000, graph_rows=10_000, scored_rows=2000, kernel_rows=500, edges=500_000
)
AXIS_BASE = BASE._replace(rows=20_000, graph_rows=4000, photo_side=192, channels=5)
# The calls whose cost depends on each field of `Size`. The expected growth is linear.
AXIS_CALLS = {
    "clusters": r"(MiniBatch)?KMeans\.|k_means|fit_kmeans_batch|SpectralClustering|silhouette",
    "features": r"(?!.*sparse)(\w*KMeans\.|k_means|fit_kmeans|Spectral|silhouette|select_k)",
    "sparse_columns": r".*sparse",
    "channels": r"image\.(segment|superpixels)|ImageSegmenter",
}
# The smaller input fits in the processor's caches, and timings vary.
GROWTH_TOLERANCE = 1.5
# Smaller differences are within the allocator's noise.
MIN_BYTES = 2e6
# A call is repeated until it reaches either limit.
MIN_SECONDS, MAX_RUNS = 0.6, 5


def _reset_peak():
    """Release freed memory, so that its reuse is counted, and reset Linux's high-water mark."""
    gc.collect()
    pa.default_memory_pool().release_unused()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")


def _measure_cost(call, run):
    """Return the best time, and the peak of added resident memory, or a process's whole peak."""
    _reset_peak()
    before, times = read_memory_counter("VmRSS"), []
    while sum(times) < MIN_SECONDS and len(times) < MAX_RUNS:
        start = time.perf_counter()
        result = run()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            peak = result if call.is_process else read_memory_counter("VmHWM") - before
        del result
    return min(times), peak


def _measure_costs(cases, call):
    runs = [next(call.prepare(case)) for case in cases]
    runs[0]()  # compiles
    costs = [_measure_cost(call, run) for run in runs]
    if _find_excess_growth(call, costs):  # The larger input may have compiled other kernels.
        costs[1] = tuple(map(min, costs[1], _measure_cost(call, runs[1])))
    return costs


def _compute_ratios(costs):
    (time_before, peak_before), (time_after, peak_after) = costs
    return {
        "time": time_after / time_before,
        "memory": max(peak_after, MIN_BYTES) / max(peak_before, MIN_BYTES),
    }


def _find_excess_growth(call, costs):
    ratios = _compute_ratios(costs)
    return [
        key
        for key in ratios
        if ratios[key] > GROWTH_TOLERANCE * EXPECTED_GROWTH[getattr(call, key)]
    ]


def _compare_sizes(source, device, title, sizes, calls, column=""):
    if math.isnan(read_memory_counter("VmRSS")):
        source.skipped.add("growth: needs Linux")
        return
    table = Table(f"Ten times the {title}, in float32")
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        cases = [
            Case(size, "float32", device, Path(directory))
            for size, directory in zip(sizes, (first, second), strict=True)
        ]
        if (row_count := sizes[0].rows) < sizes[1].rows:
            # Both sizes use the same clusters, so that their overlap is equal.
            cases[0].X, cases[0].truth = cases[1].X[:row_count], cases[1].truth[:row_count]
        for call, costs in measure_calls(source, partial(_measure_costs, cases), calls, column):
            (times, peaks), ratios = zip(*costs, strict=True), _compute_ratios(costs)
            cells = {
                "time": " to ".join(map(format_seconds, times)),
                "time growth (expected)": f"{ratios['time']:.1f}x ({call.time})",
                "memory": " to ".join(f"{peak / 1e6:.0f}" for peak in peaks) + " MB",
                "memory growth (expected)": f"{ratios['memory']:.1f}x ({call.memory})",
                "above expected": " and ".join(_find_excess_growth(call, costs)),
            }
            table.add_row({"call": call.name, **cells})


def benchmark_api_growth(source, device):
    _compare_sizes(source, device, "size", (BASE, BASE.scale_tenfold()), CALLS)


def benchmark_axis_growth(source, device):
    for axis, pattern in AXIS_CALLS.items():
        sizes = AXIS_BASE, AXIS_BASE._replace(**{axis: 10 * getattr(AXIS_BASE, axis)})
        calls = [c._replace(time="n", memory="n") for c in CALLS if re.match(pattern, c.name)]
        _compare_sizes(source, device, axis.replace("_", " "), sizes, calls, axis)
