"""`run.json`: a run's task, method, settings, software versions, hardware and status."""

import platform
from contextlib import suppress
from importlib import metadata
from typing import Literal

from pydantic import Field, NonNegativeInt

from tenuto.resources import get_core_count
from tenuto.settings.schema import FrozenModel, Job, Settings
from tenuto.tasks.limits import resolve_budget
from tenuto.tasks.spaces import Spaces

FORMAT_VERSION = 6
Status = Literal["running", "finished", "interrupted", "failed"]
CodeRole = Literal["task", "method"]

_PACKAGES = "tenuto jax jaxlib equinox optax numpy gymnasium mujoco ufal.pybox2d dm_control"


class CodeFingerprint(FrozenModel):
    """Identifies the version of a task's or method's code."""

    name: str  # of the factory, class or task id, without a file path
    files: dict[str, str] = Field(default={})  # the hash of each user file, by path
    # The same for the classes and functions that a callable object holds. Those are its data, so
    # it may hold others later, but these must not be edited.
    argument_files: dict[str, str] = Field(default={})


class CodeChange(FrozenModel):
    """A code change that the user accepted when the checkpoint was at `step`."""

    step: NonNegativeInt
    role: CodeRole
    previous: CodeFingerprint


class Record(Job):
    format_version: int = FORMAT_VERSION
    task: str
    status: Status = "running"
    error: str | None = None
    settings: Settings
    spaces: Spaces
    versions: dict[str, str]
    hardware: dict[str, str | int]
    warnings: tuple[str, ...] = ()  # the messages of the run's RunWarnings that still apply
    code_fingerprints: dict[CodeRole, CodeFingerprint] = Field(default={})
    code_changes: tuple[CodeChange, ...] = ()

    @property
    def budget(self) -> tuple[float, ...] | None:
        return resolve_budget(self.settings, self.spaces.action_size)


def get_package_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _PACKAGES.split():
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def get_hardware_info() -> dict[str, str | int]:
    import jax

    return {
        "system": platform.system(),
        "machine": platform.machine(),
        "cores": get_core_count(),
        "device": jax.devices()[0].device_kind,
    }
