"""The effect of the limits on an action, and the actuator features that the networks read."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from tenuto.learners.actions import Action, Actions, broadcast_like
from tenuto.replay.window import Actuators
from tenuto.tasks.limits import Limits

Mask = Bool[Array, "*batch act"]


def get_unlocked_mask(actuators: Actuators) -> Mask:
    """Return True for each actuator whose minimum dwell has elapsed."""
    if actuators.wait is None:
        return jnp.ones(actuators.last.shape, bool)
    return jnp.asarray(actuators.wait) <= 0


def apply_limits(limits: Limits, actuators: Actuators, action: Action) -> tuple[Action, Mask]:
    """Return the action clipped to `max_change`, and a mask of where it may be applied.

    No limit applies on an episode's first step.
    """
    last, first = jnp.asarray(actuators.last), jnp.asarray(actuators.first)[..., None]
    is_allowed = jnp.broadcast_to(get_unlocked_mask(actuators), action.shape)
    if limits.max_change:
        max_change = broadcast_like(limits.max_change, action)
        action = jnp.where(first, action, jnp.clip(action, last - max_change, last + max_change))
    if limits.deadband:
        # A negated `<`, so that NaN is allowed and reaches the divergence check.
        is_allowed &= ~(jnp.abs(action - last) < broadcast_like(limits.deadband, action))
    return action, is_allowed | first


def get_change_mask(actuators: Actuators, action: Action) -> Mask:
    return (action != actuators.last) & ~jnp.asarray(actuators.first)[..., None]


@jax.custom_jvp
def straight_through(action: Array, result: Array) -> Array:
    """Return `result` with the gradient of `action`, so that a clipped actor still learns."""
    return result


straight_through.defjvp(lambda primals, tangents: (primals[1], tangents[0]))


def get_actuator_feature_size(actions: Actions) -> int:
    if not actions.limits:
        return 0
    wait_size = actions.size if actions.dwell else 0
    return actions.width + wait_size + 1


def encode_actuators(
    actions: Actions, actuators: Actuators
) -> Float[Array, "*batch actuator_features"]:
    """Concatenate the last action, the remaining fraction of each dwell and the `first` flag."""
    last = jnp.asarray(actuators.last)
    parts = [actions.embed(last)]
    if actions.dwell:
        parts.append(jnp.asarray(actuators.wait) / broadcast_like(actions.dwell, last))
    return jnp.concatenate([*parts, jnp.asarray(actuators.first, jnp.float32)[..., None]], -1)


def decode_actuators(actions: Actions, features: Float[Array, "*batch size"]) -> Actuators:
    """Invert `encode_actuators` on the end of `features`. `wait` remains a fraction."""
    encoded = jax.lax.stop_gradient(features[..., -get_actuator_feature_size(actions) :])
    last, wait = actions.unembed(encoded[..., : actions.width]), encoded[..., actions.width : -1]
    return Actuators(last, encoded[..., -1] > 0, wait if wait.shape[-1] else None)
