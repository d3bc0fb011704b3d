"""The quick benchmark's rows, and evaluation, against a checkout of an earlier release."""

import argparse
import os
import sys
from pathlib import Path
from statistics import median

from benchmarks.jobs import ROOT, ResultCache, print_table
from benchmarks.speed import CONTROLLERS, LANDER
from benchmarks.wide import COMMAND_COLUMNS, POST_TRAINING_COLUMNS, TRAINING_COLUMNS

WIDE_JOB = {"task": "Pendulum-v1", "method": "sac", "cores": 1, "warm": True}
RACE_JOB = {"task": "Pendulum-v1", "method": "snap-sdar", "warm": True}
RATE_JOB = {"task": "HalfCheetah-v5", "method": "sac", "preset": "paper", "kind": "rate"}
RATE_JOB |= {"width": 64, "batch": 128, "steps": 2000, "block": 8}
EVALUATION_TASKS = ("Pendulum-v1", "HalfCheetah-v5")
BATCHED_PREFIXES = {"Pendulum-v1": "jax:", "HalfCheetah-v5": "envpool:"}
WIDE_LABELS = TRAINING_COLUMNS | POST_TRAINING_COLUMNS | COMMAND_COLUMNS


def measure_checkout(results: ResultCache, checkout: Path, seed: int) -> dict[str, float]:
    """Return each row's figure. The jobs of `wide` use the checkout's own benchmark code."""

    def run(job: dict, module: str = "run_tenuto") -> dict:
        job = job | {"seed": seed, "checkout": str(checkout)}
        directory = checkout if module == "wide" else ROOT
        core = min(os.sched_getaffinity(0))
        return results.run_job(sys.executable, f"benchmarks.{module}", core, job, directory)

    wide = run(WIDE_JOB | {"kind": "commands"}, "wide")
    wide |= run(WIDE_JOB | {"kind": "calls", "warmup": wide["warmup"]}, "wide")
    rows = {f"Pendulum, `sac`: {label}": wide[name] for name, label in WIDE_LABELS.items()}
    rows["SAC on HalfCheetah, steps/s"] = run(RATE_JOB)["steps_per_s"]
    for name, job in CONTROLLERS.items():
        result = run(job | {"kind": "controller", "task": LANDER, "width": 64})
        rows |= {f"{name}: {key} step, µs": result[key] for key in ("library", "onnx")}
    run(RACE_JOB | {"kind": "prime"})
    race = run(RACE_JOB | {"kind": "race", "goal": -200, "every": 500, "limit_s": 60})
    rows["Pendulum to −200, s"] = race["seconds"]
    for task in EVALUATION_TASKS:
        job = {"kind": "evaluation", "method": "sac"}
        seconds = run(job | {"task": task})["seconds"]
        batched = BATCHED_PREFIXES[task] + task
        rows[f"20 episodes of {task}, s"] = seconds
        is_current = checkout == ROOT  # the release has no such task, so it keeps Gymnasium's
        rows[f"20 episodes of {batched}, s"] = (
            run(job | {"task": batched})["seconds"] if is_current else seconds
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="such as `git worktree add` makes")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, default=ROOT / "runs/release.jsonl")
    options = parser.parse_args()
    results, checkouts = ResultCache(options.results), (ROOT, options.checkout.resolve())
    # The two alternate, so that a drift of the machine's speed affects both.
    seeds = [
        [measure_checkout(results, x, seed) for x in checkouts] for seed in range(options.seeds)
    ]
    rows = []
    for label in seeds[0][0]:
        current, earlier = (median(seed[index][label] for seed in seeds) for index in range(2))
        rows.append([label, f"{current:,g}", f"{earlier:,g}", f"{current / earlier:.2f}"])
    print_table(["Medians", "This checkout", "The release", "Quotient"], rows)


if __name__ == "__main__":
    main()
