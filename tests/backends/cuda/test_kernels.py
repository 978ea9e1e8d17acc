"""Compilation, launches, synchronization, error bounds and memory safety of the CUDA kernels.

tests/backends/primitives compares their results with the reference implementations.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import is_hypothesis_test
from sklearn.base import clone

from gpucluster import KMeans
from gpucluster._backends.cuda import launch
from gpucluster._backends.cuda.kernels.assignment import tiled
from gpucluster._backends.cuda.kernels.dense import quantization
from gpucluster._backends.points import STORED_DTYPES
from gpucluster._backends.primitives.assignment import find_nearest_centers, make_assigner
from gpucluster._backends.primitives.neighbors import search_brute_force
from gpucluster._backends.primitives.ranges import as_points
from gpucluster._kmeans.dataset import WeightedDataset
from gpucluster._kmeans.init.kmeans_plusplus import seed_kmeans_plusplus
from tests.conftest import FILTERS, REAL_FILTERS
from tests.support import emulator, references
from tests.support.devices import enter_device
from tests.support.emulator import nvrtc

F2, F4, F8, I4, I8, U1 = map(np.dtype, ("f2", "f4", "f8", "i4", "i8", "u1"))
# The last specialization of each file is the one compiled for architectures other than sm_90.
BUILDS = {
    "assignment/bounds.cu": [{}],
    "assignment/cluster_sums.cu": [{"VALUE": F4}],
    "assignment/exact.cu": [{"VALUE": F4}],
    "assignment/low_dimensional.cu": [
        {"VALUE": U1, "FEATURES": 3, "ALIGNMENT": 1},
        {"VALUE": F4, "FEATURES": 3, "ALIGNMENT": 4},
        {"VALUE": F4, "FEATURES": 16, "ALIGNMENT": 16},
        {"VALUE": F8, "FEATURES": 16, "ALIGNMENT": 16},
    ],
    "batch/assignment.cu": [{"VALUE": F4}],
    "batch/quantization.cu": [{"VALUE": F8, "ELEMENT": F4}, {"VALUE": F4, "ELEMENT": F2}],
    "batch/seeding.cu": [{"VALUE": F4}],
    "batch/segments.cu": [{}],
    "dense/distance_matrix.cu": [{"VALUE": F4, "ENTRY": F4}, {"VALUE": F8, "ENTRY": F8}],
    "dense/duplicates.cu": [{"VALUE": F2}, {"VALUE": F4}],
    "dense/group_reductions.cu": [{"GROUP": I4}, {"GROUP": I8}],
    "dense/quantization.cu": [{"VALUE": F4, "ELEMENT": F2}, {"VALUE": F8, "ELEMENT": F4}],
    "dense/row_passes.cu": [{"VALUE": dtype} for dtype in STORED_DTYPES],
    "dense/tall_skinny.cu": [{}],
    "graph/coarsening.cu": [{}],
    "graph/components.cu": [{}],
    "graph/construction.cu": [{}],
    "graph/edges.cu": [{"INDEX": I4}, {"INDEX": I8}],
    "graph/local_moves.cu": [{}],
    "graph/spmm_sequence.cu": [{}],
    "image/colors.cu": [{"VALUE": U1}, {"VALUE": F4}, {"VALUE": F8}],
    "image/filters.cu": [{}],
    "image/region_statistics.cu": [{}],
    "image/regions.cu": [{}],
    "image/slic.cu": [{"DEPTH": 1}, {"DEPTH": 3}, {"DEPTH": 6}],
    "neighbors/kdtree.cu": [{"FEATURES": 2, "CAPACITY": 16}, {"FEATURES": 6, "CAPACITY": 32}],
    "neighbors/kdtree_construction.cu": [{"VALUE": F2}, {"VALUE": F4}],
    "neighbors/refinement.cu": [
        {"VALUE": F4, "OTHER": F8, "LANE_SLOTS": 1},
        {"VALUE": F2, "OTHER": F2, "LANE_SLOTS": 8},
    ],
    "sparse/distances.cu": [
        {"INDEX": I4, "VALUE": F4, "ENTRY": F4},
        {"INDEX": I8, "VALUE": F8, "ENTRY": F8},
    ],
    "sparse/inverted_index.cu": [
        {"INDEX": I4, "VALUE": F4, "OTHER_INDEX": I4, "OTHER_VALUE": F4},
        {"INDEX": I4, "VALUE": F8, "OTHER_INDEX": I8, "OTHER_VALUE": F8},
    ],
    "sparse/norms.cu": [{}],
    "sparse/products.cu": [{"INDEX": I4, "VALUE": F8, "OTHER_INDEX": I4, "OTHER_VALUE": F8}],
    "sparse/reductions.cu": [{"INDEX": I4, "VALUE": F4}, {"INDEX": I8, "VALUE": F8}],
}
SOURCES = {
    path.relative_to(launch.SOURCE_DIRECTORY).as_posix(): path.read_text("utf-8")
    for path in sorted(launch.SOURCE_DIRECTORY.rglob("*.cu"))
}
RNG = np.random.default_rng(0)
X, CENTERS = RNG.standard_normal((700, 70), np.float32), RNG.standard_normal((200, 70))


@pytest.fixture
def filter_device():
    with enter_device("fake-filter") as device:
        yield device


def pytest_generate_tests(metafunc):
    """A file without architecture-specific code is compiled for sm_90 and one other, in turn."""
    if "architecture" in metafunc.fixturenames:
        cases, is_exhaustive = [], metafunc.config.getoption("exhaustive")
        for index, (file, source) in enumerate(SOURCES.items()):
            others = [75, 80, 120]
            # batch/ only repeats the use of the product in assignment/.
            if not (is_exhaustive or ("tiled_product.cuh" in source and "batch/" not in file)):
                others = [others[index % len(others)]]
            cases += [(file, architecture) for architecture in (90, *others)]
        metafunc.parametrize(("file", "architecture"), cases)


def test_every_kernel_compiles_without_spills(file, architecture):
    if "tiled_product.cuh" in SOURCES[file]:
        has_tensor_cores = architecture >= quantization.MIN_TENSOR_ARCHITECTURE
        elements = (F4, F2) if has_tensor_cores else (F4,)
        builds = [quantization.configure_tiles(architecture, element) for element in elements]
        builds = [macros | BUILDS.get(file, [{}])[0] for macros in builds]
    else:
        builds = BUILDS[file]
    for macros in builds if architecture == 90 else builds[-1:]:
        source, options = launch.prepare_compilation(file, tuple(macros.items()))
        usage = nvrtc.compile_for(source, options, architecture)
        assert len(usage) == source.count("__global__")
        spills = {name: use.spill_bytes for name, use in usage.items() if use.spill_bytes}
        assert not spills


def test_a_launch_validates_its_arguments(filter_device):
    xp, kernel = (
        filter_device.backend.xp,
        filter_device.backend.kernels("dense/row_passes.cu", "compute_column_ranges", VALUE=F4),
    )
    values, out = xp.ones((4, 2), F4), xp.empty((1, 2, 2))
    kernel(2, values, 8, 2, 1, out)
    assert out.get().tolist() == [[[1, 1], [1, 1]]]
    with pytest.raises(TypeError, match="takes 5 arguments, but got 4"):
        kernel(2, values, 8, 2, 1)
    for invalid in (values.astype(F8), values.T, values.get(), 3):
        with pytest.raises(TypeError, match="needs values to be a C-contiguous array"):
            kernel(2, invalid, 8, 2, 1, out)
    with pytest.raises(TypeError, match="needs d to be int32"):
        kernel(2, values, 8, 2.0, 1, out)
    with pytest.raises(OverflowError):
        kernel(2, values, 8, 2**31, 1, out)


def record_launches(monkeypatch, name):
    """Return a list that receives the arguments of each launch of a kernel that is bound."""
    launches, bind = [], launch.Kernel.bind

    def record(kernel, thread_count, *arguments):
        if kernel.name == name:
            launches.append(arguments)
        return bind(kernel, thread_count, *arguments)

    monkeypatch.setattr(launch.Kernel, "bind", record)
    return launches


def compute_labels(device, data=X, centers=CENTERS):
    return device.get(find_nearest_centers(device.points(data), device.put(centers)))


def test_low_memory_splits_rows_into_slabs(filter_device, monkeypatch):
    monkeypatch.setattr(tiled, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr(filter_device.backend, "get_free_bytes", lambda: 300_000)
    monkeypatch.setattr(filter_device.backend, "get_tile_elements", lambda: 1500)
    np.testing.assert_array_equal(
        compute_labels(filter_device), references.find_nearest(X, CENTERS)
    )
    assert filter_device.counters.launches.count("assign_rows") > 2
    neighbors = search_brute_force(filter_device.points(X[:300]), filter_device.points(X), 5)
    expected = references.compute_squared_distances(X[:300], X).argsort()[:, :5]
    np.testing.assert_array_equal(neighbors.indices.get(), expected)


def test_a_coarse_filter_falls_back_to_float32(filter_device):
    far = X + np.float32(3000) * (np.arange(700) % 2)[:, None].astype(F4)
    assign = make_assigner(filter_device.points(far), 200, True)
    for centers in (far[:200].astype(F8), far[:200] + 0.01 * CENTERS):
        labels = assign(filter_device.put(centers)).get()
        np.testing.assert_array_equal(labels, references.find_nearest(far, centers))
    assert assign._filter.element == quantization.FLOAT32


def test_an_assignment_synchronizes_once(filter_device):
    points, centers = filter_device.points(X), filter_device.put(CENTERS)
    assign, waits = make_assigner(points, 200, True), []
    for _ in range(2):
        filter_device.counters.reset()
        assign(centers)
        waits.append(filter_device.counters.waits)
    assert waits == [1, 1]  # for the scale, then for the first step's overflows


@pytest.mark.parametrize("offset", [0, 1, 2])
def test_low_dimensional_rows_may_start_at_any_address(filter_device, offset):
    values = filter_device.put(X.ravel())[offset : offset + 8 * 300].reshape(300, 8)
    points, centers = as_points(filter_device.backend, values), CENTERS[:9, :8].copy()
    assert points.values.data.ptr == values.data.ptr
    labels = find_nearest_centers(points, filter_device.put(centers))
    np.testing.assert_array_equal(labels.get(), references.find_nearest(values.get(), centers))


@pytest.mark.parametrize("d", [3, 70])
def test_bounds_skip_rows_of_static_centers(filter_device, monkeypatch, d):
    launches = record_launches(monkeypatch, "list_active_rows")
    assign = make_assigner(filter_device.points(X[:, :d]), 200, True)
    for _ in range(2):
        assign(filter_device.put(CENTERS[:, :d].copy()))
    counts = [int(arguments[-1][0]) for arguments in launches]
    assert counts[0] == 700
    assert counts[1] < 70


@pytest.mark.parametrize("name", ["fake-bounds", *REAL_FILTERS[1:2]])
@pytest.mark.parametrize(
    "free_bytes", [2**30, 2_000_000], ids=["one slab", "bounds for some slabs"]
)
def test_tile_bounds_skip_centers_and_change_no_label(monkeypatch, name, free_bytes):
    rng = np.random.default_rng(0)
    rows = (rng.random((4000, 2)) @ rng.standard_normal((2, 20))).astype(F4)
    model = KMeans(300, init=rows[:300], max_iter=9, tol=0, device="cpu")
    expected = clone(model).fit(rows)
    launches = record_launches(monkeypatch, "list_expired_centers")
    with enter_device(name) as device:
        monkeypatch.setattr(tiled, "MIN_CHECKED_BYTES", 0)
        monkeypatch.setattr(device.backend, "get_free_bytes", lambda: free_bytes)
        model.set_params(device="cuda").fit(device.put(rows))
        np.testing.assert_array_equal(model.labels_.get(), expected.labels_)
        np.testing.assert_array_equal(model.cluster_centers_.get(), expected.cluster_centers_)
        assert 0 < launches[-1][-1].get().mean() < 0.6 * 300  # the expired centers of a tile


def test_tile_bounds_start_during_momentum_iterations_which_are_not_fused(monkeypatch):
    rows = np.random.default_rng(0).random((3000, 20), F4)
    launches = record_launches(monkeypatch, "list_expired_centers")
    for limit in ("WORK", "CENTERS"):
        monkeypatch.setattr(tiled, f"MIN_TILE_BOUND_{limit}", 0)
    with enter_device("fake-filter"):
        model = KMeans(4, max_iter=9, tol=0, random_state=0).fit(rows)
    assert model.n_iter_ == 9
    assert len(launches) >= 3


@pytest.mark.parametrize("scale", [1e-30, 1e-40])
@pytest.mark.parametrize("d", [3, 70])
def test_flushing_to_zero_changes_no_label(scale, d):
    emulator.require()
    data = (X[:, :d].astype(F8) * scale).astype(F4)
    model = KMeans(9, init=data[:9], max_iter=3)
    expected = model.set_params(device="cpu").fit(data).labels_
    with enter_device("fake-filter") as device:
        device.counters.flush_denormals = True
        np.testing.assert_array_equal(model.set_params(device="cuda").fit(data).labels_, expected)


@pytest.mark.parametrize("d", [3, 70])
@pytest.mark.parametrize(("tol", "metric"), [(0, "euclidean"), (1e-9, "euclidean"), (0, "cosine")])
def test_synchronizations_do_not_grow_with_iterations(filter_device, d, tol, metric):
    data, waits = filter_device.put(X[:, :d].copy()), []
    for max_iter in (3, 8):
        filter_device.counters.reset()
        model = KMeans(5, init=data[:5], max_iter=max_iter, tol=tol, metric=metric)
        assert model.fit(data).n_iter_ == max_iter
        waits.append(filter_device.counters.waits)
    assert waits[0] == waits[1]


@pytest.mark.parametrize("d", [3, 20])
@pytest.mark.parametrize("tol", [0, 0.02])
def test_iterations_queued_after_the_stop_change_nothing(any_implementation, d, tol):
    rows = X[:200, :d].copy()
    model = KMeans(4, init=rows[[0, 1, 2, 2]], tol=tol)  # one cluster starts empty
    expected = clone(model).set_params(device="cpu", verbose=1).fit(rows)  # one step at a time
    model.fit(rows)
    assert model.n_iter_ == expected.n_iter_
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


@pytest.mark.parametrize("d", [3, 40])
def test_fused_cosine_iterations_equal_single_steps(any_implementation, d):
    rows = X[:150, :d].astype(F8)
    model = KMeans(4, init=rows[[0, 1, 2, 2]], metric="cosine")  # one cluster starts empty
    expected = clone(model).set_params(device="cpu", verbose=1).fit(rows)
    model.fit(rows)
    assert model.n_iter_ == expected.n_iter_ > 3
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)


def test_seeding_never_synchronizes(filter_device):
    dataset = WeightedDataset(filter_device.points(X[:, :4]))
    filter_device.counters.reset()
    assert len(np.unique(seed_kmeans_plusplus(dataset, 40, RNG).get(), axis=0)) == 40
    assert filter_device.counters.waits == 1  # the download above


def mutate_source(monkeypatch, directory, file, pattern, replacement, targets):
    """Compile the files in `targets` with the one match of `pattern` in `file` replaced.

    All other files keep their cached builds.
    """
    mutant, count = re.subn(
        pattern, replacement, (launch.SOURCE_DIRECTORY / file).read_text("utf-8")
    )
    assert count == 1
    (directory / file).parent.mkdir()
    (directory / file).write_text(mutant, "utf-8")
    prepare = launch.prepare_compilation

    def prepare_mutant(target, macros):
        source, options = prepare(target, macros)
        if target in targets:
            return (mutant if target == file else source), (f"-I{directory}", *options)
        return source, options

    monkeypatch.setattr(launch, "prepare_compilation", prepare_mutant)


def are_labels_correct(device_name):
    with enter_device(device_name) as device:
        return np.array_equal(compute_labels(device), references.find_nearest(X, CENTERS))


@pytest.mark.parametrize(
    "barrier", [r"__syncthreads\(\);(?=  // this)", r"wait_for_copies<STAGES - 2>\(\);"]
)
def test_a_removed_barrier_is_detected(tmp_path, monkeypatch, barrier):
    targets = [file for file, source in SOURCES.items() if "tiled_product.cuh" in source]
    mutate_source(monkeypatch, tmp_path, "dense/tiled_product.cuh", barrier, "", targets)
    assert not all(map(are_labels_correct, ("fake-filter", "fake-reversed")))


def make_collinear_case(d):
    """All features are equal, so the quantization error is parallel to the row-center offsets."""
    rng = np.random.default_rng(0)
    positions = np.linspace(-0.95, 0.95, 8) + rng.normal(0, 0.01, 8)
    midpoints = np.repeat((positions[1:] + positions[:-1]) / 2, 50) + rng.normal(0, 2e-4, 350)
    rows = np.concatenate([midpoints, rng.uniform(-1, 1, 200)])
    return np.outer(rows, np.ones(d)).astype(F4), np.outer(positions, np.ones(d))


def make_truncation_case(d, bits):
    """After one large product, all others are just below one ulp of the sum, and are truncated.

    That makes the first row's nearest center score higher, and the other center lower.
    """
    small = float(F2.type(0.995 * 2 ** (-bits / 2)))
    offset = float(F2.type(0.99 * 2 * small * np.sqrt(d - 2)))
    row = np.array([1, 0, *[small] * (d - 2)])
    centers = np.array([[1, offset, *row[2:]], [1, 0, *-row[2:]]])
    return np.array([row, 0 * row, -row], F4), centers


ADVERSARIAL_CASES = [
    *(make_collinear_case(d) for d in (2, 17)),
    *(make_truncation_case(d, bits) for d in (16, 258) for bits in (23, 24, 25)),
]


def find_row_violations(device):
    """Return the names of the per-row results that are wrong for `ADVERSARIAL_CASES`."""
    violations = set()
    for data, centers in ADVERSARIAL_CASES:
        distances = references.compute_squared_distances(data, centers)
        points = device.points(data)
        assign = make_assigner(points, len(centers), True)
        if (assign(device.put(centers)).get() != distances.argmin(axis=1)).any():
            violations.add("labels")
        best, second = np.sqrt(np.sort(distances)[:, :2]).T
        if (assign._bound_gaps.get() > (second - best) * assign._filter.scale).any():
            violations.add("bound_gaps")
        neighbors = search_brute_force(points, device.points(centers), 1)
        if (neighbors.indices.get()[:, 0] != distances.argmin(axis=1)).any():
            violations.add("neighbors")
    return violations


def compute_tile_bounds(device):
    """Return the tile bounds for `ADVERSARIAL_CASES`, and the float64 gaps that they bound."""
    bounds, gaps = [], []
    for data, centers in ADVERSARIAL_CASES:
        # Each tile repeats one row, so that no other row's smaller gap can hide an error.
        rows = data[:: max(len(data) // 11, 1)].repeat(quantization.TILE, axis=0)
        assign = tiled.TiledAssigner(device.points(rows), len(centers), True)
        assign(device.put(centers))
        assign._start_tile_bounds()
        for moved_centers in (centers, 1.001 * centers):  # new bounds, then decremented ones
            assign(device.put(moved_centers))
            ((order, tile_bounds, _),) = (slab.tiles for slab in assign._slabs)
            tile_rows = rows[order.get()[:: quantization.TILE]]
            distances = np.sqrt(references.compute_squared_distances(tile_rows, moved_centers))
            gaps.extend((distances - distances.min(axis=1, keepdims=True)).flat)
            bounds.extend((tile_bounds.get().astype(F8) / assign._filter.scale).flat)
    return np.array(bounds), np.array(gaps)


@pytest.mark.parametrize("name", FILTERS)
def test_row_bounds_hold_for_the_worst_rounding(name):
    with enter_device(name) as device:
        assert not find_row_violations(device)


@pytest.mark.parametrize("name", FILTERS)
def test_tile_bounds_hold_for_the_worst_rounding(name):
    with enter_device(name) as device:
        bounds, gaps = compute_tile_bounds(device)
    assert (bounds <= gaps).all()
    assert (bounds > 0.9 * gaps)[gaps > 0].mean() > 0.5  # zero would be a valid bound too


@pytest.mark.parametrize(
    "margin", [r"params.product_error \* \(norm.*\)", r"quantization_error \+ fminf\([^;]*"]
)
def test_a_reduced_error_margin_is_detected(tmp_path, monkeypatch, margin):
    targets = [file for file, source in SOURCES.items() if "RowBounds" in source]
    mutate_source(monkeypatch, tmp_path, "dense/error_bounds.cuh", margin, r"(\g<0>) / 3", targets)
    with enter_device("fake-filter") as device:
        assert find_row_violations(device) == {"labels", "bound_gaps", "neighbors"}
        bounds, gaps = compute_tile_bounds(device)
    assert (bounds > gaps).any()


def run_with_sanitizer(function, *arguments):
    """Call a function of this module in a subprocess, with AddressSanitizer in the kernels."""
    name = function.__name__
    return subprocess.run(
        [sys.executable, "-c", f"from {__name__} import {name}; {name}(*{arguments!r})"],
        cwd=Path(__file__).parents[3],
        env=emulator.make_sanitizer_environment(),
        capture_output=True,
        text=True,
    )


class LastCaseSelector:
    """A pytest plugin: keeps the last case of each test and device, and drops property tests."""

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        last_cases = {
            (item.function, *re.findall(r"fake-\w+", item.name)): item
            for item in items
            if not is_hypothesis_test(item.function)
        }
        items[:] = last_cases.values()


def launch_every_kernel():
    """Run a subset of the kernels' tests, and check that it leaves no kernel out."""
    launched, bind = set(), launch.Kernel.bind

    def record(kernel, thread_count, *arguments):
        if thread_count > 0:
            launched.add(kernel.name)
        return bind(kernel, thread_count, *arguments)

    launch.Kernel.bind = record
    keywords = (
        "fake-kernels"
        " and not (sparse_products or sparse_kmeans or ties_between or after_the_stop)"
        " or (fake-filter or fake-sm75) and nearest_centers"
        " or (slab or any_address or static_centers) and not gpu"
    )
    options = ["tests/backends/primitives", __file__, "-k", keywords]
    assert pytest.main(options, plugins=[LastCaseSelector()]) == 0
    declared = set(re.findall(r"__launch_bounds__.*\n(\w+)\(", "".join(SOURCES.values())))
    assert launched == declared, f"Never launched: {declared - launched}"


def test_kernels_stay_within_their_arrays():
    result = run_with_sanitizer(launch_every_kernel)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]


def launch_without_bounds_check(directory):
    file, check = "assignment/tiled.cu", r" \|\| position >= rows.end"
    mutate_source(pytest.MonkeyPatch(), Path(directory), file, check, "", [file])
    are_labels_correct("fake-filter")


def test_a_buffer_overflow_is_detected(tmp_path):
    result = run_with_sanitizer(launch_without_bounds_check, str(tmp_path))
    assert "AddressSanitizer: heap-buffer-overflow" in result.stderr


def test_offsets_past_32_bits_and_the_callers_stream(real_gpu):
    xp = real_gpu.backend.xp
    with xp.cuda.Stream(non_blocking=True):
        data = xp.zeros((2**31 // 64 + 1000, 64), U1)
        data[-500:] = 200
        model = KMeans(2, init=np.array([[1.0] * 64, [150] * 64]), max_iter=2).fit(data)
        assert int(model.labels_.sum()) == int(model.labels_[-500:].sum()) == 500
        assert model.cluster_centers_.get().tolist() == [[0] * 64, [200] * 64]
