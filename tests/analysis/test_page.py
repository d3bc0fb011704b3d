"""The HTML page and the files beside it."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from fakes import create_fake_run
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from playwright.sync_api import sync_playwright
from support import METHODS, read_all_files, skip_or_fail

import tenuto
from tenuto import text
from tenuto.analysis.intervals import Estimate
from tenuto.analysis.render.style import assign_styles
from tenuto.analysis.render.table import Table

SPECIAL_NAME = '=1+1 $x_1$ & 50% \\end{a} <img src="x.png"> ../../up'
CHART_KINDS = "curve clock switching repeat raster aggregate improvement profile"


def create_full_report():
    with Path("other.csv").open("w", newline="") as file:
        rows = [
            [task, SPECIAL_NAME, seed, step, seed + 3]
            for task in (SPECIAL_NAME, "Hopper-v5")
            for seed in (0, 1)
            for step in (100, 200)
        ]
        csv.writer(file).writerows([["task", "method", "seed", "step", "return"], *rows])
    for index, task in enumerate((SPECIAL_NAME, "Hopper-v5")):
        for method, gamma in (("sac", 0.9), ("sdar", 0.99)):
            for seed in range(3):
                create_fake_run(
                    f"r/{index}{method}{seed}", task, method, seed, learner__gamma=gamma
                )
    return tenuto.report(
        ["r", "other.csv"], out="out/page.html", random={SPECIAL_NAME: 0, "Hopper-v5": 0}
    )


def test_chromium_finds_no_error_no_request_and_no_empty_figure():
    if not (chromium := shutil.which("chromium")):
        skip_or_fail("Chromium is not installed.")
    page_url = create_full_report().page.absolute().as_uri()
    problems = []
    requests = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 800})
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda request: requests.append(request.url))
        page.goto(page_url)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert page.get_by_role("cell", name=SPECIAL_NAME, exact=True).count() > 3
        images = page.locator("img").all()
        assert len(images) == 2 * 5 + 4 + 2
        for image in images:
            pixels = np.array(Image.open(io.BytesIO(image.screenshot())).convert("RGB"), int)
            assert (np.ptp(pixels, axis=-1) > 60).sum() > 30, image.get_attribute("alt")
        browser.close()
    assert problems == []
    assert [url for url in requests if not url.startswith("data:")] == [page_url]


def test_figure_and_table_files_are_written_with_escaped_names():
    create_full_report()
    assert {path.name for path in Path().iterdir()} == {"r", "other.csv", "out"}
    files = Path("out/page-files")
    for kind in CHART_KINDS.split():
        for figure in (*files.glob(f"{kind}*.svg"),) or [Path(kind)]:
            assert figure.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
            assert len(figure.with_suffix(".csv").read_text().splitlines()) > 1
    tables = {path.stem for path in files.glob("*.tex")}
    assert tables == {"results", "scores", "auc", "aggregates", "improvement", "settings"}
    assert "learner.gamma,all,0.9,0.99" in (files / "settings.csv").read_text()
    assert "sac,200.0,0.75," in (files / "repeat-Hopper-v5.csv").read_text()
    assert "Locomotion" in (files / "auc.csv").read_text()
    assert f"'{SPECIAL_NAME}" in next(csv.reader((files / "scores.csv").read_text().splitlines()))
    assert r"\$x\_1\$ \& 50\% \textbackslash{}end\{a\}" in (files / "results.tex").read_text()
    assert "$x_1$" in (files / "curve-Hopper-v5.svg").read_text()


def test_table_converts_to_csv_and_latex():
    table = Table("t", "Title", "Caption.", ("a_b", "R"), [("[x]", Estimate(-2, -3, 1)), ("y", "")])
    assert table.csv().splitlines() == ["a_b,R,R low,R high", "[x],-2,-3,1", "y,,,"]
    assert table.to_latex().splitlines()[1:6] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"a\_b & R \\",
        r"\midrule",
        r"{[}x] & $-$2.00 {\scriptsize [$-$3.00, 1.00]} \\",
    ]


@given(st.text(), st.text())
def test_file_names_are_safe_and_unique(name, other):
    safe = text.to_file_name(name)
    assert Path(safe).name == safe
    assert safe[0] not in ".-"
    assert len(safe) < 80
    assert (safe == text.to_file_name(other)) == (name == other)


def test_a_method_keeps_its_style_and_no_two_arms_share_one():
    method_styles = assign_styles({method: method for method in METHODS})
    assert len({style[:2] for style in method_styles.values()}) == len(METHODS)
    actual = assign_styles({"mine": "sdar", "sac": "sac", "sac wide": "sac", "theirs": None})
    assert (actual["mine"], actual["sac"]) == (method_styles["sdar"], method_styles["sac"])
    assert len({style.color for style in actual.values()}) == 4


def test_a_report_replaces_only_its_own_files(cli):
    create_fake_run("r/a")
    create_fake_run("r/b", "Other-v0")
    assert cli("report r --out page.html")[0] == 0
    Path("page-files/mine.txt").write_text("keep")
    assert cli("report r/a --out page.html")[0] == 0
    assert Path("page-files/mine.txt").exists()
    assert not list(Path("page-files").glob("*Other*"))

    Path("notes.html").write_text("<p>mine")
    shutil.copytree("r", "new-files")
    before = read_all_files(".")
    for out in ("notes.html", "new.html", "r/a/eval.csv"):
        assert cli(f"report r --out {out}")[0] == 2
    assert read_all_files(".") == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere", "There is no nowhere"),
        ("empty", "There is no run in empty"),
        ("r --columns steps=frame", "Did you mean 'step'"),
        ("r --random Pendulum=1", "Did you mean 'Pendulum-v1'"),
        ("r --random Pendulum-v1=low", "valid number"),
    ],
)
def test_invalid_arguments_exit_2_with_the_cause(cli, arguments, message):
    create_fake_run("r")
    Path("empty").mkdir()
    exit_code, _, error = cli(f"report {arguments}")
    assert exit_code == 2
    assert message in error
