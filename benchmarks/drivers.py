"""The two drivers against each other and against rejax, and step time against replay capacity."""

from statistics import median

from benchmarks.jobs import print_table
from benchmarks.runner import BenchmarkRunner

SAC_JOB = {"method": "sac", "preset": "paper", "width": 64, "batch": 128, "steps": 5000}
JAX_TASK, HOST_TASK = "jax:Pendulum-v1", "Pendulum-v1"
CAPACITIES = (10_000, 1_000_000, 50_000_000)


def _measure_rate(runner: BenchmarkRunner, library: str = "tenuto", **job: object) -> float:
    job = SAC_JOB | {"kind": "population", "seeds": 1} | job
    if library == "rejax":
        job["kind"] = "rejax_rate"
    results = (
        runner.run_job(library, job | {"seed": seed}, runner.first_core, module="population")
        for seed in runner.seeds
    )
    return median(result["steps_per_s"] for result in results)


def benchmark_drivers(runner: BenchmarkRunner) -> None:
    # rejax updates after every step, so only blocks of 1 are its settings.
    rejax_rate, rows = _measure_rate(runner, "rejax", task=HOST_TASK), []
    for block in (1, 8):
        rate, host_rate = (
            _measure_rate(runner, task=x, block=block) for x in (JAX_TASK, HOST_TASK)
        )
        cells = (
            x
            for other in (host_rate, rejax_rate)
            for x in (f"{other:,.0f}", f"{rate / other:.2f}×")
        )
        rows.append([block, f"{rate:,.0f}", *cells])
    print_table(["Updates per call", "JAX driver", "Host driver", "Ratio", "rejax", "Ratio"], rows)


def benchmark_capacity(runner: BenchmarkRunner) -> None:
    def measure(task: str, capacity: int) -> str:
        job = {"task": task, "block": 8, "settings": {"replay.capacity": capacity}}
        return f"{_measure_rate(runner, planned_steps=capacity, **job):,.0f}"

    rows = ([task, *(measure(task, x) for x in CAPACITIES)] for task in (HOST_TASK, JAX_TASK))
    print_table(["Steps/s, by replay rows", *(f"{x:,}" for x in CAPACITIES)], rows)
