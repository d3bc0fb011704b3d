"""Short and untrained runs are named and not ranked, and stored warnings are shown."""

import json
import shutil
from pathlib import Path

import pytest
from fakes import create_fake_run
from support import ROOT

import tenuto


def summarize_runs(steps_by_method):
    rows = [
        f"T,{method},{seed},{step},{step}"
        for method, runs in steps_by_method.items()
        for seed, steps in enumerate(runs)
        for step in steps
    ]
    Path("curves.csv").write_text("\n".join(["task,method,seed,step,return", *rows]))
    return tenuto.report("curves.csv").summary()


@pytest.mark.parametrize("last_step", [10, 100, 190])
@pytest.mark.parametrize("short_count", [1, 2])
def test_short_seeds_do_not_move_the_comparison_step(last_step, short_count):
    full, short = range(10, 201, 10), range(10, last_step + 1, 10)
    summary = summarize_runs({"a": [full] * 3, "b": [full, *[short] * short_count]})
    actual = [(row["step"], row["seeds"], row["planned"]) for row in summary["results"]]
    assert actual == [(200, 3, 3), (200, 1, 1 + short_count)]
    problems = [(p["method"], p["state"], p["counted"]) for p in summary["problems"]]
    assert problems == [("b", "shorter", False)] * short_count


@pytest.mark.parametrize(
    ("runs", "expected_step"),
    [([[50, 100], [50, 100], [50, 100, 900]], 100), ([[41, 97], [52, 99], [47, 100]], 97)],
)
def test_a_long_seed_or_uneven_episode_ends_exclude_no_seed(runs, expected_step):
    [row] = summarize_runs({"a": runs})["results"]
    assert (row["step"], row["seeds"]) == (expected_step, 3)


def test_warnings_reach_the_terminal_the_page_and_json_once(cli):
    for seed in range(2):
        create_fake_run(f"r/{seed}", seed=seed, record_fields={"warnings": ("Episodes were cut.",)})
    for text in (cli("report r")[1], Path("r/report.html").read_text()):
        assert text.count("Episodes were cut.") == 1
        assert "sac on Pendulum-v1, seeds 0, 1" in text
    assert json.loads(cli("report r --json")[1])["warnings"] == [
        {
            "task": "Pendulum-v1",
            "method": "sac",
            "seeds": ["0", "1"],
            "message": "Episodes were cut.",
        }
    ]


def test_runs_that_end_in_the_warmup_are_not_ranked(cli):
    for method in ("sac", "sdar"):
        create_fake_run(f"r/{method}", method=method, loop__warmup_steps=2000)
    for text in (cli("report r")[1], Path("r/report.html").read_text()):
        assert "highest" not in text
        assert text.count("had no update before") == 2


def test_an_old_run_without_updates_is_not_ranked():
    shutil.copytree(ROOT / "tests/runs/format-1/run", "run")
    assert len(tenuto.report("run").results) == 1
    path = Path("run/checkpoint/state.json")
    manifest = json.loads(path.read_text())
    manifest["counters"]["updates"] = 0
    path.write_text(json.dumps(manifest))
    report = tenuto.report("run")
    assert (report.results, [problem.state for problem in report.problems]) == ([], ["untrained"])
