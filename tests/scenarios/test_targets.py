"""Episode ends, as the critic and the replay see them."""

import jax
import jax.numpy as jnp
import pytest
from fake_envs import ConstantEnv, Factory, make_factory_for
from support import METHODS, load_policy, load_train_state

from tenuto.replay.sampling import sample_windows
from tenuto.replay.window import Cut

SETTINGS = {"learner.gamma": 0.9}


def train_and_get_value(train, method, kind=ConstantEnv, **env):
    """Return Q of the policy's own action. The preset leaves entropy out of the targets."""
    run = train(make_factory_for(method, kind, **env), method, 1500, SETTINGS)
    learner, rule = load_policy(run)
    features = learner.features(learner.encode(jnp.zeros(2)))
    if method == "figar":
        action, probabilities = rule.compute_heads(learner, features, None)
        return float(learner.q(features, jnp.concatenate([action, probabilities[1:]])))
    action, _ = learner.propose(features, None, jnp.zeros(rule.context_size(learner.actions.size)))
    return float(learner.q(features, action))


# These change only how data are collected, or only the actor's loss.
METHODS_WITH_BASE_TARGETS = ("snap", "snap-sdar", "ez-greedy", "pink", "caps", "ute")


@pytest.mark.parametrize("method", [m for m in METHODS if m not in METHODS_WITH_BASE_TARGETS])
class TestValues:
    def test_a_time_limit_bootstraps(self, train, method):
        assert train_and_get_value(train, method, length=5) == pytest.approx(10, abs=0.3)

    @pytest.mark.parametrize("ending", ["terminated", "both"])
    def test_termination_does_not(self, train, method, ending):
        assert train_and_get_value(train, method, length=1, ending=ending) == pytest.approx(
            1, abs=0.1
        )


def test_a_nearly_constant_reward_is_learned_too(train):
    class NoisyRewardEnv(ConstantEnv):
        def reward(self):
            return 1 + 1e-6 * self.np_random.normal()

    assert train_and_get_value(train, "sac", NoisyRewardEnv, length=5) == pytest.approx(10, abs=0.3)


def test_replay_holds_the_real_final_observation(train):
    buffer = load_train_state(train(Factory(length=3))).buffer
    sample = jax.jit(lambda buffer: sample_windows(buffer, jax.random.key(0), (500,), Cut(1)))
    windows = jax.device_get(sample(buffer))
    pairs = set(zip(windows.observation[:, 0], windows.end_observation[:, 0], strict=True))
    assert pairs == {(0, 1), (1, 2), (2, 3)}
