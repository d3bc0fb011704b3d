"""Checks that every method learns with `fast`, on three seeds that tuning did not use."""

import argparse
import math
import sys
from pathlib import Path
from statistics import fmean, median

import tenuto
from benchmarks.jobs import ROOT, ResultCache, map_on_cores, print_table
from benchmarks.learning import format_return

SEEDS, MIN_SUCCESS_COUNT = range(3), 2
CONTINUOUS_ARMS = [
    *((m.name, {}) for m in tenuto.list_methods() if m.learner),
    ("sdar", {"persistence.groups": "all"}),
    ("sdar", {"learner.kind": "crossq"}),
    ("sdar", {"learner.kind": "drqv2"}),
    ("ute", {"persistence.uncertainty": -1.5}),
]
DISCRETE_ARMS = [(m.name, {}) for m in tenuto.list_methods() if m.discrete_learner]
# Task, steps, the last policy's return, and the arms.
TARGETS = [
    ("Pendulum-v1", 10_000, -200, CONTINUOUS_ARMS),
    ("CartPole-v1", 30_000, 450, [("dqn", {})]),
    ("grid:cliff", 25_000, 1, [arm for arm in DISCRETE_ARMS if arm[0] != "dar"]),
    ("grid:cliff", 40_000, 1, [("dar", {})]),  # it trains only on steps that start a hold
    ("grid:bridge", 25_000, 1, [("dqn", {}), ("temporl", {})]),
    ("grid:zigzag", 25_000, 1, [("dqn", {}), ("temporl", {})]),
]
EXPLORATION_JOB = {"kind": "first", "task": "MountainCar-v0", "steps": 40_000, "goal": -150}
EXPLORATION_ARMS = [
    ("dqn", {}),
    ("snap", {}),
    ("ez-greedy", {}),
    ("dqn", {"loop.warmup_actions": "random"}),
]


def format_arm_label(method: str, settings: dict) -> str:
    return ", ".join([method, *(f"`{name}` {value}" for name, value in settings.items())])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, help="default: all")
    parser.add_argument("--results", type=Path, default=ROOT / "runs/methods.jsonl")
    options = parser.parse_args()
    result_cache, failures = ResultCache(options.results), []

    def run_arms(job: dict, arms: list[tuple[str, dict]]) -> dict[str, list[dict]]:
        jobs = [job | {"method": m, "settings": s, "seed": n} for m, s in arms for n in SEEDS]
        seed_results = iter(
            map_on_cores(
                lambda seed_job, core: result_cache.run_job(
                    sys.executable, "benchmarks.run_tenuto", core, seed_job
                ),
                jobs,
                options.cores,
            )
        )
        return {format_arm_label(*arm): [next(seed_results) for _ in SEEDS] for arm in arms}

    rows = []
    for task, steps, target_return, arms in TARGETS:
        results_by_arm = run_arms({"kind": "final", "task": task, "steps": steps}, arms)
        for arm, seed_results in results_by_arm.items():
            success_count = sum(result["return"] >= target_return for result in seed_results)
            if success_count < MIN_SUCCESS_COUNT:
                failures.append(f"{arm} on {task}")
            returns, decisions = (
                " / ".join(format_value(result[name]) for result in seed_results)
                for name, format_value in (
                    ("return", format_return),
                    ("decisions", "{:.0f}".format),
                )
            )
            afr = f"{fmean(result['afr'] for result in seed_results):.2f}"
            rows.append(
                [f"{task}, {steps:,}", arm, returns, decisions, afr, f"{success_count} of 3"]
            )
        if task.startswith("grid:") and "temporl" in results_by_arm:
            temporl_decisions, dqn_decisions = (
                median(s["decisions"] for s in results_by_arm[m]) for m in ("temporl", "dqn")
            )
            if temporl_decisions >= dqn_decisions / 2:
                failures.append(f"TempoRL's decisions on {task}")
    print_table(["Task, steps", "Method", "Return by seed", "Decisions", "AFR", "Reached"], rows)

    steps_to_target = {
        arm: [s["step"] or math.inf for s in seed_results]
        for arm, seed_results in run_arms(EXPLORATION_JOB, EXPLORATION_ARMS).items()
    }
    for arm in ("snap", "ez-greedy"):
        faster_count = sum(
            a < b for a, b in zip(steps_to_target[arm], steps_to_target["dqn"], strict=True)
        )
        if faster_count < MIN_SUCCESS_COUNT:
            failures.append(f"{arm} on {EXPLORATION_JOB['task']}")
    print_table(
        ["Method", f"Steps to {EXPLORATION_JOB['goal']}, by seed"],
        (
            [arm, " / ".join(f"{s:,}" if s < math.inf else "never" for s in steps)]
            for arm, steps in steps_to_target.items()
        ),
    )
    print("Missed:", ", ".join(failures) or "nothing")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
