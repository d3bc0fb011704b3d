"""A method in the user's own file."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import ConstantEnv, Factory
from gymnasium.spaces import Discrete
from support import ROOT, SPY, get_learning_state, load_policy, read_stored_steps

import tenuto
from tenuto.parts import SAC, CollectionRule, Rule

EXAMPLE = ROOT / "examples/lazy.py"


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_the_example_trains_resumes_and_evaluates(cli, task):
    assert len(EXAMPLE.read_text().splitlines()) < 50
    shutil.copy(EXAMPLE, "rule.py")
    for steps, out in ((60, "uninterrupted"), (42, "resumed")):
        code, output, _ = cli(
            f"train {task} --method rule.py:Lazy --preset tiny --steps {steps} --out {out}"
        )
        assert (code, f"Next: tenuto eval {out} --method rule.py:Lazy" in output) == (0, True)
    code, _, error = cli("resume resumed --steps 60")
    assert (code, error.split(": tenuto ")[1].strip()) == (
        2,
        "resume resumed --steps 60 --method rule.py:Lazy",
    )
    Path("rule.py").rename("moved.py")
    assert cli("resume resumed --steps 60 --method moved.py:Lazy")[0] == 0
    assert get_learning_state(tenuto.load("resumed")) == get_learning_state(
        tenuto.load("uninterrupted")
    )
    metrics = json.loads(cli("eval resumed --episodes 2 --json --method moved.py:Lazy")[1])
    assert metrics["act_share"] < 1


def test_docs_contain_the_example():
    code = EXAMPLE.read_text().split('"""\n', 1)[1].strip()
    assert code in (ROOT / "docs/own-method.md").read_text()


def test_documented_rule_records_the_returns_after_the_warmup(train):
    code = (ROOT / "docs/own-method.md").read_text().split("```python")[2].split("```")[0]
    imports = "import jax.numpy as jnp\nfrom jax import Array\nfrom tenuto.parts import Role, Rule"
    Path("rule.py").write_text(imports + code)
    rule = load_policy(train(Factory(ConstantEnv, length=10), "rule.py:MeanReturn", 60)).rule
    assert (rule.total, rule.episode_count) == (40, 4)


class OutOfRangeRule(Rule):
    """Uses a sort, which cannot compile into one kernel, and returns out-of-range values."""

    def decide(self, learner, features, hold, key, mode):
        decision = super().decide(learner, features, hold, key, mode)
        return decision._replace(act=True, fresh=jnp.sort(50 * decision.fresh), steps=0)


def test_user_class_stays_in_bounds_and_must_be_passed_to_load(train):
    envs = Factory()
    run = train(envs, OutOfRangeRule)
    np.testing.assert_allclose(
        4 + 2 * read_stored_steps(run)["action"], envs.training.actions, 1e-6
    )
    assert read_stored_steps(run)["acted"].all()
    with pytest.raises(
        tenuto.UsageError, match=r"method=\.\.\..*--method .*test_user_methods.py:OutOfRangeRule"
    ):
        tenuto.load(run.path).controller()
    loaded = tenuto.load(run.path, method=OutOfRangeRule).controller()
    np.testing.assert_array_equal(loaded([0, 1]), run.controller()([0, 1]))
    for other in ("sac", AlwaysRepeat):
        with pytest.raises(tenuto.UsageError, match="was trained with the method"):
            tenuto.load(run.path, method=other).controller()


class AlwaysRepeat(CollectionRule):
    def override(self, decision, visit, key):
        return self, decision._replace(act=False), {}


def test_a_collection_rule_holds_only_while_collecting(train):
    run = train(Factory(), AlwaysRepeat)
    assert read_stored_steps(run)["acted"][20:].mean() == pytest.approx(0.1)
    assert run.evaluate(1).summary()["act_share"] == 1


def test_user_learner_replaces_its_base_class(train):
    class FrozenTargetSAC(SAC):
        def track(self):
            return self

    short, long = (train(Factory(), FrozenTargetSAC, steps) for steps in (30, 60))
    assert short.record.method == "FILE.py:FrozenTargetSAC"
    first, later = (load_policy(run).learner for run in (short, long))
    np.testing.assert_array_equal(first.target[0].layers[0].bias, later.target[0].layers[0].bias)
    with pytest.raises(tenuto.UsageError, match="needs continuous actions"):
        train(Factory(action_space=Discrete(2)), FrozenTargetSAC)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def Mine(): pass", "is no method. Make it a subclass of Rule"),
        ("class Mien(Rule): pass", "Did you mean 'Mien'"),
        ("class Mine(Rule): learners = ('dqn',)", "needs discrete actions"),
        ("class Mine(Rule): learners = 'sac'", "as a tuple"),
        ("class Mine(Rule): margin: float = 0.1", "field margin is no JAX array"),
        ("class Mine(Rule): note_size = 2", "note has 0 numbers"),
        ("class Mine(Rule):\n def decide(self, *_): return 1 / 0", "rule.py, line 3"),
        ("class Mine(Rule):\n def backup(self, *_): return oops", "NameError"),
    ],
)
def test_invalid_method_is_rejected_before_any_write(cli, body, message):
    Path("rule.py").write_text(f"from tenuto.parts import Rule\n{body}")
    code, _, error = cli(f"train {SPY} --method rule.py:Mine --preset tiny --steps 60 --out r")
    assert (code, Path("r").exists()) == (2, False)
    assert message in error
