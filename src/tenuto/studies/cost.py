"""A rough estimate of a run's time, memory and disk usage on one core."""

import math
from itertools import pairwise
from typing import NamedTuple

from tenuto.api.resources import estimate_row_count
from tenuto.replay.layout import get_row_bytes
from tenuto.settings.schema import Settings
from tenuto.tasks.limits import resolve_limits
from tenuto.tasks.spaces import Spaces

# Fitted to the figures in docs/speed.md and docs/pixels.md.
START_S, DECISION_S, UPDATE_S, IMAGE_UPDATE_S, FLOPS = 6, 1.6e-4, 1.2e-4, 0.01, 6e10
PROCESS_BYTES = 550_000_000


class Cost(NamedTuple):
    seconds: float
    memory: int
    disk: int


def estimate_cost(
    settings: Settings, spaces: Spaces, steps: int, env_step_s: float, episode_steps: int
) -> Cost:
    """Estimate a run's cost. `env_step_s` is the measured time of a step, with rendering."""
    learner, frame_skip = settings.learner, settings.task.frame_skip
    input_size, encoder_multiplications, trunk_weight_count = spaces.observation_size, 0, 0
    if spaces.image:
        input_size = settings.encoder.features
        encoder_multiplications, feature_map_size = _estimate_encoder_size(settings, spaces)
        trunk_weight_count = input_size * feature_map_size
    widening = learner.critic_widening if learner.kind == "crossq" else 1
    widths = (input_size + spaces.action_size, *(widening * w for w in learner.hidden_sizes))
    weight_count = sum(a * b for a, b in pairwise(widths))
    pass_count = 5 if learner.kind == "dqn" else 10 + 8 / learner.actor_every
    multiplication_count = learner.batch_size * (
        pass_count * weight_count + 4 * encoder_multiplications + 8 * trunk_weight_count
    )

    update_count = max(0, steps - settings.loop.warmup_steps) * settings.loop.updates_per_step
    update_s = IMAGE_UPDATE_S if spaces.image else UPDATE_S
    evaluation_count = steps // (settings.eval.every or steps)
    env_step_count = steps + max(1, evaluation_count) * settings.eval.episodes * episode_steps
    seconds = env_step_count * (env_step_s + DECISION_S) / frame_skip + update_count * (
        update_s + 2 * multiplication_count / FLOPS
    )
    # Three networks and their targets, Adam's two moments, and the best policy.
    checkpoint_bytes = 4 * 16 * (weight_count + trunk_weight_count)
    checkpoint_bytes += estimate_row_count(settings, steps) * get_row_bytes(
        spaces, resolve_limits(settings, spaces)
    )
    batch_bytes = 4 * 8 * learner.batch_size * trunk_weight_count // input_size
    return Cost(
        START_S + seconds, int(PROCESS_BYTES + checkpoint_bytes + batch_bytes), checkpoint_bytes
    )


def _estimate_encoder_size(settings: Settings, spaces: Spaces) -> tuple[int, int]:
    """Return the multiplication count of one forward pass, and the output size."""
    config, multiplication_count = settings.encoder, 0
    *side_lengths, input_channels = spaces.stored_shape
    input_channels *= settings.task.frame_stack
    for output_channels, kernel, stride in zip(
        config.channels, config.kernels, config.strides, strict=False
    ):
        side_lengths = [max(1, (side - kernel) // stride + 1) for side in side_lengths]
        multiplication_count += (
            math.prod(side_lengths) * kernel**2 * input_channels * output_channels
        )
        input_channels = output_channels
    return multiplication_count, math.prod(side_lengths) * input_channels
