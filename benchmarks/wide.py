"""Times every operation on a run, for every method and for small and large tasks."""

import math
import os
import shutil
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tenuto
from benchmarks.jobs import format_cpu_list, map_on_cores, print_table, time_command
from benchmarks.protocol import run_worker
from benchmarks.run_tenuto import get_peak_memory_mb, measure_control_steps
from benchmarks.runner import BenchmarkRunner

LANDER, PIXEL_TASK = "LunarLanderContinuous-v3", "dmc:cartpole-swingup"
TASKS = ("Pendulum-v1", "HalfCheetah-v5", "Humanoid-v5", PIXEL_TASK)
UNTIMED_STEPS, TIMED_STEPS = 200, 2000  # steps after the warm-up
SDAR_CASES = ("sdar", 1), ("sdar", 2)
TRAINING_COLUMNS = {
    "start_s": "To first update, s",
    "steps_per_s": "Steps/s",
    "peak_share": "Of the matmul peak, %",
    "eval_per_s": "Evaluation, steps/s",
    "peak_mb": "Peak memory, MB",
}
POST_TRAINING_COLUMNS = {
    "checkpoint_ms": "Checkpoint, ms",
    "resume_s": "Resume, s",
    "report_s": "Report, s",
    "export_s": "Export, s",
    "library": "Controller, µs",
    "onnx": "ONNX, µs",
}
COMMAND_COLUMNS = {"cold": "`train`, cold, s"} | {
    name: f"`{name}`" for name in ("train", "resume", "eval", "report", "export")
}


def benchmark_operations(runner: BenchmarkRunner) -> None:
    cases = [(task, method, n) for task in TASKS for method, n in (("sac", 1), *SDAR_CASES)]
    cases += [(LANDER, m.name, 1) for m in tenuto.list_methods() if m.learner]
    cases += [("LunarLander-v3", m.name, 1) for m in tenuto.list_methods() if m.discrete_learner]
    cases = [case for case in cases if case[0] in (runner.tasks or case)]
    cases = cases[: 1 if runner.quick else None]

    def measure_case(case: tuple[str, str, int], cores: int | str) -> dict:
        job = dict(zip(("task", "method", "cores"), case, strict=True)) | {"warm": True}
        # The commands run first, to fill the compilation cache.
        results = runner.run_job("tenuto", job | {"kind": "commands"}, cores, module="wide")
        job |= {"kind": "calls", "warmup": results["warmup"]}
        return results | runner.run_job("tenuto", job, cores, module="wide")

    single_core_cases = [case for case in cases if case[2] == 1]
    results = dict(
        zip(
            single_core_cases,
            map_on_cores(measure_case, single_core_cases, runner.core_count),
            strict=True,
        )
    )
    results |= {
        case: measure_case(case, format_cpu_list(2)) for case in cases if case not in results
    }
    for columns in (TRAINING_COLUMNS, POST_TRAINING_COLUMNS, COMMAND_COLUMNS):
        rows = ([*case, *map(results[case].get, columns)] for case in cases)
        print_table(["Task", "Method", "Cores", *columns.values()], rows)


def _use_job_cache(job: dict) -> Path:
    name = "JAX_COMPILATION_CACHE_DIR"
    os.environ[name] += "-" + "-".join(str(job[key]) for key in ("task", "method", "cores"))
    return Path(os.environ[name])


def _get_settings(job: dict, episodes: int = 0) -> dict[str, Any]:
    return {"task.pixels": job["task"] == PIXEL_TASK, "eval.episodes": episodes}


def _get_warmup_steps(job: dict) -> int:
    from tenuto.methods.table import METHODS
    from tenuto.presets.resolve import PRESETS
    from tenuto.tasks.source import make_env_builder

    preset, overrides = PRESETS["fast"], _get_settings(job)
    spaces = make_env_builder(job["task"], preset.resolve_task_settings(overrides))().spaces
    return preset.resolve_settings(
        METHODS[job["method"]], job["task"], spaces, overrides
    ).loop.warmup_steps


def measure_commands(job: dict) -> dict:
    """Return the seconds that each command takes, on a run just past its warm-up."""
    steps, cache_directory = _get_warmup_steps(job) + UNTIMED_STEPS, _use_job_cache(job)
    shutil.rmtree(cache_directory, ignore_errors=True)
    flags = [f"--{name}={value}" for name, value in _get_settings(job, 1).items()]
    train = ("train", job["task"], "--method", job["method"], "--steps", steps, *flags, "--out")
    with tempfile.TemporaryDirectory() as run_directory:
        run = Path(run_directory, "run")
        command_lines = {
            "cold": (*train, Path(run_directory, "cold")),
            "train": (*train, run),
            "resume": ("resume", run, "--steps", steps + UNTIMED_STEPS),
            "eval": ("eval", run, "--episodes", 2),
            "report": ("report", run),
            "export": ("export", run, "--episodes", 1),
        }
        seconds = {
            name: time_command(*arguments, cache_directory=cache_directory)
            for name, arguments in command_lines.items()
        }
    return {name: round(value, 1) for name, value in seconds.items()} | {
        "warmup": steps - UNTIMED_STEPS
    }


def measure_api_calls(job: dict) -> dict:
    """Time the same operations through the API, in one process."""
    _use_job_cache(job)
    step_timestamps: list[float] = []
    save_timestamps: list[float] = []  # the last evaluation's end, and the checkpoint's

    class TimingMonitor(tenuto.Monitor):
        def tick(self, step: int) -> None:
            step_timestamps.append(time.time())

        def evaluated(self, evaluation: "tenuto.Evaluation", wall_s: float) -> None:
            save_timestamps.append(time.time())

        def close(self) -> None:
            save_timestamps.append(time.time())

    with tempfile.TemporaryDirectory() as run_directory:
        task, steps = job["task"], job["warmup"] + UNTIMED_STEPS + TIMED_STEPS
        settings = _get_settings(job, 1) | {"eval.every": steps}
        options = {"settings": settings, "progress": False, "monitors": [TimingMonitor()]}
        run = tenuto.train(task, job["method"], steps=steps, out=run_directory, **options)
        peak_memory_mb = get_peak_memory_mb()
        seconds = step_timestamps[-1] - step_timestamps[-1 - TIMED_STEPS]
        loop = run.record.settings.loop
        first_update_step = job["warmup"] + math.ceil(loop.updates_per_call / loop.updates_per_step)
        multiplication_count = _count_multiplications(run) * loop.updates_per_step * TIMED_STEPS
        results = {
            "start_s": round(step_timestamps[first_update_step - 1] - job["started"], 1),
            "steps_per_s": round(TIMED_STEPS / seconds),
            "peak_share": round(100 * multiplication_count / seconds / _measure_matmul_peak()),
            "checkpoint_ms": round(1e3 * (save_timestamps[1] - save_timestamps[0])),
            "peak_mb": peak_memory_mb,
        }
        seconds, evaluation = _time_call(lambda: run.evaluate(2))
        results["eval_per_s"] = round(
            sum(episode.length for episode in evaluation.episodes) / seconds
        )
        results["resume_s"] = _time_call(
            lambda: tenuto.resume(run_directory, steps + 1, progress=False)
        )[0]
        results["report_s"] = _time_call(
            lambda: tenuto.report(run_directory, out=Path(run_directory, "page.html"))
        )[0]
        results["export_s"], export = _time_call(lambda: run.export(episodes=1))
        return results | measure_control_steps(run, export)


def _time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    return round(time.perf_counter() - start, 2), result


def _count_multiplications(run: "tenuto.Run") -> float:
    """Count the multiplications in the matrix products and convolutions of one update."""
    import jax
    from jax.extend.core import jaxprs_in_params
    from jax.interpreters.partial_eval import dce_jaxpr

    from tenuto.agent.update import update_agent
    from tenuto.methods.build import build_policy
    from tenuto.methods.table import METHODS
    from tenuto.training.initialization import init_train_state

    def count_per_equation(jaxpr: Any) -> Iterator[int]:
        for step in jaxpr.eqns:
            if step.primitive.name == "dot_general":
                (contracted_axes, _), _ = step.params["dimension_numbers"]
                depth = math.prod(step.invars[0].aval.shape[axis] for axis in contracted_axes)
                yield step.outvars[0].aval.size * depth
            elif step.primitive.name == "conv_general_dilated":
                yield step.outvars[0].aval.size * math.prod(step.invars[1].aval.shape[:-1])
            for inner in jaxprs_in_params(step.params):
                yield step.params.get("length", 1) * sum(count_per_equation(inner))

    method, settings, spaces = METHODS[run.record.method], run.record.settings, run.record.spaces
    policy = build_policy(method, settings, spaces, 0)
    spec, state = init_train_state(method, policy, settings, spaces, 0, 1)
    traced = jax.make_jaxpr(update_agent, static_argnums=0)(spec, state).jaxpr
    pruned, _ = dce_jaxpr(traced, [True] * len(traced.outvars))
    return sum(count_per_equation(pruned)) / spec.updates_per_call


def _measure_matmul_peak() -> float:
    """Return the peak float32 multiplications per second, the higher of XLA's and NumPy's."""
    import jax
    import numpy as np

    matrix = np.ones((1024, 1024), np.float32)
    device_matrix, square = jax.device_put(matrix), jax.jit(lambda x: x @ x)
    products = (lambda: matrix @ matrix, lambda: square(device_matrix).block_until_ready())
    return 1024**3 / min(min(timeit.repeat(product, number=1, repeat=10)) for product in products)


if __name__ == "__main__":
    run_worker({"commands": measure_commands, "calls": measure_api_calls})
