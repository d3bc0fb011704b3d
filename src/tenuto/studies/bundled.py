"""The papers' experiments, as study files that come with Tenuto."""

from pathlib import Path
from typing import NamedTuple

from tenuto.settings.read import open_toml

PAPERS_DIRECTORY = Path(__file__).with_name("papers")


class StudyInfo(NamedTuple):
    name: str
    title: str


def get_bundled_studies() -> dict[str, Path]:
    """Return the study files by name, without the base files, which start with `_`."""
    return {path.stem: path for path in sorted(PAPERS_DIRECTORY.glob("[!_]*.toml"))}


def list_studies() -> list[StudyInfo]:
    """Return the bundled studies. Each has the scales smoke, laptop and paper."""
    studies = []
    for name, path in get_bundled_studies().items():
        with open_toml(path) as table:
            studies.append(StudyInfo(name, table["report"]["title"]))
    return studies
