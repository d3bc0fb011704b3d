"""The total step rate of a population of seeds, on JAX's default device."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import tenuto
from benchmarks.protocol import RATE_WARMUP_STEPS, JobFinished, run_worker
from benchmarks.run_tenuto import get_rate_settings

UNTIMED_STEPS = RATE_WARMUP_STEPS + 800  # the first row of train.csv, after all compilation


def measure_population(job: dict) -> dict:
    """Time the steps between rows of train.csv, which wait for the device. Logging is included."""
    from tenuto.api.setup import RunSetup
    from tenuto.settings.read import read_request
    from tenuto.training.loop import train_runs

    timestamps, last_step = [], UNTIMED_STEPS + job["steps"]

    class TimingMonitor(tenuto.Monitor):
        def trained(self, row: dict) -> None:
            timestamps.append(time.perf_counter())
            if row["step"] == last_step and "planned_steps" in job:  # which size the buffer
                raise JobFinished

    settings = get_rate_settings(job) | {"log.every": UNTIMED_STEPS}
    options = {"preset": job["preset"], "steps": job.get("planned_steps", 0) + last_step}

    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        runs = []
        for index in range(job["seeds"]):
            setup = RunSetup(stack, job["task"], job["method"], monitors=[TimingMonitor()][index:])
            request = read_request(None, settings, seed=job["seed"] + index, **options)
            runs.append(setup.create_run(*request, Path(directory, str(index))))
        train_runs(runs)
    for run in runs:
        if run.error and not isinstance(run.error, JobFinished):
            raise run.error
    return {
        "steps_per_s": round(job["seeds"] * job["steps"] / (timestamps[-1] - timestamps[0])),
        "start_s": round(timestamps[0] - runs[0].start_time, 1),
        "device": runs[0].record.hardware["device"],
    }


if __name__ == "__main__":
    run_worker({"population": measure_population})
