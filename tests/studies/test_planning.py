"""Planning and validation of studies."""

import json
from pathlib import Path

import pytest
from fake_envs import Factory
from support import ROOT

import tenuto
from tenuto.runs.study import StudyDirectory, StudyRecord
from tenuto.studies.plan import plan_runs
from tenuto.studies.spec import read_spec

STUDY = """
tasks = ["Pendulum-v1", "MountainCarContinuous-v0"]
methods = ["sac"]
seeds = [3, 7]
steps = 500
persistence.repeat = 2
learner.tau = 0.2

[arms.held]
method = "n-rep"
learner.tau = 0.4
grid.learner.hidden_sizes = [[8], [8, 4]]

[per_task.Pendulum-v1]
steps = 900
learner.tau = 0.3

[scales.small]
tasks = ["MountainCarContinuous-v0"]
learner.gamma = 0.5
"""


def plan_study(text, scale=None):
    Path("s.toml").write_text(text)
    return plan_runs(read_spec(Path("s.toml"), scale), StudyDirectory("out"), StudyRecord())


def test_plan_is_the_product_of_tasks_arms_and_seeds():
    entries = plan_study(STUDY)
    jobs = {(e.planned.task[0], e.planned.arm): e.job for e in entries if e.planned.seed == 7}
    names = ("learner.tau", "persistence.repeat", "learner.hidden_sizes")
    assert len(entries) == 2 * 3 * 2
    assert {key: (job.steps, *map(job.settings.get, names)) for key, job in jobs.items()} == {
        ("P", "sac"): (900, 0.3, 4, [64, 64]),
        ("P", "held (learner.hidden_sizes=8)"): (900, 0.4, 2, [8]),
        ("P", "held (learner.hidden_sizes=8 4)"): (900, 0.4, 2, [8, 4]),
        ("M", "sac"): (500, 0.2, 4, [64, 64]),
        ("M", "held (learner.hidden_sizes=8)"): (500, 0.4, 2, [8]),
        ("M", "held (learner.hidden_sizes=8 4)"): (500, 0.4, 2, [8, 4]),
    }


def test_tasks_and_arms_select_a_subset(cli):
    Path("s.toml").write_text(STUDY)
    runs = json.loads(cli("study s.toml --tasks Pendulum-v1 --arms sac --dry-run --json")[1])[
        "runs"
    ]
    assert [(run["task"], run["arm"]) for run in runs] == [("Pendulum-v1", "sac")] * 2
    code, _, error = cli("study s.toml --arms sax")
    assert (code, "Did you mean 'sac'" in error) == (2, True)


def test_scale_and_extends_override_only_their_keys():
    Path("base.toml").write_text(STUDY)
    entries = plan_study('extends = "base.toml"\nseeds = 1', "small")
    assert [entry.planned.seed for entry in entries] == [0] * 3
    assert [entries[0].job.settings[f"learner.{name}"] for name in ("gamma", "tau")] == [0.5, 0.2]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds", "seedz", "Unknown key 'seedz'. Did you mean 'seeds'"),
        ("learner.tau = 0.2", "learner.tua = 0.2", "Did you mean 'learner.tau'"),
        ("persistence.repeat", "persistence.heads", "no effect on any of the arms"),
        ("learner.tau = 0.4", "persistence.heads = 3", "For held .* no effect on n-rep"),
        ("[[8], [8, 4]]", "8", "must be a list of values"),
        ("[[8], [8, 4]]", "[[8], [8]]", "in the study twice"),
        ('["sac"]', '["dqn"]', "For dqn on Pendulum-v1: .*needs discrete"),
        ("per_task.Pendulum-v1", "per_task.Pendulum", "Did you mean 'Pendulum-v1'"),
        ("[3, 7]", "[]", "1 to 100,000 runs"),
        ("[3, 7]", "1e9", "seeds cannot be"),
        ("steps = 500", "eval.episodes = 0", "nothing to compare"),
        ("steps = 500", 'extends = "s.toml"', "extends itself"),
        ("steps = 500", 'scale = "smal"', "Did you mean 'small'"),
        ("steps = 500", "steps = 500 000", "s.toml is not valid TOML"),
    ],
)
def test_invalid_file_is_rejected_before_any_write(cli, old, new, message):
    Path("s.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(tenuto.UsageError, match=message):
        tenuto.study("s.toml")
    assert [path.name for path in Path().iterdir()] == ["s.toml"]


def test_a_dry_run_lists_and_estimates_and_writes_nothing(cli):
    def run_dry_run(flags):
        command = f"compare Pendulum-v1 --methods sac sdar --seeds 2 --out s --dry-run {flags}"
        return cli(command)[1]

    small, large = (
        json.loads(run_dry_run(f"--json --workers 2 {f}"))
        for f in ("", "--preset paper --steps 1e6")
    )
    assert [(run["arm"], run["seed"]) for run in small["runs"]] == [
        ("sac", 0),
        ("sdar", 0),
        ("sac", 1),
        ("sdar", 1),
    ]
    assert small["seconds"] == sum(run["seconds"] for run in small["runs"]) / 2
    assert large["seconds"] > 50 * small["seconds"]
    assert large["disk"] > 4 * 1_000_000 * 22 > small["disk"]
    assert "4 of 4 runs to do" in run_dry_run("")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tasks": Factory()}, "top level of a file"),
        ({"engine": "rey"}, "Did you mean 'ray'"),
        ({"engine_options": {"partition": "x"}}, "has no options"),
        ({"out": "."}, "not an empty directory"),
        ({"tasks": "again.py:make"}, "__main__"),
    ],
)
def test_compare_rejects_invalid_arguments(options, message):
    Path("again.py").write_text("import tenuto\ntenuto.compare('Pendulum-v1', 'sac', out='x')")
    with pytest.raises(tenuto.UsageError, match=message):
        tenuto.compare(**{"tasks": "Pendulum-v1", "methods": "sac", "out": "s"} | options)


def test_documented_study_file_is_valid():
    text = (ROOT / "docs/studies.md").read_text().split("```toml")[1].split("```")[0]
    assert len(plan_study(text)) == 2 * 4 * 5
    assert {entry.job.steps for entry in plan_study(text, "smoke")} == {300}
