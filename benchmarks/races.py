"""Time to a target return, against peers with their tuned settings and with Tenuto's."""

from statistics import median, median_high
from typing import NamedTuple

from benchmarks.jobs import map_on_cores, print_table
from benchmarks.runner import PEER_LABELS, BenchmarkRunner

SAME_SETTINGS_TARGET_SPEEDUP, TENUTO_TIMEOUT_S = 2, 300


class Race(NamedTuple):
    task: str
    method: str
    target_return: float
    eval_interval_steps: int
    target_speedup: float  # against the peers' tuned settings


SNAP_METHODS = ("snap-sdar", "snap")
RACES = [
    *(Race("Pendulum-v1", method, -200, 500, 5) for method in SNAP_METHODS),
    *(Race("MountainCarContinuous-v0", method, 90, 500, 5) for method in SNAP_METHODS),
    Race("LunarLanderContinuous-v3", "snap-sdar", 200, 2000, 20),
    Race("BipedalWalker-v3", "snap", 250, 5000, 10),
    Race("HalfCheetah-v5", "snap", 4000, 5000, 5),
]


def benchmark_races(runner: BenchmarkRunner) -> None:
    selected_races = [race for race in RACES if race.task in (runner.tasks or [race.task])]
    rows = [
        row
        for race in selected_races[: 1 if runner.quick else None]
        for row in _run_race(runner, race)
    ]
    header = [
        "Seconds to return, by seed",
        "Method",
        "Peers' settings",
        "Tenuto",
        *map(PEER_LABELS.get, runner.peers),
    ]
    print_table([*header, "Ratio of medians", "Goal"], rows)


def _run_race(runner: BenchmarkRunner, race: Race) -> list[list[str]]:
    # A peer's job includes the method, whose time determines the peer's timeout.
    base_job = {"task": race.task, "method": race.method, "warm": True}

    def warm_cache(library: str, job: dict) -> dict:
        return runner.run_job(
            library, base_job | job | {"kind": "prime", "seed": 0}, runner.first_core
        )

    def run_seeds(library: str, job: dict, limit_s: float) -> list[dict]:
        job = (
            base_job
            | job
            | {"kind": "race", "goal": race.target_return, "every": race.eval_interval_steps}
        )

        def run_seed(seed: int, core: int) -> dict:
            return runner.run_job(library, job | {"seed": seed}, core, limit_s=limit_s)

        majority_count = len(runner.seeds) // 2 + 1
        results = map_on_cores(run_seed, runner.seeds[:majority_count], runner.core_count)
        if library != "tenuto" and not any(entry["reached"] for entry in results):
            return results  # the median exceeds limit_s regardless of the remaining seeds
        return results + map_on_cores(run_seed, runner.seeds[majority_count:], runner.core_count)

    settings, rows = warm_cache("tenuto", {}), []
    tenuto_runs = run_seeds("tenuto", {}, TENUTO_TIMEOUT_S)
    for name, job, target_speedup in (
        ("tuned", {}, race.target_speedup),
        ("ours", {"ours": settings}, SAME_SETTINGS_TARGET_SPEEDUP),
    ):
        warm_cache("sbx", job)
        # A peer times out once its time proves the target speedup.
        runs_by_peer = [
            run_seeds(peer, job, target_speedup * _get_median_seconds(tenuto_runs))
            for peer in runner.peers
        ]
        cells = (
            ", ".join(f"{'' if run['reached'] else '>'}{run['seconds']:.1f}" for run in entry)
            for entry in (tenuto_runs, *runs_by_peer)
        )
        speedup = format_speedup(tenuto_runs, min(runs_by_peer, key=_get_median_seconds))
        rows.append(
            [
                f"{race.task}, {race.target_return}",
                race.method,
                name,
                *cells,
                speedup,
                f"{target_speedup}×",
            ]
        )
    return rows


def _get_median_seconds(runs: list[dict]) -> float:
    return median(run["seconds"] for run in runs)


def _is_median_censored(runs: list[dict]) -> bool:
    """Return whether a timed-out run, counted at its elapsed time, lowers the median."""
    upper_median = median_high(run["seconds"] for run in runs)
    return any(not run["reached"] and run["seconds"] <= upper_median for run in runs)


def format_speedup(tenuto_runs: list[dict], peer_runs: list[dict]) -> str:
    if _is_median_censored(tenuto_runs):
        return "Tenuto did not get there"
    tenuto_seconds = _get_median_seconds(tenuto_runs)
    if _is_median_censored(peer_runs):
        skipped_runs = [{"seconds": 0}] * (len(tenuto_runs) - len(peer_runs))  # their lower bound
        return f">{_get_median_seconds(peer_runs + skipped_runs) / tenuto_seconds:.1f}×"
    return f"{_get_median_seconds(peer_runs) / tenuto_seconds:.1f}×"
