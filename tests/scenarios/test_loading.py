"""Opening a stored run."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_envs import Factory, make_factory_for
from gymnasium.spaces import Box
from support import METHODS, SPY, run_process

import tenuto
from tenuto.runs import checkpoint


def edit_json(path, change):
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


class TouchOnUnpickle:
    def __reduce__(self):
        return Path.touch, (Path("ran").absolute(),)


def test_a_pickle_in_a_checkpoint_is_not_loaded(train):
    run = train("Pendulum-v1")
    data = pickle.dumps(np.array([TouchOnUnpickle()]))
    name = checkpoint._get_file_name("policy", data)
    (run.path / "checkpoint" / name).write_bytes(data)
    edit_json(run.path / "checkpoint/state.json", lambda state: state.update(policy=name))
    with pytest.raises(tenuto.UsageError, match="damaged"):
        run.controller()
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda record: record["settings"]["learner"].update(gamma="open('ran', 'w')"),
            "learner.gamma",
        ),
        (lambda record: record.update(task="trap:Task-v0"), "--task trap:Task-v0"),
        (lambda record: record.update(task="trap.py:make"), "--task trap.py:make"),
        (lambda record: record.update(method="trap.py:Rule"), "--method trap.py:Rule"),
        (lambda record: record["settings"]["learner"].update(kind="trap:Learner"), "learner.kind"),
        (
            lambda record: record["settings"]["learner"].update(hidden_sizes=[8]),
            "run.json calls for",
        ),
        (lambda record: record.update(format_version=99), "format version 99.*Upgrade"),
    ],
)
def test_an_edited_record_executes_no_code(train, monkeypatch, change, message):
    run = train("Pendulum-v1")
    Path("trap.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    edit_json(run.path / "run.json", change)
    for load_and_run in (tenuto.evaluate, lambda path: tenuto.resume(path, 100)):
        with pytest.raises(tenuto.UsageError, match=message):
            load_and_run(run.path)
    assert not Path("ran").exists()


def test_a_checkpoint_cannot_reference_a_file_outside_its_directory(train):
    run = train("Pendulum-v1")
    edit_json(
        run.path / "checkpoint/state.json",
        lambda state: state.update(policy=f"../{state['policy']}"),
    )
    with pytest.raises(tenuto.UsageError, match=r"state\.json is damaged"):
        run.controller()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"0")])
def test_resume_reports_a_damaged_best_policy(train, cli, damage):
    run = train("Pendulum-v1")
    [path] = run.path.glob("checkpoint/best-*")
    damage(path)
    for options in ("", "--steps 100"):
        exit_code, output, error = cli(f"resume {run.path} {options}")
        assert (exit_code, output) == (2, "")
        assert f"{path.name} is damaged" in error


def test_the_suggested_command_passes_the_user_task(train, cli):
    run = train(SPY, out="my run; $(x)")
    exit_code, _, error = cli(run.directory.command("eval").removeprefix("tenuto "))
    assert exit_code == 2
    assert cli(error.split(": tenuto ")[1])[0] == 0


def test_a_fresh_process_gives_the_same_actions_without_an_env(train):
    runs = [train(make_factory_for(method), method) for method in METHODS]
    script = """
import json, sys, tenuto
controllers = [tenuto.load(path).controller() for path in sys.argv[1:]]
print(json.dumps([[c([t, -t / 3]).tolist() for t in range(9)] for c in controllers]))
assert "gymnasium" not in sys.modules
"""
    process = run_process(sys.executable, "-c", script, *(run.path for run in runs))
    assert process.returncode == 0, process.stderr
    controllers = [run.controller() for run in runs]
    assert json.loads(process.stdout) == [
        [controller([step, -step / 3]).tolist() for step in range(9)] for controller in controllers
    ]


def test_the_controller_is_the_policy_that_training_evaluated(train):
    envs = Factory()
    controller = train(envs, "n-rep").controller()
    env, seed, evaluated_actions = (
        Factory()(),
        envs.evaluation.seeds[-1],
        envs.evaluation.episodes[-1],
    )
    observation, _ = env.reset(seed=seed)
    for _ in evaluated_actions:
        observation, *_ = env.step(controller(observation))
    np.testing.assert_array_equal(env.actions, evaluated_actions)


@pytest.mark.parametrize(
    "spaces", [{"action_space": Box(2.0, 7.0, (2,))}, {"observation_space": Box(0, 1, (3,))}]
)
def test_an_env_with_other_spaces_is_refused(train, spaces):
    run = train(Factory())
    for load_and_run in (tenuto.evaluate, tenuto.resume):
        with pytest.raises(tenuto.UsageError, match="other spaces than the run"):
            load_and_run(run.path, 100, task=Factory(**spaces))
