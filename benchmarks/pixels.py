"""Learning from pixels with `fast`, and the cost of one `paper` update beside PyTorch.

The preset was tuned on seeds from 100 up, which are not used here.
"""

import argparse
import csv
import os
import sys
from pathlib import Path
from statistics import fmean, median

from benchmarks.jobs import ROOT, ResultCache, map_on_cores, print_table
from benchmarks.pixel_curves import draw_pixel_curves
from benchmarks.runner import install_peers

# Task, the return that `snap` must reach on two of three seeds, and within how many minutes.
TARGETS = [("dmc:cartpole-swingup", 600, 60), ("dmc:cartpole-balance", 900, 20)]
METHODS, SEEDS, STEPS = ("snap", "drqv2"), range(3), 100_000
CURVES_PATH = ROOT / "docs/figures/pixels.csv"
PARTS = ("learning", "update", "memory")


def benchmark_learning(result_cache: ResultCache, cores: int | None) -> bool:
    jobs = [
        {"kind": "curve", "task": task, "method": method, "steps": STEPS, "seed": seed}
        for method in METHODS
        for task, *_ in TARGETS
        for seed in SEEDS
    ]
    job_results = map_on_cores(
        lambda job, core: result_cache.run_job(sys.executable, "benchmarks.run_tenuto", core, job),
        jobs,
        cores,
    )
    points = [
        {name: job[name] for name in ("task", "method", "seed")} | point
        for job, result in zip(jobs, job_results, strict=True)
        for point in result["curve"]
    ]
    with CURVES_PATH.open("w") as file:
        writer = csv.DictWriter(file, list(points[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(points)
    draw_pixel_curves(CURVES_PATH)

    rows, meets_targets = [], True
    for task, target_return, limit_minutes in TARGETS:
        for method in METHODS:
            method_points = [p for p in points if (p["task"], p["method"]) == (task, method)]
            curves = [[p for p in method_points if p["seed"] == seed] for seed in SEEDS]
            first_successes = [
                next((p for p in curve if p["return"] >= target_return), None) for curve in curves
            ]
            success_count = sum(
                p is not None and p["seconds"] <= 60 * limit_minutes for p in first_successes
            )
            meets_targets &= success_count >= 2 or method != "snap"
            success_times = (
                f"{p['step'] // 1000}k, {p['seconds'] / 60:.1f}" if p else "no"
                for p in first_successes
            )
            last_returns = " / ".join(f"{curve[-1]['return']:.0f}" for curve in curves)
            mean_run_minutes = fmean(curve[-1]["seconds"] for curve in curves) / 60
            rows.append(
                [
                    task,
                    method,
                    target_return,
                    " / ".join(success_times),
                    last_returns,
                    f"{mean_run_minutes:.1f}",
                ]
            )
    header = ["Target", "First reached by seed: steps, minutes", "Last return", "Run, minutes"]
    print_table(["Task", "Method", *header], rows)
    return meets_targets


def benchmark_update(result_cache: ResultCache) -> None:
    peer_python, rows = install_peers(), []
    implementations = [
        (sys.executable, "benchmarks.run_tenuto", {}),
        (peer_python, "benchmarks.torch_drqv2", {"channels_last": False}),
        (peer_python, "benchmarks.torch_drqv2", {"channels_last": True}),
    ]
    allowed_cores = sorted(os.sched_getaffinity(0))
    for core_count in range(1, min(2, len(allowed_cores)) + 1):
        cores = ",".join(map(str, allowed_cores[:core_count]))
        job = {"kind": "update", "cores": core_count, "updates": 5}
        tenuto_seconds, *torch_seconds = (
            median(result_cache.run_job(python, module, cores, job | job_options)["seconds"])
            for python, module, job_options in implementations
        )
        cells = (cell for s in torch_seconds for cell in (f"{s:.2f}", f"{s / tenuto_seconds:.2f}×"))
        rows.append([core_count, f"{tenuto_seconds:.2f}", *cells])
    print_table(["Cores", "Tenuto, s", "PyTorch", "Ratio", "Channels last", "Ratio"], rows)


def benchmark_memory(result_cache: ResultCache) -> None:
    job = {"kind": "image_memory", "at": [1000, 101_000]}
    core = min(os.sched_getaffinity(0))
    before, after = result_cache.run_job(sys.executable, "benchmarks.run_tenuto", core, job)[
        "peak_mb"
    ].values()
    print(f"100,000 images of 84×84 raise the peak memory by {(after - before) / 1000:.2f} GB.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--cores", type=int, help="runs to train at once; default: all cores")
    parser.add_argument("--results", type=Path, default=ROOT / "runs/pixels.jsonl")
    options = parser.parse_args()
    result_cache = ResultCache(options.results)
    if "update" in options.only:
        benchmark_update(result_cache)
    if "memory" in options.only:
        benchmark_memory(result_cache)
    if "learning" in options.only and not benchmark_learning(result_cache, options.cores):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
