"""Migrates `run.json` from earlier format versions, before it is validated."""

import re
from collections.abc import Callable
from typing import Any

from tenuto.runs.record import FORMAT_VERSION
from tenuto.tasks.names import imports_user_code

type RawRecord = dict[str, Any]


def _migrate_from_version_1(record: RawRecord) -> None:
    # Format 1 treated every observation as a flat vector, even one shaped like an image.
    record["settings"]["task"]["image_layout"] = "flat"


def _migrate_from_version_5(record: RawRecord) -> None:
    # An unset task.camera meant the env's own, which is static since Gymnasium 1.4. It now means
    # the model's `track` camera, and -1 means the env's own.
    task, settings, versions = record["task"], record["settings"]["task"], record["versions"]
    if not settings.get("pixels") or settings.get("camera") is not None:
        return
    may_have_track_camera = re.match("Ant|HalfCheetah|Hopper|Humanoid|Swimmer|Walker2d", task) or (
        imports_user_code(task) and "mujoco" in versions
    )
    if may_have_track_camera and not re.match(r"1\.[0-3]\.", versions.get("gymnasium", "")):
        settings["camera"] = -1


# Each step converts its version to the next, in place. A version needs no step if the next one
# only added fields whose defaults preserve its behaviour.
_MIGRATION_STEPS: dict[int, Callable[[RawRecord], None]] = {
    1: _migrate_from_version_1,
    5: _migrate_from_version_5,
}


def migrate_record(record: RawRecord) -> None:
    """Convert `record` to `FORMAT_VERSION` in place."""
    for version in range(record["format_version"], FORMAT_VERSION):
        if migrate := _MIGRATION_STEPS.get(version):
            migrate(record)
    record["format_version"] = FORMAT_VERSION
