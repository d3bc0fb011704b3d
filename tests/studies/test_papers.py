"""The bundled studies."""

import json
from pathlib import Path

import pytest

import tenuto
from tenuto.studies.bundled import get_bundled_studies
from tenuto.studies.spec import read_spec

STUDY_NAMES = [info.name for info in tenuto.list_studies()]


def test_each_experiment_has_a_study(cli):
    snap = [f"snap-fig{figure}" for figure in (2, 4, 5, 6, 7, 8, 9, "A1")]
    sdar = [f"sdar-{name}" for name in ("auc", "curves", "persistence", "picture")]
    assert [row["name"] for row in json.loads(cli("list studies --json")[1])] == sdar + snap


@pytest.mark.parametrize("name", STUDY_NAMES)
def test_study_has_three_scales_and_a_valid_plan(name, opengl):
    specs = [
        read_spec(get_bundled_studies()[name], scale) for scale in ("smoke", "laptop", "paper")
    ]
    if not specs[0].walks:
        assert [spec.common.preset for spec in specs] == ["tiny", "fast", "paper"]
        assert all(spec.presentation.bootstrap == "plain" for spec in specs)
        assert 0 < tenuto.study(name, workers=2, dry_run=True).seconds < 14 * 3600


@pytest.mark.parametrize(
    ("name", "figures", "expected_text"),
    [
        ("snap-fig2", "coverage-maps", "count-repeat"),
        ("sdar-picture", "curve clock switching repeat raster improvement", "too few"),
        ("snap-fig8", "repeat aggregate-iqm profile", "plain 95% percentile bootstrap"),
    ],
)
@pytest.mark.slow
def test_smoke_scale_produces_a_report(cli, name, figures, expected_text, opengl):
    assert cli(f"study {name} --scale smoke")[0] == 0
    study_directory = Path("studies", f"{name}-smoke")
    page = (study_directory / "report.html").read_text()
    assert "<strong>smoke</strong>" in page
    assert expected_text in page
    assert ("168 ± 79" in page) == (name == "snap-fig8")
    assert all(
        any((study_directory / "report-files").glob(f"{kind}*.svg")) for kind in figures.split()
    )
    assert cli(f"study {name} --scale paper --out {study_directory}")[0] == 2
