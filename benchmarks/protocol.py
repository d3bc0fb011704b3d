"""The measurement protocol that Tenuto's worker and the peers' worker share."""

import json
import sys
import time
from collections.abc import Callable
from statistics import median

RATE_WARMUP_STEPS = 200  # random steps before a rate job's first update
RATE_UNTIMED_STEPS = 400  # steps, compilation included, before its timer starts
EVAL_EPISODES = 10
UPDATE_ACTION_SIZE = 6
UNLIMITED_STEPS = 10_000_000  # the step budget of a job that ends by raising JobFinished


class JobFinished(Exception):
    """Exits a library's training loop. Its argument is the job's result."""


class ThroughputTimer:
    def __init__(self, job: dict) -> None:
        self._steps = job["steps"]

    def tick(self, step: int) -> None:
        if step == RATE_UNTIMED_STEPS:
            self._start = time.perf_counter()
        elif step == RATE_UNTIMED_STEPS + self._steps:
            raise JobFinished(
                {"steps_per_s": round(self._steps / (time.perf_counter() - self._start), 1)}
            )


class RaceTimer:
    """Measures the time to a target return from process launch, excluding evaluation."""

    def __init__(self, job: dict) -> None:
        self._job, self.evaluating_s = job, 0.0

    def record_evaluation(self, step: int, mean_return: float) -> None:
        seconds = time.time() - self._job["started"] - self.evaluating_s
        reached = bool(mean_return >= self._job["goal"])
        if reached or seconds > self._job["limit_s"]:
            raise JobFinished({"seconds": round(seconds, 1), "step": step, "reached": reached})


def measure_microseconds(function: Callable[[], object], seconds: float = 1.0) -> float:
    """Return the median duration of `function`, over batches of 100 calls for `seconds`."""
    function()
    durations, deadline = [], time.perf_counter() + seconds
    while (start := time.perf_counter()) < deadline:
        for _ in range(100):
            function()
        durations.append(time.perf_counter() - start)
    return round(1e4 * median(durations), 1)


def run_worker(handlers: dict[str, Callable[[dict], dict | None]]) -> None:
    """Run the JSON job in `sys.argv[1]` with the handler of its kind, and print the result."""
    job = json.loads(sys.argv[1])
    try:
        result = handlers[job["kind"]](job)
    except JobFinished as stop:
        result = stop.args[0]
    print(json.dumps(result))
