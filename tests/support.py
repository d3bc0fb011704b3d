"""Helpers that read stored runs and start Tenuto as a process."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenuto
from tenuto.api.setup import RunSetup
from tenuto.methods.build import build_policy
from tenuto.replay.buffer import STEPPED
from tenuto.settings.read import read_request
from tenuto.training.checkpointing import Checkpointer
from tenuto.training.initialization import init_train_state

ROOT = Path(__file__).parents[1]
SPY = f"{ROOT / 'tests/fake_envs.py'}:make_spy"
METHODS = [method.name for method in tenuto.list_methods()]
DISCRETE_METHODS = [method.name for method in tenuto.list_methods() if method.discrete_learner]
TENUTO = [sys.executable, "-m", "tenuto"]


class Killed(BaseException):
    """Exits the training loop without a checkpoint, as SIGKILL would."""


class CallAtStep(tenuto.Monitor):
    """Calls `action` after a given step."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def tick(self, step):
        if step == self.step:
            self.action()


def kill():
    raise Killed


def run_process(*arguments, **options):
    return subprocess.run(
        [*map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


def read_replay_rows(run, env=0):
    """Return the stored rows of one env. A piece has the axes (row, env), padded with zeros."""
    checkpoint = run.directory.checkpoint
    manifest = checkpoint.manifest()
    row_count = checkpoint.load(manifest.training)["buffer.stop"][env] - manifest.replay[0].start
    pieces = [checkpoint.load(piece.file) for piece in manifest.replay]
    return {
        name: np.concatenate([piece[name][:, env] for piece in pieces])[:row_count]
        for name in pieces[0]
    }


def read_stored_steps(run, env=0):
    rows = read_replay_rows(run, env)
    return {name: column[rows["flags"] & STEPPED > 0] for name, column in rows.items()}


def create_run(stack, task, method, steps, settings, seed):
    """Return a run with the tiny preset for `train_runs`, in the directory `seed-{seed}`."""
    job, given = read_request(None, settings, method=method, preset="tiny", steps=steps, seed=seed)
    return RunSetup(stack, task, method).create_run(job, given, f"seed-{seed}")


def load_train_state(run):
    """Return the `TrainState` that resuming `run` would start from."""
    record, checkpoint = run.record, run.directory.checkpoint
    method, arguments = run.resolve_method("resume"), (record.settings, record.spaces, record.seed)
    _, state = init_train_state(method, build_policy(method, *arguments), *arguments, record.steps)
    return Checkpointer(checkpoint, record.settings).restore(checkpoint.manifest(), state, None)[0]


def get_learning_state(run):
    """All that later learning depends on. File names are hashes, so equal means bit-identical."""
    return run.directory.checkpoint.manifest().model_dump(
        exclude={"wall_s", "best", "evaluated_at"}
    )


def assert_runs_close(actual, expected, atol=2e-3):
    """Compare policies, replay and evaluations, for programs that sum in different orders."""
    runs, env_count = (actual, expected), expected.record.settings.task.num_envs
    assert len({run.directory.checkpoint.manifest().counters for run in runs}) == 1
    pairs = [[run.directory.checkpoint.load_policy(best=False)[0] for run in runs]]
    pairs += [[read_replay_rows(run, env) for run in runs] for env in range(env_count)]
    pairs += [[{"return": [row["return"] for row in run.evaluations()[-2:]]} for run in runs]]
    for arrays, expected_arrays in pairs:
        assert arrays.keys() == expected_arrays.keys()
        for name, array in arrays.items():
            np.testing.assert_allclose(array, expected_arrays[name], 1e-5, atol, err_msg=name)


def load_policy(run):
    return run._policy(best=False)[0].get_modules()


def read_all_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def drop_timing_columns(rows):
    return [{k: v for k, v in row.items() if k not in ("wall_s", "steps_per_s")} for row in rows]


def skip_or_fail(problem):
    """Skips on a machine that lacks something, unless TENUTO_NO_SKIP is set, as CI does."""
    (pytest.fail if os.environ.get("TENUTO_NO_SKIP") else pytest.skip)(problem)


def assert_within_limits(actions, min_dwell=1, deadband=0, max_change=np.inf):
    """Check the actions of one episode, and return the change count of each dimension."""
    values = np.array(actions, float).reshape(len(actions), -1)
    limits = np.broadcast_arrays(values[0], min_dwell, deadband, max_change)[1:]
    changes = np.abs(np.diff(values, axis=0))
    for sizes, dwell, min_size, max_size in zip(changes.T, *limits, strict=True):
        assert (np.diff([-1, *np.flatnonzero(sizes)]) >= dwell).all()
        assert ((sizes == 0) | ((min_size <= sizes) & (sizes <= max_size))).all()
    return np.count_nonzero(changes, axis=0)


def as_limits(limits):
    return {f"limits.{name}": value for name, value in limits.items()}
