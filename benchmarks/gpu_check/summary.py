"""Joins the steps' rows: kernels with the ceilings, and gpucluster's fits with the baselines'."""

from statistics import geometric_mean

from benchmarks.gpu_check import roofline, targets
from benchmarks.harness import GPUCLUSTER

CASE_FIELDS = ("data", "fit", "shape", "goal_seconds", "goal_ari")


def _get_rows(results, name):
    return results[name]["rows"] if name in results else []


def _is_measured(row):
    return "error" not in row and "skipped" not in row


def _get_times(results):
    return {name: row["seconds"] for name, row in results.items() if _is_measured(row)}


def _is_goal_met(case):
    own = case["results"].get(GPUCLUSTER)
    if own is None or "skipped" in own or case.get("goal_seconds") is None:
        return None
    if "error" in own:
        return False
    is_accurate = case.get("goal_ari") is None or own["ari"] >= case["goal_ari"]
    return is_accurate and own["seconds"] <= case["goal_seconds"]


def _join_cases(results, group, use_fake_gpu):
    cases = {}
    for step, result in results.items():
        prefix, _, library = step.partition("-")
        for row in result["rows"] if prefix == group else []:
            fields = {name: row[name] for name in CASE_FIELDS if name in row}
            case = cases.setdefault(tuple(fields.values()), fields | {"results": {}})
            case["results"][library] = {name: row[name] for name in row if name not in fields}
    for case in cases.values():
        baselines = _get_times(case["results"])
        own, host_input, cpu = (
            baselines.pop(name, None) for name in (GPUCLUSTER, targets.HOST_INPUT, targets.CPU)
        )
        if host_input and cpu:
            case["speedup_over_cpu"] = cpu / host_input
            case["cpu_goal_met"] = None if use_fake_gpu else host_input <= cpu
        case["speedup"] = min(baselines.values()) / own if own and baselines else None
        case["goal_met"] = None if use_fake_gpu else _is_goal_met(case)
    return list(cases.values())


def compute_speedup(cases, goal, use_fake_gpu):
    """Return the speedup over the faster flash baseline, and whether it meets `goal`."""
    times = {(case["data"], case["shape"]): _get_times(case["results"]) for case in cases}
    pairs = [
        (own_times[GPUCLUSTER], times.get((goal.baseline_data[kind], shape), {}))
        for (kind, shape), own_times in times.items()
        if kind in goal.baseline_data and GPUCLUSTER in own_times
    ]
    speedups = [
        min(flash_times) / own_time
        for own_time, baselines in pairs
        if (flash_times := [baselines[name] for name in baselines.keys() & targets.FLASH_BASELINES])
    ]
    reasons = [
        f"{baseline} was not timed on every shape"
        for baseline in targets.FLASH_BASELINES
        if sum(baseline in baselines for _, baselines in pairs) < goal.case_count
    ]
    if len(speedups) < goal.case_count:
        reasons = [f"only {len(speedups)} of {goal.case_count} shapes were compared"]
    if use_fake_gpu:
        reasons.append("this is not a GPU")
    mean, minimum = (geometric_mean(speedups), min(speedups)) if speedups else (None, None)
    is_met = None if reasons else mean >= goal.geometric_mean and minimum >= (goal.minimum or 0)
    return {"geometric_mean": mean, "minimum": minimum, "caveats": reasons, "goal_met": is_met}


def find_crossovers(rows):
    """Return, for each call, the largest size at which the CPU wins and the next measured size."""
    crossovers = {}
    for row in sorted(filter(_is_measured, rows), key=lambda row: row["size"]):
        sizes = crossovers.setdefault(row["call"], {"cpu_wins_at": None, "gpu_wins_from": None})
        if row["cpu_seconds"] < row["cuda_seconds"]:
            sizes.update(cpu_wins_at=row["size"], gpu_wins_from=None)
        elif sizes["gpu_wins_from"] is None:
            sizes["gpu_wins_from"] = row["size"]
    return crossovers


def summarize_results(results, use_fake_gpu):
    ceilings = {row["ceiling"]: row.get("per_second") for row in _get_rows(results, "ceilings")}
    kernels = [
        row | {"bound_seconds": roofline.compute_time_bound(row, ceilings)}
        for row in _get_rows(results, "kernels")
    ]
    lloyd = _join_cases(results, "lloyd", use_fake_gpu)
    batch = _join_cases(results, "batch", use_fake_gpu)
    for case in batch:
        case["goal_speedup"] = targets.BATCH_SPEEDUP
        if case["speedup"] and not use_fake_gpu:
            case["goal_met"] = case["speedup"] >= targets.BATCH_SPEEDUP
    return {
        "ceilings": ceilings,
        "kernels": kernels,
        "lloyd": lloyd,
        "lloyd_speedups": {
            name: compute_speedup(lloyd, goal, use_fake_gpu)
            for name, goal in targets.SPEEDUP_GOALS.items()
        },
        "batch": batch,
        "fits": _join_cases(results, "fits", use_fake_gpu),
        "crossover": _get_rows(results, "crossover"),
        "crossover_sizes": find_crossovers(_get_rows(results, "crossover")),
        "startup": _get_rows(results, "startup"),
    }
