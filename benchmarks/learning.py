"""Checks that the `fast` preset learns. Each run's last policy is evaluated on 20 new episodes.

The preset was tuned on seeds from 100 up, which are not used here.
"""

import argparse
import sys
from pathlib import Path
from statistics import fmean

from benchmarks.jobs import ROOT, ResultCache, map_on_cores, print_table

PERSISTENT_METHODS = ("sdar", "snap", "snap-sdar")
# Task, steps, methods, and the return that four of five seeds must reach.
TARGETS = [
    ("Pendulum-v1", 6000, ("sac", *PERSISTENT_METHODS), -200),
    ("MountainCarContinuous-v0", 8000, PERSISTENT_METHODS, 90),
    ("LunarLanderContinuous-v3", 60_000, PERSISTENT_METHODS, 200),
]
MUJOCO_TASKS = ("Hopper-v5", "Pusher-v5", "Walker2d-v5", "dmc:walker-walk", "dmc:cheetah-run")
# Task, steps and methods. These have no target, so an untrained policy is the baseline.
UNTARGETED_TASKS = [
    ("Pendulum-v1", 6000, ("n-rep",)),
    ("InvertedDoublePendulum-v5", 20_000, ("sac", "snap-sdar")),
    ("Reacher-v5", 20_000, ("sac", "snap-sdar")),
    *((task, 40_000, ("sac", "sdar")) for task in MUJOCO_TASKS),
    ("Humanoid-v5", 20_000, ("sdar",)),
]


def format_return(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 50 else f"{value:.1f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--others", action="store_true", help="tasks without a target, two seeds")
    parser.add_argument("--tasks", nargs="+", help="of the others")
    parser.add_argument("--cores", type=int, help="default: all")
    parser.add_argument("--results", type=Path, default=ROOT / "runs/learning.jsonl")
    options = parser.parse_args()
    result_cache = ResultCache(options.results)

    def evaluate_seeds(task: str, steps: int, method: str, seed_count: int) -> list[dict]:
        def run_seed(seed: int, core: int) -> dict:
            job = {"kind": "final", "task": task, "method": method, "steps": steps, "seed": seed}
            return result_cache.run_job(sys.executable, "benchmarks.run_tenuto", core, job)

        return map_on_cores(run_seed, range(seed_count), options.cores)

    def format_cells(task: str, steps: int, method: str, evaluations: list[dict]) -> list[str]:
        hold_metrics = (
            f"{fmean(evaluation[name] for evaluation in evaluations):.2f}"
            for name in ("apr", "act_share")
        )
        return [
            task,
            f"{steps:,}",
            method,
            *hold_metrics,
            " / ".join(format_return(s["return"]) for s in evaluations),
        ]

    rows, has_missed_target = [], False
    header = ["Task", "Steps", "Method", "APR", "Act share", "Return by seed"]
    if options.others:
        for task, steps, methods in UNTARGETED_TASKS:
            if options.tasks and task not in options.tasks:
                continue
            untrained_return = format_return(
                fmean(evaluation["return"] for evaluation in evaluate_seeds(task, 1, "sac", 2))
            )
            rows += [
                [*format_cells(task, steps, m, evaluate_seeds(task, steps, m, 2)), untrained_return]
                for m in methods
            ]
        print_table([*header, "Untrained"], rows)
        return 0
    for task, steps, methods, target_return in TARGETS:
        for method in methods:
            evaluations = evaluate_seeds(task, steps, method, 5)
            success_count = sum(evaluation["return"] >= target_return for evaluation in evaluations)
            has_missed_target |= success_count < 4
            rows.append(
                [
                    *format_cells(task, steps, method, evaluations),
                    target_return,
                    f"{success_count} of 5",
                ]
            )
    print_table([*header, "Target", "Reached"], rows)
    return 1 if has_missed_target else 0


if __name__ == "__main__":
    sys.exit(main())
