"""Runs that train in one program learn as they would separately."""

from contextlib import ExitStack

import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import RecordingEnv
from fake_jax_envs import DiscreteDriftEnv, DriftEnv
from support import assert_runs_close, create_run, get_learning_state, load_train_state

import tenuto
from tenuto.api.setup import RunSetup
from tenuto.training import loop

POINTS = [
    {"limits.switch_rate": 0.3},
    {"limits.switch_rate": 0.3, "learner.actor_lr": 0.01, "learner.critic_lr": 0.004},
    {"limits.switch_rate": 0.1, "learner.gamma": 0.5},
]


@pytest.fixture
def population_sizes(monkeypatch):
    sizes, make_driver = [], loop._make_driver
    monkeypatch.setattr(loop, "_make_driver", lambda x: sizes.append(len(x)) or make_driver(x))
    return sizes


def train_together(tasks, method, steps, points):
    """Train seed i on `tasks[i]` with `points[i]` in the directory `seed-i`. Return the errors."""
    with ExitStack() as stack:
        pairs = enumerate(zip(tasks, points, strict=True))
        runs = [
            create_run(stack, task, method, steps, point, seed) for seed, (task, point) in pairs
        ]
        loop.train_runs(runs)
    return [run.error for run in runs]


class UnevenEnv(RecordingEnv):
    """Its episodes end at any step of a frame skip, so seeds decide at different steps."""

    def reset(self, *, seed=None, options=None):
        self.length = 5 + seed % 5
        return super().reset(seed=seed)


@pytest.mark.parametrize(
    ("task", "method", "points"),
    [
        (RecordingEnv, "sac", [{}] * 3),
        (RecordingEnv, "snap-sdar", [x | {"limits.max_change": 1} for x in POINTS]),
        (DriftEnv, "sdar", POINTS),
        (UnevenEnv, "ute", [{"task.frame_skip": 2, "loop.warmup_actions": "policy"}] * 3),
    ],
)
def test_runs_together_equal_runs_apart_and_resume_alone(
    train, population_sizes, task, method, points
):
    assert train_together([task] * 3, method, 45, points) == [None] * 3
    assert population_sizes == [3]
    for seed, point in enumerate(points):
        expected = train(task, method, 45, point, seed=seed)
        assert_runs_close(tenuto.load(f"seed-{seed}"), expected, atol=2e-4)
    paths = ("seed-2", expected.path)
    assert_runs_close(*(tenuto.resume(path, 60, task=task, progress=False) for path in paths))


def test_all_envs_of_a_seed_share_one_snap_table(population_sizes):
    settings = {"task.num_envs": 3}
    assert train_together([DiscreteDriftEnv] * 2, "snap", 60, [settings] * 2) == [None] * 2
    states = [load_train_state(tenuto.load(f"seed-{seed}")) for seed in range(2)]
    tables = [np.asarray(state.rule_state["counter.table.counts"]) for state in states]
    assert population_sizes == [2]
    assert [(table.shape, table.sum()) for table in tables] == [((256,), 60)] * 2
    assert (tables[0] != tables[1]).any()


@pytest.mark.parametrize(
    ("get_reward", "message"),
    [
        (lambda step: 1 / (step - 30), "step 30: .*ZeroDivisionError"),
        (lambda step: 1e-30 * (step % 2) if step <= 20 else 3e38 * (-1) ** step, "diverged"),
    ],
)
def test_a_failing_host_seed_fails_only_itself(train, population_sizes, get_reward, message):
    class FaultyEnv(RecordingEnv):
        def reward(self):
            return get_reward(self.steps)

    tasks = [lambda x=x: x() for x in (RecordingEnv, FaultyEnv, RecordingEnv)]
    first, error, last = train_together(tasks, "sac", 45, [{}] * 3)
    assert (first, last, population_sizes) == (None, None, [3])
    with pytest.raises(tenuto.RunError, match=message):
        raise error
    runs = [tenuto.load(f"seed-{seed}") for seed in range(3)]
    assert [run.record.status for run in runs] == ["finished", "failed", "finished"]
    for seed in (0, 2):
        assert_runs_close(runs[seed], train(RecordingEnv, "sac", 45, seed=seed))


def test_a_diverging_jax_seed_fails_only_itself(train, population_sizes):
    with ExitStack() as stack:
        runs = [create_run(stack, DriftEnv, "sdar", 45, x, seed) for seed, x in enumerate(POINTS)]
        critic = runs[1].inputs.state.policy.params["critic"]
        critic |= {name: jnp.full_like(array, jnp.nan) for name, array in critic.items()}
        loop.train_runs(runs)
    assert population_sizes == [3]
    assert "diverged" in str(runs[1].error)
    statuses = [tenuto.load(f"seed-{seed}").record.status for seed in range(3)]
    assert statuses == ["finished", "failed", "finished"]
    assert_runs_close(tenuto.load("seed-2"), train(DriftEnv, "sdar", 45, POINTS[2], seed=2))


def test_runs_at_different_steps_are_all_finished(train):
    train(RecordingEnv, steps=33, seed=0, out="seed-0")
    with ExitStack() as stack:
        runs = [RunSetup(stack, RecordingEnv, None).resume_run("seed-0", 60)]
        runs += [create_run(stack, RecordingEnv, "sac", 60, {}, 1)]
        runs += [create_run(stack, RecordingEnv, "sac", 5, {}, 2)]
        loop.train_runs(runs)
    for seed, steps in enumerate([60, 60, 5]):
        run, expected = tenuto.load(f"seed-{seed}"), train(RecordingEnv, steps=steps, seed=seed)
        assert run.record.status == "finished"
        assert get_learning_state(run) == get_learning_state(expected)


def test_an_error_in_the_shared_program_fails_each_run(monkeypatch):
    monkeypatch.setattr(loop.HostDriver, "_run_steps", lambda *_: 1 / 0)
    errors = train_together([RecordingEnv] * 2, "sac", 45, [{}] * 2)
    assert [type(error) for error in errors] == [ZeroDivisionError] * 2
    assert {tenuto.load(f"seed-{seed}").record.status for seed in range(2)} == {"failed"}
