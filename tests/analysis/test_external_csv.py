"""Parsing CSV files of curves."""

import json
from pathlib import Path

import pytest
from fakes import create_fake_run

import tenuto

CLEAN = """task,method,seed,step,return
T,a b,1,1000,-1.5
T,a b,1,2000,2.25
T,a b,2,1000,1
T,a b,2,2000,4
"""


def read_results(text, **options):
    Path("curves.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return tenuto.report("curves.csv", **options).summary()["results"]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace("2.25", "2.250"),
        CLEAN.replace(",", "\t").replace("a b\t2", "ａ b\t2"),
        CLEAN.replace(",", ", ").replace("task", "Task").replace("a b", '"a\u00a0b "'),
        "Results of May\n\n" + CLEAN.replace("\nT,a b,2", "\n,,,,\nT,a b,2.0"),
        CLEAN.replace("2000", "2e3").replace("-", "−").replace("\n", ",\n"),
        CLEAN + CLEAN,
        "\n".join([CLEAN.split("\n")[0], *reversed(CLEAN.split("\n")[1:])]),
    ],
)
def test_formatting_variants_give_the_same_result(text):
    [row] = read_results(text)
    assert (row["task"], row["method"], row["step"]) == ("T", "a b", 2000)
    assert (row["returns"], row["auc"]) == ([2.25, 4], 5.75 / 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("step", "frame"), "no column step.*frame.*--columns step=NAME"),
        (CLEAN.replace(",1000,-", ',"1,000",-'), "line 2: its step is 1,000, which may mean"),
        (
            CLEAN.replace(",", ";").replace(".", ",").replace("2,25", "2.250"),
            "3: its return is 2.250",
        ),
        (CLEAN.replace("a b,2,2", "A b.,2,2"), "line 5: its method is 'A b.', and earlier 'a b'"),
        (CLEAN.replace("2.25", "2,25"), "line 3: it has more cells"),
        (CLEAN.replace("2.25", "nan"), "line 3: its return is 'nan'"),
        (CLEAN.replace("2.25", ""), "line 3: its return is empty"),
        (CLEAN.replace("2000", "0.5"), "whole env steps"),
        (CLEAN.replace("return", "return,return"), "two columns are called return"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.split("\n")[0], "no rows"),
        ("", "is empty"),
    ],
)
def test_invalid_csv_error_names_the_cause(text, message):
    with pytest.raises(tenuto.UsageError, match=message):
        read_results(text)


def test_mapped_columns_are_compared_with_runs_on_the_same_task(cli):
    Path("theirs.csv").write_text(
        ",agent,task,seed,frame,episode_reward,hour\n"
        "0,Theirs,cup_catch,1,100,5,0.5\n1,Theirs,cup_catch,1,200,6,1\n2,Theirs,cup_catch,1,200,8,1\n"
    )
    create_fake_run("ours", "dmc:ball_in_cup-catch")
    mapping = "--columns method=agent step=frame return=episode_reward wall_h=hour"
    stdout = cli(
        f"report ours theirs.csv {mapping} --random dmc:ball_in_cup-catch=0 --json --out r.html"
    )[1]
    actual = [(r["task"], r["method"], r["mean"]) for r in json.loads(stdout)["results"]]
    assert actual == [("dmc:ball_in_cup-catch", "sac", 10), ("dmc:ball_in_cup-catch", "Theirs", 7)]
    assert "Theirs,60.0,7.0" in next(Path("r-files").glob("clock-*.csv")).read_text()


def test_curves_csv_round_trips():
    for method in ("sac", "sdar"):
        for seed in range(2):
            create_fake_run(f"r/{method}{seed}", "plant.py:make", method, seed)
    first = tenuto.report("r", out="page.html", random={"plant.py:make": -7.5})
    assert tenuto.report("page-files/curves.csv").summary() == first.summary()
