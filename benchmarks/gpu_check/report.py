"""report.json, and the same as Markdown tables."""

import json
from contextlib import redirect_stdout

from benchmarks.gpu_check import roofline, targets
from benchmarks.gpu_check.summary import summarize_results
from benchmarks.table import Table, format_seconds

FAKE_GPU_WARNING = "NOT GPU FIGURES: tiny inputs on the fake CuPy, to test the harness."
VERDICTS = {True: "met", False: "MISSED", None: "not evaluated"}
QUALITY = {"iterations": "{} iterations", "inertia": "inertia {:.6e}", "ari": "ARI {:.4f}"}


def _print_table(title, rows):
    if rows:
        table = Table(title)
        for row in rows:
            table.add_row({name: str(cell).replace("|", "/") for name, cell in row.items()})


def _format_ratio(ratio):
    return "-" if ratio is None else f"{ratio:.2f}x"


def _format_result(row):
    if row is None:
        return "-"
    if "error" in row:
        return f"failed: {row['error']}"
    if "skipped" in row:
        return f"skipped: {row['skipped']}"
    quality = [text.format(row[name]) for name, text in QUALITY.items() if name in row]
    return ", ".join([format_seconds(row["seconds"]), *quality])


def _format_step(name, step):
    time, log = f"{step['seconds']:.0f} s", step["log"] or "-"
    return {"step": name, "status": step["status"], "time": time, "log": log, "note": step["note"]}


def _format_ceiling(name, rate):
    unit = "GB/s, read and written" if name == "copy" else "GFLOP/s in a matrix product"
    return {"ceiling": name, "rate": f"{rate / 1e9:,.1f} {unit}" if rate else "failed"}


def _format_kernel(row):
    bound, time = row["bound_seconds"], row.get("seconds")
    return {
        "kernel": row["kernel"],
        "sizes": " ".join(f"{name}={size:,}" for name, size in row["sizes"].items()),
        "time": _format_result(row),
        "lower bound": format_seconds(bound) if bound else "-",
        "time / lower bound": _format_ratio(time / bound if bound and time else None),
    }


def _format_goal(case):
    if "goal_speedup" in case:
        return f"{case['goal_speedup']}x: {VERDICTS[case['goal_met']]}"
    if case.get("goal_seconds") is None:
        return "-"
    quality = f", ARI {case['goal_ari']}" if case.get("goal_ari") else ""
    return f"{format_seconds(case['goal_seconds'])}{quality}: {VERDICTS[case['goal_met']]}"


def _format_cpu_speedup(case):
    if "speedup_over_cpu" not in case:
        return "-"
    return f"{_format_ratio(case['speedup_over_cpu'])}: {VERDICTS[case['cpu_goal_met']]}"


def _format_comparison(cases, label):
    names = dict.fromkeys(name for case in cases for name in case["results"])
    return [
        {
            label: case[label],
            "shape": case["shape"],
            **{name: _format_result(case["results"].get(name)) for name in names},
            "speedup over the fastest": _format_ratio(case["speedup"]),
            "goal": _format_goal(case),
            **(
                {"speedup of host-input over cpu (goal 1x)": _format_cpu_speedup(case)}
                if targets.CPU in names
                else {}
            ),
        }
        for case in cases
    ]


def _format_speedup(name, speedup):
    goal = targets.SPEEDUP_GOALS[name]
    minimum = f", never under {goal.minimum:g}x" if goal.minimum else ""
    return {
        "data": name,
        "geometric mean": _format_ratio(speedup["geometric_mean"]),
        "minimum": _format_ratio(speedup["minimum"]),
        "goal": f"{goal.geometric_mean:g}x{minimum}",
        "verdict": "; ".join([VERDICTS[speedup["goal_met"]], *speedup["caveats"]]),
    }


def _format_times(row, *columns):
    times = {
        column.replace("_", " "): _format_result(row | {"seconds": row.get(f"{column}_seconds")})
        for column in columns
    }
    return {"call": row["call"], "rows or pixels": f"{row['size']:,}", **times}


def _format_crossover(call, sizes):
    cpu_size, gpu_size = (f"{size:,}" if size else "no measured size" for size in sizes.values())
    return {"call": call, "the CPU last wins at": cpu_size, "the GPU wins from": gpu_size}


def _print_markdown(report):
    print("# GPU check\n")
    if report["warning"]:
        print(f"**{report['warning']}**\n")
    print(
        *(f"- {name}: {value or 'unknown'}" for name, value in report["machine"].items()), sep="\n"
    )
    formulas = [
        {"kernel": kernel, "bytes": f"`{traffic}`", "operations": f"`{operations}`"}
        for kernel, (traffic, operations) in roofline.WORK_FORMULAS.items()
    ]
    speedups = [_format_speedup(*item) for item in report["lloyd_speedups"].items()]
    startup = [_format_times(row, "empty_cache", "filled_cache") for row in report["startup"]]
    tables = {
        "Steps": [_format_step(*item) for item in report["steps"].items()],
        "Ceilings": [_format_ceiling(*item) for item in report["ceilings"].items()],
        "Kernels, with their launches": list(map(_format_kernel, report["kernels"])),
        "Lower bound = max(bytes / bandwidth, operations / rate)": report["kernels"] and formulas,
        "Lloyd iterations from equal centers, warm": _format_comparison(report["lloyd"], "data"),
        "Lloyd speedup over the faster flash baseline": report["lloyd"] and speedups,
        "Batches from equal centers, warm": _format_comparison(report["batch"], "data"),
        "Default fits, warm": _format_comparison(report["fits"], "fit"),
        "Host input, warm": [_format_times(row, "cuda", "cpu") for row in report["crossover"]],
        "Crossover": [_format_crossover(*item) for item in report["crossover_sizes"].items()],
        "First call of a process, on host input": startup,
    }
    for title, rows in tables.items():
        _print_table(title, rows)


def write_report(directory, use_fake_gpu, machine, results):
    steps = {
        name: {field: value for field, value in result.items() if field != "rows"}
        for name, result in results.items()
    }
    warning = FAKE_GPU_WARNING if use_fake_gpu else None
    report = {"warning": warning, "machine": machine, "steps": steps}
    report |= summarize_results(results, use_fake_gpu)
    (directory / "report.json").write_text(json.dumps(report, indent=1) + "\n")
    with (directory / "report.md").open("w", encoding="utf-8") as file, redirect_stdout(file):
        _print_markdown(report)
