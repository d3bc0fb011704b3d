"""The presets `fast`, for the least wall-clock time on a CPU, and `tiny`, for tests."""

from tenuto.presets.context import PresetContext
from tenuto.settings.read import Overrides
from tenuto.tasks.spaces import Spaces

RENDERING: Overrides = {"task.image_size": 48, "task.render_quality": "plain"}
# Long random holds explore better than white noise, but make robots with more joints fall.
MAX_SMALL_ACTION_SIZE = 4


def get_fast_overrides(context: PresetContext) -> Overrides:
    """The values do not depend on the method, so that compared runs differ only in the rule."""
    spaces, values = context.spaces, get_state_overrides(context)
    if spaces.image:
        values |= get_image_overrides(context)
    elif not spaces.counts and _get_total_size(spaces) > 12:
        values |= get_high_dimensional_overrides(context)
    if any(context.overrides.get("limits.switch_rate", ())):
        # Correcting the noise in a held value takes a switch from the budget.
        values |= {"learner.target_entropy": -2.0, "learner.position_entropy": 0.05}
    return values | (get_discrete_overrides(context) if spaces.choices else {})


def _get_total_size(spaces: Spaces) -> int:
    return spaces.observation_size + spaces.action_size


def get_state_overrides(context: PresetContext) -> Overrides:
    spaces = context.spaces
    width = 64 if _get_total_size(spaces) <= (64 if spaces.choices else 32) else 128
    redraw_probability = 1 / 16 if spaces.action_size <= MAX_SMALL_ACTION_SIZE else 1.0
    return {
        "learner.hidden_sizes": (width, width),
        "learner.batch_size": 128,
        "learner.n_step": 2,
        "learner.tau": 0.1,
        "learner.actor_lr": 3e-3,
        "learner.critic_lr": 3e-3,
        "learner.temperature_lr": 2e-3,
        "learner.initial_temperature": 0.1,
        "learner.soft_target": False,
        "learner.actor_every": 2,
        "learner.critic_norm": True,
        "learner.value_gain": 10.0,
        "learner.scale_observations": True,
        "learner.scale_rewards": True,
        "learner.critic_widening": 1,
        "learner.huber": False,
        "exploration.noise_start": 0.5,
        "exploration.noise_end": 0.2,
        "exploration.noise_steps": 20_000,
        "exploration.epsilon_steps": 20_000,
        "persistence.schedule_steps": 50_000,
        "persistence.selection_temperature": 0.1,
        "persistence.entropy_per_acting_dimension": True,
        "persistence.enumerate_up_to": 2,
        "persistence.mask_samples": 4,
        "persistence.policy_share": 0.5,
        "persistence.count": "visits",
        "persistence.longest_hold": 8,
        "persistence.tie": 0.01,
        "loop.warmup_steps": 2000,
        "loop.warmup_redraw": redraw_probability,
        "loop.updates_per_call": 8,
        "eval.episodes": 5,
    }


def get_high_dimensional_overrides(context: PresetContext) -> Overrides:
    """Locomotion needs wider networks, and converges to poor gaits at high learning rates."""
    values: Overrides = {
        "learner.hidden_sizes": (128, 128),
        "learner.n_step": 4,
        "learner.tau": 0.05,
        "learner.actor_lr": 1e-3,
        "learner.critic_lr": 1e-3,
    }
    if context.spaces.action_size > MAX_SMALL_ACTION_SIZE:
        # Nearly every state is novel, and the bias of an n-step return grows with the action size.
        values |= {"persistence.alpha": 0.1, "learner.n_step": 3}
    return values


def get_image_overrides(context: PresetContext) -> Overrides:
    return {
        "task.frame_skip": 4,
        "learner.hidden_sizes": (128, 128),
        "learner.batch_size": 64,
        "learner.n_step": 5,
        "learner.tau": 0.03,
        "learner.actor_lr": 1e-3,
        "learner.critic_lr": 1e-3,
        "learner.actor_every": 1,
        "learner.scale_observations": False,
        "encoder.channels": (32, 64),
        "encoder.kernels": (4, 3),
        "encoder.strides": (4, 2),
        "encoder.shift": 1,
        "encoder.contrast": 4.0,
        "encoder.moments": True,
        "encoder.shared_trunk": True,
        "exploration.noise_steps": 30_000,
        "exploration.epsilon_steps": 50_000,
        "persistence.count": "batches",
        "persistence.backend": "sketch",
        "persistence.bits": 128,
        # Its occupancy after 100,000 steps equals the paper's after a million.
        "persistence.sketch_width": 25_000,
        "persistence.clusters": 512,
        "loop.warmup_steps": 4000,
        "loop.updates_per_step": 0.25,
        "loop.updates_per_call": 1,
        "replay.capacity": 250_000,
        "eval.every": 10_000,
    }


def get_discrete_overrides(context: PresetContext) -> Overrides:
    values: Overrides = {
        "task.frame_skip": 1,
        "learner.n_step": 3,
        "learner.actor_lr": 1e-3,
        "learner.critic_lr": 7e-4,
        "learner.adam_epsilon": 0.01,
        "learner.critic_norm": False,
        "exploration.epsilon_end": 0.05,
        "exploration.epsilon_steps": 20_000,
        # While ε is near 1 the policy is the warm-up, so each method explores in its own way.
        "loop.warmup_actions": "policy",
        "loop.warmup_steps": 4000,
        "persistence.alpha": 0.94,
        "persistence.count": "batches",
    }
    if all(member.categories for member in context.spaces.observation):
        # Adjacent grid cells differ by 1% in value, so the fit must be unbiased and must converge.
        values |= {
            "learner.batch_size": 64,
            "learner.n_step": 1,
            "learner.critic_lr": 1e-3,
            "learner.adam_epsilon": 0.1,
            "learner.critic_norm": True,
            "learner.value_gain": 3.0,
            "exploration.epsilon_steps": 10_000,
            "loop.warmup_steps": 2000,
        }
    return values


def get_tiny_overrides(context: PresetContext) -> Overrides:
    return get_state_overrides(context) | {
        "learner.hidden_sizes": (16,),
        "learner.batch_size": 16,
        "learner.n_step": 3,
        "encoder.channels": (4, 4),
        "encoder.kernels": (3, 2),
        "encoder.strides": (2, 1),
        "encoder.features": 8,
        "encoder.contrast": 4.0,
        "encoder.moments": True,
        "encoder.shift": 1,
        "persistence.bits": 8,
        "persistence.sketch_width": 1000,
        "persistence.clusters": 32,
        "persistence.longest_hold": 4,
        "persistence.durations": (1, 4),
        "loop.warmup_steps": 20,
        "loop.warmup_redraw": 1.0,
        "loop.updates_per_call": 2,
        "loop.checkpoint_every": 1000,
        "replay.capacity": 100_000,
        "eval.every": 1000,
        "eval.episodes": 2,
        "eval.max_steps": 1000,
        "log.every": 100,
    }
