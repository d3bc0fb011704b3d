"""Acting with a fixed policy, as evaluation and the controller do."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tenuto.agent.layout import Policy, PolicyState
from tenuto.agent.packed import Packed
from tenuto.agent.select import Selection, select_actions
from tenuto.agent.state import ActorState, PolicySpec
from tenuto.errors import RunError
from tenuto.persistence.hold import Mode

# JAX frees a program with its function. Each holds hundreds of memory mappings, and XLA ends the
# process when Linux's limit of those is reached.
PROGRAM_CACHE_SIZE = 48


class PolicyDivergedError(RunError):
    def __init__(self) -> None:
        super().__init__(
            "The policy gave NaN, which was not sent to the env. Learning has diverged: "
            "lower the learning rates, or scale the observations and rewards."
        )


def has_nan(values: np.ndarray) -> bool:
    return math.isnan(np.vdot(values, values))  # the cheapest NumPy call that reads them all


class FrozenPolicy(NamedTuple):
    spec: PolicySpec
    state: PolicyState

    def get_modules(self) -> Policy:
        return self.spec.layout.combine(self.state)


def create_actors(spec: PolicySpec, keys: np.ndarray, exploration: Any = None) -> ActorState:
    """Return an `ActorState` for each row of `keys`, stacked."""
    actor = ActorState.create(spec, keys[0], exploration)
    actors = jax.tree.map(lambda x: np.repeat(np.asarray(x)[None], len(keys), 0), actor)
    return actors._replace(key=keys)


def select_frozen_actions(
    spec: PolicySpec, mode: Mode, policy: PolicyState, actors: ActorState, observations: Any
) -> tuple[ActorState, Packed[Selection]]:
    result = select_actions(spec, mode, policy, {}, actors, observations, None, jnp.zeros(()))
    return result.actor_state, Packed.from_tree(result.selection, (len(observations),))


@lru_cache(PROGRAM_CACHE_SIZE)
def _compile_select(spec: PolicySpec, mode: Mode) -> Callable[..., Any]:
    return jax.jit(lambda *inputs: select_frozen_actions(spec, mode, *inputs))


class Actor:
    """Runs one episode for each row of `keys`, in lockstep."""

    def __init__(self, policy: FrozenPolicy, mode: Mode, keys: np.ndarray) -> None:
        self._select, self._policy_state = _compile_select(policy.spec, mode), policy.state
        self.initial_keys, self.state = keys, create_actors(policy.spec, keys)

    def select_actions(self, observations: np.ndarray) -> Packed[Selection]:
        """Call once per env step. If it raises, `state` is unchanged."""
        state, packed = self._select(self._policy_state, self.state, observations)
        data = np.array(packed.data)  # a copy, so that a stored selection keeps no JAX buffer
        if has_nan(data):
            raise PolicyDivergedError
        self.state = state
        return packed.with_data(data)
