"""Sampling windows of consecutive steps from a replay buffer, inside `jit`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from tenuto.networks import sampling
from tenuto.replay.buffer import DECIDED, FIRST, STEPPED, TERMINAL, ReplayBuffer
from tenuto.replay.window import Actuators, AugmentedObservation, Cut, Later, SubHold, Window

RECENT_ROW_COUNT = 4000  # over all envs: several episodes, for the rows of `Cut.recent`
MIN_RECENT_ROW_COUNT = 100  # per env
MAX_REJECTION_ROUNDS = 10_000  # holds of 1,000 steps need about 1,000


def _get_span(rows: Array, step_count: int) -> Array:
    return rows[..., None] + jnp.arange(step_count).reshape(*(1,) * rows.ndim, -1)


def _count_leading(mask: Array) -> Array:
    """Count the True values before the first False on the last axis."""
    indices = jnp.broadcast_to(jnp.arange(mask.shape[-1]), mask.shape)
    return jnp.where(mask, mask.shape[-1], indices).min(-1)


class RowReader(NamedTuple):
    """Reads rows of `buffer`. All `rows` arguments have the leading axes of `envs`."""

    buffer: ReplayBuffer
    envs: Array

    def read(self, name: str, rows: Array) -> Array:
        return self.buffer.read(name, self.envs, rows)

    def has_flag(self, flag: int, rows: Array) -> Array:
        return self.read("flags", rows) & flag == flag

    def can_start_window(self, rows: Array, cut: Cut) -> Array:
        eligible = self.has_flag(STEPPED if cut.anywhere else STEPPED | DECIDED, rows)
        if not self.buffer.whole_windows:
            return eligible
        length = self._get_length(rows, cut)
        is_whole = (length >= cut.steps) | self.has_flag(TERMINAL, rows + length)
        # An episode too short for a whole window still gives one, from its start.
        return eligible & (is_whole | self.has_flag(FIRST, rows))

    def read_observations(self, rows: Array) -> Array | AugmentedObservation:
        """Return the policy's inputs: frame stacks oldest first, and any actuator state."""
        frame_rows = rows
        if self.buffer.frame_stack:
            stack = [rows]
            while len(stack) < self.buffer.frame_stack:
                stack.insert(0, jnp.where(self.has_flag(FIRST, stack[0]), stack[0], stack[0] - 1))
            frame_rows = jnp.stack(stack, -1)
        observations = self.read("observation", frame_rows)
        if not self.buffer.limits:
            return observations
        actuators = Actuators(
            last=self._read_previous("action", rows),
            first=self.has_flag(FIRST, rows),
            wait=self._read_previous("wait", rows) if "wait" in self.buffer.columns else None,
        )
        return AugmentedObservation(observations, actuators)

    def read_windows(self, rows: Array, cut: Cut, sub_hold_draws: Array | None = None) -> Window:
        """Return the windows that start at `rows`, cut at the episode's end and the newest row.

        `sub_hold_draws` are uniform in (0, 1), and choose the length of each `Window.sub_hold`.
        """
        length, span = self._get_length(rows, cut), _get_span(rows, cut.steps + cut.overrun)
        end, later, sub_hold = rows + length, None, None
        if cut.later:
            later_rows = jnp.minimum(_get_span(rows + 1, cut.later), end[..., None])
            acted = self.read("acted", later_rows).any(-1)
            later = Later(self.read_observations(later_rows), acted)
        if sub_hold_draws is not None and cut.sub_hold:
            sub_hold = self._read_sub_hold(rows, cut.sub_hold, sub_hold_draws)
        return Window(
            observation=self.read_observations(rows),
            last_action=self._read_previous("action", rows),
            first=self.has_flag(FIRST, rows),
            action=self.read("action", rows),
            rewards=self._read_rewards(span),
            length=length,
            end_observation=self.read_observations(end),
            end_last_action=self.read("action", end - 1),
            terminated=self.has_flag(TERMINAL, end),
            note=self.read("note", rows) if "note" in self.buffer.columns else None,
            later=later,
            sub_hold=sub_hold,
            changes=self._read_changes(span) if cut.changes else None,
        )

    def _get_length(self, rows: Array, cut: Cut) -> Array:
        span = _get_span(rows, cut.steps + cut.overrun)
        continues = self.has_flag(STEPPED, span)
        if cut.overrun:
            continues &= (span < rows[..., None] + cut.steps) | ~self.has_flag(DECIDED, span)
        return _count_leading(continues)

    def _read_previous(self, name: str, rows: Array) -> Array:
        return jnp.where(self.has_flag(FIRST, rows)[..., None], 0, self.read(name, rows - 1))

    def _read_sub_hold(self, rows: Array, max_length: int, draws: Array) -> SubHold:
        span = _get_span(rows, max_length)
        is_repeat = (span == rows[..., None]) | ~self.read("acted", span).any(-1)
        held = _count_leading(self.has_flag(STEPPED, span) & is_repeat)
        length = 1 + jnp.minimum((draws * held.astype(jnp.float32)).astype(jnp.int32), held - 1)
        end = rows + length
        return SubHold(
            rewards=self._read_rewards(span),
            length=length,
            end_observation=self.read_observations(end),
            terminated=self.has_flag(TERMINAL, end),
            held=held,
        )

    def _read_rewards(self, rows: Array) -> Array:
        rewards, limits = self.read("reward", rows), self.buffer.limits
        if limits and limits.cost:
            return rewards - limits.compute_switch_cost(self._read_changes(rows))
        return rewards

    def _read_changes(self, rows: Array) -> Array:
        differs = self.read("action", rows) != self.read("action", rows - 1)
        return differs & ~self.has_flag(FIRST, rows)[..., None]


def sample_rows(
    buffer: ReplayBuffer, key: PRNGKeyArray, shape: tuple[int, ...], cut: Cut, recent: bool = False
) -> tuple[Array, Array]:
    """Return envs and rows, uniform over the rows that can start a window, by rejection."""
    env_count, count = len(buffer.stop), math.prod(shape)
    evicted = buffer.stop - buffer.capacity
    oldest = jnp.where(evicted > 0, evicted + buffer.history, 0)
    if recent:
        longest_hold = cut.steps + cut.overrun + 2  # so that the range has an eligible row
        row_count = max(RECENT_ROW_COUNT // env_count, MIN_RECENT_ROW_COUNT, 2 * longest_hold)
        oldest = jnp.maximum(oldest, buffer.stop - row_count)
    sizes, candidate_count = jnp.maximum(buffer.stop - oldest, 1), count + count // 4 + 4

    def draw(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        round_index, found_count, found = carry
        shape = (2 if env_count > 1 else 1, candidate_count)
        integers = sampling.sample_integers(key, round_index, shape=shape)
        envs = integers[-1] % env_count
        rows = oldest[envs] + integers[0] % sizes[envs]
        eligible = RowReader(buffer, envs).can_start_window(rows, cut)
        counts = found_count + jnp.cumsum(eligible, dtype=jnp.int32)
        indices = jnp.where(eligible, counts - 1, count)
        found = found.at[indices].set(jnp.stack([envs, rows], -1), mode="drop")
        return round_index + 1, counts[-1], found

    # In a population, a seed that failed before its first row must not hold up the others.
    max_rounds = jnp.where(buffer.stop.max() > 1, MAX_REJECTION_ROUNDS, 0)
    _, found_count, found = jax.lax.while_loop(
        lambda carry: (carry[1] < count) & (carry[0] < max_rounds),
        draw,
        (jnp.int32(0), jnp.int32(0), jnp.zeros((count, 2), jnp.int32)),
    )
    found = found[jnp.arange(count) % jnp.maximum(found_count, 1)]  # repeats only after the limit
    return found[:, 0].reshape(shape), found[:, 1].reshape(shape)


def sample_windows(
    buffer: ReplayBuffer, key: PRNGKeyArray, shape: tuple[int, ...], cut: Cut
) -> Window:
    """The last axis of `shape` is the batch, whose first `cut.recent` rows are recent ones."""
    envs, rows = sample_rows(buffer, key, shape, cut)
    if recent_count := min(cut.recent, shape[-1]):
        recent_shape = (*shape[:-1], recent_count)
        recent = sample_rows(buffer, sampling.derive_key(key), recent_shape, cut, recent=True)
        envs, rows = (
            jnp.concatenate([head, rest[..., recent_count:]], -1)
            for head, rest in zip(recent, (envs, rows), strict=True)
        )
    draws = sampling.uniform(sampling.derive_key(key, 1), shape) if cut.sub_hold else None
    return RowReader(buffer, envs).read_windows(rows, cut, draws)
