"""Scaling with the steps in a run, the envs in a run, and the seeds in a batch."""

import time

import tenuto
from benchmarks.jobs import format_cpu_list, print_table
from benchmarks.protocol import JobFinished, run_worker
from benchmarks.run_tenuto import get_peak_memory_mb, train_until_finished
from benchmarks.runner import BenchmarkRunner

LANDER, INTERVAL_STEPS, SEED_COUNT = "LunarLanderContinuous-v3", 60_000, 10
SLOW_TASK = "benchmarks/slow.py:slow_pendulum"
RATE_JOB = {"kind": "rate", "preset": "fast", "width": 64, "batch": 128, "block": 8, "seed": 0}


def benchmark_run_length(runner: BenchmarkRunner) -> None:
    job = {"kind": "tenths", "task": LANDER, "method": "snap-sdar", "seed": 0}
    result = runner.run_job("tenuto", job, runner.first_core, module="scaling")
    labels = {"us": "µs per step", "peak_mb": "Peak memory, MB", "replay_mb": "Of that, replay"}
    header = ["Up to step", *(f"{INTERVAL_STEPS * n // 1000}k" for n in range(1, 11))]
    print_table(header, ([label, *result[name]] for name, label in labels.items()))


def benchmark_env_count(runner: BenchmarkRunner) -> None:
    env_counts, rows = (1, 2, 4, 8), []
    for name, task in (("Pendulum that waits 5 ms a step", SLOW_TASK), ("Humanoid-v5",) * 2):
        job = RATE_JOB | {"task": task, "method": "sac", "steps": 1500}
        jobs = (job | {"settings": {"task.num_envs": count}} for count in env_counts)
        rows.append(
            [
                name,
                *(
                    _get_step_rate(runner, "tenuto", env_job, format_cpu_list(2))
                    for env_job in jobs
                ),
            ]
        )
    print_table(["Steps/s on two cores, by envs", *map(str, env_counts)], rows)


def benchmark_seed_batch(runner: BenchmarkRunner) -> None:
    """Compare a batch of seeds with a single seed, on JAX's default device."""
    job, cores = (
        RATE_JOB | {"task": LANDER, "steps": 1000, "any_device": True},
        format_cpu_list(None),
    )
    sbx_rate, rows = _get_step_rate(runner, "sbx", job | {"block": 1}, cores), []
    population = {"kind": "population", "seeds": SEED_COUNT}
    for method in ("sac", "sdar"):
        tenuto_job = job | {"method": method}
        result = runner.run_job("tenuto", tenuto_job | population, cores, module="population")
        single_seed_rate, total_rate = (
            _get_step_rate(runner, "tenuto", tenuto_job, cores),
            result["steps_per_s"],
        )
        rows.append(
            [
                f"{method}, {result['device']}",
                single_seed_rate,
                total_rate,
                sbx_rate,
                f"{total_rate / sbx_rate:.1f}×",
            ]
        )
    print_table(["Steps/s", "One seed", f"{SEED_COUNT} together", "SBX's one seed", "Ratio"], rows)


def _get_step_rate(runner: BenchmarkRunner, library: str, job: dict, cores: str) -> int:
    return round(runner.run_job(library, job, cores)["steps_per_s"])


def measure_intervals(job: dict) -> None:
    """Record time and memory over ten intervals, with default checkpoints and no evaluation."""
    from tenuto.replay.layout import get_row_bytes
    from tenuto.settings.schema import TaskSettings
    from tenuto.tasks.source import make_env_builder

    bytes_per_row = get_row_bytes(make_env_builder(job["task"], TaskSettings())().spaces, None)
    result: dict[str, list[float]] = {"us": [], "peak_mb": [], "replay_mb": []}

    class IntervalMonitor(tenuto.Monitor):
        def tick(self, step: int) -> None:
            if step == 3000:  # past the warm-up and compilation
                self.interval_start = step, time.perf_counter()
            if step % INTERVAL_STEPS:
                return
            (first_step, start), self.interval_start = (
                self.interval_start,
                (step, time.perf_counter()),
            )
            result["us"].append(round(1e6 * (self.interval_start[1] - start) / (step - first_step)))
            result["peak_mb"].append(get_peak_memory_mb())
            result["replay_mb"].append(round(step * bytes_per_row / 1e6))
            if len(result["us"]) == 10:
                raise JobFinished(result)

    train_until_finished(job, {"eval.episodes": 0}, IntervalMonitor())


if __name__ == "__main__":
    run_worker({"tenths": measure_intervals})
