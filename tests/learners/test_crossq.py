import jax
import jax.numpy as jnp
import numpy as np
import pytest
from parts import assert_close, build_modules, make_window, run_critic_step, run_policy_step

from tenuto.agent.layout import Policy
from tenuto.learners.crossq import CrossQ
from tenuto.networks.renorm import BatchRenorm, record_batch_statistics
from tenuto.persistence.base import Rule
from tenuto.persistence.sdar import SDAR


def make_raw_window():
    window = make_window(2)
    return window._replace(
        observation=window.observation.critic, end_observation=window.end_observation.critic + 5
    )


def get_running_statistics(network):
    return [layer.running for layer in network.renorms]


@pytest.mark.parametrize("rule", [Rule, SDAR])
def test_each_step_updates_only_the_statistics_of_its_networks(rule):
    policy, window = Policy(*build_modules(rule, 2, CrossQ)), make_raw_window()
    before = policy.learner
    assert before.target == ()

    after_critic_step = run_critic_step(policy, window)[0].learner
    assert_close(
        get_running_statistics(after_critic_step.actor.network),
        get_running_statistics(before.actor.network),
    )
    observations = np.concatenate([window.observation, window.end_observation])
    running = get_running_statistics(after_critic_step.critic[0])[0]
    assert_close(
        (running.mean[:3], running.variance[:3]),
        (observations.mean(0) / 100, 0.99 + observations.var(0) / 100),
    )
    assert running.batches == 1

    after_policy_step = run_policy_step(policy, window).learner
    assert_close(
        get_running_statistics(after_policy_step.critic[0]),
        get_running_statistics(before.critic[0]),
    )
    running = get_running_statistics(after_policy_step.actor.network)[0]
    assert_close(running.mean[:3], window.observation.mean(0) / 100)


def test_q_is_independent_of_the_batch_except_in_the_critic_pass():
    learner, window = build_modules(Rule, 2, CrossQ)[0], make_window(2)
    first_row = window.head(1)
    assert_close(
        learner.q(first_row.observation, first_row.action),
        learner.q(window.observation, window.action)[:1],
    )
    trained, _ = record_batch_statistics(learner, lambda x: x.critic)
    near, far = (
        trained.critic_pass(window.observation, window.action, window.end_observation, action)[0][0]
        for action in (window.action, window.action + 3)
    )
    assert not np.allclose(near, far, atol=1e-2)


@pytest.mark.parametrize(
    ("plain_batches", "mean", "std", "expected"),
    [(1, 2, 2, (0, 1)), (0, 2, 2, (2, 2)), (0, 9, 9, (5, 3)), (0, -9, 0.2, (-5, 1 / 3))],
)
def test_renorm_corrects_towards_the_running_statistics_within_its_clips(
    plain_batches, mean, std, expected
):
    layer, _ = record_batch_statistics(BatchRenorm(1, plain_batches), lambda x: x)
    x = mean + std * jnp.array([[-1.0], [1]])
    assert (layer(x).mean(), layer(x).std()) == pytest.approx(expected, abs=0.01)
    # The corrections are constants, so a shift of the batch has no gradient, as in batch norm.
    assert_close(jax.grad(lambda shift: layer(x + shift).sum())(0.0), 0)
