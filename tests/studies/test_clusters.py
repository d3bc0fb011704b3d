"""Real Ray and Slurm clusters, in a network namespace that has only loopback."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, get_learning_state, run_process, skip_or_fail

import tenuto

# Every process in these namespaces is killed when they close.
UNSHARE_COMMAND = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
ENV_SOURCE = f"""
import os, pathlib, sys, time
sys.path.append({str(ROOT / "tests")!r})
from fake_envs import RecordingEnv

class Plant(RecordingEnv):
    def reward(self):
        if "worker" in sys.argv[0] and self.steps > 35 and pathlib.Path("pause").exists():
            pathlib.Path("paused").write_text(str(os.getpid()))
            time.sleep(0.5)
        return super().reward()
"""


@pytest.mark.parametrize(("engine", "interruption_count"), [("ray", 1), ("slurm", 2)])
def test_interrupted_run_resumes_and_matches_a_local_run(train, engine, interruption_count):
    if (
        not shutil.which("unshare")
        or not shutil.which("ip")
        or run_process(*UNSHARE_COMMAND, "true").returncode
    ):
        skip_or_fail("This needs the right to make namespaces, and iproute2.")
    if engine == "slurm" and not Path("/usr/sbin/slurmd").exists():
        skip_or_fail("Slurm is not installed.")
    Path("plant.py").write_text(ENV_SOURCE)
    arguments = (
        "compare plant.py:Plant --methods n-rep --seeds 2 --preset tiny --steps 150 --out study"
    )
    script = Path(__file__).with_name("clusters.py")
    with tempfile.TemporaryDirectory(
        dir="/tmp"
    ) as temporary_directory:  # a socket's path must be short
        process = run_process(
            *UNSHARE_COMMAND,
            sys.executable,
            script,
            engine,
            temporary_directory,
            *arguments.split(),
        )
    assert process.returncode == 0, process.stderr[-4000:]
    runs = [tenuto.load(path) for path in sorted(Path("study/runs").glob("*/*/seed-?"))]
    assert [get_learning_state(run) for run in runs] == [
        get_learning_state(train("plant.py:Plant", "n-rep", 150, seed=seed)) for seed in range(2)
    ]
    # Each interruption checkpoints, which writes a log row between the regular ones.
    partial_rows = [
        row for run in runs for row in run.directory.training.read() if row["step"] % 50
    ]
    assert len(partial_rows) == interruption_count
