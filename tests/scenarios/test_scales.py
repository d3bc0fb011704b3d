"""The scales of observations and rewards do not depend on their units, or on a sensor glitch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory, RecordingEnv
from support import load_policy, read_all_files

import tenuto
from tenuto.networks.normalization import ObservationNormalizer, RewardScale

SAMPLES = np.random.default_rng(0).normal(size=(2000, 1)).astype(np.float32)
ZEROS, UNITS = np.zeros_like(SAMPLES), [1e-6, 1e-3, 1e4, 1e20]


@jax.jit
def update_on_batches(normalizer, batches):
    return jax.lax.scan(lambda x, batch: (x.update(batch, 2), None), normalizer, batches)[0]


def adapt(normalizer, observations):
    """Return `normalizer` after 4,000 updates on batches of `observations`."""
    indices = np.random.default_rng(1).integers(len(observations), size=(2000, 128))
    return update_on_batches(normalizer, observations[indices])


def normalize(normalizer, observations):
    return np.asarray(normalizer(jnp.asarray(observations, jnp.float32)))


def with_glitch(values, glitch):
    return np.concatenate([values[:-1], np.full_like(values[:1], glitch)])


@jax.jit
def add_rewards(scale, rewards):
    def add(scale, batch):
        return scale.add(batch, jnp.ones(4, bool)), None

    return jax.lax.scan(add, scale, rewards.reshape(-1, 4))[0].refresh_unit()


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize("warmup", [SAMPLES, ZEROS, None], ids=["varying", "constant", "none"])
def test_normalized_observations_do_not_depend_on_unit_or_offset(warmup, unit):
    def normalize_in_unit(unit, offset):
        normalizer = ObservationNormalizer.identity(1)
        if warmup is not None:
            normalizer = ObservationNormalizer.fit((warmup + offset) * unit)
        observations = (3 * SAMPLES + 1 + offset) * unit
        return normalize(adapt(normalizer, observations), observations)

    expected = normalize_in_unit(1, 0)
    assert (expected.mean(), expected.std()) == pytest.approx((0, 1), abs=0.05)
    np.testing.assert_allclose(normalize_in_unit(unit, 5), expected, atol=1e-3)


@pytest.mark.parametrize("value", [0, 1, 0.1, 1e6])
def test_a_constant_feature_is_zero(value):
    normalizer = ObservationNormalizer.fit(ZEROS + value)
    for each in (normalizer, adapt(normalizer, ZEROS + value)):
        assert not normalize(each, [[value], [value + 1]]).any()


@pytest.mark.parametrize("glitch", [1e4, -1e9, 3e38])
def test_a_glitch_in_the_warmup_or_later_barely_changes_the_scale(glitch):
    observations = with_glitch(SAMPLES, glitch)
    fitted = ObservationNormalizer.fit(observations)
    assert (*fitted.mean, *fitted.std) == pytest.approx((SAMPLES.mean(), SAMPLES.std()), abs=0.01)
    for normalizer in (fitted, adapt(fitted, observations)):
        assert normalize(normalizer, SAMPLES).std() == pytest.approx(1, abs=0.1)
        assert abs(normalize(normalizer, SAMPLES).mean()) < 0.15
        assert abs(normalize(normalizer, [[glitch]])) < 51
        assert normalizer.is_outlier(jnp.asarray(observations)).tolist() == [False] * 1999 + [True]


@pytest.mark.parametrize("glitch", [1e4, -1e9, 3e38])
def test_a_glitch_on_a_constant_feature_does_not_hide_its_later_variation(glitch):
    observations = with_glitch(ZEROS + 7, glitch)
    normalizer = ObservationNormalizer.fit(observations)
    assert (*normalizer.mean, *normalizer.std) == (7, 0)
    normalizer = adapt(normalizer, observations)
    assert normalizer.mean == 7
    observations = with_glitch(SAMPLES + 7, glitch)
    z = normalize(adapt(normalizer, observations), SAMPLES + 7)
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.15)


@pytest.mark.parametrize("event_count", [1, 20])
def test_a_rare_event_on_a_constant_feature_stays_visible(event_count):
    events = 5 * (np.arange(2000) < event_count).astype(np.float32)[:, None]
    low, high = normalize(adapt(ObservationNormalizer.fit(ZEROS), events), [[0], [5]])[:, 0]
    assert 3 < high - low < 10


@pytest.mark.parametrize("rate", [0.001, 0.5, 0.999])
@pytest.mark.parametrize("is_in_warmup", [True, False])
def test_a_binary_flag_keeps_a_range_of_one(rate, is_in_warmup):
    flags = (np.arange(2000) < 2000 * rate).astype(np.float32)[:, None]
    fitted = ObservationNormalizer.fit(flags if is_in_warmup else ZEROS)
    if is_in_warmup:
        assert normalize(fitted, [[0], [1]]).tolist() == [[0], [1]]
    low, high = normalize(adapt(fitted, flags), [[0], [1]])[:, 0]
    assert high - low == pytest.approx(1, abs=1e-3)
    assert -1 <= low <= 0


@pytest.mark.parametrize("unit", [1, *UNITS])
@pytest.mark.parametrize("warmup", [SAMPLES, ZEROS], ids=["varying", "zero"])
def test_the_reward_unit_is_the_deviation_of_all_rewards(warmup, unit):
    rewards = np.concatenate([warmup, 3 * SAMPLES + 1])[:, 0] * unit
    scale = add_rewards(RewardScale.fit(rewards[:2000]), rewards[2000:])
    assert scale.count == 4000
    assert scale.unit == pytest.approx(rewards.std(dtype=float), rel=1e-3)


@pytest.mark.parametrize(("reward", "expected"), [(0, 1), (8, 2), (-1e-3, 2.5e-4)])
def test_a_constant_reward_has_a_positive_unit(reward, expected):
    scale = RewardScale.fit(rewards := ZEROS[:, 0] + reward)
    assert [scale.unit, add_rewards(scale, rewards).unit] == pytest.approx([expected] * 2)


class TrackingEnv(RecordingEnv):
    """Its set-point and its reward are 0 for the first `constant_steps` steps."""

    def __init__(self, setpoint_unit=1.0, reward_unit=1.0, constant_steps=0, glitch_step=None):
        super().__init__()
        self.setpoint_unit, self.reward_unit = setpoint_unit, reward_unit
        self.constant_steps, self.glitch_step = constant_steps, glitch_step

    def observe(self):
        self.setpoint = self.np_random.normal() if self.steps > self.constant_steps else 0.0
        if self.steps == self.glitch_step:
            self.setpoint = 1e9
        return np.float32([self.drift, self.setpoint * self.setpoint_unit])

    def reward(self):
        return -abs(self.drift - self.setpoint) * self.reward_unit * (self.setpoint != 0)


def test_a_run_takes_the_same_actions_in_any_units(train):
    def collect_actions(**units):
        factory = Factory(TrackingEnv, constant_steps=20, **units)
        train(factory, steps=200)
        return factory.training.actions

    expected = collect_actions()
    for units in ({"setpoint_unit": 2**-10}, {"setpoint_unit": 2**13}):
        np.testing.assert_allclose(collect_actions(**units), expected, atol=1e-3)
    for units in ({"reward_unit": 2**-10}, {"reward_unit": 2**13}):
        np.testing.assert_allclose(collect_actions(**units), expected, atol=1e-3)


@pytest.mark.parametrize(("glitch_step", "warmup_steps"), [(150, 400), (410, 400)])
def test_the_reward_of_a_glitch_does_not_change_the_reward_unit(train, glitch_step, warmup_steps):
    settings = {"loop.warmup_steps": warmup_steps}
    glitched, expected = (
        load_policy(train(Factory(TrackingEnv, glitch_step=step), "sac", 420, settings)).learner
        for step in (glitch_step, None)
    )
    assert glitched.reward_scale.count == expected.reward_scale.count - 1 == 419
    assert glitched.reward_scale.unit == pytest.approx(float(expected.reward_scale.unit), rel=0.05)


def test_scales_are_stored_and_adapt_in_training_but_not_in_evaluation(train):
    factory = Factory(TrackingEnv, setpoint_unit=1000, reward_unit=100, constant_steps=20)
    run = train(factory, steps=20)
    learner = load_policy(run).learner
    assert (learner.normalizer.std[1], learner.reward_scale.unit) == (0, 1)
    run = tenuto.resume(run.path, 200, task=Factory(TrackingEnv, **factory.options), progress=False)
    learner = load_policy(tenuto.load(run.path)).learner
    assert 100 < learner.normalizer.std[1] < 1200
    assert 30 < learner.reward_scale.unit < 200

    files, controller = read_all_files(run.path), run.controller()
    expected = controller([1, 500])
    for _ in range(50):
        controller([90, -1e5])
    np.testing.assert_array_equal(controller([1, 500]), expected)
    assert run.evaluate(3).returns[:1] == run.evaluate(1).returns
    assert read_all_files(run.path) == files
