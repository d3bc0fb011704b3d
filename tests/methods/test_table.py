"""Which learner, actions and observations each method takes."""

import json

import pytest
from fake_envs import Factory, ImageEnv
from gymnasium.spaces import Discrete, MultiBinary
from support import ROOT, get_learning_state, load_policy

import tenuto
from tenuto.methods.table import KINDS, METHODS, RuleInfo, define_method, get_enable_hints
from tenuto.persistence.n_rep import NRep

DEFAULT_LEARNERS = {
    "sac": ("sac", "sac", None),
    "crossq": ("crossq", None, None),
    "drqv2 figar": ("drqv2", "drqv2", None),
    "dqn dar pic": (None, None, "dqn"),
    "snap n-rep ez-greedy temporl ute": ("sac", "drqv2", "dqn"),
    "sdar snap-sdar taac pink caps": ("sac", "sac", None),
}


def test_each_method_has_its_default_learners():
    actual = {
        name: tuple(map(method.get_default_learner, KINDS[:3])) for name, method in METHODS.items()
    }
    assert actual == {
        name: row for names, row in DEFAULT_LEARNERS.items() for name in names.split()
    }


def test_docs_and_cli_list_match_the_table(cli):
    docs = (ROOT / "docs/methods.md").read_text()
    listed = " ".join(cli("list methods")[1].split())
    for name, method in METHODS.items():
        cells = [", ".join(method.get_learners(kind)) or "-" for kind in KINDS]
        assert f"| `{name}` | {' | '.join(cells)} |" in docs
        assert f" {name} {' '.join(cells)} " in listed


@pytest.mark.parametrize(
    ("method", "learner"),
    [(name, other) for name, row in METHODS.items() for other in row.learners[1:]],
)
@pytest.mark.slow
def test_each_non_default_learner_trains_and_resumes(train, method, learner):
    envs = Factory(action_space={"dqn": Discrete(3), "categorical": MultiBinary(3)}.get(learner))
    uninterrupted, partial = (
        train(envs, method, steps, {"learner.kind": learner}) for steps in (60, 42)
    )
    resumed = tenuto.resume(partial.path, 60, task=envs, progress=False)
    assert get_learning_state(resumed) == get_learning_state(uninterrupted)


def test_one_row_declares_a_method(train, monkeypatch):
    rule = RuleInfo("n-rep", "tenuto.persistence.n_rep:NRep")
    monkeypatch.setitem(METHODS, "new", define_method("new", "A summary.", ["drqv2"], rule))
    run = train(Factory(), "new", 5, {"persistence.repeat": 3, "eval.episodes": 0})
    assert load_policy(run).rule == NRep(3)
    assert run.record.settings.learner.kind == "drqv2"
    assert get_enable_hints()["n-rep"] == "use the method n-rep or new"


def test_json_list_has_only_the_public_fields(cli):
    rows = {row["name"]: row for row in json.loads(cli("list methods --json")[1])}
    assert rows["snap-sdar"] == {
        "name": "snap-sdar",
        "learner": "sac",
        "rule": "sdar",
        "collection_rule": "snap",
        "summary": "SDAR that holds more in novel states.",
        "pixel_learner": "sac",
        "exploration": "own",
        "discrete_learner": None,
        "position_learner": "categorical",
        "learners": ["sac", "crossq", "drqv2", "categorical"],
    }


CHOICES = {"action_space": Discrete(3)}


@pytest.mark.parametrize(
    ("method", "env", "settings", "message"),
    [
        ("dar", {}, {}, "needs discrete actions, and this .* fit: sac, crossq, drqv2, sdar"),
        ("crossq", {"kind": ImageEnv}, {}, "needs continuous actions and states.* fit: sac, drqv2"),
        ("taac", {}, {"learner.kind": "crossq"}, "sac, not crossq.* these: sdar, snap, snap-sdar"),
        ("snap", CHOICES, {"learner.kind": "sac"}, "takes learner.kind dqn, not sac"),
        ("snap", {"kind": ImageEnv}, {"learner.kind": "crossq"}, "drqv2 or sac, not crossq"),
        ("dqn", CHOICES, {"exploration.kind": "pink"}, "Pink noise needs continuous"),
        ("dqn", CHOICES, {"learner.actor_lr": 0.1}, "no effect"),
        ("crossq", {}, {"learner.tau": 0.1}, "no effect"),
        ("dar", CHOICES, {"replay.capacity": 6}, "too small for holds of 4 steps"),
    ],
)
def test_unsupported_combination_is_rejected(train, method, env, settings, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(Factory(**env), method, settings=settings)
