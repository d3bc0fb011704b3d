"""Gymnasium wrappers that keep statistics across episodes."""

import itertools
import json
from pathlib import Path

import pytest
from fake_envs import Factory, RecordingEnv
from gymnasium import wrappers

import tenuto
from tenuto.tasks.source import make_env_builder

NORMALIZERS = [wrappers.NormalizeObservation, wrappers.NormalizeReward]


def make_frozen_env(mean):
    env = wrappers.NormalizeObservation(RecordingEnv())
    env.obs_rms.mean[:], env.update_running_mean = mean, False
    return env


@pytest.mark.parametrize("wrapper", NORMALIZERS)
def test_running_normalization_is_rejected(train, wrapper):
    factory = Factory()
    with pytest.raises(tenuto.UsageError, match=f"{wrapper.__name__}.*Tenuto normalizes"):
        train(lambda: wrappers.RecordEpisodeStatistics(wrapper(factory())))
    assert not list(Path().iterdir())
    assert factory.evaluation.closed


def test_frozen_reward_normalization_is_rejected():
    env = wrappers.NormalizeReward(RecordingEnv())
    env.update_running_mean = False
    with pytest.raises(tenuto.UsageError, match="returns are not the env's own"):
        make_env_builder(lambda: env, tenuto.TaskSettings())()


def test_frozen_observation_statistics_must_be_equal_in_all_envs(train):
    means = itertools.count()
    with pytest.raises(tenuto.UsageError, match="statistics differ"):
        train(lambda: make_frozen_env(next(means)))
    run = tenuto.load(train(lambda: make_frozen_env(3), steps=5).path)
    assert run.make_env(lambda: make_frozen_env(3)).reset()[0][0] == pytest.approx(-3)
    for factory in (lambda: make_frozen_env(4), RecordingEnv):
        with pytest.raises(tenuto.UsageError, match="statistics differ"):
            run.evaluate(1, task=factory)


@pytest.mark.parametrize("wrapper", NORMALIZERS)
def test_only_a_run_that_predates_the_check_may_use_running_normalization(train, wrapper):
    def make_env():
        return wrapper(RecordingEnv())

    run = train(RecordingEnv, steps=5)
    with pytest.raises(tenuto.UsageError, match=wrapper.__name__):
        run.evaluate(1, task=make_env)

    record = json.loads((run.path / "run.json").read_text())
    del record["spaces"]["normalization_digests"]
    (run.path / "run.json").write_text(json.dumps(record))
    with pytest.warns(tenuto.RunWarning, match=f"{wrapper.__name__}.*unreliable"):
        assert len(tenuto.evaluate(run.path, 1, task=make_env).episodes) == 1
