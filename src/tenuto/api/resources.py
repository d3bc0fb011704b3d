"""Refuses a run that would not fit in memory or on disk, before anything is allocated."""

import math
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from tenuto.errors import UsageError
from tenuto.replay.layout import get_initial_row_count, get_row_bytes
from tenuto.resources import format_size, require_disk, require_memory
from tenuto.runs.record import Record
from tenuto.settings.schema import Settings
from tenuto.tasks.limits import resolve_limits
from tenuto.tasks.spaces import Spaces

FLOAT_BYTES = 4
# One compiled call cannot be interrupted, and beyond this it takes many minutes on a CPU.
MAX_SAMPLES_PER_CALL = 2**24


class MemoryEstimate(NamedTuple):
    """Sizes in bytes. They are lower bounds, so that a run which fits is never refused."""

    networks: int  # parameters, target parameters, gradients and optimizer state
    batches: int  # of one compiled call
    activations: int  # of one update


def estimate_row_count(settings: Settings, steps: int) -> int:
    episode_count = steps // (settings.task.max_episode_steps or 1000) + 1
    return min(settings.replay.capacity, steps // settings.task.frame_skip + episode_count)


def estimate_learner_memory(settings: Settings, spaces: Spaces) -> MemoryEstimate:
    learner = settings.learner
    if spaces.image:
        input_size = settings.encoder.features
        observation_bytes = math.prod(spaces.stored_shape) * settings.task.frame_stack
        feature_map_sizes = _get_feature_map_sizes(settings, spaces)
    else:
        input_size = spaces.observation_size
        observation_bytes = FLOAT_BYTES * input_size
        feature_map_sizes = [0]

    widening = learner.critic_widening if learner.kind == "crossq" else 1
    critic_sizes = [widening * size for size in learner.hidden_sizes]
    is_dqn = learner.kind == "dqn"
    critic_count = 1 if is_dqn else 2
    critic_weights = critic_count * _count_weights(input_size, critic_sizes)
    critic_weights += feature_map_sizes[-1] * input_size
    actor_weights = 0 if is_dqn else _count_weights(input_size, learner.hidden_sizes)
    target_weights = 0 if learner.kind == "crossq" else critic_weights
    # A trained weight has a value, a gradient and Adam's two moments.
    weight_count = 4 * (actor_weights + critic_weights) + target_weights

    # A sample has two observations, three actions, its rewards, its length and two row indices.
    sample_bytes = 2 * observation_bytes + 16
    sample_bytes += FLOAT_BYTES * (3 * spaces.action_size + learner.n_step + 1)
    # The backward pass keeps each layer's output and computes its gradient.
    activation_count = 2 * (critic_count * sum(critic_sizes) + sum(feature_map_sizes))
    return MemoryEstimate(
        networks=FLOAT_BYTES * weight_count,
        batches=sample_bytes * learner.batch_size * settings.loop.updates_per_call,
        activations=FLOAT_BYTES * activation_count * learner.batch_size,
    )


def _count_weights(input_size: int, hidden_sizes: Sequence[int]) -> int:
    return sum(inputs * outputs for inputs, outputs in pairwise((input_size, *hidden_sizes)))


def _get_feature_map_sizes(settings: Settings, spaces: Spaces) -> list[int]:
    encoder, sides, sizes = settings.encoder, list(spaces.stored_shape[:-1]), []
    layers = zip(encoder.channels, encoder.kernels, encoder.strides, strict=False)
    for channels, kernel, stride in layers:
        sides = [max(1, (side - kernel) // stride + 1) for side in sides]
        sizes.append(math.prod(sides) * channels)
    return sizes


def check_resources(
    record: Record,
    output_directory: Path,
    full_capacity: bool = False,
    stored_rows: int | None = None,
) -> None:
    """Replay counts with the rows that the run will fill, or with `full_capacity` all of them.

    `stored_rows` is the replay in the checkpoint of a resumed run, whose settings cannot change.
    """
    settings, is_resumed = record.settings, stored_rows is not None
    row_size = get_row_bytes(record.spaces, resolve_limits(settings, record.spaces))
    capacity, row_count = settings.replay.capacity, estimate_row_count(settings, record.steps)
    fix = "Free some space, or lower --steps." if is_resumed else "Lower replay.capacity."
    allocated_rows = settings.task.num_envs * get_initial_row_count(
        settings, record.steps, row_size
    )
    allocated_rows = capacity if full_capacity else allocated_rows
    _require_device_memory(f"A replay of {allocated_rows:,} rows", allocated_rows * row_size, fix)
    _require_learner_memory(record, allocated_rows * row_size, is_resumed)
    if not is_resumed:
        _require_call_size(settings)

    peak_rows = row_count
    if row_count == capacity:  # a checkpoint writes its new rows before it deletes the oldest
        peak_rows += min(capacity, settings.loop.checkpoint_every // settings.task.frame_skip)
    new_rows = peak_rows - (stored_rows or 0)
    require_disk(f"A replay of {row_count:,} rows", new_rows * row_size, output_directory, fix)


def _require_learner_memory(record: Record, replay_bytes: int, is_resumed: bool) -> None:
    estimate = estimate_learner_memory(record.settings, record.spaces)
    fixes = {
        "networks": "Lower learner.hidden_sizes.",
        "batches": "Lower learner.batch_size or loop.updates_per_call.",
        "activations": "Lower learner.batch_size or learner.hidden_sizes.",
    }
    sizes = estimate._asdict()
    fix = "Free some memory." if is_resumed else fixes[max(sizes, key=sizes.__getitem__)]
    details = ", ".join(f"{name} {format_size(size)}" for name, size in sizes.items())
    description = f"Training ({details}, replay {format_size(replay_bytes)})"
    _require_device_memory(description, sum(estimate) + replay_bytes, fix)


def get_device_bytes() -> int | None:
    """Return the accelerator's memory, or None on a CPU."""
    import jax

    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit")


def _require_device_memory(description: str, needed_bytes: int, fix: str) -> None:
    if not (device_bytes := get_device_bytes()):
        require_memory(description, needed_bytes, fix)
    elif needed_bytes > device_bytes:
        raise UsageError(
            f"{description} needs {format_size(needed_bytes)} of device memory, and the "
            f"device has {format_size(device_bytes)}. {fix}"
        )


def _require_call_size(settings: Settings) -> None:
    batch_size, update_count = settings.learner.batch_size, settings.loop.updates_per_call
    if batch_size * update_count > MAX_SAMPLES_PER_CALL:
        raise UsageError(
            f"learner.batch_size {batch_size:,} with loop.updates_per_call {update_count:,} puts "
            f"{batch_size * update_count:,} samples in one call, which cannot be interrupted. "
            f"The limit is {MAX_SAMPLES_PER_CALL:,}. Lower loop.updates_per_call to "
            f"{MAX_SAMPLES_PER_CALL // batch_size:,} or less."
        )
