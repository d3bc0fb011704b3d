"""A report replaces only the unchanged files of a previous report."""

from pathlib import Path

import pytest
from fakes import create_fake_run

import tenuto
from tenuto.analysis.render.output import GENERATOR, Output

PAGE, DIRECTORY = Path("keep.html"), Path("keep-files")


def write_report(names, text):
    output = Output(PAGE)
    for name in names.split():
        output.add_file(name, text.encode())
    output.write_files((GENERATOR + text).encode())
    return output


def read_files(directory=DIRECTORY):
    return {path.name: path.read_text() for path in directory.glob("[!.]*") if path.is_file()}


def test_edited_and_added_files_are_kept():
    write_report("edited.tex same.csv stale.csv stale-edited.csv", "first")
    user_files = dict.fromkeys(["edited.tex", "stale-edited.csv", "added.csv", "notes"], "user")
    for name, text in user_files.items():
        (DIRECTORY / name).write_text(text)
    for text in ("second", "third"):
        write_report("edited.tex same.csv added.csv", text)
        generated = dict.fromkeys(["edited.new.tex", "same.csv", "added.new.csv"], text)
        assert read_files() == user_files | generated


def test_an_edited_page_is_kept():
    write_report("a.csv", "first")
    PAGE.write_text(GENERATOR + "user")
    assert write_report("a.csv", "second").page.read_text() == GENERATOR + "second"
    assert PAGE.read_text() == GENERATOR + "user"


@pytest.mark.parametrize("index_name", [".written", ".manifest.json"])
def test_files_without_valid_hashes_are_backed_up_once(index_name):
    DIRECTORY.mkdir()
    PAGE.write_text(GENERATOR)
    for name, text in {index_name: "a.csv", "a.csv": "user", "notes": "user"}.items():
        (DIRECTORY / name).write_text(text)
    assert "previous-1" in write_report("a.csv", "first").notes[0]
    assert write_report("a.csv", "second").notes == []
    assert read_files() == {"a.csv": "second", "notes": "user"}
    assert read_files(DIRECTORY / "previous-1") == {"a.csv": "user", "keep.html": GENERATOR}


def test_the_page_links_to_the_current_version():
    create_fake_run("run")
    tenuto.report("run", out=PAGE)
    (DIRECTORY / "results.tex").write_text("user")
    assert "results.new.tex" in tenuto.report("run", out=PAGE).notes[-1]
    assert 'href="./keep-files/results.new.tex"' in PAGE.read_text()
    assert (DIRECTORY / "results.tex").read_text() == "user"
