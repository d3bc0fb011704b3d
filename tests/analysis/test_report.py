"""Which runs a report includes, and how it reports excluded runs."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from fakes import create_fake_run
from support import run_process

import tenuto
from tenuto.runs.study import RunKey, StudyDirectory, StudyRecord


def get_result_rows(*paths, **options):
    results = tenuto.report(list(paths), **options).summary()["results"]
    return {(row["task"], row["method"]): row for row in results}


def test_metrics_are_averaged_over_seeds_and_apr_is_pooled():
    for seed in range(3):
        create_fake_run(f"r/{seed}", seed=seed)
    [row] = get_result_rows("r").values()
    expected = {"seeds": 3, "step": 200, "mean": 11, "ci_low": 8.516, "ci_high": 13.484, "auc": 6}
    expected |= {"apr": 40 / (10 + 10), "afr": (4 + 6) / 40, "act_share": 0.6}
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_versions_and_variants_of_a_task_are_never_pooled():
    create_fake_run("r/a", "Hopper-v4")
    create_fake_run("r/b", "Hopper-v5", seed=1)
    create_fake_run("r/c", "Hopper-v5", seed=2, task__kwargs={"healthy_reward": 0})
    actual = {task: row["seeds"] for (task, _), row in get_result_rows("r").items()}
    assert actual == {"Hopper-v4": 1, "Hopper-v5": 1, "Hopper-v5 (healthy_reward=0)": 1}


def test_different_settings_split_arms_and_duplicate_seeds_count_once():
    create_fake_run("r/a")
    create_fake_run("r/b", seed=1, eval__every=7)
    create_fake_run("r/c", seed=2, learner__gamma=0.9)
    shutil.copytree("r/a", "r/copy")
    actual = {arm: row["seeds"] for (_, arm), row in get_result_rows("r", "r/b", "./r").items()}
    assert actual == {"sac (learner.gamma=0.99)": 2, "sac (learner.gamma=0.9)": 1}
    assert [problem.state for problem in tenuto.report("r").problems] == ["duplicate"]


def create_study(seeds=5):
    directory = StudyDirectory("study")
    runs = [RunKey(task="Pendulum-v1", arm="base", seed=seed) for seed in range(seeds)]
    with directory.lock():
        directory.write(StudyRecord(runs=tuple(runs)))
    return [directory.run(run_key).path for run_key in runs]


@pytest.mark.parametrize(("status", "state"), [("failed", "failed"), ("running", "unfinished")])
def test_missing_seeds_are_named_and_never_zero(cli, status, state):
    paths = create_study()
    for seed in range(3):
        create_fake_run(paths[seed], seed=seed)
    create_fake_run(paths[3], seed=3, curve={100: -999}, status=status)
    exit_code, stdout, _ = cli("report study")
    normalized_stdout = " ".join(stdout.split())
    assert exit_code == 0
    assert "base 11.00 [8.52, 13.48] 3 of 5 200" in normalized_stdout
    assert f"base 3 {state} no" in normalized_stdout
    assert "base 4 missing no" in normalized_stdout
    assert "3 of 5" in Path("study/report.html").read_text()


def test_running_study_has_a_report(cli):
    paths = create_study(2)
    assert cli("report study")[0] == 0
    create_fake_run(paths[0], curve={100: 5}, status="running")
    with (paths[0] / "eval.csv").open("a") as file:
        file.write("200,0,7")  # a line that is being written
    assert cli("report study")[0] == 0
    [row] = get_result_rows("study").values()
    assert (row["step"], row["mean"], row["seeds"], row["planned"]) == (100, 5, 1, 2)


def make_linear_curve(every, last):
    return {step: step / 1000 for step in range(every, last + 1, every)}


@pytest.mark.parametrize(
    ("every", "step", "expected_note"),
    [(25_000, 50_000, "all evaluated"), (12_500 + 1, 60_000, "interpol")],
)
def test_arms_of_unequal_length_are_compared_at_a_stated_step(every, step, expected_note):
    create_fake_run("r/long", method="sac", curve=make_linear_curve(every, 100_000))
    create_fake_run("r/short", method="sdar", curve=make_linear_curve(10_000, 60_000))
    actual = tenuto.report("r").summary()
    assert [(r["step"], r["mean"]) for r in actual["results"]] == [
        (step, pytest.approx(step / 1000))
    ] * 2
    assert actual["results"][0]["auc"] == pytest.approx(actual["results"][1]["auc"])
    assert [(p["method"], p["state"]) for p in actual["problems"]] == [("sdar", "shorter")]
    assert f"step {step:,}" in actual["notes"][0]
    assert expected_note in actual["notes"][0]


def test_a_run_that_begins_after_another_ends_is_not_padded():
    create_fake_run("r/a", curve={100: 1})
    create_fake_run("r/b", method="sdar", seed=1, curve={500: 9})
    actual = tenuto.report("r").summary()
    assert [(row["seeds"], row["mean"]) for row in actual["results"]] == [(1, 1)]
    assert [(p["state"], p["counted"]) for p in actual["problems"] if p["seed"] == "1"] == [
        ("later", False)
    ]


def test_scores_go_from_the_random_policy_to_the_best_arm():
    for task, scale in (("A", 1), ("B", 100)):
        for method, curve in (("sac", {1: 2, 2: 4}), ("sdar", {1: 9, 2: 3})):
            create_fake_run(
                f"r/{task}{method}", task, method, curve={s: v * scale for s, v in curve.items()}
            )
    actual = get_result_rows("r", random={"A": 2, "B": 0})
    scores = [(row["normalised_return"], row["normalised_auc"]) for row in actual.values()]
    assert scores == [(1, 1 / 4), (1 / 2, 1), (1, 1 / 2), (3 / 4, 1)]
    report = tenuto.report("r", random={"A": 5})
    assert not report.aggregates
    assert "no arm's is above a random" in report.notes[1]
    assert "--random TASK=RETURN" in report.notes[2]


def test_the_page_measures_a_random_policy_on_a_listed_task():
    create_fake_run("r/a", "CartPole-v1", "dqn")
    create_fake_run("r/b", "CartPole-v1", "snap")
    random = tenuto.report("r", out="page.html").summary()["random"]
    assert random == {"CartPole-v1": pytest.approx(22, abs=3)}


def test_verdict_names_insignificant_differences():
    for method, returns in {"sdar": (10, 11, 12), "taac": (4, 10, 13), "sac": (0, 1, 2)}.items():
        for seed, value in enumerate(returns):
            create_fake_run(f"r/{method}{seed}", method=method, seed=seed, curve={9: value})
    assert tenuto.report("r").verdicts == [
        "On Pendulum-v1, sdar has the highest mean return. It is ahead of sac. "
        "The seeds are too few to tell it from taac."
    ]


def test_corrupt_run_is_reported_and_other_runs_are_read():
    create_fake_run("r/good")
    (create_fake_run("r/bad", seed=1).path / "run.json").write_text("{")
    assert [row["seeds"] for row in get_result_rows("r").values()] == [1]
    assert "run.json is damaged" in tenuto.report("r").problems[0].detail
    with pytest.raises(tenuto.UsageError, match="damaged"):
        tenuto.report("r/bad")


def test_runs_of_earlier_formats_have_a_report():
    stored_runs = [Path(__file__).parents[1] / f"runs/format-{version}" for version in range(1, 6)]
    assert {arm for _, arm in get_result_rows(*stored_runs)} == {"snap-sdar", "snap", "dar", "sdar"}


def test_json_output_skips_slow_imports_and_writes_no_files():
    create_fake_run("r")
    process = run_process(
        sys.executable, "-X", "importtime", "-m", "tenuto", "report", "r", "--json"
    )
    assert json.loads(process.stdout)["results"][0]["ci_low"] is None
    assert not any(f" {name}\n" in process.stderr for name in ("jax", "gymnasium", "matplotlib"))
    assert not list(Path().rglob("*.html"))


def test_trained_run_reports_its_evaluation_metrics(train):
    run = train("Pendulum-v1", "n-rep")
    [row] = get_result_rows(run.path).values()
    assert (row["apr"], row["act_share"]) == pytest.approx((199 / 49, 49 / 199))
    assert [acted for (acted,) in run.directory.read_trace().acted] == [
        True,
        False,
        False,
        False,
    ] * 50
