import csv
import json
from pathlib import Path

import pytest
from fake_envs import RecordingEnv
from gymnasium.spaces import MultiBinary
from support import SPY

import tenuto


def make_relay_env():
    return RecordingEnv(action_space=MultiBinary(2))


def test_one_command_sweeps_all_families_and_plots_both_measures(cli):
    sweep = "--rates 0.25 0.5 --deadbands 0.25 --caps-weights 1 --limits.max-change 3"
    code, stdout, error = cli(
        f"tradeoff {SPY} --out t --seeds 1 --steps 40 --preset tiny {sweep} --json"
    )
    assert code == 0, error
    rows = {row["method"]: row for row in json.loads(stdout)["results"]}
    arms = [
        "sdar (0.25)",
        "sdar (0.5)",
        "n-rep (2)",
        "n-rep (4)",
        "deadband (25%)",
        "caps (1)",
        "sac",
    ]
    assert list(rows) == arms
    assert rows["n-rep (4)"]["switch_rate"] == pytest.approx(2 / 9)
    assert [row["budget_met"] is not None for row in rows.values()] == [True] * 2 + [False] * 5
    [deadband_run] = Path("t").glob("runs/*/deadband*/seed-0")
    assert tenuto.load(deadband_run).record.settings.limits == tenuto.LimitSettings(
        deadband=[1, 1], max_change=3
    )
    for chart in ("switching", "afr"):
        [csv_path] = Path("t/report-files").glob(f"{chart}-*.csv")
        assert {row["method"] for row in csv.DictReader(csv_path.read_text().splitlines())} == {
            *arms
        }


def test_discrete_task_has_only_sdar_and_n_rep_arms():
    plan = tenuto.tradeoff(make_relay_env, 1, out="t", rates=0.3, dry_run=True)
    assert [run.arm for run in plan.runs] == ["sdar (0.3)", "n-rep (4)"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rates 10", "rates cannot be '10'"),
        ("--limits.switch-rate 0.1", "sets limits.switch_rate itself"),
        ("--limits.max-change 0.5", "For deadband (20%) on"),
    ],
)
def test_invalid_sweep_is_rejected(cli, options, message):
    code, _, error = cli(f"tradeoff {SPY} --out t {options}")
    assert (code, Path("t").exists()) == (2, False)
    assert message in error
