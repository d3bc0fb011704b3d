import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory, ImageEnv
from parts import KEY, build_modules, make_features, spaces
from support import get_learning_state, load_policy, read_stored_steps

import tenuto
from tenuto.methods.table import METHODS
from tenuto.persistence.base import Rule, Visit
from tenuto.persistence.hold import Decision
from tenuto.persistence.schedule import Schedule
from tenuto.persistence.snap import SNAP, compute_repeat_probability
from tenuto.presets.resolve import find_preset
from tenuto.settings.read import to_settings

SKETCH = {"persistence.backend": "sketch", "persistence.bits": 64, "persistence.count": "batches"}


def test_the_repeat_probability():
    counts = jnp.array([0, 1, 4, 100])
    np.testing.assert_allclose(compute_repeat_probability(counts, 1.0), [1, 1, 0.5, 0.1], rtol=1e-6)
    np.testing.assert_allclose(
        compute_repeat_probability(counts, 0.5), [0.5, 0.5, 0.25, 0.05], rtol=1e-6
    )


def make_visit(first=False, step=0.0):
    return Visit(jnp.ones(3), make_features(jnp.ones(3)), jnp.array(first), jnp.array(step))


def sample_repeats(rule, visit, sample_count=4000):
    decision = Decision(jnp.array([True, True]), jnp.zeros(2))
    act = jax.vmap(lambda key: rule.override(decision, visit, key)[1].act)(
        jax.random.split(KEY, sample_count)
    )
    assert (act[:, 0] == act[:, 1]).all()
    return ~np.array(act[:, 0])


def test_whole_action_repeats_with_the_probability_of_its_count():
    rule = SNAP.build(to_settings({}), build_modules(Rule, 2)[0], 100, np.random.default_rng(0))
    rule = rule.see_batch(jnp.ones((16, 3)), make_features(jnp.ones((16, 3))), KEY)
    assert sample_repeats(rule, make_visit()).mean() == pytest.approx(1 / math.sqrt(16), abs=0.02)
    assert not sample_repeats(rule, make_visit(first=True)).any()


def test_with_sdar_each_switch_repeats_independently():
    overrides = {"persistence.groups": {"pair": [0, 2]}, "persistence.alpha": 0.25}
    settings = find_preset("paper").resolve_settings(
        METHODS["snap-sdar"], "", spaces(3, 4), overrides
    )
    rule = SNAP.build(settings, build_modules(Rule, 4)[0], 100, np.random.default_rng(0))
    decision = Decision(jnp.array([True, True, True, False]), jnp.zeros(4))
    keys = jax.random.split(KEY, 4000)
    held = ~np.array(jax.vmap(lambda key: rule.override(decision, make_visit(), key)[1].act)(keys))
    assert (held[:, 0] == held[:, 2]).all()
    np.testing.assert_allclose(held.mean(0), [0.25, 0.25, 0.25, 1], atol=0.02)
    assert held.all(1).mean() == pytest.approx(0.25**2, abs=0.015)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", {0: 1, 250e3: 0.55, 500e3: 0.1, 3e6: 0.1}),
        ("sigmoid", {0: 0.99398, 250e3: 0.55, 300e3: 0.1 + 0.9 / (1 + math.e), 3e6: 0.1}),
    ],
)
def test_the_schedules(schedule, expected):
    settings = to_settings({"persistence.schedule": schedule})
    rule = Schedule.build(settings, build_modules(Rule, 2)[0], 100, np.random.default_rng(0))
    actual = [rule.compute_probability(jnp.float32(step)) for step in expected]
    np.testing.assert_allclose(actual, list(expected.values()), atol=1e-5)
    assert sample_repeats(rule, make_visit(step=250e3)).mean() == pytest.approx(0.55, abs=0.02)


def test_a_constant_p_gives_holds_of_one_over_one_minus_p(train):
    settings = {
        "persistence.schedule": "linear",
        "persistence.schedule_steps": 10**9,
        "persistence.alpha": 0.75,
        "loop.warmup_actions": "policy",
        "loop.warmup_steps": 9000,
        "log.every": 8000,
        "eval.episodes": 0,
    }
    [row] = train(Factory(length=2000), "snap", 8000, settings).directory.training.read()
    assert row["mean_hold"] == pytest.approx(4, rel=0.06)
    assert row["repeat_rate"] == pytest.approx(1 - row["act_share"], abs=1e-3)
    assert row["repeat_probability"] == pytest.approx(0.75, abs=1e-4)


@pytest.mark.parametrize(("count", "total"), [("visits", 60), ("batches", (60 - 20) * 16)])
def test_table_total_follows_persistence_count(train, count, total):
    checkpoint = train(Factory(), "snap", 60, {"persistence.count": count}).directory.checkpoint
    assert (
        checkpoint.load(checkpoint.manifest().training)["rule_state.counter.table.counts"].sum()
        == total
    )


@pytest.mark.parametrize(
    ("method", "settings", "base"),
    [
        ("snap", {"persistence.alpha": 0}, "sac"),
        ("n-rep", {"persistence.repeat": 1}, "sac"),
    ],
)
def test_disabled_rule_equals_its_base_method(train, method, settings, base):
    disabled, baseline = (
        get_learning_state(train(Factory(), method, 80, settings)),
        get_learning_state(train(Factory(), base, 80)),
    )
    assert (disabled["policy"], disabled["replay"]) == (baseline["policy"], baseline["replay"])


def test_snap_sdar_with_alpha_0_equals_sdar_up_to_rounding(train):
    """XLA compiles the two acting programs differently, which changes the last bit of an action."""
    actual = train(Factory(), "snap-sdar", 80, {"persistence.alpha": 0})
    expected = train(Factory(), "sdar", 80)
    assert (read_stored_steps(actual)["acted"] == read_stored_steps(expected)["acted"]).all()
    for load in (read_stored_steps, load_policy):
        for pair in zip(*(jax.tree.leaves(load(run)) for run in (actual, expected)), strict=True):
            np.testing.assert_allclose(*map(np.float64, pair), rtol=1e-5, atol=1e-5)


def test_paper_warmup_holds_one_action_per_episode(train):
    run = train(Factory(), "snap", 40, {"learner.hidden_sizes": [16]}, preset="paper")
    assert len(np.unique(read_stored_steps(run)["action"], axis=0)) == 4


def test_evaluation_never_repeats(train):
    run = train(Factory(), "snap")
    assert run.evaluate(2).summary()["act_share"] == 1
    assert not read_stored_steps(run)["acted"][20:].all()


def load_rule_state(run):
    checkpoint = run.directory.checkpoint
    arrays = checkpoint.load(checkpoint.manifest().training)
    return {
        k.removeprefix("rule_state."): v for k, v in arrays.items() if k.startswith("rule_state")
    }


def test_a_sketch_counts_the_batches_and_nothing_else(train):
    settings = SKETCH | {"persistence.shadow": True, "eval.every": 30, "log.every": 20}
    settings["persistence.sketch_width"] = 150
    run = train(Factory(ImageEnv), "snap", 100, settings)
    arrays, updates = load_rule_state(run), get_learning_state(run)["counters"]["updates"]
    assert arrays["counter.table.counts"].sum(1).tolist() == [16 * updates] * 6
    assert arrays["counter.shadow.entries_log"][:, -2].sum() == 16 * updates == 16 * 80
    rows = run.directory.training.read()[1:]
    assert all(row["count"] >= row["exact_count"] for row in rows)
    assert rows[-1]["count"] > 0
    assert 0 < rows[0]["occupancy"] < rows[-1]["occupancy"] <= 1
    assert rows[-1]["probe_probability"] < rows[0]["probe_probability"]


def test_a_frozen_encoder_keeps_its_first_weights_and_counts_with_them(train):
    settings = SKETCH | {"persistence.frozen_encoder": True}
    early, late = (train(Factory(ImageEnv), "snap", steps, settings) for steps in (10, 60))
    first = load_policy(early).learner.encoder.weights[0]
    np.testing.assert_array_equal(load_rule_state(late)["frozen.0.weights.0"], first)
    assert (load_policy(late).learner.encoder.weights[0] != first).any()
    # Forty batches come from sixty states, which keep their codes.
    assert (load_rule_state(late)["counter.table.counts"][0] > 0).sum() <= 60


def test_pixel_warmup_holds_one_action_per_episode_and_alpha_0_equals_drqv2(train):
    small = {"learner.hidden_sizes": [8], "learner.batch_size": 4, "loop.warmup_steps": 40}
    small |= {"encoder.channels": [4], "encoder.kernels": [4], "encoder.strides": [4]}
    small |= {"exploration.uniform_steps": 20, "eval.episodes": 1}

    def train_paper(method, settings):
        return train(Factory(ImageEnv), method, 60, small | settings, preset="paper")

    assert len(np.unique(read_stored_steps(train_paper("snap", {}))["action"][:40], axis=0)) == 4
    disabled = get_learning_state(train_paper("snap", {"persistence.alpha": 0}))
    baseline = get_learning_state(train_paper("drqv2", {"task.frame_skip": 1}))
    assert (disabled["policy"], disabled["replay"]) == (baseline["policy"], baseline["replay"])


@pytest.mark.parametrize(
    "settings",
    [
        {"persistence.counter": "kmeans"},
        {"persistence.counter": "kmeans", "persistence.count": "batches"},
        {"persistence.counter": "quantised", "persistence.backend": "sketch"},
        {"persistence.counter": "null", "persistence.count": "batches"},
        {"persistence.bits": 128, "persistence.count": "batches"},
        {"persistence.schedule": "sigmoid", "persistence.schedule_steps": 100},
    ],
    ids=str,
)
@pytest.mark.slow
def test_each_variant_repeats_less_with_time_and_can_be_extended(train, settings):
    uninterrupted = train(Factory(), "snap", 200, settings)
    resumed = tenuto.resume(train(Factory(), "snap", 75, settings).path, 200, task=Factory())
    assert get_learning_state(resumed) == get_learning_state(uninterrupted)
    assert 0 < uninterrupted.directory.training.read()[-1]["repeat_probability"] < 0.9
