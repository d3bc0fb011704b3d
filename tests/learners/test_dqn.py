import jax.numpy as jnp
import numpy as np
import pytest
from parts import KEY, assert_close, build_modules, make_window, sample_decisions, with_values

from tenuto.learners.dqn import DQN
from tenuto.persistence.base import Rule
from tenuto.persistence.hold import Mode


def build_dqn(**values):
    return build_modules(Rule, 1, DQN, choices=3, **values)


def test_online_critic_selects_and_target_critic_evaluates():
    learner, state = (
        with_values(build_dqn()[0], [1, 3, 2], target=[9, 5, 7]),
        make_window(1).observation,
    )
    assert_close(learner.value(state, learner.backup(state, KEY)), 5)


@pytest.mark.parametrize(
    ("mode", "step", "expected"),
    [
        (Mode.EXPLORE, 0, [1 / 3] * 3),
        (Mode.EXPLORE, 1e6, [0.1, 0.8, 0.1]),
        (Mode.EVALUATE, 0, [0, 1, 0]),
    ],
)
def test_collection_is_epsilon_greedy(mode, step, expected):
    learner, rule = build_dqn(exploration__epsilon_end=0.3)
    learner = with_values(learner, [1, 3, 2]).at(jnp.float32(step))
    choices = sample_decisions(learner, rule, mode).fresh[:, 0].astype(int)
    assert np.bincount(choices, minlength=3) / len(choices) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("huber", "errors"), [(True, [0.25, 5]), (False, [0.25, 9])])
def test_huber_counts_large_errors_linearly(huber, errors):
    learner, _ = build_dqn(learner__huber=huber)
    assert_close(learner.error(jnp.array([0.5, -3]), jnp.zeros(2)), np.array(errors))


def test_nan_q_values_give_a_nan_action():
    learner = with_values(build_dqn()[0], [np.nan] * 3)
    assert np.isnan(learner.propose(make_window(1).observation, None)[0]).all()
