"""The protocol of an env that is written in JAX, so that training runs in one compiled loop."""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

import gymnasium as gym

if TYPE_CHECKING:
    from jax import Array


@runtime_checkable
class JaxEnv(Protocol):
    """One env as two pure functions. Tenuto batches it, applies the time limit and resets it.

    `state` is any pytree of arrays whose shapes and dtypes never change.
    """

    observation_space: gym.Space
    action_space: gym.Space
    max_episode_steps: int | None

    def reset(self, key: "Array") -> tuple[Any, Any]:
        """Return `(state, observation)`."""

    def step(self, key: "Array", state: Any, action: "Array") -> tuple[Any, Any, Any, Any]:
        """Return `(state, observation, reward, terminated)`, for `action` in env units."""
