import pytest
from parts import spaces

from tenuto.methods.table import METHODS
from tenuto.presets.resolve import PRESETS
from tenuto.settings.read import flatten_settings


def resolve_values(env_count, preset="fast", shape=3, overrides=None):
    overrides = {"task.num_envs": env_count} | (overrides or {})
    settings = PRESETS[preset].resolve_settings(METHODS["sac"], "", spaces(shape, 1), overrides)
    return flatten_settings(settings)


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_are_unchanged_up_to_64_envs(preset):
    assert resolve_values(64, preset) == resolve_values(1, preset) | {"task.num_envs": 64}


@pytest.mark.parametrize("env_count", [65, 128, 4096])
def test_each_step_of_all_envs_gets_16_updates(env_count):
    assert resolve_values(env_count)["loop.updates_per_step"] * env_count == pytest.approx(16)


def test_scaled_values_for_2048_envs():
    assert resolve_values(2048) == resolve_values(1) | {
        "task.num_envs": 2048,
        "learner.batch_size": 4 * 128,
        "loop.updates_per_step": 1 / 128,
        "loop.warmup_steps": 32 * 2048,
        "replay.capacity": 1000 * 2048,
        "exploration.epsilon_steps": 128 * 20_000,
        "exploration.noise_steps": 128 * 20_000,
        "persistence.schedule_steps": 128 * 50_000,
        "loop.checkpoint_every": 128 * 10_000,
        "eval.every": 128 * 5000,
        "log.every": 128 * 1000,
    }


def test_scaling_lowers_neither_warmup_nor_capacity_and_caps_the_batch():
    values = resolve_values(128, "paper")
    assert values["loop.warmup_steps"] == 5000
    assert values["replay.capacity"] == 1_000_000
    assert values["learner.batch_size"] == 512


def test_image_tasks_keep_their_capacity_and_count_warmup_in_decisions():
    values = resolve_values(512, shape=(48, 48, 3))
    assert values["replay.capacity"] == 250_000
    assert values["loop.warmup_steps"] == 32 * 4 * 512
    assert values["loop.updates_per_step"] == 0.25 / 32


def test_user_values_are_not_scaled():
    overrides = {"learner.batch_size": 32, "loop.updates_per_step": 0.5, "eval.every": 7}
    assert overrides.items() <= resolve_values(1024, overrides=overrides).items()
