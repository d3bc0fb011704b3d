"""The grid worlds of TempoRL (Biedenkapp et al., 2021), where a good policy turns rarely."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tenuto.errors import unknown_name_error

# The agent starts at the top left. "o" is a pit and "G" the goal.
MAPS = {
    "cliff": "..oooooo.G ..oooooo.. ..oooooo.. .......... .......... ..........",
    "bridge": "..oooooo.G ..oooooo.. .......... .......... ..oooooo.. ..oooooo..",
    "zigzag": "..oo...... ..oo...... ..oo..oo.. ..oo..oo.. ......oo.. ......oo.G",
}
CELL_COUNT = 60
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))  # up, right, down, left
REWARDS = {".": 0.0, "o": -1.0, "G": 1.0}
COLOURS = {".": (235, 235, 235), "o": (30, 30, 30), "G": (0, 158, 115)}
AGENT_COLOUR, CELL_PIXELS, STEP_LIMIT = (213, 94, 0), 16, 100


class Dynamics(NamedTuple):
    """A grid as lookup tables, indexed by the row-major cell index."""

    next_cells: Any  # of shape (cells, moves)
    rewards: Any
    is_terminal: Any

    def apply_move(self, cell: Any, move: Any) -> tuple[Any, Any, Any]:
        """Return the next cell, the reward and whether the episode terminates."""
        next_cell = self.next_cells[cell, move]
        return next_cell, self.rewards[next_cell], self.is_terminal[next_cell]


@cache
def get_dynamics(name: str) -> Dynamics:
    cells = np.array([list(row) for row in MAPS[name].split()])
    positions = np.indices(cells.shape).reshape(2, -1, 1) + np.transpose(MOVES)[:, None]
    return Dynamics(
        next_cells=np.ravel_multi_index(tuple(positions), cells.shape, "clip").astype(np.int32),
        rewards=np.array([REWARDS[cell] for cell in cells.flat], np.float32),
        is_terminal=cells.ravel() != ".",
    )


@dataclass(frozen=True)
class JaxGrid:
    """A `GridWorld` as a `JaxEnv`, whose state is the cell index."""

    name: str

    observation_space = gym.spaces.Discrete(CELL_COUNT)
    action_space = gym.spaces.Discrete(len(MOVES))
    max_episode_steps = STEP_LIMIT

    def reset(self, key: Any) -> tuple[Any, Any]:
        import jax.numpy as jnp

        cell = jnp.zeros((), np.int32)
        return cell, cell

    def step(self, key: Any, state: Any, action: Any) -> tuple[Any, Any, Any, Any]:
        import jax.numpy as jnp

        dynamics = Dynamics(*map(jnp.asarray, get_dynamics(self.name)))
        cell, reward, terminated = dynamics.apply_move(state, action)
        return cell, cell, reward, terminated


class GridWorld(gym.Env):
    """The observation is the row-major cell index. A pit or the goal terminates the episode."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, name: str, unlimited: bool = False, render_mode: str | None = None) -> None:
        """`name` is cliff, bridge or zigzag. `unlimited` removes the limit of 100 steps."""
        if name not in MAPS:
            raise unknown_name_error("grid", name, MAPS)
        self._rows, self.render_mode = MAPS[name].split(), render_mode
        self.time_limit = None if unlimited else STEP_LIMIT
        self._dynamics = get_dynamics(name)
        self.observation_space = gym.spaces.Discrete(CELL_COUNT)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self._cell = self._step_count = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._cell = self._step_count = 0
        return 0, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        cell, reward, terminated = self._dynamics.apply_move(self._cell, action)
        self._cell, self._step_count = int(cell), self._step_count + 1
        return self._cell, float(reward), bool(terminated), self._step_count == self.time_limit, {}

    def render(self) -> Any:
        image = np.array([[COLOURS[cell] for cell in row] for row in self._rows], np.uint8)
        image[divmod(self._cell, image.shape[1])] = AGENT_COLOUR
        return image.repeat(CELL_PIXELS, 0).repeat(CELL_PIXELS, 1)
