"""Measures the return under switch budgets, and whether the budgets are met."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import tenuto
from benchmarks.jobs import ROOT, print_table

LANDER = "LunarLanderContinuous-v3"
TANKS = "examples/tanks/plant.py:make_env"
TARGET_RETURN, TARGET_APR = 250, 10
LANDER_SEEDS, SWEEP_SEEDS = range(20, 25), range(10, 13)
TWO_POINTS = {"rates": (0.1, 0.2), "deadbands": (0.2, 0.4)}
# Task, steps, and the points of the sweep.
SWEEPS = [
    (TANKS, 25_000, TWO_POINTS | {"rates": (0.05, 0.2)}),
    ("Pendulum-v1", 20_000, TWO_POINTS),
    (LANDER, 60_000, {"rates": 0.1, "deadbands": 0.4, "caps_weights": 1}),
]


def evaluate_both_modes(run_directory: Path, task: str) -> list[dict]:
    """Evaluate the last policy on 20 new episodes, with sampled then deterministic switches."""
    return [
        tenuto.evaluate(run_directory, deterministic=d, task=task).summary() for d in (False, True)
    ]


def format_switch_rates(summaries: Iterable[dict]) -> str:
    """Format each summary's highest per-actuator switch rate. `*` marks an exceeded budget."""
    return " / ".join(
        f"{max(summary['switch_rate_per_dimension']):.3f}{'' if summary['budget_met'] else '*'}"
        for summary in summaries
    )


def benchmark_lander(output_directory: Path) -> None:
    settings = {"limits.switch_rate": 0.1, "eval.every": 10_000, "eval.episodes": 10}
    report = tenuto.compare(
        LANDER,
        "sdar",
        LANDER_SEEDS,
        steps=150_000,
        settings=settings,
        out=output_directory / "lander",
    )
    rows = []
    for run in report.results[0].runs:
        meets_targets = (run.values["return"] >= TARGET_RETURN) & (
            run.values["switch_rate"] <= 1 / TARGET_APR
        )
        modes = evaluate_both_modes(run.directory.path, LANDER)
        cells = (
            " / ".join(f"{mode[name]:.{digits}f}" for mode in modes)
            for name, digits in (("return", 0), ("apr", 1), ("act_share", 3))
        )
        first_step = f"{run.steps[meets_targets][0]:,.0f}" if meets_targets.any() else "never"
        rows.append([run.seed, first_step, *cells, format_switch_rates(modes)])
    print_table(["Seed", "First there at", "Return", "APR", "Act share", "Highest rate"], rows)


def benchmark_tradeoffs(output_directory: Path) -> None:
    budgets = []
    for task, steps, sweep_values in SWEEPS:
        study_directory, settings = (
            output_directory / Path(task).stem,
            {"eval.every": 0, "eval.episodes": 20},
        )
        report = tenuto.tradeoff(
            task, SWEEP_SEEDS, steps=steps, settings=settings, out=study_directory, **sweep_values
        )
        rows = [
            [
                row["method"],
                f"{row['mean']:.0f} [{row['ci_low']:.0f}, {row['ci_high']:.0f}]",
                *(f"{row[name]:.3f}" for name in ("switch_rate", "act_share", "afr")),
            ]
            for row in report.summary()["results"]
        ]
        print_table([f"{task}, {steps:,} steps", "Return", "Switch rate", "Act share", "AFR"], rows)
        for result in (r for r in report.results if r.family == "sdar"):
            modes = zip(
                *(evaluate_both_modes(run.directory.path, task) for run in result.runs), strict=True
            )
            budgets.append([task, result.arm, *map(format_switch_rates, modes)])
    print_table(["Task", "Budget", "Drawn switches, by seed", "Deterministic"], budgets)


PARTS = {"lander": benchmark_lander, "tradeoffs": benchmark_tradeoffs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=PARTS)
    parser.add_argument("--out", type=Path, default=ROOT / "runs/limits")
    options = parser.parse_args()
    for part in options.only:
        PARTS[part](options.out)


if __name__ == "__main__":
    main()
