import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import ConstantEnv, Factory, ImageEnv
from parts import KEY, make_features
from support import get_learning_state, load_policy, read_stored_steps

import tenuto
from tenuto.exploration.kinds import Exploration, sample_zeta_duration
from tenuto.learners.actions import Actions
from tenuto.persistence.base import Visit
from tenuto.persistence.hold import Decision
from tenuto.replay.buffer import DECIDED

NO_LEARNING = {"loop.warmup_actions": "policy", "loop.warmup_steps": 10**6}


def test_zeta_durations():
    keys = jax.random.split(KEY, 100_000)
    durations = np.array(jax.vmap(lambda key: sample_zeta_duration(key, 2.0))(keys))
    assert [(durations == d).mean() for d in (1, 2)] == pytest.approx([0.608, 0.152], abs=0.005)
    assert 1000 < durations.max() <= 10_000


def run_exploration(steps, episode_length=10**6, **settings):
    """Return each step's act mask and new value, for a policy that always proposes 5."""

    def step(exploration, inputs):
        time, key = inputs
        visit = Visit(
            jnp.zeros(1), make_features(jnp.zeros(1)), time % episode_length == 0, jnp.float32(time)
        )
        proposal = Decision(jnp.array([True]), jnp.array([5.0]))
        exploration, decision, _ = exploration.perturb(proposal, visit, Actions(1), key)
        return exploration, (decision.act[0], decision.fresh[0])

    exploration = Exploration(tenuto.ExplorationSettings(**settings))
    inputs = jnp.arange(steps), jax.random.split(KEY, steps)
    return map(np.array, jax.lax.scan(step, exploration, inputs)[1])


def test_epsilon_decays_after_the_uniform_steps():
    acted, fresh = run_exploration(
        30_000, kind="epsilon", epsilon_steps=20_000, uniform_steps=10_000
    )
    is_random = (fresh != 5).reshape(3, -1).mean(1)
    assert is_random == pytest.approx([1, (0.55 + 0.1) / 2, 0.1], abs=0.015)
    assert acted.all()
    assert np.quantile(fresh[:10_000], [0, 0.25, 1]) == pytest.approx([-1, -0.5, 1], abs=0.03)


def test_only_random_actions_are_held_and_never_over_a_reset():
    settings = {"kind": "epsilon-zeta", "epsilon_start": 0.3, "epsilon_end": 0.3}
    acted, fresh = run_exploration(60_000, 200, uniform_steps=1000, **settings)
    assert acted[:1000].all()
    assert acted[::200].all()
    starts = np.flatnonzero(acted)[1000:]
    lengths, is_random = np.diff(starts), fresh[starts[:-1]] != 5
    assert is_random.mean() == pytest.approx(0.3, abs=0.01)
    assert (lengths[~is_random] == 1).all()
    assert [(lengths[is_random] == d).mean() for d in (1, 2)] == pytest.approx(
        [0.61, 0.15], abs=0.02
    )


def test_each_step_of_a_zeta_hold_can_start_a_window(train):
    steps = read_stored_steps(train(Factory(), "ez-greedy"))
    assert not steps["acted"][20:].all()
    assert (steps["flags"] & DECIDED).all()


@pytest.mark.parametrize("method", ["sac", "drqv2"])
def test_greedy_actions_have_no_noise(train, method):
    greedy = {"exploration.kind": "epsilon", "exploration.epsilon_start": 0}
    envs = Factory(ConstantEnv)
    train(envs, method, 30, NO_LEARNING | greedy | {"exploration.epsilon_end": 0})
    assert (np.array(envs.training.actions) == envs.evaluation.actions[-1]).all()


@pytest.mark.parametrize("noisy", [True, False])
def test_weight_noise_is_fixed_between_updates_and_off_in_evaluation(train, noisy):
    envs = Factory(ConstantEnv)
    settings = {"exploration.kind": "noisy-net", "exploration.noisy_collection": noisy}
    train(envs, "drqv2", 30, NO_LEARNING | settings)
    [collected] = np.unique(envs.training.actions, axis=0)
    assert (collected != envs.evaluation.actions[-1]).all() == noisy


def test_update_trains_the_sigmas_and_resamples_all_noise(train):
    settings = {"exploration.kind": "noisy-net", "learner.hidden_sizes": [8, 8]}
    before, after = (load_policy(train(Factory(), "drqv2", n, settings)).learner for n in (20, 22))
    for part in (lambda x: x.actor.network, lambda x: x.critic[1], lambda x: x.target[0]):
        assert not hasattr(part(after).layers[0], "noise")
        for old, new in zip(part(before).layers[1:], part(after).layers[1:], strict=True):
            assert (np.abs(old.noise - new.noise) > 1e-4).all()
            assert (old.weight_spread != new.weight_spread).any()
    assert (after.target[0].layers[1].noise != after.critic[0].layers[1].noise).all()
    assert after.sigma == 0


@pytest.mark.parametrize(
    "settings",
    [{"exploration.kind": "epsilon"}, {"exploration.kind": "noisy-net"}, {"learner.kind": "sac"}],
    ids=str,
)
@pytest.mark.slow
def test_snap_combines_with_each_exploration_on_pixels(train, settings):
    disabled = get_learning_state(
        train(Factory(ImageEnv), "snap", 60, settings | {"persistence.alpha": 0})
    )
    baseline = get_learning_state(
        train(Factory(ImageEnv), settings.get("learner.kind", "drqv2"), 60, settings)
    )
    assert (disabled["policy"], disabled["replay"]) == (baseline["policy"], baseline["replay"])
    assert not read_stored_steps(train(Factory(ImageEnv), "snap", 60, settings))["acted"][20:].all()
