"""Starting a run from another."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from fake_envs import Factory, ImageEnv
from gymnasium.spaces import Box
from support import SPY, CallAtStep, Killed, get_learning_state, kill, load_policy, read_all_files

import tenuto


def load_arrays(run):
    return run.directory.checkpoint.load_policy(best=False)[0]


def get_equal_parts(run, origin):
    """Return the parts of the two policies that are equal."""
    actual, expected = load_arrays(run), load_arrays(origin)
    parts = {name: ".".join(name.split(".")[:2]) for name in expected}
    differing = {
        parts[name] for name in expected if not np.array_equal(actual[name], expected[name])
    }
    return set(parts.values()) - differing


SELECTION = {"rule.selector", "rule.temperature", "learner.normalizer"}


@pytest.fixture
def origin(train):
    return train(Factory(), "sdar", out="origin")


@pytest.mark.filterwarnings("ignore::tenuto.RunWarning")  # these end with their warm-up
def test_it_takes_the_parts_that_it_is_asked_for_and_keeps_their_scales(train, origin):
    complete, selection = (
        train(Factory(length=4), "sdar", 20, {"init.parts": parts}, seed=1, init_from="origin")
        for parts in ("all", "selection")
    )
    # The reward statistics continue from the origin's. Their unit changes only in an update.
    assert get_equal_parts(complete, origin) == get_equal_parts(origin, origin) - {
        "learner.reward_scale"
    }
    scale, origin_scale = (load_policy(run).learner.reward_scale for run in (complete, origin))
    assert (scale.unit, scale.count) == (origin_scale.unit, origin_scale.count + 20)
    assert get_equal_parts(selection, origin) == SELECTION
    warmups = [run.record.settings.loop.warmup_actions for run in (complete, selection)]
    assert warmups == ["policy", "random"]


def test_only_a_frozen_selection_policy_stays(train, origin):
    before = read_all_files("origin")
    selection = {"init.run": "origin", "init.parts": "selection"}
    frozen, trainable = (
        train(Factory(), "sdar", 60, selection | {"init.freeze": freeze}, seed=1)
        for freeze in (True, False)
    )
    assert get_equal_parts(frozen, origin) == SELECTION
    assert not get_equal_parts(trainable, origin)
    assert read_all_files("origin") == before


def test_it_needs_its_origin_only_until_its_first_checkpoint(train, origin, monkeypatch):
    settings = {"init.run": Path("origin"), "loop.checkpoint_every": 30}
    complete = train(Factory(), "sdar", 60, settings)
    for name, step in (("early", 10), ("late", 40)):
        with pytest.raises(Killed):
            train(Factory(), "sdar", 60, settings, out=name, monitors=[CallAtStep(step, kill)])
    monkeypatch.chdir("early")
    early = tenuto.resume(".", task=Factory(), progress=False)
    shutil.rmtree("../origin")
    late = tenuto.resume("../late", task=Factory(), progress=False)
    complete = tenuto.load(".." / complete.path)
    assert get_learning_state(early) == get_learning_state(late) == get_learning_state(complete)


def test_a_budget_can_be_added_to_a_trained_policy(train, origin):
    run = train(Factory(), "sdar", 20, {"limits.switch_rate": 0.2}, init_from="origin")
    assert get_equal_parts(run, origin) >= SELECTION | {"learner.actor", "learner.critic"}
    resumed = tenuto.resume(run.path, 30, task=Factory(), progress=False)
    assert not get_equal_parts(resumed, origin)


@pytest.mark.parametrize(
    ("task", "method", "settings", "message"),
    [
        (Factory(action_space=Box(2.0, 7.0, (2,))), "sdar", {}, "Its action space is another"),
        ("Pendulum-v1", "sdar", {}, r"observation space .*shape \(2,\).*shape \(3,\)"),
        (Factory(), "sac", {}, "a run of sdar, which has other networks than sac"),
        (Factory(), "sdar", {"learner.value_gain": 1}, "Set learner.value_gain to 10"),
        (Factory(), "sdar", {"persistence.groups": "all"}, "Set persistence.groups to each"),
        (Factory(), "sdar", {"limits.min_dwell": 2}, "differ from this run's in learner.actor"),
        (Factory(), "sac", {"init.parts": "selection"}, "sac has no selection policy"),
        (Factory(ImageEnv), "sdar", {"init.freeze": True}, "reads an encoder"),
        (Factory(), "sdar", {"init.freeze": True, "limits.switch_rate": 0.1}, "Remove one"),
        (Factory(), "sdar", {"init.run": "nowhere"}, "Cannot start from .*nowhere"),
        (Factory(), "sdar", {"init.run": None, "init.freeze": True}, "--init-from"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(train, origin, task, method, settings, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(task, method, 60, {"init.run": "origin"} | settings, out="new")
    assert not Path("new").exists()


@pytest.mark.filterwarnings("ignore::tenuto.RunWarning")
def test_an_untrained_run_is_refused(train):
    with pytest.raises(tenuto.UsageError, match="nothing that it learned"):
        train(Factory(), init_from=train(Factory(), steps=5).path)


def test_in_a_study_each_seed_starts_from_the_run_with_the_same_seed(train, cli):
    origins = [train(SPY, "sdar", seed=seed, out=f"arm/seed-{seed}") for seed in (0, 1)]
    options = "--preset tiny --steps 30 --init-from arm --init.freeze --quiet"
    assert cli(f"train {SPY} --method sdar --seed 1 --out new {options}")[0] == 0
    assert ["rule.selector" in get_equal_parts(tenuto.load("new"), o) for o in origins] == [
        False,
        True,
    ]
    compare = f"compare {SPY} --methods sdar --out study --dry-run {options} --seeds"
    assert cli(f"{compare} 2")[0] == 0
    code, _, error = cli(f"{compare} 3")
    assert (code, "seed-2" in error) == (2, True)
