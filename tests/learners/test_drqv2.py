import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from parts import (
    KEY,
    assert_close,
    build_modules,
    make_features,
    make_window,
    run_critic_step,
    run_policy_step,
)

from tenuto.agent.layout import Policy, PolicyLayout
from tenuto.learners.drqv2 import DrQV2, clamp
from tenuto.learners.sac import SAC
from tenuto.persistence.base import Rule
from tenuto.persistence.sdar import SDAR


def count_elements(tree):
    return sum(leaf.size for leaf in jax.tree.leaves(tree))


def test_the_networks_have_the_published_sizes_and_orthogonal_weights():
    values = {"learner__hidden_sizes": [1024, 1024], "learner__orthogonal": True}
    learner, _ = build_modules(Rule, 6, DrQV2, (84, 84, 3), **values)
    assert [shape[0] for shape in learner.encoder.shapes] == [84, 41, 39, 37, 35]
    parts = learner.encoder, learner.trunk, learner.actor, (learner.trunk, learner.critic)
    assert [count_elements(part) for part in parts] == [30_368, 1_960_150, 3_068_124, 4_178_136]
    policy = Policy(learner, Rule())
    state = PolicyLayout.from_policy(policy).split(policy)
    assert count_elements(state.params) == 30_368 + 3_068_124 + 4_178_136
    assert count_elements(state.target_params) == 4_178_136
    stack = jax.ShapeDtypeStruct((3, 84, 84, 3), jnp.uint8)
    assert jax.eval_shape(learner.encode, stack).shape == (39_200,)

    kernel = np.array(learner.encoder.weights[1]).reshape(-1, 32)
    layer = learner.critic[0].layers[0]
    assert_close(kernel.T @ kernel, 2 * np.eye(32))
    assert_close(layer.weight @ layer.weight.T, np.eye(56))
    assert not layer.bias.any()


def test_the_noise_schedule_and_its_clip():
    learner, _ = build_modules(Rule, 1, DrQV2, exploration__noise_steps=1000)
    sigmas = [learner.at(jnp.float32(step)).sigma for step in (0, 500, 1000, 5000)]
    assert_close(sigmas, [1, 0.55, 0.1, 0.1])
    halfway, states = learner.at(jnp.float32(500)), make_features(jnp.zeros((9000, 3)))
    acting = halfway.noise(KEY, states, acting=True)
    assert acting.std() == pytest.approx(0.55, rel=0.03)
    assert_close(halfway.noise(KEY, states), np.clip(acting, -0.3, 0.3))


def test_the_clamp_passes_its_gradient_through():
    x = jnp.array([-3.0, 0.5, 3.0])
    np.testing.assert_array_equal(clamp(x), np.float32([-1 + 1e-6, 0.5, 1 - 1e-6]))
    assert jax.vmap(jax.grad(clamp))(x).tolist() == [1, 1, 1]


def build_image_case(rule=Rule, learner=DrQV2, **values):
    small_encoder = {
        "encoder__channels": [4, 4],
        "encoder__kernels": [3, 3],
        "encoder__strides": [2, 1],
    }
    learner, rule = build_modules(rule, 2, learner, (12, 12, 3), **small_encoder, **values)
    policy = Policy(learner.at(jnp.float32(0)), rule)
    images = np.random.default_rng(0).integers(256, size=(2, 16, 3, 12, 12, 3), dtype=np.uint8)
    window = make_window(2)._replace(observation=images[0], end_observation=images[1])
    return policy, window


def get_changed_parts(before, after):
    parts = {
        name: lambda x, name=name: getattr(x, name)
        for name in ("encoder", "trunk", "critic", "target", "target_trunk")
    } | {"actor": lambda x: x.actor.network, "actor_trunk": lambda x: x.actor.trunk}
    return {
        name
        for name, part in parts.items()
        if not eqx.tree_equal(part(before.learner), part(after.learner))
    }


@pytest.mark.parametrize(("rule", "learner"), [(Rule, DrQV2), (Rule, SAC), (SDAR, SAC)])
def test_only_the_critic_step_trains_the_encoder(rule, learner):
    policy, window = build_image_case(rule, learner)
    after_critic_step, encoded, _ = run_critic_step(policy, window)
    after_policy_step = run_policy_step(after_critic_step, encoded)
    assert get_changed_parts(policy, after_critic_step) == {
        "encoder",
        "trunk",
        "critic",
        "target",
        "target_trunk",
    }
    assert get_changed_parts(after_critic_step, after_policy_step) == {"actor", "actor_trunk"}


def test_a_shared_trunk_is_trained_by_the_critic_alone():
    policy, window = build_image_case(encoder__shared_trunk=True)
    after_critic_step, encoded, _ = run_critic_step(policy, window)
    assert get_changed_parts(after_critic_step, run_policy_step(after_critic_step, encoded)) == {
        "actor"
    }
    features = after_critic_step.learner.features(encoded.observation)
    assert_close(features.actor, features.critic)


def test_critic_loss_matches_its_formula():
    policy, window = build_image_case(encoder__shift=0, exploration__noise_clip=0)
    learner = policy.learner
    halved = jax.tree.map(lambda x: x / 2, (learner.target, learner.target_trunk))
    learner = eqx.tree_at(lambda x: (x.target, x.target_trunk), learner, halved)

    def compute_q_values(heads, trunk, maps, action):
        return np.array([head(trunk(maps), action)[:, 0] for head in heads])

    start, end = (
        learner.encoder(jnp.asarray(x), None) for x in (window.observation, window.end_observation)
    )
    mean = jnp.tanh(learner.actor.network(learner.actor.trunk(end)))
    y = np.array(window.rewards[:, 0]) + 0.99 * compute_q_values(*halved, end, mean).min(0)
    errors = compute_q_values(learner.critic, learner.trunk, start, window.action) - y
    *_, stats = run_critic_step(policy._replace(learner=learner), window)
    assert_close(stats["critic_loss"], (errors**2).mean(1).sum())


def test_observation_and_end_observation_get_independent_shifts():
    policy, window = build_image_case()
    window = window._replace(end_observation=window.observation)
    _, encoded, _ = run_critic_step(policy, window)
    assert np.isclose(encoded.observation, encoded.end_observation).all(1).sum() <= 2
