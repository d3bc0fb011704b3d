"""The replay buffer: a ring of rows for each env, in device memory.

A row holds an observation and the step taken from it. An episode's final observation, and the
newest one, have rows without a step. So each observation is stored once, and a window runs until
it meets such a row. Images are stored singly, and stacked when they are sampled.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.replay.layout import get_column_layout
from tenuto.tasks.limits import Limits
from tenuto.tasks.spaces import Spaces

# Bits of a row's flags. Stored runs depend on these values.
FIRST, STEPPED, DECIDED, TERMINAL = 1, 2, 4, 8


def to_flag(condition: Array, flag: int) -> Array:
    return jnp.where(condition, np.uint8(flag), np.uint8(0))


@partial(jax.jit, static_argnums=(0, 1, 2))
def _allocate_columns(env_count: int, capacity: int, layout: Any) -> tuple[dict[str, Array], Array]:
    columns = {name: jnp.zeros((env_count, capacity, *shape), x) for name, (shape, x) in layout}
    return columns, jnp.zeros(env_count, jnp.int32)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ReplayBuffer:
    """Each env numbers its rows from the start of the run, and row n is at index n % capacity.

    The write methods take a value per env, and change only the envs where `mask` is True.
    """

    columns: dict[str, Array]  # each with the axes (env, index, ...)
    stop: Array  # per env, the number of the newest row plus 1
    frame_stack: int | None = field(metadata={"static": True})  # None unless it stores images
    whole_windows: bool = field(metadata={"static": True})
    limits: Limits | None = field(metadata={"static": True})

    @classmethod
    def allocate(
        cls,
        env_count: int,
        capacity: int,
        spaces: Spaces,
        frame_stack: int = 1,
        whole_windows: bool = False,
        note_size: int = 0,
        limits: Limits | None = None,
    ) -> Self:
        layout = get_column_layout(spaces, limits, note_size)
        columns, stop = _allocate_columns(env_count, capacity, tuple(layout.items()))
        return cls(columns, stop, frame_stack if spaces.image else None, whole_windows, limits)

    @property
    def capacity(self) -> int:
        return self.columns["flags"].shape[-1]

    @property
    def history(self) -> int:
        """How many earlier rows a window needs, for its previous action and its frame stack."""
        return max(1, (self.frame_stack or 1) - 1)

    def grow(self, capacity: int) -> Self:
        """Return a larger buffer with the same rows. No ring may have wrapped."""
        if capacity == self.capacity:
            return self
        padding = [(0, 0)] * self.stop.ndim + [(0, capacity - self.capacity)]
        columns = {
            name: jnp.pad(column, padding + [(0, 0)] * (column.ndim - len(padding)))
            for name, column in self.columns.items()
        }
        return replace(self, columns=columns)

    def read(self, name: str, envs: Array, rows: Array) -> Array:
        """`envs` has the leading axes of `rows`."""
        column = self.columns[name]
        envs = envs.reshape(*envs.shape, *(1,) * (rows.ndim - envs.ndim))
        flat = column.reshape(-1, *column.shape[2:])
        indices = envs * self.capacity + rows % self.capacity
        return flat.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def _write(self, rows: Array, mask: Array, **values: Any) -> Self:
        # An index out of range drops the write. A `cond` would make XLA copy the whole buffer.
        indices = jnp.arange(len(rows)), jnp.where(mask, rows % self.capacity, self.capacity)
        written = {
            name: column.at[indices].set(values[name], mode="drop", wrap_negative_indices=False)
            for name, column in self.columns.items()
            if name in values
        }
        return replace(self, columns=self.columns | written)

    def _append(self, mask: Array, observation: Array, flags: Array) -> Self:
        buffer = self._write(self.stop, mask, observation=observation, flags=flags)
        return replace(buffer, stop=self.stop + mask.astype(jnp.int32))

    def _get_newest_flags(self) -> Array:
        return self.read("flags", jnp.arange(len(self.stop)), self.stop - 1)

    def begin_episode(self, mask: Array, observation: Array) -> Self:
        """An episode that is still open counts as truncated, or is dropped if it has no step."""
        is_empty = mask & (self._get_newest_flags() & FIRST > 0)
        buffer = replace(self, stop=self.stop - is_empty.astype(jnp.int32))
        return buffer._append(mask, observation, to_flag(mask, FIRST))

    def write_step(
        self, mask: Array, decided: Array, is_complete: Array, **values: Array | None
    ) -> Self:
        """Write the columns in `values` to the newest row.

        `decided` is False inside an open-loop hold. A row can be sampled once `is_complete`.
        """
        flags = self._get_newest_flags() | to_flag(decided, DECIDED) | to_flag(is_complete, STEPPED)
        return self._write(self.stop - 1, mask, flags=flags, **values)

    def append_observation(self, mask: Array, observation: Array, terminated: Array) -> Self:
        return self._append(mask, observation, to_flag(terminated, TERMINAL))
