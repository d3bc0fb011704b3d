import itertools
import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from fake_envs import Factory
from gymnasium.spaces import Box
from parts import (
    KEY,
    OBSERVATION_SIZE,
    assert_close,
    build_modules,
    compute_end_value,
    compute_gradients,
    make_features,
    make_window,
    sample_decisions,
    with_logits,
)
from support import get_learning_state

from tenuto.learners.drqv2 import DrQV2
from tenuto.persistence.base import Rule
from tenuto.persistence.hold import Hold, Mode, apply_decision
from tenuto.persistence.sdar import (
    SDAR,
    compute_enumerated_objective,
    compute_log_beta,
    compute_sampled_objective,
    propose_masked_action,
)


@pytest.mark.parametrize("enumerate_up_to", [3, 0])
def test_always_acting_reduces_to_sac(enumerate_up_to):
    sac, base = build_modules(Rule, 2)
    options = {
        "persistence__selection_temperature": 0,
        "persistence__enumerate_up_to": enumerate_up_to,
    }
    learner, rule = build_modules(SDAR, 2, **options)

    def get_first_weight(s):
        return s.actor.network.layers[0].weight

    widened = eqx.tree_at(get_first_weight, sac, jnp.pad(get_first_weight(sac), ((0, 2), (0, 0))))
    learner = eqx.tree_at(
        lambda s: (s.actor, s.critic, s.target), learner, (widened.actor, sac.critic, sac.target)
    )
    rule, window, noise_key = (
        with_logits(rule, [40.0, 40.0]),
        make_window(2),
        jax.random.split(KEY)[1],
    )

    assert_close(
        compute_end_value(learner, rule, window), compute_end_value(sac, base, window, noise_key)
    )
    (actual, _), actual_stats = compute_gradients(learner, rule, window)
    (expected, _), expected_stats = compute_gradients(sac, base, window, noise_key)
    assert_close(
        eqx.tree_at(get_first_weight, actual, get_first_weight(actual)[:OBSERVATION_SIZE]).actor,
        expected.actor,
    )
    assert_close({name: actual_stats[name] for name in expected_stats}, expected_stats)


def test_a_held_dimension_is_exact_and_gets_no_gradient():
    learner, _ = build_modules(SDAR, 2)
    window, act = make_window(2), jnp.tile(jnp.array([True, False]), (16, 1))
    noise = learner.noise(KEY, window.observation)

    def gain(learner):
        action, log_pi = propose_masked_action(
            learner, window.observation, window.last_action, act, noise
        )
        return (learner.q(window.observation, action) - log_pi).sum(), action

    gradient, action = jax.grad(gain, has_aux=True)(learner)
    assert np.array(action[:, 1]).tobytes() == np.array(window.last_action[:, 1]).tobytes()
    # The outputs are μ₀, μ₁, σ₀, σ₁.
    assert (gradient.actor.network.layers[-1].bias != 0).tolist() == [True, False, True, False]


@pytest.mark.parametrize("offset", [0.0, 100.0])
def test_the_sampled_gradient_averages_to_the_enumerated_one(offset):
    masks = jnp.array(list(itertools.product((False, True), repeat=2)))[:, None]
    logits, alpha = jnp.array([[0.4, -1.1]]), jnp.array(0.3)
    gain = jnp.array([[0.5], [-1.0], [2.0], [0.25]])
    exact = jax.grad(
        lambda x: compute_enumerated_objective(compute_log_beta(x, masks), gain, alpha)[0]
    )(logits)
    shifted = jax.grad(
        lambda x: compute_enumerated_objective(compute_log_beta(x, masks), gain + offset, alpha)[0]
    )

    def compute_weighted_gradient(sample):
        gradient = jax.grad(
            lambda x: compute_sampled_objective(
                compute_log_beta(x, masks[sample]), gain[sample] + offset, alpha
            )[0]
        )
        return jnp.exp(compute_log_beta(logits, masks[sample]).sum()) * gradient(logits)

    all_samples = jnp.array(list(itertools.product(range(4), repeat=3)))
    assert_close(jax.vmap(compute_weighted_gradient)(all_samples).sum(0), exact, atol=1e-4)
    assert_close(shifted(logits), exact, atol=1e-4)


def test_both_estimators_agree_on_real_networks():
    window = make_window(2, first=np.arange(16) < 4)
    exact = compute_gradients(*build_modules(SDAR, 2), window)[0]
    sampling = {"persistence__enumerate_up_to": 0, "persistence__mask_samples": 256}
    sampled = compute_gradients(*build_modules(SDAR, 2, **sampling), window)[0]
    for part in (lambda g: g[0].actor, lambda g: g[1].selector):
        a, b = (
            optax.tree.norm(tree)
            for tree in (jax.tree.map(jnp.subtract, part(exact), part(sampled)), part(exact))
        )
        assert a < 0.1 * b


def test_optimal_act_probability_is_a_sigmoid_of_the_gain():
    masks, gain = jnp.array([[[False]], [[True]]]), jnp.array([[1.0], [1.6]])
    compute_gradient = jax.grad(
        lambda x: compute_enumerated_objective(compute_log_beta(x, masks), gain, jnp.array(0.5))[0]
    )
    best = (1.6 - 1.0) / 0.5
    below, at, above = (compute_gradient(jnp.array([[best + d]])).item() for d in (-0.1, 0, 0.1))
    assert below > 0 > above
    assert at == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("actions", [1, 17])
def test_first_steps_act_in_full_and_do_not_train_the_switches(actions):
    learner, rule = build_modules(SDAR, actions)
    rule = with_logits(rule, [-3.0] * actions)
    (learner_gradients, rule_gradients), _ = compute_gradients(
        learner, rule, make_window(actions, first=True)
    )
    assert not any(leaf.any() for leaf in jax.tree.leaves(rule_gradients))
    assert learner_gradients.actor.network.layers[-1].bias.all()


@pytest.mark.parametrize("per_acting", [False, True])
def test_temperature_gradients_are_entropy_minus_target(per_acting):
    learner, rule = build_modules(SDAR, 2, persistence__entropy_per_acting_dimension=per_acting)
    (learner_gradients, rule_gradients), stats = compute_gradients(
        learner, with_logits(rule, [0.0, math.log(3)]), make_window(2)
    )
    entropy = math.log(2) - 0.75 * math.log(0.75) - 0.25 * math.log(0.25)
    assert_close(rule_gradients.temperature.log_ratio, entropy - 0.5 * 2 * math.log(2))
    assert_close(
        learner_gradients.actor.temperature.log_ratio,
        stats["entropy"] + (1.25 if per_acting else 2),
    )


@pytest.mark.parametrize("soft", [False, True])
def test_the_target_repeats_the_windows_last_action(soft):
    learner, rule = build_modules(SDAR, 2, learner__soft_target=soft)
    window = make_window(2)
    value = compute_end_value(learner, with_logits(rule, [-40.0, -40.0]), window)
    assert_close(value, learner.q(window.end_observation, window.end_last_action, target=True))


@pytest.mark.parametrize(
    ("mode", "greedy", "rates", "tolerance"),
    [
        (Mode.EVALUATE, False, [0.1, 0.75], 0.03),
        (Mode.DETERMINISTIC, False, [0.1, 0.75], 0.001),
        (Mode.EVALUATE, True, [0, 1], 0.001),
    ],
)
def test_act_rate_equals_the_probability_unless_greedy(mode, greedy, rates, tolerance):
    learner, rule = build_modules(SDAR, 2, persistence__greedy_switches=greedy)
    rule = with_logits(rule, [-math.log(9), math.log(3)])

    def step(hold, key):
        return apply_decision(
            hold, rule.decide(learner, make_features(jnp.zeros(3)), hold, key, mode)
        )[:2]

    _, acted = jax.lax.scan(step, Hold.create_zeros(2), jax.random.split(KEY, 2000))
    assert acted[0].all()
    np.testing.assert_allclose(np.mean(np.array(acted), 0), rates, atol=tolerance)


def test_switches_are_sampled_in_collect_mode():
    learner, rule = build_modules(SDAR, 1, persistence__greedy_switches=True)
    acted = sample_decisions(learner, with_logits(rule, [-math.log(9)]), Mode.COLLECT, [0.0]).act
    assert acted.mean() == pytest.approx(0.1, abs=0.03)


def test_groups_all_equals_each_in_one_dimension(train):
    single, base = (
        train(Factory(action_space=Box(2.0, 6.0, (1,))), "sdar", 60, {"persistence.groups": groups})
        for groups in ("all", "each")
    )
    assert get_learning_state(single) == get_learning_state(base)


def test_a_single_switch_moves_all_dimensions_together(train):
    envs = Factory(action_space=Box(2.0, 6.0, (5,)))
    metrics = train(envs, "sdar", 60, {"persistence.groups": "all"}).evaluate().summary()
    assert len(set(metrics["apr_per_dimension"])) == 1
    assert 1.2 < metrics["apr"] < 10


def test_single_switch_entropy_counts_once_and_action_entropy_per_dimension():
    options = {"persistence__groups": "all", "persistence__entropy_per_acting_dimension": True}
    learner, rule = build_modules(SDAR, 5, **options)
    (learner_gradients, rule_gradients), stats = compute_gradients(
        learner, with_logits(rule, [0.0]), make_window(5)
    )
    assert_close(rule_gradients.temperature.log_ratio, math.log(2) - 0.5 * math.log(2))
    assert_close(learner_gradients.actor.temperature.log_ratio, stats["entropy"] + 5 / 2)


def test_sdar_on_drqv2_uses_its_noise_and_no_entropy():
    learner, rule = build_modules(SDAR, 2, DrQV2, exploration__noise_start=0.1)
    learner, rule, window = (
        learner.at(jnp.zeros(())),
        with_logits(rule, [40.0, 40.0]),
        make_window(2),
    )
    assert sample_decisions(learner, rule, Mode.EXPLORE).fresh.std(0) == pytest.approx(
        0.1, abs=0.01
    )
    noise = learner.noise(jax.random.split(KEY)[1], window.observation)
    action, _ = learner.propose(window.observation, noise, jnp.full((16, 2), -2.0))
    _, stats = compute_gradients(learner, rule, window)
    assert_close(stats["actor_loss"], -learner.q(window.observation, action).mean())
