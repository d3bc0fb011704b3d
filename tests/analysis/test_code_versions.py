"""Runs from different versions of the user's code are not pooled."""

import pytest
from fakes import create_fake_run

import tenuto
from tenuto.runs.record import CodeChange, CodeFingerprint


def make_fingerprint(file_hash, path="plant.py"):
    return CodeFingerprint(name="make", files={path: file_hash})


def create_run(path, seed, role, fingerprint, changes=()):
    fields = {"code_fingerprints": {role: fingerprint}, "code_changes": changes}
    create_fake_run(path, seed=seed, record_fields=fields)


@pytest.mark.parametrize("role", ["task", "method"])
def test_versions_are_separate_until_a_change_is_accepted(role):
    create_run("r/0", 0, role, make_fingerprint("old"))
    create_run("r/1", 1, role, make_fingerprint("old", "moved/plant.py"))
    create_run("r/2", 2, role, make_fingerprint("new"))
    rows = tenuto.report("r").summary()["results"]
    assert [(row["seeds"], "(code=" in row[role]) for row in rows] == [(2, True), (1, True)]

    change = CodeChange(step=100, role=role, previous=make_fingerprint("old"))
    create_run("r/3", 3, role, make_fingerprint("new"), (change,))
    [row] = tenuto.report("r").summary()["results"]
    assert (row["task"], row["method"], row["seeds"]) == ("Pendulum-v1", "sac", 4)


def test_code_held_by_a_callable_object_is_part_of_its_version():
    for seed, file_hash in enumerate(["old", "new"]):
        fingerprint = CodeFingerprint(name="Factory", argument_files={"reward.py": file_hash})
        create_run(f"r/{seed}", seed, "task", fingerprint)
    assert len(tenuto.report("r").tasks) == 2
