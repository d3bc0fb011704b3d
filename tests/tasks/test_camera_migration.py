"""Stored pixel runs keep the camera that they were trained with."""

import json
from pathlib import Path

import pytest
from support import ROOT

import tenuto


@pytest.mark.parametrize(
    ("task", "settings", "gymnasium_version", "expected_camera"),
    [
        ("Hopper-v5", {"pixels": True}, "1.4.0", -1),
        ("robot.py:make_env", {"pixels": True}, "1.4.0", -1),
        ("Hopper-v5", {"pixels": True}, "1.3.0", None),
        ("Hopper-v5", {"pixels": True, "camera": 0}, "1.4.0", 0),
        ("Hopper-v5", {}, "1.4.0", None),
        ("dmc:hopper-hop", {"pixels": True}, "1.4.0", None),
        ("Pendulum-v1", {"pixels": True}, "1.4.0", None),
    ],
)
def test_format_5_keeps_its_camera(task, settings, gymnasium_version, expected_camera):
    record = json.loads((ROOT / "tests/runs/format-5/run/run.json").read_text())
    record["task"], record["versions"]["gymnasium"] = task, gymnasium_version
    record["settings"]["task"] |= {"pixels": False} | settings
    Path("run.json").write_text(json.dumps(record))
    assert tenuto.load(".").record.settings.task.camera == expected_camera
