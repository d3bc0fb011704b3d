"""Studies on the local engine."""

import json
import signal
import subprocess
import time
from pathlib import Path
from statistics import fmean

import jax.numpy as jnp
import psutil
import pytest
from support import ROOT, TENUTO, get_learning_state, read_all_files

import tenuto
from tenuto.resources import get_cpu_limit
from tenuto.seeds import Stream, get_episode_seed
from tenuto.studies.engines import local

ENV_SOURCE = f"""
import os, pathlib, sys, time
sys.path.append({str(ROOT / "tests")!r})
from fake_envs import RecordingEnv

class Plant(RecordingEnv):
    def reward(self):
        if "worker" not in sys.argv[0]:
            return super().reward()
        if self.steps == 30:
            print("a line from the plant")
            with open("seen", "a") as file:
                print(os.getpid(), *os.sched_getaffinity(0), file=file)
        if self.steps == 45 and self.seeds[0] == int(os.environ.get("BAD_SEED", -1)):
            return float("nan")
        time.sleep(0.05 * pathlib.Path("slow").exists())
        return super().reward()
"""
COMPARE_COMMAND = "compare plant.py:Plant --preset tiny --out study --loop.checkpoint-every 20"


@pytest.fixture(autouse=True)
def _write_env_file():
    Path("plant.py").write_text(ENV_SOURCE)


def get_study_run_state(arm, seed):
    return get_learning_state(tenuto.load(next(Path("study/runs").glob(f"*/{arm}/seed-{seed}"))))


def train_reference_state(train, method, seed, steps=60):
    return get_learning_state(train("plant.py:Plant", method, steps, seed=seed))


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::DeprecationWarning:os")
def test_study_runs_missing_runs_and_rejects_changed_settings(cli, train, monkeypatch):
    jnp.ones(3).sum()  # a fork would now be unsafe
    monkeypatch.setenv("BAD_SEED", str(get_episode_seed(1, Stream.ENV, 0)))
    code, stdout, error = cli(f"{COMPARE_COMMAND} --methods sac n-rep --seeds 2 --steps 60 --json")
    assert code == 1
    assert [(row["seeds"], row["planned"]) for row in json.loads(stdout)["results"]] == [(1, 2)] * 2
    assert "n-rep on plant.py:Plant, seed 1: The env failed at step 45" in error
    assert "a line from the plant" in next(Path("study").rglob("seed-0.log")).read_text()

    monkeypatch.delenv("BAD_SEED")
    finished = read_all_files(next(Path("study").rglob("seed-0")))
    code, stdout, error = cli(f"{COMPARE_COMMAND} --methods sac n-rep --seeds 3 --steps 60 --json")
    assert (code, "4 of 6 runs to do" in error) == (0, True)
    summary = json.loads(stdout)
    assert ([row["seeds"] for row in summary["results"]], summary["problems"]) == ([3, 3], [])
    assert summary["random"][summary["results"][0]["task"]] < 0
    assert list(summary["random"]) == ["plant.py:Plant"]
    assert read_all_files(next(Path("study").rglob("seed-0"))) == finished
    for arm, seed in (("sac", 0), ("n-rep", 1), ("n-rep", 2)):
        assert get_study_run_state(arm, seed) == train_reference_state(train, arm, seed)

    before = read_all_files("study")
    for flags, message in {
        "--steps 60 --seed 9 --learner.gamma 0.5": "learner.gamma 0.99, not 0.5",
        "--steps 80": "steps 60, not 80",
    }.items():
        code, _, error = cli(f"{COMPARE_COMMAND} --methods sac --seeds 1 {flags}")
        assert (code, message in error) == (2, True)
    assert read_all_files("study") == before


def read_worker_log():
    return [line.split() for line in Path("seen").read_text().splitlines()]


def test_workers_fit_the_cores_and_the_memory(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # so that other tests' workers claim no core
    assert cli(f"{COMPARE_COMMAND} --methods sac --seeds 4 --steps 40 --workers 64")[0] == 0
    cores = {(pid, tuple(cores)) for pid, *cores in read_worker_log()}
    assert all(len(mask) == 1 for _, mask in cores)
    assert len(cores) == len({mask for _, mask in cores}) == min(4, get_cpu_limit())

    Path("seen").unlink()
    monkeypatch.setattr(local, "get_free_memory", lambda: 700e6)
    assert cli(f"{COMPARE_COMMAND} --methods sac --seeds 7 --steps 40")[0] == 0
    assert len({pid for pid, *_ in read_worker_log()}) == 1


@pytest.mark.parametrize("signal_target", ["study", "worker"])
def test_study_resumes_exactly_after_a_signal(cli, train, signal_target):
    command = f"{COMPARE_COMMAND} --methods n-rep --seeds 1 --steps 300"
    Path("slow").touch()
    with subprocess.Popen([*TENUTO, *command.split()], stderr=subprocess.PIPE, text=True) as child:
        try:
            while not Path("seen").exists():
                assert child.poll() is None
                time.sleep(0.05)
            assert cli(command)[0] == 2  # the study's directory is locked
            [worker] = psutil.Process(child.pid).children()
            if signal_target == "worker":
                worker.kill()
                Path("slow").unlink()
            else:
                child.send_signal(signal.SIGINT)
            stderr = child.communicate(timeout=200)[1]
        finally:
            child.kill()
    assert not worker.is_running()
    if signal_target == "study":
        assert (child.returncode, "run the same command" in stderr) == (130, True)
        assert 30 <= get_study_run_state("n-rep", 0)["counters"]["steps"] < 300
        Path("slow").unlink()
        assert cli(command)[0] == 0
    assert get_study_run_state("n-rep", 0) == train_reference_state(train, "n-rep", 0, 300)


def test_failing_task_does_not_stop_other_tasks(cli):
    Path("plant.py").write_text(
        f"{ENV_SOURCE}\nclass Bad(RecordingEnv):\n    def reward(self): return 1 / (self.steps - 9)"
    )
    code, stdout, error = cli(
        COMPARE_COMMAND.replace("compare", "compare plant.py:Bad")
        + " --methods sac --seeds 1 --steps 10"
    )
    assert code == 1
    assert "sac on plant.py:Bad, seed 0: The env failed at step 9" in error
    assert ["plant.py:Plant", "sac"] in [line.split()[:2] for line in stdout.splitlines()]


def test_batched_seeds_fail_stop_and_resume_independently(cli, train, monkeypatch):
    command = f"{COMPARE_COMMAND} --methods sac --seeds 3 --steps 60 --together 3 --json"
    monkeypatch.setenv("BAD_SEED", str(get_episode_seed(1, Stream.ENV, 0)))
    code, stdout, error = cli(command)
    assert (code, json.loads(stdout)["results"][0]["seeds"]) == (1, 2)
    assert "1 of the runs failed" in error
    assert "seed 1: The env failed at step 45" in error
    assert len({line.split()[0] for line in Path("seen").read_text().splitlines()}) == 1

    monkeypatch.delenv("BAD_SEED")
    Path("slow").touch()
    extended_command = [*TENUTO, *command.replace("--seeds 3", "--seeds 4").split()]
    with subprocess.Popen(extended_command, stderr=subprocess.DEVNULL) as study:
        while not list(Path("study").rglob("seed-3/checkpoint/state.json")):
            assert study.poll() is None
            time.sleep(0.05)
        study.send_signal(signal.SIGTERM)
    runs = [tenuto.load(path) for path in sorted(Path("study/runs").glob("*/*/seed-?"))]
    assert (study.returncode, runs[3].record.status) == (143, "interrupted")

    Path("slow").unlink()
    returns = json.loads(cli(" ".join(extended_command[len(TENUTO) :]))[1])["results"][0]["returns"]
    separate_evaluations = (train("plant.py:Plant", seed=seed).evaluations() for seed in range(4))
    assert returns == pytest.approx(
        [fmean(r["return"] for r in rows) for rows in separate_evaluations], abs=1e-3
    )


@pytest.mark.parametrize(("has_gpu", "batch_sizes"), [(False, [1] * 40), (True, [10] * 4)])
def test_seeds_are_batched_by_default_only_on_a_gpu(monkeypatch, has_gpu, batch_sizes):
    def submit(self, jobs, study_directory):
        raise InterruptedError([len(job.runs) for job in jobs])

    monkeypatch.setattr(local.LocalEngine, "has_gpu", has_gpu)
    monkeypatch.setattr(local.LocalEngine, "submit", submit)
    with pytest.raises(InterruptedError) as submitted:
        tenuto.compare("plant.py:Plant", ["sac", "sdar"], 20, steps=9, out="s", progress=False)
    assert submitted.value.args == (batch_sizes,)
