"""What the parts of the speed benchmark share: its options, its results and the peers' Python."""

import argparse
import os
import subprocess
import sys
import venv
from pathlib import Path

from benchmarks.jobs import ROOT, ResultCache

PEER_LABELS = {"sbx": "SBX", "sb3": "SB3"}


def install_peers(*extra_packages: str) -> Path:
    """Install the peer libraries into their own virtual environment, and return its Python."""
    venv_directory, requirements = ROOT / ".venv-peers", ROOT / "benchmarks/peers.txt"
    python = venv_directory / "bin/python"
    if not python.exists():
        venv.create(venv_directory, with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet", "--requirement", requirements]
    subprocess.run([*install, *extra_packages], check=True)
    return python


class BenchmarkRunner:
    def __init__(self, result_cache: ResultCache, options: argparse.Namespace) -> None:
        self.quick, self.tasks, self.peers = options.quick, options.tasks, options.peers
        self.seeds = range(1 if options.quick else options.seeds)
        self.core_count = options.cores
        self.first_core = min(os.sched_getaffinity(0))
        self._result_cache = result_cache
        self._peer_python = install_peers()

    def run_job(
        self, library: str, job: dict, core: int | str, module: str = "run_tenuto", **extra: float
    ) -> dict:
        """Run `job` with `library`. `module` is the worker for Tenuto's jobs."""
        python: Path | str = sys.executable
        if library != "tenuto":
            python, module = self._peer_python, "run_peer"
        job = {"library": library} | job
        return self._result_cache.run_job(python, f"benchmarks.{module}", core, job, **extra)
