"""Running jobs in fresh processes, each pinned to one core, and caching their results."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def make_cpu_environment(cache_directory: Path | None) -> dict[str, str]:
    """Return the environment of a CPU-only process. None disables the compilation cache."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")}
    environment |= {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    if cache_directory is None:
        return environment | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    min_compile_time = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.05"}
    return (
        environment
        | min_compile_time
        | {"JAX_COMPILATION_CACHE_DIR": str(cache_directory.absolute())}
    )


def format_cpu_list(core_count: int | None) -> str:
    return ",".join(map(str, sorted(os.sched_getaffinity(0))[:core_count]))


def time_command(
    *arguments: object, cores: int | None = None, cache_directory: Path | None = None
) -> float:
    """Return the wall time in seconds of a `tenuto` command on the first `cores` cores."""
    command = [
        "taskset",
        "--cpu-list",
        format_cpu_list(cores),
        sys.executable,
        "-m",
        "tenuto",
        *arguments,
    ]
    start = time.perf_counter()
    subprocess.run(
        [*map(str, command)],
        check=True,
        capture_output=True,
        env=make_cpu_environment(cache_directory),
    )
    return time.perf_counter() - start


class ResultCache:
    """One JSON line per finished job, so that an interrupted benchmark resumes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = path.read_text().splitlines() if path.exists() else []
        self.rows: list[dict[str, Any]] = [json.loads(line) for line in lines]

    def run_job(
        self,
        python: Path | str,
        module: str,
        core: int | str,
        job: dict,
        directory: Path = ROOT,
        **extra: Any,
    ) -> dict:
        """Return the result of `job`. `extra` is sent to the worker but is not in the cache key."""
        for row in self.rows:
            if row["job"] == job:
                return row["result"]
        environment = make_cpu_environment(
            self._path.with_name("compiled") if job.get("warm") else None
        )
        if job.get("any_device"):
            environment = dict(os.environ)
        if "checkout" in job:
            environment["PYTHONPATH"] = str(Path(job["checkout"], "src"))
        argument = json.dumps(job | extra | {"started": time.time()})
        process = subprocess.run(
            ["taskset", "--cpu-list", str(core), python, "-m", module, argument],
            capture_output=True,
            text=True,
            cwd=directory,
            env=environment,
        )
        if process.returncode:
            raise SystemExit(f"{job} failed:\n{process.stderr}")
        row = {"job": job, "result": json.loads(process.stdout.splitlines()[-1])}
        self.rows.append(row)
        with self._path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        print(json.dumps(row), flush=True)
        return row["result"]


def map_on_cores[T](
    function: Callable[[T, int], dict], items: Sequence[T], core_count: int | None
) -> list[dict]:
    """Map `function(item, core)` over `items`, assigning cores round-robin and exclusively."""
    cores = sorted(os.sched_getaffinity(0))[:core_count]
    with ExitStack() as stack:
        executors = [(stack.enter_context(ThreadPoolExecutor(1)), core) for core in cores]
        for executor, _ in executors:
            stack.callback(executor.shutdown, cancel_futures=True)  # on Ctrl-C or a failed job
        futures = [
            executor.submit(function, item, core)
            for item, (executor, core) in zip(items, cycle(executors))
        ]
        return [future.result() for future in futures]


def format_markdown_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    names = list(header)
    lines = names, ["---"] * len(names), *rows
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    print(format_markdown_table(header, rows), end="\n\n")
