"""The GPU rows of docs/speed.md, after a smoke test of every method, resume and export."""

import argparse
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import tenuto
from benchmarks.jobs import ROOT, ResultCache, format_cpu_list, print_table
from benchmarks.protocol import run_worker
from benchmarks.run_tenuto import NOISE_JOB
from benchmarks.runner import install_peers

JAX_PENDULUM = "jax:Pendulum-v1"
# Tenuto's task, the peer's, the methods, the seed count, the width, the batch, the timed steps.
POPULATION_CASES = [
    (JAX_PENDULUM, "Pendulum-v1", ("sac", "sdar"), 64, 64, 128, 8000),
    ("HalfCheetah-v5", "HalfCheetah-v5", ("sac",), 16, 256, 256, 3000),
]
FRAMES_PER_UPDATE = 4  # of DrQ-v2's `paper` preset
MAX_SMOKE_PROCESSES = 12


def run_smoke_test(job: dict) -> dict:
    """Train, resume and export one method, which checks the file against the library."""
    with tempfile.TemporaryDirectory() as directory:
        options = {"preset": "tiny", "settings": job["settings"], "progress": False}
        tenuto.train(job["task"], job["method"], steps=60, out=directory, **options)
        run = tenuto.resume(directory, 100, task=job["task"], progress=False)
        export = run.export(episodes=1)
    return {"device": run.record.hardware["device"], "difference": export.largest_difference}


def get_smoke_jobs() -> list[dict]:
    """Every method, on the two drivers in turn, and then images and several envs."""
    continuous, discrete = (JAX_PENDULUM, "Pendulum-v1"), ("grid:cliff", "CartPole-v1")
    cases = [
        ((continuous if method.learner else discrete)[index % 2], method.name, {})
        for index, method in enumerate(tenuto.list_methods())
    ]
    cases += [
        (NOISE_JOB["task"], "snap", {"task.frame_skip": 2, "task.max_episode_steps": 25}),
        (JAX_PENDULUM, "snap-sdar", {"task.num_envs": 4, "limits.min_dwell": 2}),
    ]
    return [dict(zip(("task", "method", "settings"), case, strict=True)) for case in cases]


class GpuBenchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self._results, self._peer_python = ResultCache(options.results), options.peer_python
        # Several processes share the GPU in the smoke test.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def _run(self, module: str, job: dict, is_peer: bool = False) -> dict:
        python = (
            (self._peer_python or install_peers("jax[cuda13]<0.12")) if is_peer else sys.executable
        )
        job = {"seed": 0, "any_device": True} | job
        return self._results.run_job(python, f"benchmarks.{module}", format_cpu_list(None), job)

    def run_smoke_tests(self) -> None:
        jobs = [job | {"kind": "smoke"} for job in get_smoke_jobs()]
        with ThreadPoolExecutor(min(MAX_SMOKE_PROCESSES, os.cpu_count() or 1)) as pool:
            results = list(pool.map(lambda job: self._run("gpu", job), jobs))
        rows = (
            [Path(job["task"]).name, job["method"], result["device"], f"{result['difference']:.0e}"]
            for job, result in zip(jobs, results, strict=True)
        )
        print_table(["Task", "Method", "Device", "ONNX difference"], rows)

    def time_populations(self) -> None:
        rows = []
        for task, peer_task, methods, seed_count, width, batch_size, steps in POPULATION_CASES:
            job = {"width": width, "batch": batch_size, "block": 8}
            peer_job = job | {"kind": "rate", "library": "sbx", "task": peer_task, "steps": 2000}
            peer_rates = [
                self._run("run_peer", peer_job | {"block": block}, is_peer=True)["steps_per_s"]
                for block in (1, 8)
            ]
            job |= {"kind": "population", "task": task, "steps": steps, "preset": "paper"}
            for method in methods:
                result = self._run("population", job | {"method": method, "seeds": seed_count})
                rate = result["steps_per_s"]
                cells = (x for peer in peer_rates for x in (f"{peer:,.0f}", f"{rate / peer:.1f}×"))
                name = f"{seed_count} seeds of `{method}`, {task}, {width}×2, batch {batch_size}"
                rows.append([name, f"{rate:,}", *cells])
        print_table(["Steps/s", "Tenuto", "SBX", "Ratio", "SBX in blocks of 8", "Ratio"], rows)

    def time_pixels(self) -> None:
        def get_frame_rate(result: dict) -> float:
            return FRAMES_PER_UPDATE / median(result["seconds"])

        job = {"kind": "update", "updates": 300}
        rate, cells = get_frame_rate(self._run("run_tenuto", job)), []
        for channels_last in (False, True):
            peer_job = job | {"channels_last": channels_last}
            peer_rate = get_frame_rate(self._run("torch_drqv2", peer_job, is_peer=True))
            cells += [f"{peer_rate:,.0f}", f"{rate / peer_rate:.1f}×"]
        header = ["Frames/s", "Tenuto", "PyTorch", "Ratio", "Channels last", "Ratio"]
        print_table(header, [["DrQ-v2 `paper`", f"{rate:,.0f}", *cells]])


def main() -> None:
    parts = {
        "smoke": GpuBenchmark.run_smoke_tests,
        "populations": GpuBenchmark.time_populations,
        "pixels": GpuBenchmark.time_pixels,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts, nargs="+")
    parser.add_argument("--peer-python", help="a Python with SBX and PyTorch for the GPU")
    parser.add_argument("--results", type=Path, default=ROOT / "runs/gpu.jsonl")
    options = parser.parse_args()
    benchmark = GpuBenchmark(options)
    for part in options.only or parts:
        parts[part](benchmark)


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1].startswith("{"):
        run_worker({"smoke": run_smoke_test})
    else:
        main()
