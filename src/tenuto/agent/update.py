"""`update_agent`: sampling a block of batches and taking its gradient steps, for any method."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, PRNGKeyArray

from tenuto.agent.layout import Policy, PolicyLayout, PolicyState
from tenuto.agent.state import AgentSpec, TrainState, to_key
from tenuto.learners.base import Scalar, Stats
from tenuto.networks import sampling
from tenuto.networks.kernel import compile_as_one_kernel
from tenuto.networks.linear import resample_noise
from tenuto.networks.renorm import record_batch_statistics, update_running_statistics
from tenuto.networks.roles import Role
from tenuto.replay.sampling import sample_windows
from tenuto.replay.window import Window, get_raw_observation, n_step_target

OptimizerState = dict[str, Any]
LEARNING_RATES = {
    Role.CRITIC: "critic_lr",
    Role.ACTOR: "actor_lr",
    Role.TEMPERATURE: "temperature_lr",
}
NORMALIZER_BATCH_SIZE = 128


def init_optimizer_state(policy: PolicyState) -> OptimizerState:
    # Adam starts from zeros. Making them with NumPy avoids a compilation for each shape.
    shapes = {role: jax.eval_shape(optax.adam(0.0).init, x) for role, x in policy.params.items()}
    return jax.device_put(jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes))


@compile_as_one_kernel
def _apply_gradients(
    params: Any, gradients: Any, optimizer_state: Any, rates: Any, *, b1: float, eps: float
) -> tuple[Any, Any]:
    new_params, new_state = {}, {}
    with jax.numpy_dtype_promotion("standard"):  # Optax raises a float to an int's power
        for role, rate in rates.items():
            optimizer = optax.adam(rate, b1, eps=eps)
            updates, new_state[role] = optimizer.update(gradients[role], optimizer_state[role])
            new_params[role] = optax.apply_updates(params[role], updates)
    return new_params, new_state


def _minimize(
    layout: PolicyLayout,
    state: PolicyState,
    optimizer_state: OptimizerState,
    roles: tuple[Role, ...],
    get_networks: Callable[[Policy], Any],
    compute_loss: Callable[[Policy], tuple[Scalar, Any]],
) -> tuple[Policy, OptimizerState, Any]:
    """Take one Adam step on the parameters of `roles`, with `get_networks` in training mode."""

    def loss_function(params: Any) -> tuple[Scalar, Any]:
        policy = layout.combine(state._replace(params=state.params | params))
        policy, statistics = record_batch_statistics(policy, get_networks)
        loss, auxiliary = compute_loss(policy)
        return loss, (auxiliary, statistics)

    learner = layout.combine(state).learner
    params = {role.value: state.params[role] for role in roles}
    gradients, (auxiliary, statistics) = jax.grad(loss_function, has_aux=True)(params)
    params, updated = _apply_gradients(
        params,
        gradients,
        {role: optimizer_state[role] for role in params},
        {role.value: getattr(learner.settings, LEARNING_RATES[role]) for role in roles},
        b1=learner.adam_momentum,
        eps=learner.settings.adam_epsilon,
    )
    policy = layout.combine(state._replace(params=state.params | params))
    policy = update_running_statistics(policy, get_networks, statistics)
    return policy, optimizer_state | updated, auxiliary


def update_critics(
    layout: PolicyLayout,
    state: PolicyState,
    optimizer_state: OptimizerState,
    window: Window,
    key: PRNGKeyArray,
) -> tuple[PolicyState, OptimizerState, Window, Stats]:
    """Also return `window` with its observations as this step encoded them."""
    learner, rule = layout.combine(state)
    shift_key, end_shift_key = jax.random.split(sampling.derive_key(key))
    window = window.map_future_observations(partial(learner.encode_observation, key=end_shift_key))
    featurized = window.map_future_observations(learner.features)
    target_window = rule.shorten(learner, featurized, sampling.derive_key(key, 1))
    backup = rule.backup(learner, target_window, key)

    def compute_loss(policy: Policy) -> tuple[Scalar, tuple[Array, Stats]]:
        trained, end_features = policy.learner, target_window.end_observation
        encoded = trained.encode_observation(window.observation, shift_key)
        estimates, end_q = trained.critic_pass(
            trained.features(encoded), rule.chosen(window), end_features, backup.action
        )
        end_value = backup.value(stop_gradient(end_q))
        target = n_step_target(target_window, end_value, learner.settings.gamma)
        loss = reduce(jnp.add, (learner.error(q, target) for q in estimates)).mean()
        return loss, (encoded, {"critic_loss": loss, "q": estimates[0].mean()})

    policy, optimizer_state, (encoded, stats) = _minimize(
        layout, state, optimizer_state, (Role.CRITIC,), lambda x: x.learner.critic, compute_loss
    )
    state = layout.split(policy._replace(learner=policy.learner.track()))
    return state, optimizer_state, window._replace(observation=encoded), stats


def update_policy(
    layout: PolicyLayout,
    state: PolicyState,
    optimizer_state: OptimizerState,
    encoded: Window,
    key: PRNGKeyArray,
) -> tuple[PolicyState, OptimizerState, Stats]:
    """It takes the window that `update_critics` encoded, so it does not run the encoder."""

    def compute_loss(policy: Policy) -> tuple[Scalar, Stats]:
        learner, rule = policy
        window = encoded._replace(observation=learner.features(encoded.observation))
        return rule.policy_loss(learner, window.map_future_observations(learner.features), key)

    roles = Role.ACTOR, Role.TEMPERATURE
    (learner, rule), optimizer_state, stats = _minimize(
        layout, state, optimizer_state, roles, lambda x: (x.learner.actor, x.rule), compute_loss
    )
    policy = resample_noise(Policy(learner, rule.track(learner)), sampling.derive_key(key))
    return layout.split(policy), optimizer_state, stats


def update_on_windows(
    spec: AgentSpec, state: TrainState, windows: Window
) -> tuple[TrainState, Stats]:
    """`windows` has the axes (round, critic step, row). Each round ends with a policy step."""
    layout, key = spec.policy.layout, to_key(state.key)
    learner, rule = layout.combine(state.policy)
    learner = learner.at(jnp.float32(state.env_step_count))
    rule_layout = spec.policy.collection_rule
    assert rule_layout
    collection_rule = rule_layout.unflatten(state.rule_state).see_batch(
        get_raw_observation(windows.observation),
        learner.features(learner.encode_observation(windows.observation)),
        sampling.derive_key(key),
    )
    round_count, critic_step_count = windows.first.shape[:2]
    # Per round: a key to continue with, one for the policy step and one per critic step.
    keys = sampling.split(key, count=round_count * (critic_step_count + 2)).reshape(round_count, -1)

    def run_critic_step(carry: Any, inputs: tuple[Window, Array]) -> tuple[Any, Any]:
        policy, optimizer_state, encoded, stats = update_critics(
            layout, carry[0], carry[1], *inputs
        )
        return (policy, optimizer_state), (encoded, stats)

    def run_round(carry: Any, inputs: tuple[Window, Array]) -> tuple[Any, Stats]:
        batches, keys = inputs
        (policy, optimizer_state), (encoded, critic_stats) = jax.lax.scan(
            run_critic_step, carry, (batches, keys[2:])
        )
        last_batch = jax.tree.map(lambda x: x[-1], encoded)
        policy, optimizer_state, policy_stats = update_policy(
            layout, policy, optimizer_state, last_batch, keys[1]
        )
        return (policy, optimizer_state), critic_stats | policy_stats

    carry = layout.split(Policy(learner, rule)), state.optimizer_state
    (policy, optimizer_state), stats = jax.lax.scan(run_round, carry, (windows, keys))
    state = state._replace(
        policy=policy,
        optimizer_state=optimizer_state,
        rule_state=rule_layout.flatten(collection_rule),
        key=jax.random.key_data(keys[0, 0]),
    )
    return state, jax.tree.map(jnp.mean, stats)


def update_agent(spec: AgentSpec, state: TrainState) -> tuple[TrainState, Stats]:
    """Sample a block of batches, adapt the scales to it, and take its gradient steps."""
    key = sampling.derive_key(to_key(state.key), 1)
    windows = sample_windows(state.buffer, key, spec.block_shape, spec.cut)
    learner, rule = spec.policy.layout.combine(state.policy)
    learner = learner.refresh_reward_unit()
    if learner.normalizer is not None and spec.adapts_observation_scale:
        observations = get_raw_observation(windows.observation)
        batch = observations.reshape(-1, observations.shape[-1])[:NORMALIZER_BATCH_SIZE]
        update = compile_as_one_kernel(lambda x, y: x.update(y, spec.updates_per_call))
        learner = learner.replace(normalizer=update(learner.normalizer, batch))
    state = state._replace(policy=spec.policy.layout.split(Policy(learner, rule)))
    return update_on_windows(spec, state, windows)
