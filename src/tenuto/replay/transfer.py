"""Copying rows between a replay buffer and the host, in chunks of one size and so one program."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from tenuto.replay.buffer import ReplayBuffer

Rows = dict[str, np.ndarray]  # each column with the axes (row, env, ...)
CHUNK_BYTES = 4_000_000


def get_chunk_size(buffer: ReplayBuffer) -> int:
    """Return how many rows of all envs fit in CHUNK_BYTES."""
    row_bytes = sum(column.nbytes for column in buffer.columns.values()) // buffer.capacity
    return max(1, CHUNK_BYTES // row_bytes)


def get_valid_mask(buffer: ReplayBuffer, start: int, stop: int) -> np.ndarray:
    """Mark the rows from `start` to `stop` that each env's ring holds."""
    rows, env_stops = np.arange(start, stop)[:, None], np.asarray(buffer.stop)
    return (env_stops - buffer.capacity <= rows) & (rows < env_stops)


@jax.jit
def _gather(columns: dict[str, jax.Array], indices: np.ndarray) -> dict[str, jax.Array]:
    return {name: column[:, indices] for name, column in columns.items()}


@partial(jax.jit, donate_argnames="columns")
def _scatter(
    columns: dict[str, jax.Array], indices: np.ndarray, rows: Rows
) -> dict[str, jax.Array]:
    envs = jnp.arange(indices.shape[1])[None]
    return {name: x.at[envs, indices].set(rows[name], mode="drop") for name, x in columns.items()}


def read_rows(buffer: ReplayBuffer, start: int, stop: int) -> Rows:
    """Rows that an env's ring does not hold are zero."""
    size = min(get_chunk_size(buffer), buffer.capacity)
    chunks = [
        jax.device_get(_gather(buffer.columns, np.arange(first, first + size) % buffer.capacity))
        for first in range(start, stop, size)
    ]
    rows, is_invalid = {}, ~get_valid_mask(buffer, start, stop)
    for name in buffer.columns:
        column = np.concatenate([chunk[name].swapaxes(0, 1)[: stop - start] for chunk in chunks])
        rows[name] = np.ascontiguousarray(column[: stop - start])
        rows[name][is_invalid] = 0
    return rows


def write_rows(
    buffer: ReplayBuffer, start: int, rows: Rows, env: int | None = None
) -> ReplayBuffer:
    """Write the `rows` that belong in the rings, for all envs or for one. It consumes `buffer`."""
    size, row_count = min(get_chunk_size(buffer), buffer.capacity), len(rows["flags"])
    for offset in range(0, row_count, size):
        first, positions = start + offset, np.arange(offset, offset + size)
        mask = get_valid_mask(buffer, first, first + size) & (positions < row_count)[:, None]
        if env is not None:
            mask &= np.arange(mask.shape[1]) == env
        indices = np.where(mask, (start + positions[:, None]) % buffer.capacity, buffer.capacity)
        chunk = {name: column.take(positions, 0, mode="clip") for name, column in rows.items()}
        buffer = replace(buffer, columns=_scatter(buffer.columns, indices, chunk))
    return buffer
