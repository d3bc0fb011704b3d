"""Commands on runs and studies whose user code was edited."""

import json
import shutil
import sys
from concurrent.futures import Future
from pathlib import Path

import pytest
from support import ROOT, read_all_files

import tenuto
from tenuto.studies import api, worker
from tenuto.studies.engines.base import Engine

PLANT = """from fake_envs import ConstantEnv
class Plant(ConstantEnv):
    def reward(self):
        return 100.0
"""
COMPARE = "compare plant.py:Plant --preset tiny --steps 30 --out study --quiet"


@pytest.fixture(autouse=True)
def _plant(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("plant.py").write_text(PLANT)


@pytest.fixture
def engine(monkeypatch):
    """Runs a study's jobs in this process, and calls `after_job` after each."""

    class InProcessEngine(Engine):
        has_gpu = False

        def after_job(self):
            pass

        def submit(self, jobs, directory):
            futures = [Future() for _ in jobs]
            for job, future in zip(jobs, futures, strict=True):
                future.set_result(worker.run_job(job))
                self.after_job()
            return futures

        def close(self):
            pass

    monkeypatch.setattr(api, "find_engine", lambda _: InProcessEngine)
    return InProcessEngine


def edit_reward():
    Path("plant.py").write_text(PLANT.replace("100.0", "1.0"))


def remove_fingerprints(path, format_version):
    record = json.loads(path.read_text()) | {"format_version": format_version}
    del record["code_fingerprints"]
    path.write_text(json.dumps(record))


def test_an_edited_env_is_refused_until_accepted_which_resets_the_best_policy(train, cli):
    run = train("plant.py:Plant", steps=30, out="run")
    unchanged = json.loads(cli("eval run --task plant.py:Plant --episodes 1 --json")[1])
    assert unchanged["variant"] is None
    edit_reward()
    Path("plant.py").rename("edited.py")
    files, task = read_all_files("run"), "--task edited.py:Plant"
    for command in ("resume run --steps 60", "export run"):
        exit_code, _, error = cli(f"{command} {task}")
        assert exit_code == 2
        assert "edited.py changed" in error
        assert "--accept-code-change" in error
    assert "edited.py:Plant, a variant" in cli(f"eval run --episodes 1 {task}")[1]
    metrics = json.loads(cli(f"eval run --episodes 1 --json {task}")[1])
    assert (metrics["task"], metrics["return"]) == ("edited.py:Plant", 10)
    assert metrics["variant"].endswith("edited.py changed")
    assert read_all_files("run") == files

    output = cli(f"resume run --steps 60 {task} --accept-code-change")[1]
    assert "Best policy: return 10.0 at step 60" in output
    record = tenuto.load("run").record
    [change] = record.code_changes
    assert (change.step, change.previous) == (30, run.record.code_fingerprints["task"])
    assert record.task == "edited.py:Plant"
    assert cli(f"resume run --steps 70 {task}")[0] == 0


def test_a_change_accepted_by_export_resets_the_best_policy_at_the_next_resume(
    train, cli, monkeypatch
):
    train("plant.py:Plant", steps=30, out="run")
    edit_reward()
    monkeypatch.setattr("tenuto.api.run.write_onnx", lambda *_, **__: None)
    tenuto.export("run", task="plant.py:Plant", accept_code_change=True)
    assert len(tenuto.load("run").record.code_changes) == 1
    assert "Best policy: return 10.0" in cli("resume run --steps 60 --task plant.py:Plant")[1]


def test_an_edited_method_and_another_builtin_task_are_refused(train, cli):
    shutil.copy(ROOT / "examples/lazy.py", "rule.py")
    train("Pendulum-v1", "rule.py:Lazy", 30, out="run")
    resume = "resume run --steps 60 --method rule.py:Lazy"
    other_task = "gymnasium.envs:Pendulum-v1"
    assert f"it is now {other_task}, not Pendulum-v1" in cli(f"{resume} --task {other_task}")[2]
    with Path("rule.py").open("a") as file:
        file.write("Lazy.threshold = 2\n")
    exit_code, _, error = cli(resume)
    assert (exit_code, "rule.py changed" in error) == (2, True)


def test_a_run_of_an_earlier_format_adopts_the_current_code(train, cli):
    train("plant.py:Plant", steps=30, out="run")
    remove_fingerprints(Path("run/run.json"), 5)
    assert cli("resume run --steps 40 --task plant.py:Plant")[0] == 0
    edit_reward()
    assert cli("resume run --steps 50 --task plant.py:Plant")[0] == 2


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize("is_earlier_format", [False, True])
def test_a_study_does_not_mix_versions_of_an_env(cli, is_earlier_format):
    assert cli(f"{COMPARE} --methods sac --seeds 1")[0] == 0
    [record_path] = Path("study").rglob("run.json")
    if is_earlier_format:
        remove_fingerprints(record_path, 5)
        remove_fingerprints(Path("study/study.json"), 1)
        assert cli(f"{COMPARE} --methods sac --seeds 1")[0] == 0
    edit_reward()
    files = read_all_files("study")
    for options in ("--methods n-rep", "--methods sac --seeds 2", "--methods sac --dry-run"):
        exit_code, _, error = cli(f"{COMPARE} {options}")
        assert (exit_code, "plant.py changed" in error) == (2, True)
    assert read_all_files("study") == files

    assert cli(f"{COMPARE} --methods sac --seeds 2 --accept-code-change")[0] == 0
    assert len(tenuto.load(record_path.parent).record.code_changes) == 1
    assert [*json.loads(Path("study/study.json").read_text())["random"].values()] == [10]
    assert cli(f"{COMPARE} --methods sac --seeds 2")[0] == 0


def test_an_edit_during_a_study_fails_the_later_runs(cli, engine):
    engine.after_job = staticmethod(edit_reward)
    exit_code, _, error = cli(f"{COMPARE} --methods sac --seeds 2")
    assert exit_code == 1
    assert "seed 1: The code of the task was edited after the study started" in error
    assert [path.parent.name for path in Path("study").rglob("run.json")] == ["seed-0"]
