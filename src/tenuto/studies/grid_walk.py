"""Random walks on SNAP's 51×51 grid, with and without repeated moves (its section 4.1)."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from tenuto.agent.state import to_key
from tenuto.exploration.kinds import sample_zeta_duration
from tenuto.persistence.snap import compute_repeat_probability

GRID_SIZE = 51
MOVES = np.array([[-1, 0], [1, 0], [0, -1], [0, 1]], np.int32)
POLICIES = ("random", "random-zeta", "count-repeat")


def _simulate_walk(key: PRNGKeyArray, policy: Array, episode_steps: int, steps: int) -> Array:
    """Return the visit count of each cell. A reset ends a hold but keeps the counts."""
    move_key, duration_key, uniform_key = jax.random.split(key, 3)
    step_inputs = (
        jnp.arange(steps) % episode_steps == 0,
        jnp.asarray(MOVES)[jax.random.randint(move_key, (steps,), 0, len(MOVES))],
        jax.vmap(sample_zeta_duration, (0, None))(jax.random.split(duration_key, steps), 2.0),
        jax.random.uniform(uniform_key, (steps,)),
    )

    def take_step(carry: Any, step_input: Any) -> tuple[Any, Array]:
        (
            (cell, move, remaining_steps, visit_counts),
            (is_first_step, proposed_move, duration, uniform),
        ) = carry, step_input
        cell = jnp.where(is_first_step, GRID_SIZE // 2, cell)
        visit_counts = visit_counts.at[*cell].add(1)
        repeat_by_policy = [
            False,
            remaining_steps > 0,
            uniform < compute_repeat_probability(visit_counts[*cell], 1.0),
        ]
        repeat = jnp.array(repeat_by_policy)[policy] & ~is_first_step
        move, remaining_steps = (
            jnp.where(repeat, move, proposed_move),
            jnp.where(repeat, remaining_steps, duration) - 1,
        )
        cell = jnp.clip(cell + move, 0, GRID_SIZE - 1)
        return (cell, move, remaining_steps, visit_counts), cell

    origin, zero_counts = jnp.zeros(2, jnp.int32), jnp.zeros((GRID_SIZE, GRID_SIZE), jnp.int32)
    cells = jax.lax.scan(take_step, (origin, origin, 0, zero_counts), step_inputs)[1]
    return (
        zero_counts.at[*cells.T]
        .add(1)
        .at[GRID_SIZE // 2, GRID_SIZE // 2]
        .add(steps // episode_steps)
    )


@partial(jax.jit, static_argnames=("runs", "episode_steps", "steps"))
def count_visits(key: Array, policy: int, runs: int, episode_steps: int, steps: int) -> Array:
    """Return the visit counts by run and cell, for `POLICIES[policy]`."""
    walk = partial(
        _simulate_walk, policy=jnp.asarray(policy), episode_steps=episode_steps, steps=steps
    )
    return jax.lax.map(walk, jax.random.split(to_key(key), runs))
