"""The steps, in order, with their commands and timeouts."""

import os
import shutil
import sys
import sysconfig
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from benchmarks.gpu_check import targets
from benchmarks.gpu_check.runner import Step

# The timeouts of gpucluster's steps sum to less, so a hang only affects the baselines, run last.
TOTAL_SECONDS = 1190
PYTEST = [sys.executable, "-m", "pytest", "-vv", "--tb=short", "-p", "no:cacheprovider"]
# Each worker holds a CUDA context, and they share one GPU.
MAX_WORKERS = 8
PRIMITIVES = "tests/backends/primitives"
# Small cases that launch every kernel, by test file. A test is selected if its name contains all
# the words of an entry. The `on_all_kernels` tests also run on gpu-filter and gpu-bounds.
SANITIZED = {
    f"{PRIMITIVES}/test_assignment.py": ["and_distances 131-3-7", "and_distances 129-129-257"],
    f"{PRIMITIVES}/test_batch.py": ["centers_move plain-40", "seeds_are", "segment_sums shape1"],
    f"{PRIMITIVES}/test_cluster_sums.py": ["sums_are_exact True-plain"],
    f"{PRIMITIVES}/test_coarsening.py": ["contraction [4-1000000-", "aggregates_equal [300-"],
    f"{PRIMITIVES}/test_csr.py": ["symmetrize_lists 40-39"],
    f"{PRIMITIVES}/test_distances.py": ["cancellation True-plain", "greedy shape2-float32"],
    f"{PRIMITIVES}/test_duplicates.py": ["unique_rows float64"],
    f"{PRIMITIVES}/test_graphs.py": [
        "spmm_axpy [17-", "neighbor_max True", "sum_cut_weights", "several_widths",
    ],
    f"{PRIMITIVES}/test_group_reductions.py": ["sum_by_group [1-1-", "group_weights [1-int32-"],
    f"{PRIMITIVES}/test_local_moves.py": ["moves_equal [150-0-"],
    f"{PRIMITIVES}/test_neighbors.py": ["brute_force 601-17-16-plain", "search 513-2-16-plain"],
    f"{PRIMITIVES}/test_ranges.py": ["column_ranges shape2-float32"],
    f"{PRIMITIVES}/test_tall_skinny.py": ["pivot_rows [1-1-1-"],
    "tests/backends/cuda/test_kernels.py": ["tile_bounds_skip_centers some"],
    "tests/test_graph.py": ["simple_matrix_is_used"],
    f"{PRIMITIVES}/test_sparse_rows.py": [
        "test_fit_equals", "test_distance_matrix True", "center_norms shape1",
    ],
    f"{PRIMITIVES}/test_sparse_products.py": [
        "neighbors_with_many", "silhouettes_with_many euclidean-rows0-4",
    ],
    "tests/image/test_segment.py": [
        "texture_alone", "large_images_keep spectral", "noise_is_one_region",
    ],
}  # fmt: skip


def get_sanitized_test_arguments():
    expression = " or ".join(
        f"({Path(path).name} and {' and '.join(entry.split())})"
        for path, entries in SANITIZED.items()
        for entry in entries
    )
    return [*SANITIZED, "-k", expression]


def _make_worker_step(name, timeout, use_fake_gpu, data_directory=None, **options):
    command = [sys.executable, "-m", "benchmarks.gpu_check.worker", name]
    if data_directory:
        command += ["--data", str(data_directory.resolve())]
    return Step(name, command + ["--standin"] * use_fake_gpu, timeout, **options)


def _make_test_step(use_fake_gpu):
    arguments = ["-m", "real_gpu", "--durations=10"]
    if use_fake_gpu:
        arguments = [f"{PRIMITIVES}/test_graphs.py", "-k", "fake-kernels and spmm_axpy"]
    elif find_spec("xdist"):
        arguments += ["-n", str(min(os.cpu_count(), MAX_WORKERS))]
    # Otherwise each worker's BLAS would use every core.
    return Step("tests", PYTEST + arguments, 120, environment={"OPENBLAS_NUM_THREADS": "2"})


def _find_sanitizer():
    toolkits = [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"]
    directories = [
        *os.get_exec_path(),
        *(Path(toolkit, "bin") for toolkit in [*toolkits, sys.prefix] if toolkit),
        *Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin"),
    ]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(map(str, directories)))


def _make_sanitizer_step(tool, use_fake_gpu):
    program, skip_reason = _find_sanitizer(), ""
    if use_fake_gpu:
        skip_reason = "It needs a real GPU."
    elif program is None:
        skip_reason = "compute-sanitizer is not on PATH or in the CUDA toolkit's directory."
    # CuPy handles failed API calls itself, and they would count as errors.
    command = [program, "--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    command += [*PYTEST, "-p", "benchmarks.gpu_check.unpooled", "-m", "real_gpu"]
    return Step(f"sanitizer-{tool}", [*command, *get_sanitized_test_arguments()], 60, skip_reason)


def make_probe_step(use_fake_gpu):
    return _make_worker_step("device_info", 40, use_fake_gpu)


def make_steps(use_fake_gpu, data_directory=None):
    make_step = partial(_make_worker_step, use_fake_gpu=use_fake_gpu, data_directory=data_directory)

    def make_baseline(name, module, timeout):
        skip_reason = "It needs a real GPU." if use_fake_gpu else ""
        if find_spec(module) is None:
            skip_reason = f"{module} is not installed."
        return make_step(name, timeout, skip_reason=skip_reason, is_baseline=True)

    return [
        _make_test_step(use_fake_gpu),
        _make_sanitizer_step("memcheck", use_fake_gpu),
        _make_sanitizer_step("racecheck", use_fake_gpu),
        make_step("ceilings", 25),
        make_step("kernels", 60),
        make_step("lloyd-gpucluster", 70),
        make_step("batch-gpucluster", 25),
        make_step("fits-gpucluster", 80),
        make_step(f"fits-{targets.HOST_INPUT}", 40),
        make_step(f"fits-{targets.CPU}", 180),  # includes compiling the Numba kernels
        make_step("crossover", 90),
        make_step("startup", 120),
        make_step("lloyd-cupy", 45, is_baseline=True),
        make_baseline("lloyd-flashlib", "flashlib", 90),
        make_baseline("lloyd-flash-kmeans", "flash_kmeans", 90),
        make_baseline("batch-flash-kmeans", "flash_kmeans", 40),
        make_baseline("fits-flashlib", "flashlib", 50),
        make_baseline("lloyd-cuml", "cuml", 50),
    ]


def _get_selectors(step):
    """Return the --only values that select `step`: its group and its name."""
    return [step.name.partition("-")[0], step.name]


def list_step_names():
    return list(dict.fromkeys(name for step in make_steps(False) for name in _get_selectors(step)))


def select_steps(steps, only):
    if not only:
        return steps
    selected = {*only, "ceilings"} if "kernels" in only else set(only)  # for the roofline
    return [step for step in steps if selected.intersection(_get_selectors(step))]
