"""The worker for Tenuto. It uses the public API, with logs and checkpoints enabled."""

import json
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import Any

import tenuto
from benchmarks.protocol import (
    EVAL_EPISODES,
    RATE_WARMUP_STEPS,
    UNLIMITED_STEPS,
    JobFinished,
    RaceTimer,
    ThroughputTimer,
    measure_microseconds,
    run_worker,
)


def train_job(job: dict, steps: int, out: str, **options: Any) -> "tenuto.Run":
    options |= {"seed": job["seed"], "preset": job.get("preset"), "progress": False}
    return tenuto.train(job["task"], job["method"], steps=steps, out=out, **options)


def train_until_finished(job: dict, settings: dict, monitor: "tenuto.Monitor") -> None:
    with tempfile.TemporaryDirectory() as run_directory:
        train_job(job, UNLIMITED_STEPS, run_directory, settings=settings, monitors=[monitor])


def get_peak_memory_mb() -> int:
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)


def evaluate_last_policy(job: dict) -> dict:
    with tempfile.TemporaryDirectory() as run_directory:
        run = train_job(job, job["steps"], run_directory, settings=job.get("settings"))
        summary = run.evaluate(seed=job["seed"]).summary()
    names = ("return", "apr", "afr", "act_share", "decisions")
    return {name: round(summary[name], 3) for name in names}


def find_first_success(job: dict) -> dict:
    """Return the step of the first evaluation that reaches `job["goal"]`, or None."""

    class TargetMonitor(tenuto.Monitor):
        def evaluated(self, evaluation: "tenuto.Evaluation", wall_s: float) -> None:
            if evaluation.mean_return >= job["goal"]:
                raise JobFinished({"step": evaluation.step})

    settings = {"eval.every": 1000, "eval.episodes": EVAL_EPISODES} | job["settings"]
    with tempfile.TemporaryDirectory() as run_directory:
        train_job(job, job["steps"], run_directory, settings=settings, monitors=[TargetMonitor()])
    return {"step": None}


def get_rate_settings(job: dict) -> dict:
    settings = {
        "learner.hidden_sizes": [job["width"]] * 2,
        "learner.batch_size": job["batch"],
        "loop.warmup_steps": RATE_WARMUP_STEPS,
        "loop.updates_per_call": job["block"],
        "eval.episodes": 0,
    }
    return settings | job.get("settings", {})


def measure_rate(job: dict) -> None:
    class TimingMonitor(ThroughputTimer, tenuto.Monitor):
        pass

    train_until_finished(job, get_rate_settings(job), TimingMonitor(job))


def warm_cache(job: dict) -> dict:
    """Fill the compilation cache, and return the resolved settings of a race."""
    with (
        tempfile.TemporaryDirectory() as first_directory,
        tempfile.TemporaryDirectory() as second_directory,
    ):
        settings = train_job(job, 1, first_directory, settings={"eval.episodes": 0}).record.settings
        train_job(
            job, settings.loop.warmup_steps + 100, second_directory, settings={"eval.episodes": 1}
        )
    return settings.model_dump(mode="json", include={"learner", "loop"})


def measure_control_steps(run: "tenuto.Run", export: "tenuto.Export") -> dict:
    """Return the microseconds per control step, in the library and in ONNX Runtime."""
    import numpy as np
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(export.path, options)
    ports = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    feed = {port["name"]: np.zeros(port["shape"], port["dtype"]) for port in ports}
    env, library_controller = run.make_env(), run.controller(deterministic=True)
    observation = env.reset(seed=0)[0]
    observation = env.render() if run.record.settings.task.pixels else observation
    feed["observation"] = np.asarray(observation, ports[0]["dtype"])

    def run_session() -> None:
        feed["state"] = session.run(None, feed)[1]

    binding, outputs = session.io_binding(), session.run(None, feed)
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    for port, array in zip(session.get_outputs(), outputs, strict=True):
        binding.bind_output(port.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)

    def run_with_binding() -> None:
        session.run_with_iobinding(binding)
        feed["state"][:] = outputs[1]

    calls = {
        "library": lambda: library_controller(observation),
        "bound": run_with_binding,
        "onnx": run_session,
    }
    return {name: measure_microseconds(call) for name, call in calls.items()}


def measure_controller(job: dict) -> dict:
    settings = {"learner.hidden_sizes": [job["width"]] * 2, "eval.episodes": 0}
    with tempfile.TemporaryDirectory() as run_directory:
        run = train_job(job, 2100, run_directory, settings=settings | job.get("settings", {}))
        return measure_control_steps(run, run.export(episodes=1))


def measure_evaluation(job: dict) -> dict:
    """Return the seconds that `evaluate` takes for 20 episodes, once it is compiled."""
    with tempfile.TemporaryDirectory() as run_directory:
        run = train_job(job, 1, run_directory, settings={"eval.episodes": 0})
        durations = timeit.repeat(run.evaluate, number=1, repeat=4)[1:]
    return {"seconds": round(median(durations), 3)}


def run_race(job: dict) -> None:
    timer = RaceTimer(job)

    class TargetMonitor(tenuto.Monitor):
        def tick(self, step: int) -> None:
            self.last_step_at = time.time()

        def evaluated(self, evaluation: "tenuto.Evaluation", wall_s: float) -> None:
            timer.evaluating_s += time.time() - self.last_step_at
            timer.record_evaluation(evaluation.step, evaluation.mean_return)

    train_until_finished(
        job, {"eval.every": job["every"], "eval.episodes": EVAL_EPISODES}, TargetMonitor()
    )


def record_curve(job: dict) -> dict:
    """Record the learning curve of a run on pixels. Its seconds include evaluation."""
    points, repeat_rates = [], []

    class CurveMonitor(tenuto.Monitor):
        def trained(self, row: dict) -> None:
            repeat_rates.extend([row["repeat_rate"]] if "repeat_rate" in row else [])

        def evaluated(self, evaluation: "tenuto.Evaluation", wall_s: float) -> None:
            points.append(
                {
                    "step": evaluation.step,
                    "return": round(evaluation.mean_return, 1),
                    "seconds": round(time.time() - job["started"]),
                    "repeat_rate": round(fmean(repeat_rates or [0]), 3),
                }
            )
            repeat_rates.clear()

    with tempfile.TemporaryDirectory() as run_directory:
        train_job(
            job,
            job["steps"],
            run_directory,
            settings={"task.pixels": True},
            monitors=[CurveMonitor()],
        )
    return {"curve": points}


# Random images, so that timings exclude rendering.
NOISE_JOB = {
    "task": f"{Path(__file__).with_name('noise.py')}:NoiseEnv",
    "seed": 0,
    "preset": "paper",
}


def measure_update(job: dict) -> None:
    """Time the interval between updates. Unlike PyTorch's, it includes sampling and acting."""
    warmup_steps, timings = 600, []

    class TimingMonitor(tenuto.Monitor):
        def tick(self, step: int) -> None:
            if step > warmup_steps + 4 and step % 4 == 2:  # acting has then waited for the update
                timings.append(time.perf_counter())
            if len(timings) > job["updates"]:
                raise JobFinished({"seconds": [round(b - a, 5) for a, b in pairwise(timings)]})

    settings = {"loop.warmup_steps": warmup_steps, "eval.episodes": 0, "replay.capacity": 10_000}
    train_until_finished(NOISE_JOB | {"method": "drqv2"}, settings, TimingMonitor())


def measure_image_memory(job: dict) -> None:
    settings = {
        "loop.warmup_steps": UNLIMITED_STEPS,
        "replay.capacity": 110_000,
        "task.frame_skip": 1,
    }
    measure_memory(job | NOISE_JOB | {"method": "drqv2", "preset": "fast"}, settings)


def measure_memory(job: dict, settings: dict | None = None) -> None:
    """Record the peak memory at each step in `job["at"]`, with few updates to save time."""
    peaks = {}

    class MemoryMonitor(tenuto.Monitor):
        def tick(self, step: int) -> None:
            if step in job["at"]:
                peaks[step] = get_peak_memory_mb()
            if step == job["at"][-1]:
                raise JobFinished({"peak_mb": peaks})

    defaults = {"loop.updates_per_step": 0.01, "eval.episodes": 0}
    train_until_finished(job, defaults | (settings or {}), MemoryMonitor())


def measure_help(job: dict) -> dict:
    timings = []
    for _ in range(11):
        start = time.perf_counter()
        command = Path(sys.executable).with_name("tenuto")
        subprocess.run([command, "--help"], check=True, capture_output=True)
        timings.append(time.perf_counter() - start)
    return {"seconds": round(sorted(timings)[5], 2)}


if __name__ == "__main__":
    run_worker(
        {
            "final": evaluate_last_policy,
            "first": find_first_success,
            "rate": measure_rate,
            "prime": warm_cache,
            "race": run_race,
            "controller": measure_controller,
            "evaluation": measure_evaluation,
            "curve": record_curve,
            "update": measure_update,
            "memory": measure_memory,
            "image_memory": measure_image_memory,
            "help": measure_help,
        }
    )
