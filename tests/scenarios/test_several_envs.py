"""Several envs per run, each in a process of its own."""

import os
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from fake_envs import ImageEnv, RecordingEnv
from support import (
    CallAtStep,
    Killed,
    assert_within_limits,
    get_learning_state,
    kill,
    read_stored_steps,
)

import tenuto
from tenuto.replay.buffer import FIRST

THREE_ENVS = {"task.num_envs": 3}


def count_worker_processes():
    return sum("--multiprocessing-fork" in child.cmdline() for child in psutil.Process().children())


def test_each_env_has_its_own_seeds_and_hold_and_the_steps_add_up(train):
    worker_counts = []
    monitor = CallAtStep(1, lambda: worker_counts.append(count_worker_processes()))
    run = train(lambda: RecordingEnv(7), "n-rep", 91, THREE_ENVS, monitors=[monitor])
    envs = [read_stored_steps(run, env) for env in range(3)]
    assert [len(steps["action"]) for steps in envs] == [31, 31, 31]
    for steps in envs:
        for episode in np.split(steps["action"], np.flatnonzero(steps["flags"] & FIRST)[1:]):
            assert (assert_within_limits(episode, min_dwell=4) == (len(episode) > 4)).all()
    drifts = np.hstack([steps["observation"][steps["flags"] & FIRST > 0, 1] for steps in envs])
    assert len(set(drifts)) == len(drifts) == 15
    [row] = run.directory.training.read()
    assert (row["episodes"], row["longest_hold"]) == (12, 4)
    assert run.directory.checkpoint.manifest().counters.updates == 72  # whole blocks of 93 - 20
    assert (worker_counts, count_worker_processes()) == ([3], 0)


@pytest.mark.parametrize(
    ("env_class", "method", "settings"),
    [
        (RecordingEnv, "snap-sdar", {"limits.switch_rate": 0.3, "limits.min_dwell": 2}),
        (RecordingEnv, "ez-greedy", {}),
        (ImageEnv, "drqv2", {"task.frame_skip": 3}),
    ],
)
def test_it_resumes_exactly_inside_a_step_of_all_envs(train, env_class, method, settings):
    values = settings | {"task.num_envs": 2, "loop.checkpoint_every": 35}
    with pytest.raises(Killed):
        train(env_class, method, settings=values, out="stopped", monitors=[CallAtStep(45, kill)])
    resumed = tenuto.resume("stopped", task=env_class, progress=False)
    assert get_learning_state(resumed) == get_learning_state(
        train(env_class, method, settings=values)
    )


def test_all_envs_add_to_snaps_one_table(train):
    run = train(RecordingEnv, "snap", 60, THREE_ENVS)
    arrays = run.directory.checkpoint.load(run.directory.checkpoint.manifest().training)
    assert arrays["rule_state.counter.table.counts"].sum() == 60  # one for each step


def test_the_envs_step_at_the_same_time(train):
    parent = os.getpid()

    class BarrierEnv(RecordingEnv):
        def step(self, action):
            Path(f"arrived-{os.getpid()}").touch()
            for _ in range(1000 * (os.getpid() != parent)):
                if len(list(Path().glob("arrived-*"))) == 4:
                    break
                time.sleep(0.01)
            self.arrival_count = len(list(Path().glob("arrived-*")))
            return super().step(action)

        def reward(self):
            print("this must not reach the replies")
            return self.arrival_count

    run = train(BarrierEnv, "sac", 3, THREE_ENVS)
    assert [read_stored_steps(run, env)["reward"][0] for env in range(3)] == [4] * 3


@pytest.mark.parametrize(
    ("fail", "message"),
    [(lambda: 1 / 0, "ZeroDivisionError"), (lambda: os._exit(7), "its process ended with code 7")],
)
def test_an_env_that_fails_in_its_process_fails_the_run(train, fail, message):
    class FailingEnv(RecordingEnv):
        def reward(self):
            return fail() if self.steps == 6 else 0

    with pytest.raises(tenuto.RunError, match=f"The env failed at step 11: .*{message}"):
        train(FailingEnv, settings={"task.num_envs": 2})
    assert not count_worker_processes()


def test_a_factory_that_cannot_be_sent_is_refused(train, tmp_path):
    lock = threading.Lock()
    with pytest.raises(tenuto.UsageError, match=r"cannot be sent.*FILE\.py:FACTORY"):
        train(lambda: lock and RecordingEnv(), settings=THREE_ENVS)
    assert not list(tmp_path.iterdir())
