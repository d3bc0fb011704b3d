"""Stopping and resuming a run."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from fake_envs import Factory, RecordingEnv, make_factory_for
from support import (
    METHODS,
    SPY,
    TENUTO,
    CallAtStep,
    Killed,
    drop_timing_columns,
    get_learning_state,
    kill,
    read_all_files,
    read_replay_rows,
    read_stored_steps,
    run_process,
)

import tenuto
from tenuto.replay import transfer
from tenuto.replay.buffer import FIRST, STEPPED, TERMINAL

pytestmark = pytest.mark.filterwarnings("error::tenuto.RunWarning")


def train_until_killed(train, task, method, steps, settings, kill_step):
    with pytest.raises(Killed):
        train(task, method, steps, settings, out="stopped", monitors=[CallAtStep(kill_step, kill)])
    return tenuto.load("stopped")


# Steps 12 and 42 are each the second of a hold of four; 12 is in the warm-up.
@pytest.mark.parametrize(
    ("method", "saved_at"), [*((m, 42) for m in METHODS), ("n-rep", 12), ("snap", 20)]
)
def test_a_kill_in_mid_hold_resumes_bit_for_bit(train, method, saved_at):
    settings = {"loop.checkpoint_every": saved_at, "eval.every": 30}
    uninterrupted = train(make_factory_for(method), method, 95, settings)
    stopped = train_until_killed(
        train, make_factory_for(method), method, 95, settings, kill_step=saved_at + 5
    )
    assert get_learning_state(stopped)["counters"]["steps"] == saved_at
    resumed = tenuto.resume("stopped", task=make_factory_for(method), progress=False)
    assert get_learning_state(resumed) == get_learning_state(uninterrupted)
    assert drop_timing_columns(resumed.evaluations()) == drop_timing_columns(
        uninterrupted.evaluations()
    )
    assert (
        resumed.directory.checkpoint.manifest().best
        == uninterrupted.directory.checkpoint.manifest().best
    )


@pytest.mark.parametrize("task", ["LunarLanderContinuous-v3", "Hopper-v5"])
def test_real_simulators_are_restored_when_a_run_is_extended(train, task):
    longer = tenuto.resume(train(task, steps=151).path, 200, progress=False)
    assert get_learning_state(longer) == get_learning_state(train(task, steps=200))
    assert longer.record.steps == 200


def test_a_wrapped_replay_in_many_pieces_resumes_bit_for_bit(train, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 200)
    settings = {"replay.capacity": 37, "loop.checkpoint_every": 7}
    train_until_killed(train, Factory(), "sac", 150, settings, kill_step=100)
    resumed = tenuto.resume("stopped", task=Factory(), progress=False)
    uninterrupted = train(Factory(), "sac", 150, settings)
    assert get_learning_state(resumed) == get_learning_state(uninterrupted)
    referenced_files = resumed.directory.checkpoint.manifest().files
    assert {path.name for path in Path("stopped/checkpoint").iterdir()} == referenced_files | {
        "state.json"
    }
    assert 37 <= len(read_replay_rows(resumed)["flags"]) < 37 + 8


def test_a_kill_before_the_first_checkpoint_starts_again(train):
    train_until_killed(train, Factory(), "sac", 60, {"log.every": 10}, kill_step=35)
    resumed = tenuto.resume("stopped", task=Factory(), progress=False)
    assert get_learning_state(resumed) == get_learning_state(train(Factory()))
    assert [row["step"] for row in resumed.directory.training.read()] == [10, 20, 30, 40, 50, 60]


def test_an_env_that_cannot_be_restored_is_truncated_and_the_user_is_told(train):
    class UnseededEnv(RecordingEnv):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=None)

    train_until_killed(
        train, Factory(UnseededEnv), "n-rep", 60, {"loop.checkpoint_every": 42}, kill_step=45
    )
    envs = Factory(UnseededEnv)
    with pytest.warns(tenuto.RunWarning, match="truncated and the hold is cleared"):
        resumed = tenuto.resume("stopped", task=envs, progress=False)
    assert envs.training.steps == 60 - 42  # no old action was sent to a plant in another state
    steps = read_stored_steps(resumed)
    assert steps["flags"][42] & FIRST
    assert steps["acted"][42:46, 0].tolist() == [True, False, False, False]
    flags = read_replay_rows(resumed)["flags"]
    assert not flags[np.flatnonzero(flags & STEPPED)[41] + 1] & (STEPPED | TERMINAL)


def test_logs_survive_a_kill_and_a_partial_line(train):
    settings = {"loop.checkpoint_every": 100, "log.every": 10, "eval.every": 20}
    stopped = train_until_killed(train, Factory(), "sdar", 150, settings, kill_step=131)
    early = [
        table.read()[:10] for table in (stopped.directory.training, stopped.directory.evaluations)
    ]
    for name in ("train.csv", "eval.csv"):
        with (stopped.path / name).open("a") as file:
            file.write("1")  # the start of "140,...", which would pass for step 1
    resumed = tenuto.resume("stopped", task=Factory(), progress=False)
    training, evaluations = resumed.directory.training.read(), resumed.evaluations()
    assert [training[:10], evaluations[:10]] == early
    assert [row["step"] for row in training] == list(range(10, 151, 10))
    assert [row["step"] for row in evaluations[::2]] == [*range(20, 141, 20), 150]
    wall_times = [row["wall_s"] for row in training]
    assert wall_times == sorted(wall_times)


def test_a_signal_during_the_last_evaluation_does_not_lose_it(train):
    interrupt = CallAtStep(60, lambda: os.kill(os.getpid(), signal.SIGTERM))
    handler = signal.getsignal(signal.SIGTERM)
    with pytest.raises(tenuto.Interrupted, match="saved at step 60"):
        train(Factory(), out="stopped", monitors=[interrupt])
    assert signal.getsignal(signal.SIGTERM) is handler
    resumed = tenuto.resume("stopped", task=Factory(), progress=False)
    assert drop_timing_columns(resumed.evaluations()) == drop_timing_columns(
        train(Factory()).evaluations()
    )


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_real_process_is_the_only_writer_and_resumes_after_a_signal(train, cli, number):
    flags = "--method sac --preset tiny --steps 1e8 --loop.checkpoint-every 200 --out stopped"
    with subprocess.Popen(
        [*TENUTO, "train", SPY, *flags.split()], stderr=subprocess.PIPE, text=True
    ) as child:
        try:
            while not Path("stopped/checkpoint/state.json").exists():
                assert child.poll() is None
                time.sleep(0.05)
            code, _, error = cli(f"resume stopped --task {SPY}")
            assert (code, "Another process is writing" in error) == (2, True)
            assert cli(f"eval stopped --episodes 1 --task {SPY}")[0] == 0
            child.send_signal(number)
            stderr = child.communicate(timeout=120)[1]
        finally:
            child.kill()

    run = tenuto.load("stopped")
    saved = get_learning_state(run)["counters"]["steps"]
    if number == signal.SIGKILL:
        assert run.directory.training.read()[-1]["step"] - saved <= 200
    else:
        assert (child.returncode, run.record.status) == (128 + number, "interrupted")
        assert f"saved at step {saved:,}. Go on with: tenuto resume stopped --task {SPY}" in stderr
        assert "Traceback" not in stderr
    assert cli(f"resume stopped --steps {saved + 30} --task {SPY}")[0] == 0
    assert get_learning_state(run) == get_learning_state(train(SPY, "sac", saved + 30))


def test_a_full_disk_names_the_file_and_keeps_the_last_checkpoint(train):
    run = train(SPY, steps=100)
    before = get_learning_state(run)

    # Writes past this size fail as they do on a full disk.
    script = "from resource import *; setrlimit(RLIMIT_FSIZE, (20_000,) * 2); "
    script += "import tenuto.__main__"
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONDONTWRITEBYTECODE": "1"}
    arguments = ["resume", run.path, "--steps", 1000, "--task", SPY]
    process = run_process(sys.executable, "-c", script, *arguments, env=env)
    assert process.returncode == 1
    assert f"Could not write {run.path.absolute()}/checkpoint/replay-" in process.stderr
    assert "Traceback" not in process.stderr
    assert get_learning_state(run) == before
    assert tenuto.resume(run.path, task=SPY, progress=False).record.status == "finished"


@pytest.mark.parametrize("replace_count", range(4))
def test_a_kill_at_any_point_of_a_save_leaves_the_previous_checkpoint(
    train, monkeypatch, replace_count
):
    settings = {"loop.checkpoint_every": 30, "eval.episodes": 0}
    replace, allowed = Path.replace, iter(range(replace_count))

    def replace_or_kill(source, target):
        return kill() if next(allowed, None) is None else replace(source, target)

    with monkeypatch.context() as patch:
        monitor = CallAtStep(60, lambda: patch.setattr(Path, "replace", replace_or_kill))
        with pytest.raises(Killed):
            train(Factory(), steps=90, settings=settings, out="stopped", monitors=[monitor])
    assert get_learning_state(tenuto.load("stopped"))["counters"]["steps"] == 30
    resumed = tenuto.resume("stopped", task=Factory(), progress=False)
    assert get_learning_state(resumed) == get_learning_state(
        train(Factory(), steps=90, settings=settings)
    )


@pytest.mark.parametrize("pattern", ["policy-*", "training-*", "replay-*", "state.json"])
def test_a_truncated_file_is_reported_as_damaged(train, pattern):
    run = train(Factory())
    [path] = (run.path / "checkpoint").glob(pattern)
    path.write_bytes(path.read_bytes()[:-20])
    before = read_all_files(run.path)
    with pytest.raises(tenuto.UsageError, match=f"{path.name} is damaged"):
        tenuto.resume(run.path, 100, task=Factory())
    assert read_all_files(run.path) == before


def test_steps_on_resume_is_the_new_total(train):
    run = train("Pendulum-v1")
    before = read_all_files(run.path)
    with pytest.raises(tenuto.UsageError, match=r"new total, so for 40 more run: .* --steps 100"):
        tenuto.resume(run.path, 40)
    with pytest.warns(tenuto.RunWarning, match="has finished"):
        tenuto.resume(run.path)
    assert read_all_files(run.path) == before


def test_a_deleted_checkpoint_does_not_delete_the_logs(train):
    run = train("Pendulum-v1")
    shutil.rmtree(run.path / "checkpoint")
    before = read_all_files(run.path)
    with pytest.raises(tenuto.UsageError, match="checkpoint is missing"):
        tenuto.resume(run.path, 100)
    assert read_all_files(run.path) == before


def test_a_failed_evaluation_loses_no_training(train):
    envs = Factory()

    class FailsInEvaluation(RecordingEnv):
        def reward(self):
            return np.nan if self is envs.evaluation and self.steps > 5 else super().reward()

    envs.kind = FailsInEvaluation
    with pytest.raises(tenuto.RunError, match=r"evaluation episode 0: reward.*step 60 is intact"):
        train(envs, out="stopped")
    resumed = tenuto.resume("stopped", task=Factory(), progress=False)
    assert drop_timing_columns(resumed.evaluations()) == drop_timing_columns(
        train(Factory()).evaluations()
    )
