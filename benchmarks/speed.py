"""Compares Tenuto's speed with SBX and Stable-Baselines3, each on a dedicated core."""

import argparse
from pathlib import Path
from statistics import median

from benchmarks.drivers import benchmark_capacity, benchmark_drivers
from benchmarks.jobs import ROOT, ResultCache, map_on_cores, print_table
from benchmarks.races import benchmark_races
from benchmarks.runner import PEER_LABELS, BenchmarkRunner
from benchmarks.scaling import benchmark_env_count, benchmark_run_length, benchmark_seed_batch
from benchmarks.wide import benchmark_operations

LANDER = "LunarLanderContinuous-v3"
# Task, width, batch, timed steps.
SAC_CASES = [
    ("HalfCheetah-v5", 64, 128, 2000),
    (LANDER, 64, 128, 2000),
    ("HalfCheetah-v5", 256, 256, 600),
]
_FINAL_EPSILON = {"exploration.epsilon_start": 0.1}
# Learner, task, width, batch, timed steps, and the settings that match the peers' defaults.
LEARNER_CASES = [
    ("DQN", "CartPole-v1", 64, 32, 4000, _FINAL_EPSILON),
    ("DQN", "LunarLander-v3", 64, 128, 4000, _FINAL_EPSILON),
    ("CrossQ", LANDER, 64, 128, 1500, {"learner.critic_widening": 1}),
    ("CrossQ", "HalfCheetah-v5", 256, 256, 400, {"learner.critic_widening": 1}),
]
_HARD_LIMITS = {"limits.min_dwell": 3, "limits.deadband": 0.05, "limits.max_change": 0.5}
CONTROLLERS = {
    "sac": {"method": "sac"},
    "sdar": {"method": "sdar"},
    "sdar with three hard limits": {"method": "sdar", "settings": _HARD_LIMITS},
}


def measure_median_rates(
    runner: BenchmarkRunner, jobs_by_label: dict[str, tuple[str, dict]]
) -> dict[str, float]:
    def measure_seed(seed: int, core: int) -> dict:
        return {
            name: runner.run_job(library, {"kind": "rate", "seed": seed} | job, core)["steps_per_s"]
            for name, (library, job) in jobs_by_label.items()
        }

    seeds = map_on_cores(measure_seed, runner.seeds, runner.core_count)
    return {name: median(seed[name] for seed in seeds) for name in jobs_by_label}


def benchmark_rates(runner: BenchmarkRunner) -> None:
    rows = []
    for task, width, batch_size, steps in SAC_CASES[: 1 if runner.quick else None]:
        job = {"task": task, "width": width, "batch": batch_size, "steps": steps, "block": 8}
        rates = measure_median_rates(
            runner,
            {
                "ours": ("tenuto", job | {"method": "sac", "preset": "paper"}),
                "sbx 1": ("sbx", job | {"block": 1}),
                "sbx 8": ("sbx", job),
                "sb3 1": ("sb3", job | {"block": 1}),
            },
        )
        best_default_rate, best_peer_rate = (
            max(rates["sbx 1"], rates["sb3 1"]),
            max(rates[n] for n in rates if n != "ours"),
        )
        rate_cells = (f"{rates[name]:,.0f}" for name in ("ours", "sb3 1", "sbx 1"))
        rows.append(
            [
                f"{task}, {width}×2, batch {batch_size}",
                *rate_cells,
                f"{rates['ours'] / best_default_rate:.2f}×",
                f"{rates['sbx 8']:,.0f}",
                f"{rates['ours'] / best_peer_rate:.2f}×",
            ]
        )
    header = ["SAC, steps/s", "Tenuto", "SB3", "SBX", "Ratio", "SBX in blocks of 8", "Ratio"]
    print_table(header, rows)


def benchmark_learners(runner: BenchmarkRunner) -> None:
    rows = []
    for name, task, width, batch_size, steps, settings in LEARNER_CASES:
        job = {"task": task, "width": width, "batch": batch_size, "steps": steps}
        tenuto_job = {"method": name.lower(), "preset": "paper", "settings": settings}
        block = 8 if name == "DQN" else 9  # CrossQ's actor updates every third time
        peers = {
            f"{peer} {block_size}": (peer, job | {"algorithm": name, "block": block_size})
            for peer in (PEER_LABELS if name == "DQN" else ["sbx"])
            for block_size in (1, block)
        }
        rates = measure_median_rates(
            runner, {"ours": ("tenuto", job | tenuto_job | {"block": block})} | peers
        )
        row = [f"{name}, {task}, {width}×2, batch {batch_size}", f"{rates['ours']:,.0f}"]
        for block_size in (1, block):
            measurements = [rates.get(f"{peer} {block_size}", 0) for peer in PEER_LABELS]
            row += [
                " / ".join(f"{x:,.0f}" for x in measurements if x),
                f"{rates['ours'] / max(measurements):.2f}×",
            ]
        rows.append(row)
    print_table(["Steps/s", "Tenuto", "SBX / SB3", "Ratio", "The same in blocks", "Ratio"], rows)


def benchmark_controller(runner: BenchmarkRunner) -> None:
    rows = []
    for width in (64, 256)[: 1 if runner.quick else None]:
        job = {"kind": "controller", "task": LANDER, "width": width, "seed": 0}
        sb3_microseconds = runner.run_job("sb3", job, runner.first_core)["library"]
        for name, tenuto_job in CONTROLLERS.items():
            measurements = runner.run_job("tenuto", job | tenuto_job, runner.first_core)
            ratio = f"{sb3_microseconds / measurements['library']:.1f}×"
            rows.append(
                [
                    f"{name}, {width}×2",
                    *map(measurements.get, ("onnx", "bound", "library")),
                    sb3_microseconds,
                    ratio,
                ]
            )
    header = [
        "µs per step",
        "ONNX Runtime",
        "With I/O binding",
        "`controller()`",
        "SB3's `predict`",
        "Ratio",
    ]
    print_table(header, rows)


def benchmark_footprint(runner: BenchmarkRunner) -> None:
    checked_steps = [20_000, 1_000_000, 1_250_000, 1_500_000]
    job = {
        "kind": "memory",
        "task": "HalfCheetah-v5",
        "method": "sac",
        "seed": 0,
        "at": checked_steps,
    }
    peaks = runner.run_job("tenuto", job, runner.first_core)["peak_mb"]
    print_table(
        ["HalfCheetah-v5, step", *(f"{step:,}" for step in checked_steps)],
        [["Peak memory, MB", *peaks.values()]],
    )
    seconds = runner.run_job("tenuto", {"kind": "help"}, runner.first_core)["seconds"]
    print(f"`tenuto --help`: {seconds} s")


QUICK_PARTS = {
    "wide": benchmark_operations,
    "rates": benchmark_rates,
    "controller": benchmark_controller,
    "races": benchmark_races,
}
PARTS = QUICK_PARTS | {
    "learners": benchmark_learners,
    "footprint": benchmark_footprint,
    "length": benchmark_run_length,
    "envs": benchmark_env_count,
    "drivers": benchmark_drivers,
    "capacity": benchmark_capacity,
    "together": benchmark_seed_batch,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+")
    parser.add_argument("--quick", action="store_true", help="one small case of each main part")
    parser.add_argument("--tasks", nargs="+", help="for the races and the wide part")
    parser.add_argument(
        "--peers", nargs="+", choices=PEER_LABELS, default=[*PEER_LABELS], help="in the races"
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=1, help="seeds to time at once")
    parser.add_argument("--results", type=Path, default=ROOT / "runs/speed.jsonl")
    options = parser.parse_args()
    runner = BenchmarkRunner(ResultCache(options.results), options)
    for part in options.only or (QUICK_PARTS if options.quick else PARTS):
        PARTS[part](runner)


if __name__ == "__main__":
    main()
