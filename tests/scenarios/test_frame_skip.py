"""A frame skip changes when the agent decides. Everything is still counted in env steps."""

import numpy as np
import pytest
from fake_envs import ConstantEnv, Factory, ImageEnv
from support import get_learning_state, read_stored_steps

import tenuto

pytestmark = pytest.mark.filterwarnings("error::tenuto.RunWarning")
FRAME_SKIP = {"task.frame_skip": 4}


def test_budgets_curves_and_metrics_count_env_steps(train):
    envs = Factory(ConstantEnv, length=10)
    run = train(envs, "sac", 203, FRAME_SKIP | {"eval.every": 75})
    assert envs.training.steps == 203
    assert read_stored_steps(run)["reward"].tolist() == [4, 4, 2] * 20  # summed without a discount
    assert [row["step"] for row in run.evaluations()] == [75, 75, 150, 150, 203, 203]
    episode = np.array(envs.training.episodes[-2])
    assert np.flatnonzero(np.diff(episode, axis=0).any(1)).tolist() == [3, 7]
    summary = run.evaluate(1).summary()
    assert (summary["return"], summary["length"], summary["act_share"]) == (10, 10, 2 / 9)


def test_skipped_steps_are_not_rendered_but_an_episodes_last_is(train):
    envs = Factory(ImageEnv, length=10)
    run = train(envs, "drqv2", 50, FRAME_SKIP | {"task.pixels": True})
    assert envs.training.renders == 5 * len([0, 4, 8, 10])
    assert set(read_stored_steps(run)["observation"][:, 0, 0, 0]) == {0, 4, 8}


@pytest.mark.parametrize(("method", "stop"), [("snap-sdar", 46), ("snap-sdar", 41), ("n-rep", 13)])
def test_a_stop_inside_a_skip_resumes_bit_for_bit(train, method, stop):
    with pytest.warns(tenuto.RunWarning) if stop < 20 else np.errstate():
        interrupted = train(Factory(ImageEnv), method, stop, FRAME_SKIP)
    resumed = tenuto.resume(interrupted.path, 90, task=Factory(ImageEnv), progress=False)
    assert get_learning_state(resumed) == get_learning_state(
        train(Factory(ImageEnv), method, 90, FRAME_SKIP)
    )


def test_a_skip_that_cannot_be_restored_is_dropped(train):
    class ChangedEnv(ConstantEnv):
        def observe(self):
            return np.ones(2, np.float32)

    interrupted = train(Factory(ConstantEnv), "sac", 46, FRAME_SKIP)
    with pytest.warns(tenuto.RunWarning, match="could not be restored"):
        run = tenuto.resume(interrupted.path, 56, task=Factory(ChangedEnv), progress=False)
    assert read_stored_steps(run)["reward"].tolist() == [4, 4, 2] * 4 + [4] + [4, 4, 2]


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_warmup_shorter_than_a_skip_trains(train, warmup):
    run = train(Factory(), "sac", 20, FRAME_SKIP | {"loop.warmup_steps": warmup})
    assert np.isfinite(run.directory.training.read()[-1]["critic_loss"])
