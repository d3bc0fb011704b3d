"""The scaling of every preset to more than `MAX_UNSCALED_ENV_COUNT` envs."""

from tenuto.settings.read import Overrides

MAX_UNSCALED_ENV_COUNT = 64
UPDATES_PER_VECTOR_STEP = 16  # at a preset's `loop.updates_per_step` of 1
BATCH_FACTOR, MAX_BATCH_SIZE = 4, 512
WARMUP_DECISIONS, REPLAY_DECISIONS = 32, 1000  # of each env
# These count env steps, and are scaled to span as many updates as with one env.
_SCHEDULES = (
    "exploration.epsilon_steps",
    "exploration.noise_steps",
    "persistence.schedule_steps",
    "loop.checkpoint_every",
    "eval.every",
    "log.every",
)


def get_many_env_overrides(values: Overrides, has_images: bool) -> Overrides:
    """Return the changes to `values`, which has every setting."""
    env_count, batch_size = values["task.num_envs"], values["learner.batch_size"]
    if env_count <= MAX_UNSCALED_ENV_COUNT:
        return {}
    factor = env_count / UPDATES_PER_VECTOR_STEP
    warmup_steps = WARMUP_DECISIONS * values["task.frame_skip"] * env_count
    overrides: Overrides = {name: round(values[name] * factor) for name in _SCHEDULES}
    overrides |= {
        "loop.updates_per_step": values["loop.updates_per_step"] / factor,
        "loop.warmup_steps": max(values["loop.warmup_steps"], warmup_steps),
        "learner.batch_size": max(batch_size, min(BATCH_FACTOR * batch_size, MAX_BATCH_SIZE)),
    }
    if not has_images:
        overrides["replay.capacity"] = max(values["replay.capacity"], REPLAY_DECISIONS * env_count)
    return overrides
