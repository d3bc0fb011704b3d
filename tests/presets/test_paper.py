import pytest
from fake_envs import Factory, ImageEnv
from parts import spaces

import tenuto
from tenuto.methods.table import METHODS, get_enable_hints
from tenuto.presets.resolve import PRESETS
from tenuto.settings.read import FIELDS, get_required_parts, read_overrides
from tenuto.training.driver import Driver


def resolve_values(
    method, task="dmc:cheetah-run", preset="paper", shape=(84, 84, 3), overrides=None
):
    settings = PRESETS[preset].resolve_settings(
        METHODS[method], task, spaces(shape, 6), overrides or {}
    )
    return read_overrides(settings.model_dump())


def test_drqv2_has_its_published_settings():
    expected = {
        "task.frame_skip": 2,
        "task.frame_stack": 3,
        "task.image_size": 84,
        "task.render_quality": "stock",
        "learner.kind": "drqv2",
        "learner.batch_size": 256,
        "learner.n_step": 3,
        "learner.gamma": 0.99,
        "learner.tau": 0.01,
        "learner.actor_lr": 1e-4,
        "learner.critic_lr": 1e-4,
        "exploration.uniform_steps": 2 * 2000,
        "exploration.noise_steps": 2 * 500_000,
        "loop.warmup_steps": 4000,
        "replay.capacity": 1_000_000,
        "eval.every": 10_000,
        "eval.episodes": 10,
    }
    assert expected.items() <= resolve_values("drqv2").items()


@pytest.mark.parametrize(
    ("method", "task", "expected"),
    [
        ("drqv2", "dmc:cartpole-swingup", {"exploration.noise_steps": 200_000}),
        ("drqv2", "dmc:walker-walk", {"learner.n_step": 1, "learner.batch_size": 512}),
        ("drqv2", "dmc:walker-run", {"learner.n_step": 3, "learner.batch_size": 512}),
        ("drqv2", "dmc:quadruped-run", {"replay.capacity": 100_000}),
        ("drqv2", "dmc:humanoid-run", {"learner.critic_lr": 8e-5, "encoder.features": 100}),
        ("snap", "dmc:humanoid-run", {"exploration.noise_steps": 2_000_000}),
        ("snap", "dmc:reacher-hard", {"task.frame_skip": 1, "learner.n_step": 6}),
        ("snap", "dmc:reacher-hard", {"persistence.bits": 128, "persistence.backend": "sketch"}),
        ("ez-greedy", "dmc:humanoid-run", {"exploration.epsilon_steps": 2 * 5_000_000}),
        ("sac", "dmc:reacher-hard", {"exploration.uniform_steps": 0, "learner.min_log_std": -10}),
    ],
)
def test_the_overrides_by_task_and_method(method, task, expected):
    assert expected.items() <= resolve_values(method, task).items()


@pytest.mark.parametrize("skip", [1, 2, 4])
def test_the_matched_preset_keeps_the_horizon_and_schedules_in_env_steps(skip):
    values = resolve_values("drqv2", preset="paper-matched", overrides={"task.frame_skip": skip})
    assert values["learner.gamma"] ** (2 / skip) == pytest.approx(0.99)
    assert values["exploration.noise_steps"] == 1_000_000


@pytest.mark.parametrize(("skip", "n_step", "period"), [(1, 6, 4), (2, 3, 2), (4, 2, 1)])
@pytest.mark.slow
def test_each_frame_skip_makes_249_000_updates_in_a_million_steps(
    train, monkeypatch, skip, n_step, period
):
    """The real loop runs for 4,400 steps, and its updates come evenly from then on."""
    steps, count_step = [], Driver._count_step

    def record_update_steps(driver):
        call_count = count_step(driver)
        steps.extend([driver.step] * call_count * driver.spec.updates_per_call)
        return 0  # skips the gradient steps

    monkeypatch.setattr(Driver, "_count_step", record_update_steps)
    small = {"encoder.channels": [1], "encoder.kernels": [4], "encoder.strides": [4]}
    small |= {"learner.hidden_sizes": [4], "task.frame_skip": skip, "eval.episodes": 0}
    run = train(Factory(ImageEnv, length=100), "drqv2", 4400, small, preset="paper")
    assert run.record.settings.learner.n_step == n_step
    assert steps == list(range(4000 + skip * period, 4401, skip * period))
    assert len(steps) / 400 * (1_000_000 - 4000) == 249_000


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("sac", {"encoder.shift": 2}, "no effect.*learn from images"),
        ("sac", {"task.image_size": 32}, "no effect.*set task.pixels"),
        ("sac", {"exploration.noise_end": 0.2}, "no effect.*learner drqv2"),
        ("drqv2", {"learner.target_entropy": -2}, "no effect.*learner sac"),
        ("snap", {"persistence.sketch_width": 99}, "no effect.*backend sketch"),
        ("snap", {"persistence.schedule": "linear", "persistence.bits": 4}, "bits has no effect"),
        ("sac", {"learner.kind": "drqv2"}, "Use the method drqv2"),
        ("ez-greedy", {"exploration.kind": "epsilon"}, "Use the method sac with it"),
    ],
)
def test_incompatible_setting_is_rejected_by_name(train, method, settings, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(Factory(), method, settings=settings)


def test_every_part_that_a_setting_needs_has_advice():
    assert {
        part for name in FIELDS for part in get_required_parts(name)
    } == get_enable_hints().keys()
