"""The repeat state, and `apply_decision`, the only function that applies a `Decision`.

It enforces the hard limits, whether a rule, an exploration or the warm-up made the decision.
"""

from enum import Enum, auto
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpy.typing import NDArray

from tenuto.learners.actions import Actions
from tenuto.learners.constraints import apply_limits, get_change_mask
from tenuto.networks import sampling
from tenuto.persistence.budget import update_excess_switches
from tenuto.replay.window import Actuators


class Mode(Enum):
    """Which parts of a policy are stochastic."""

    EXPLORE = auto()  # noisy actions and sampled switches
    COLLECT = auto()  # the actor's mode, which the exploration perturbs; else as EXPLORE
    EVALUATE = auto()  # the actor's mode and sampled switches
    DETERMINISTIC = auto()  # no sampling

    @property
    def collecting(self) -> bool:
        return self in (Mode.EXPLORE, Mode.COLLECT)


class Hold(NamedTuple):
    """The repeat state of one env, which is reset at the start of each episode."""

    action: Array | NDArray  # the last executed action
    memory: Array | NDArray  # one number per dimension, for the rule's own use
    first: Array | NDArray  # no action has been executed yet
    remaining: Array | NDArray  # steps left of an open-loop hold
    wait: Array | NDArray | None = None  # per dimension, decisions left of a minimum dwell
    debt: Array | NDArray | None = None  # per dimension, the switch count in excess of the budget

    @classmethod
    def create_zeros(cls, action_size: int) -> Self:
        action, memory = np.zeros((2, action_size), np.float32)
        return cls(action, memory, first=np.array(True), remaining=np.array(0, np.int32))

    @classmethod
    def create_initial(cls, actions: Actions) -> Self:
        """Return the state at an episode's start, with the fields that the limits need."""
        return cls.create_zeros(actions.size)._replace(
            wait=np.zeros(actions.size, np.float32) if actions.dwell else None,
            debt=np.zeros(actions.size, np.float32) if actions.has_budget else None,
        )

    @classmethod
    def from_last_action(cls, action: Array | NDArray, period: int, actions: Actions) -> Self:
        """Return the state that would follow the policy selecting `action`."""
        wait = np.array(actions.dwell, np.float32) - 1 if actions.dwell else None
        remaining = np.array(period - 1, np.int32)
        return cls.create_initial(actions)._replace(
            action=action, first=np.array(False), remaining=remaining, wait=wait
        )

    @property
    def actuators(self) -> Actuators:
        return Actuators(self.action, self.first, self.wait)


class Decision(NamedTuple):
    """A rule's output. It is ignored inside an open-loop hold, and a first step always acts."""

    act: Array  # per dimension, whether to take the value of `fresh`
    fresh: Array
    steps: Array | int = 1  # the number of steps until the next decision
    memory: Array | None = None  # replaces `Hold.memory`
    note: Array | None = None  # stored in the replay buffer with the action


def merge_actions(
    act: Bool[Array, "*#batch act"],
    last: Float[Array, "*#batch act"],
    fresh: Float[Array, "*#batch act"],
) -> Float[Array, "*batch act"]:
    """Return `fresh` where `act` is True, else `last` bit for bit."""
    return jnp.where(act, fresh, last)


def apply_decision(
    hold: Hold, decision: Decision, actions: Actions | None = None, budget: Array | None = None
) -> tuple[Hold, Bool[Array, "act"], Bool[Array, ""]]:
    """Return the next hold, the mask of dimensions that acted, and whether a decision was due.

    The action to execute is the next hold's `action`.
    """
    decided = jnp.equal(hold.remaining, 0)
    acted, fresh = (decision.act & decided) | hold.first, decision.fresh
    if actions and actions.limits:
        fresh, is_allowed = apply_limits(actions.limits, hold.actuators, fresh)
        acted &= is_allowed
    action = merge_actions(acted, jnp.asarray(hold.action), fresh)
    changed = get_change_mask(hold.actuators, action)
    wait, excess_switches = hold.wait, hold.debt
    if actions and wait is not None:
        wait = jnp.where(changed | hold.first, jnp.array(actions.dwell), jnp.maximum(wait, 1)) - 1
    if budget is not None and excess_switches is not None:
        excess_switches = update_excess_switches(excess_switches, changed, budget)
    next_hold = Hold(
        action=action,
        first=jnp.array(False),
        remaining=jnp.where(decided, decision.steps, hold.remaining) - 1,
        memory=hold.memory if decision.memory is None else decision.memory,
        wait=wait,
        debt=excess_switches,
    )
    return next_hold, acted, decided


def sample_act_mask(
    probability: Float[Array, "switches"], hold: Hold, key: PRNGKeyArray, mode: Mode
) -> tuple[Bool[Array, "switches"], Float[Array, "act"] | None]:
    """Return a mask that is True with `probability`, and the new `Hold.memory`.

    In DETERMINISTIC mode a switch acts whenever its accumulated probability reaches 1, which gives
    the same rate without sampling.
    """
    if mode is not Mode.DETERMINISTIC:
        return sampling.bernoulli(key, probability), None
    accumulated = jnp.where(hold.first, 0, hold.memory + probability)
    return accumulated[: len(probability)] >= 1, accumulated - jnp.floor(accumulated)
