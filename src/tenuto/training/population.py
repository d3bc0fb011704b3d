"""The training states of one or more seeds, and mapping a function over them."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from tenuto.agent.layout import NamedArrays, PolicyState
from tenuto.agent.state import TrainState, stack_trees
from tenuto.networks.kernel import disable_cpu_kernels


def map_seeds(function: Callable[..., Any], is_stacked: bool) -> Callable[..., Any]:
    """Return `function`, jitted so that it is traced once, and mapped over any seed axis."""
    if not is_stacked:
        return jax.jit(function)

    def mapped(*arguments: Any) -> Any:
        with disable_cpu_kernels():
            return jax.vmap(function)(*arguments)

    return jax.jit(mapped)


@jax.jit
def _get_row(tree: Any, index: int) -> Any:
    return jax.tree.map(lambda x: x[index], tree)


@jax.jit
def _set_row(tree: Any, index: int, row: Any) -> Any:
    return jax.tree.map(lambda x, value: x.at[index].set(value), tree, row)


class Population:
    """`state` has a leading seed axis, unless there is one seed: that spares it `vmap`."""

    def __init__(self, states: Sequence[TrainState]) -> None:
        """It consumes the buffers of `states`."""
        self.size, self.is_stacked = len(states), len(states) > 1
        self.seed_shape = (self.size,) if self.is_stacked else ()
        self.state = states[0]
        if self.is_stacked:
            capacity = max(state.buffer.capacity for state in states)
            buffers = [state.buffer.grow(capacity) for state in states]
            buffer = jax.tree.map(_stack_and_free, *buffers)
            stacked = stack_trees([state._replace(buffer=None) for state in states])  # type: ignore[arg-type]
            self.state = stacked._replace(buffer=buffer)

    def stack[T](self, trees: list[T]) -> T:
        return stack_trees(trees) if self.is_stacked else trees[0]

    def select[T](self, tree: T, index: int) -> T:
        """Return one seed's part of `tree`. It is valid until the next training step."""
        return _get_row(tree, index) if self.is_stacked else tree

    def set_policy(self, index: int, policy: PolicyState, rule_state: NamedArrays) -> None:
        if self.is_stacked:
            stacked = self.state.policy, self.state.rule_state
            policy, rule_state = _set_row(stacked, index, (policy, rule_state))
        self.state = self.state._replace(policy=policy, rule_state=rule_state)


def _stack_and_free(*arrays: jax.Array) -> jax.Array:
    stacked = jax.block_until_ready(_stack(arrays))
    for array in arrays:
        array.delete()
    return stacked


_stack = jax.jit(jnp.stack)
