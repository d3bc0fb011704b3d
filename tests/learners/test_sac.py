import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory, RecordingEnv
from parts import KEY, assert_close, build_modules, make_features, make_window

from tenuto.persistence.base import Rule


def with_outputs(learner, mean, raw_log_std):
    def get_output_parameters(s):
        return s.actor.network.layers[-1].weight, s.actor.network.layers[-1].bias

    return eqx.tree_at(
        get_output_parameters, learner, (jnp.zeros((8, 2)), jnp.array([mean, raw_log_std]))
    )


@pytest.mark.parametrize("mean", [0.3, -4.0, 30.0])
def test_log_density_is_correct_when_tanh_saturates(mean):
    learner = with_outputs(build_modules(Rule, 1)[0], mean, 0.0)  # log σ is mid-range: -1.5
    action, log_pi = learner.propose(make_features(jnp.zeros(3)), jnp.array([0.7]))
    u = mean + math.exp(-1.5) * 0.7
    gaussian = -(0.7**2) / 2 + 1.5 - math.log(2 * math.pi) / 2
    assert_close((action, log_pi), (math.tanh(u), gaussian + 2 * math.log(math.cosh(u))))


def test_the_soft_value_uses_the_lower_target_critic():
    learner, _ = build_modules(Rule, 2, learner__initial_temperature=0.3)
    biases = (jnp.array([5.0]), jnp.array([2.0]))
    constant_target = jax.tree.map(jnp.zeros_like, learner.target)
    constant_target = eqx.tree_at(
        lambda t: tuple(n.layers[-1].bias for n in t), constant_target, biases
    )
    learner, features = (
        eqx.tree_at(lambda s: s.target, learner, constant_target),
        make_window(2).observation,
    )
    _, log_pi = learner.propose(features, learner.noise(KEY, features))
    assert_close(learner.value(features, learner.backup(features, KEY)), 2 - 0.3 * log_pi.sum(-1))


@pytest.mark.parametrize(("raw_log_std", "sign"), [(-9.0, -1), (0.3, 1)])
def test_temperature_rises_when_entropy_is_below_the_target(raw_log_std, sign):
    learner = with_outputs(build_modules(Rule, 1)[0], 0.0, raw_log_std)
    gradient = jax.grad(lambda s: s.actor_loss(make_window(1).observation, KEY)[0])(learner)
    assert np.sign(gradient.actor.temperature.log_ratio) == sign


def test_the_target_moves_by_tau():
    learner, _ = build_modules(Rule, 1, learner__tau=0.25)
    learner = eqx.tree_at(lambda s: s.target, learner, jax.tree.map(jnp.zeros_like, learner.target))
    assert_close(learner.track().target, jax.tree.map(lambda x: x / 4, learner.critic))


@pytest.mark.parametrize("method", ["sac", "sdar"])
def test_training_is_invariant_to_observation_and_reward_scales(train, method):
    class RescaledEnv(RecordingEnv):
        def observe(self):
            return super().observe() * np.float32([1024, 1 / 1024])

        def reward(self):
            return super().reward() * 4096

    plain, scaled = Factory(), Factory(RescaledEnv)
    for envs in (plain, scaled):
        train(envs, method, 100)
    np.testing.assert_allclose(scaled.training.actions, plain.training.actions, atol=1e-3)
