"""The columns of a replay row. Sizing a buffer needs no JAX."""

import math

import numpy as np

from tenuto.settings.schema import Settings
from tenuto.tasks.limits import Limits
from tenuto.tasks.spaces import Spaces

# Short runs allocate this much, so that they share their programs whatever their length.
MIN_BUFFER_BYTES = 16_000_000
MAX_RECORDED_STEPS = 250  # of each env, in one call of a driver's program


def get_column_layout(
    spaces: Spaces, limits: Limits | None, note_size: int
) -> dict[str, tuple[tuple[int, ...], type]]:
    """Return the shape and dtype of one row of each column."""
    per_actuator = (spaces.action_size,)
    return {
        "observation": (spaces.stored_shape, np.uint8 if spaces.image else np.float32),
        "action": (per_actuator, np.float32),
        "acted": (per_actuator, np.bool),
        "reward": ((), np.float32),
        "flags": ((), np.uint8),
        **({"note": ((note_size,), np.float32)} if note_size else {}),
        **({"wait": (per_actuator, np.float32)} if limits and limits.dwell else {}),
    }


def get_row_bytes(spaces: Spaces, limits: Limits | None, note_size: int = 0) -> int:
    columns = get_column_layout(spaces, limits, note_size).values()
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in columns)


def get_initial_row_count(settings: Settings, steps: int, row_bytes: int) -> int:
    """Return the rows to allocate for each env. Very short episodes make the buffer grow later."""
    env_count = settings.task.num_envs
    expected = 1.1 * steps / settings.task.frame_skip / env_count + 2 * MAX_RECORDED_STEPS
    row_count = max(math.ceil(expected), MIN_BUFFER_BYTES // (row_bytes * env_count))
    return max(1, min(row_count, settings.replay.capacity // env_count))
