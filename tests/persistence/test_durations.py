"""DAR and FiGAR, whose learners choose the duration with the action."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import ConstantEnv, make_factory_for
from parts import (
    assert_close,
    build_modules,
    compute_gradients,
    make_window,
    sample_decisions,
    with_constant_output,
    with_values,
)
from support import read_stored_steps

from tenuto.learners.dqn import DQN
from tenuto.learners.drqv2 import DrQV2
from tenuto.persistence.dar import DAR
from tenuto.persistence.figar import LOGIT_SCALE, FiGAR
from tenuto.persistence.hold import Mode
from tenuto.replay.buffer import DECIDED


@pytest.mark.parametrize("pair", range(6))
def test_dar_decodes_and_encodes_each_action_duration_pair(pair):
    learner, rule = build_modules(DAR, 1, DQN, choices=3, persistence__durations=[10, 1])
    actual = sample_decisions(
        with_values(learner, np.eye(6)[pair]), rule, Mode.EVALUATE, [0], count=1
    )
    assert (actual.fresh, actual.steps) == (pair // 2, [1, 10][pair % 2])
    assert rule.chosen(make_window(1, 1)._replace(action=actual.fresh, note=actual.note)) == pair


def test_dar_stores_the_selected_duration_of_a_truncated_hold(train):
    steps = read_stored_steps(train(make_factory_for("dar", ConstantEnv, length=3), "dar", 300))
    starts = np.flatnonzero(steps["flags"] & DECIDED)
    is_long, executed_steps = steps["note"][starts[:-1], 0] == 1, np.diff(starts)
    assert set(executed_steps[~is_long]) == {1}
    assert set(executed_steps[is_long]) == {1, 2, 3}
    assert (starts[1:][is_long] % 3 == 0).all()


def build_figar(probabilities, **options):
    learner, rule = build_modules(
        FiGAR, 1, DrQV2, persistence__longest_hold=len(probabilities), **options
    )
    outputs = np.arctanh(
        [0.5, *np.log(np.divide(probabilities[1:], probabilities[0])) / LOGIT_SCALE]
    )
    network = with_constant_output(learner.actor.network, outputs)
    return eqx.tree_at(lambda x: x.actor.network, learner, network).at(jnp.zeros(())), rule


def test_figar_evaluates_with_its_likeliest_duration():
    actual = sample_decisions(*build_figar([0.2, 0.5, 0.3]), Mode.EVALUATE, [0], count=20)
    assert set(actual.steps) == {2}
    assert_close(actual.fresh, 0.5)


def test_figar_note_holds_the_sampling_probabilities():
    learner, rule = build_figar([0.1, 0.1, 0.8], persistence__duration_epsilon=0.3)
    actual = sample_decisions(learner, rule, Mode.EXPLORE, [0])
    frequencies = np.bincount(actual.steps)[1:] / len(actual.steps)
    assert frequencies == pytest.approx([0.17, 0.17, 0.66], abs=0.03)
    assert actual.note.mean(0) == pytest.approx(frequencies[1:], abs=0.03)
    assert set(actual.steps[actual.note[:, 0] == 1]) == {2}


def test_both_figar_heads_get_gradients():
    (learner, _), _ = compute_gradients(*build_figar([0.2, 0.5, 0.3]), make_window(1))
    assert learner.actor.network.layers[-1].bias.all()
