import json
from pathlib import Path

import pytest
from PIL import Image

import tenuto

# An independent simulation of 100 runs: random, random-zeta and count-repeat, in both settings.
EXPECTED_PERCENT = [5.1, 12.4, 16.8, 18.5, 43.3, 58.1]


def test_the_command_gives_the_known_coverage_and_its_heat_maps(cli):
    code, stdout, _ = cli("coverage --json --out maps.png")
    assert code == 0
    assert [row["percent"] for row in json.loads(stdout)] == pytest.approx(
        EXPECTED_PERCENT, abs=1.2
    )
    assert len(Image.open("maps.png").getcolors(10**6)) > 100


def test_distance_from_the_start_is_at_most_the_episode_length():
    for result in tenuto.coverage(seed=1)[:3]:
        rows, columns = result.visits.nonzero()
        assert (abs(rows - 25) + abs(columns - 25)).max() <= 20
        assert len(rows) <= 841
        assert result.visits.sum() == pytest.approx(1000 + 1000 / 20)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out mine.png", "exists already"),
        ("--out maps.txt", ".png, .svg, .pdf"),
        ("--out no/maps.png", "is not a directory"),
        ("--runs 1", "runs cannot be"),
    ],
)
def test_invalid_option_is_rejected(cli, options, message):
    Path("mine.png").write_text("mine")
    code, _, error = cli(f"coverage {options}")
    assert (code, Path("mine.png").read_text()) == (2, "mine")
    assert message in error
