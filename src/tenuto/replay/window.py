"""The unit of a training batch: consecutive steps of one episode."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from numpy.typing import NDArray

Field = Array | NDArray


class Cut(NamedTuple):
    """How a rule's windows are sampled."""

    steps: int  # the window length, unless the episode ends sooner
    overrun: int = 0  # maximum number of extra steps, to finish an open-loop hold
    anywhere: bool = False  # start inside open-loop holds too, and not only at decisions
    later: int = 0  # number of steps after the first in `Window.later`
    sub_hold: int = 0  # maximum length of `Window.sub_hold`
    recent: int = 0  # number of a batch's first rows that come from the newest steps
    changes: bool = False  # whether to fill `Window.changes`


class Actuators(NamedTuple):
    """The state that the limits depend on, at the start of a step."""

    last: Field  # the last action; zeros on a first step
    first: Field
    wait: Field | None  # decisions until each may change, if any has a dwell


class AugmentedObservation(NamedTuple):
    """An observation with the actuator state, which the limits make part of the MDP's state."""

    observation: Field
    actuators: Actuators


def get_raw_observation(observation: Field | AugmentedObservation) -> Array:
    """Return `observation` without any actuator state."""
    return jnp.asarray(
        observation.observation if isinstance(observation, AugmentedObservation) else observation
    )


class Later(NamedTuple):
    """Steps t + 1, t + 2, ... on the axis after the batch's. Ignore those past the window's end."""

    observation: Any
    acted: Field  # whether any dimension took a fresh value


class SubHold(NamedTuple):
    """The first `length` steps of a hold of `held` steps. `length` is sampled uniformly."""

    rewards: Field
    length: Field
    end_observation: Any
    terminated: Field
    held: Field


class Window(NamedTuple):
    """Steps t to t + length. All fields share their leading batch axes.

    A rule gets each observation as the learner's `Features`.
    """

    observation: Any  # s_t
    last_action: Field  # a_{t-1}; zeros on an episode's first step
    first: Field
    action: Field  # a_t
    rewards: Field  # r_t, r_{t+1}, ...; those from `length` on are to be ignored
    length: Field
    end_observation: Any  # s_{t+length}; at a time limit, the real final observation
    end_last_action: Field  # a_{t+length-1}
    terminated: Field  # whether s_{t+length} is terminal; a time limit is not
    note: Field | None = None  # `Decision.note` of a_t; zeros in a random warm-up
    later: Later | None = None
    sub_hold: SubHold | None = None
    changes: Field | None = None  # per step of `rewards` and dimension, whether it changed

    def map_future_observations(self, function: Callable[[Any], Any]) -> Self:
        """Apply `function` to each observation except s_t."""
        later, hold = self.later, self.sub_hold
        return self._replace(
            end_observation=function(self.end_observation),
            later=later and later._replace(observation=function(later.observation)),
            sub_hold=hold and hold._replace(end_observation=function(hold.end_observation)),
        )

    def head(self, rows: int) -> Self:
        """Return the first `rows` rows of the batch."""
        return jax.tree.map(lambda x: jnp.asarray(x[:rows]), self)


def n_step_target(
    window: Window | SubHold, end_value: Float[Array, "*batch"], gamma: Array | float
) -> Float[Array, "*batch"]:
    """y = Σ_{i<k} γ^i r_{t+i} + γ^k (1 − d) V(s_{t+k}), with k the executed length."""
    steps = window.rewards.shape[-1]
    offsets = jnp.broadcast_to(jnp.arange(steps, dtype=jnp.int32), window.rewards.shape)
    discounts = gamma ** jnp.arange(steps + 1, dtype=jnp.float32)
    is_in_window = offsets < window.length[..., None]
    rewards = jnp.where(is_in_window, discounts[offsets] * window.rewards, 0).sum(-1)
    return rewards + jnp.where(window.terminated, 0, discounts[window.length] * end_value)
