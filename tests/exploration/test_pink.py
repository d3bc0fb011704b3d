import jax
import numpy as np
import pytest
from fake_envs import ConstantEnv, Factory
from parts import KEY
from support import read_stored_steps

from tenuto.exploration.pink import PinkNoise


def sample_sequences(steps, count, size=200):
    """The axes are sequence, time and dimension."""
    keys = jax.random.split(KEY, count * steps)
    noise = jax.lax.scan(PinkNoise.sample_next, PinkNoise(steps, size), keys)[1]
    return np.array(noise).reshape(count, steps, size)


@pytest.mark.parametrize("steps", [200, 333])
def test_power_falls_as_one_over_f_and_the_variance_is_one(steps):
    noise = sample_sequences(steps, 3)
    power = (np.abs(np.fft.rfft(noise, axis=1)) ** 2).mean((0, 2))
    slope = np.polyfit(np.log(np.arange(1, len(power))), np.log(power[1:]), 1)[0]
    assert slope == pytest.approx(-1, abs=0.03)
    assert power[0] == pytest.approx(power[1], rel=0.25)
    assert noise.var() == pytest.approx(1, abs=0.04)


def test_consecutive_sequences_are_uncorrelated():
    first, second = sample_sequences(50, 2).reshape(2, -1)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


def test_collected_actions_are_autocorrelated_but_never_repeat(train):
    def collect_and_measure(method):
        settings = {"loop.warmup_actions": "policy", "loop.warmup_steps": 1000}
        run = train(
            Factory(ConstantEnv, length=500),
            method,
            999,
            settings | {"task.max_episode_steps": 400},
        )
        action = read_stored_steps(run)["action"][:, 0]
        assert run.directory.training.read()[-1]["apr"] == 1
        autocorrelation = np.corrcoef(action[1:], action[:-1])[0, 1]
        return run.record.settings.exploration.pink_steps, autocorrelation

    (steps, pink), (_, white) = collect_and_measure("pink"), collect_and_measure("sac")
    assert steps == 400
    assert pink > white + 0.3
