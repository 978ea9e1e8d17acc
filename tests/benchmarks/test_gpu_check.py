"""The harness for a real GPU, tested on the fake GPU."""

import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from benchmarks.gpu_check import (
    implementations,
    plan,
    report,
    roofline,
    runner,
    summary,
    targets,
    worker,
)
from benchmarks.gpu_check.__main__ import main, run_check
from benchmarks.gpu_check.context import BenchmarkContext
from tests.support import emulator

N_SHAPES = len(targets.LLOYD_SHAPES)


def read_report(output_directory):
    return json.loads((output_directory / "report.json").read_text()), (
        output_directory / "report.md"
    ).read_text()


def make_script_step(name, code, timeout=30, **options):
    return runner.Step(name, [sys.executable, "-c", code], timeout, **options)


@pytest.fixture
def fake_probe(monkeypatch):
    code = f"import os; print('{{}}', file=open(os.environ['{runner.ROWS_VARIABLE}'], 'w'))"
    monkeypatch.setattr(
        plan, "make_probe_step", lambda use_fake_gpu: make_script_step("device_info", code)
    )


@pytest.fixture
def in_process_workers(monkeypatch):
    """Call the worker in this process, except for the probe. Imports dominate a process's time."""
    run_subprocess = runner._run_command

    def run_command(step, log, rows, timeout):
        if step.name in ("device_info", "tests"):
            return run_subprocess(step, log, rows, timeout)
        monkeypatch.setenv(runner.ROWS_VARIABLE, str(rows))
        with log.open("w") as file, redirect_stdout(file), redirect_stderr(file):
            return worker.main(step.name, use_fake_gpu=True, data_directory=None)

    monkeypatch.chdir(runner.ROOT)
    monkeypatch.setattr(runner, "_run_command", run_command)
    monkeypatch.setattr(worker, "faulthandler", Mock())


@pytest.mark.usefixtures("in_process_workers")
def test_a_whole_run_is_complete(tmp_path):
    emulator.require()
    status = main(["--out", str(tmp_path), "--standin", "--stretch", "5"])
    parsed, table = read_report(tmp_path)
    assert status == 0, table
    assert parsed["warning"].startswith("NOT GPU FIGURES") and parsed["warning"] in table
    assert parsed["machine"]["GPU"].startswith("Fake") and "commit" in parsed["machine"]
    assert list(parsed["steps"]) == [step.name for step in plan.make_steps(True)]
    for name, step in parsed["steps"].items():
        assert f"| {name} | {step['status']} |" in table and step["note"]
        assert step["status"] == "skipped" or (tmp_path / step["log"]).stat().st_size
    assert set(parsed["ceilings"]) == {"copy", "float16", "float32"}
    assert {row["kernel"] for row in parsed["kernels"]} == set(roofline.WORK_FORMULAS)
    for row in parsed["kernels"]:
        assert row["seconds"] > 0 and row["bound_seconds"] > 0 and row["kernel"] in table
    assert len(parsed["lloyd"]) == 3 * N_SHAPES + 2 and len(parsed["fits"]) == 5
    skipped_names = []
    for case in parsed["lloyd"] + parsed["fits"]:
        own_row = case["results"]["gpucluster"]
        if "skipped" in own_row:
            skipped_names.append(case.get("data") or case["fit"])
            assert f"skipped: {own_row['skipped']}" in table
        else:
            assert own_row["seconds"] > 0 and case["shape"] in table
            assert "data" in case or case["speedup_over_cpu"] > 0
        assert case["goal_met"] is None
    for case in parsed["lloyd"][:N_SHAPES]:
        own, plain = case["results"].values()
        assert own["inertia"] == pytest.approx(plain["inertia"], rel=1e-4)
    assert skipped_names == [*targets.REAL_SHAPES, "spectral, MNIST", "segment, a BSDS500 photo"]
    assert [speedup["goal_met"] for speedup in parsed["lloyd_speedups"].values()] == [None] * 3
    assert [case["results"]["gpucluster"]["inertia"] > 0 for case in parsed["batch"]] == [True] * 2
    assert set(parsed["crossover_sizes"]) == set(targets.CROSSOVER_SIZES)
    assert parsed["startup"][0]["empty_cache_seconds"] > 0 and "| empty cache |" in table
    assert "cumulative" in (tmp_path / "logs" / "fits-gpucluster.log").read_text()


def test_later_steps_run_after_a_failure_a_crash_and_a_timeout(tmp_path, fake_probe):
    steps = [
        make_script_step("fails", "raise SystemExit('failure')"),
        make_script_step("crashes", "import os; os.kill(os.getpid(), 9)"),
        runner.Step("absent", [str(tmp_path / "absent")], 30),
        make_script_step("hangs", "import time; time.sleep(600)", timeout=0.3),
        make_script_step(
            "reads", f"print(open({str(tmp_path / 'report.md')!r}).read().count('timed out'))"
        ),
    ]
    assert run_check(steps, tmp_path) == 1
    steps = read_report(tmp_path)[0]["steps"]
    assert [step["status"] for step in steps.values()] == [*["failed"] * 3, "timed out", "passed"]
    assert steps["fails"]["note"] == "failure"
    assert steps["reads"]["note"] == "1"  # the report was there before the run ended


def test_a_failing_baseline_is_not_fatal(tmp_path, fake_probe):
    assert run_check([make_script_step("baseline", "1 / 0", is_baseline=True)], tmp_path) == 0
    assert "ZeroDivisionError" in read_report(tmp_path)[1]


def test_a_failing_case_is_recorded(tmp_path):
    context = BenchmarkContext(SimpleNamespace(xp=np), True, tmp_path / "rows")
    with context.record_case(shape="any"):
        raise MemoryError("too\nlarge")
    row = json.loads((tmp_path / "rows").read_text())
    assert row == {"shape": "any", "error": "MemoryError: too large"} and context.n_failed == 1


def test_the_whole_run_has_a_deadline(tmp_path):
    assert plan.TOTAL_SECONDS + 2 * runner.GRACE_SECONDS < 20 * 60
    own = [
        plan.make_probe_step(False),
        *(step for step in plan.make_steps(False) if not step.is_baseline),
    ]
    assert sum(step.timeout for step in own) <= plan.TOTAL_SECONDS
    assert (
        runner.run_step(make_script_step("late", ""), tmp_path, runner.Deadline(0))["status"]
        == "not run"
    )


def test_every_sanitizer_entry_selects_a_test():
    command = [sys.executable, "-m", "pytest", "--collect-only", "--verbosity=-1"]
    command += plan.get_sanitized_test_arguments()
    names = subprocess.check_output(command, cwd=runner.ROOT, text=True).splitlines()
    for path, entries in plan.SANITIZED.items():
        for entry in entries:
            words = [path, *entry.split()]
            assert any(all(word in name for word in words) for name in names), words


def test_only_selects_groups_and_their_dependencies():
    selected = plan.select_steps(plan.make_steps(True), ["kernels", "fits", "lloyd-cupy"])
    own_fits = ["fits-gpucluster", "fits-host-input", "fits-cpu"]
    names = ["ceilings", "kernels", *own_fits, "lloyd-cupy", "fits-flashlib"]
    assert [step.name for step in selected] == names


def make_lloyd_result(seconds, kind=targets.OVERLAPPING):
    rows = [
        {"data": kind, "shape": str(shape), "goal_seconds": 2, "seconds": seconds}
        for shape in targets.LLOYD_SHAPES
    ]
    return runner.make_result(runner.PASSED, rows=rows)


@pytest.mark.parametrize("missing", [None, "baseline", "shape"])
@pytest.mark.parametrize("baseline", targets.FLASH_BASELINES)
def test_the_speedup_is_judged_only_with_both_flash_baselines(tmp_path, baseline, missing):
    times = {"gpucluster": 1, "cupy": 9, "flashlib": 4, "flash-kmeans": 4}
    results = {f"lloyd-{name}": make_lloyd_result(seconds) for name, seconds in times.items()}
    if missing == "baseline":
        del results[f"lloyd-{baseline}"]
    elif missing == "shape":
        results[f"lloyd-{baseline}"]["rows"][2]["error"] = "out of memory"
    report.write_report(tmp_path, False, {}, results)
    parsed, table = read_report(tmp_path)
    ratio = parsed["lloyd_speedups"]["float32"]
    assert ratio["geometric_mean"] == pytest.approx(4)
    assert ratio["goal_met"] is (None if missing else True)
    assert (f"not evaluated; {baseline} was not timed" in table) == bool(missing)
    assert all(case["goal_met"] for case in parsed["lloyd"])


@pytest.mark.parametrize(
    ("float32_seconds", "float16_seconds", "expected"),
    [
        ([4] * 5, 1.9, [True, False]),
        ([2.9] * 5, 2.1, [False, True]),
        ([1.4, *[9] * 4], 2.1, [False, True]),
    ],
)
def test_speedup_goals_use_our_float32_time(float32_seconds, float16_seconds, expected):
    results = {"lloyd-flash-kmeans": make_lloyd_result(99)}
    results |= {"lloyd-gpucluster": make_lloyd_result(1), "lloyd-flashlib": make_lloyd_result(None)}
    for row, seconds in zip(results["lloyd-flashlib"]["rows"], float32_seconds, strict=True):
        row["seconds"] = seconds
    for step, seconds in zip(results.values(), [99, 0.1, float16_seconds], strict=True):
        step["rows"] += make_lloyd_result(seconds, targets.OVERLAPPING_FLOAT16)["rows"]
    float32, _, float16 = summary.summarize_results(results, False)["lloyd_speedups"].values()
    assert [float32["goal_met"], float16["goal_met"]] == expected


def test_the_cpu_is_compared_with_host_input_and_is_not_a_baseline():
    results = {
        f"fits-{name}": runner.make_result(runner.PASSED, rows=[{"fit": "any", "seconds": seconds}])
        for name, seconds in {"gpucluster": 1, "host-input": 4, "cpu": 2, "flashlib": 8}.items()
    }
    (case,) = summary.summarize_results(results, False)["fits"]
    assert (case["speedup"], case["speedup_over_cpu"], case["cpu_goal_met"]) == (8, 0.5, False)


def test_the_crossover_follows_the_largest_size_at_which_the_cpu_wins():
    rows = [
        {"call": "any", "size": size, "cuda_seconds": 2, "cpu_seconds": seconds}
        for size, seconds in {10: 1, 20: 3, 30: 1, 40: 3, 50: 3}.items()
    ]
    assert summary.find_crossovers(rows) == {"any": {"cpu_wins_at": 30, "gpu_wins_from": 40}}


def test_a_flash_baseline_cannot_overwrite_the_initial_centers(monkeypatch):
    class Tensor(np.ndarray):
        clone = np.ndarray.copy

    def overwrite_centers(x, n_clusters, *, max_iters, tol, init_centroids):
        assert x.shape == (1, 9, 2) and init_centroids.shape == (1, n_clusters, 2)
        init_centroids += 1
        return None, init_centroids, max_iters

    torch = SimpleNamespace(from_dlpack=lambda array: np.from_dlpack(array).view(Tensor))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "flashlib", SimpleNamespace(flash_kmeans=overwrite_centers))
    run = implementations.prepare_flashlib(np, np.zeros((9, 2)), np.zeros((3, 2)), 25)
    for centers, steps in (run(), run()):
        assert centers.tolist() == [[1, 1]] * 3 and steps == 25


def test_without_a_gpu_it_stops_with_one_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert main(["--out", str(tmp_path)]) == 2
    printed = capsys.readouterr()
    (line,) = (printed.out + printed.err).splitlines()
    assert line.startswith("No working GPU (--standin needs none): CuPy")
