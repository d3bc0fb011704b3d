"""The interface of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple, Protocol

from tenuto.errors import missing_extra_error, unknown_name_error
from tenuto.studies.job import Job, Outcome


class EngineInfo(NamedTuple):
    class_path: str  # relative to this package
    required_module: str | None = None  # installed by the extra of the engine's name


ENGINES = {
    "local": EngineInfo("local:LocalEngine"),
    "ray": EngineInfo("ray:RayEngine", "ray"),
    "slurm": EngineInfo("slurm:SlurmEngine", "submitit"),
}


class JobFuture(Protocol):
    """The future of a submitted job."""

    def done(self) -> bool: ...

    def result(self) -> Outcome:
        """Return the job's outcome, or raise if the engine lost the job."""


class Engine(ABC):
    """Runs jobs. The constructor validates `workers` and `options`, and starts no process."""

    def __init__(self, workers: int | None, options: Mapping[str, Any]) -> None:
        self.workers, self.options = workers, dict(options)

    @property
    @abstractmethod
    def has_gpu(self) -> bool:
        """Whether jobs compute on a GPU."""

    def get_jobs_per_device(self, job_count: int) -> int:
        """Return the maximum number of `job_count` submitted jobs that share a device at once."""
        return 1

    @abstractmethod
    def submit(self, jobs: Sequence[Job], study_directory: Path) -> Sequence[JobFuture]:
        """Queue `jobs`, and return their futures in the same order."""

    @abstractmethod
    def close(self) -> None:
        """Signal running jobs to checkpoint and stop, and cancel queued jobs."""


def find_engine(name: str) -> type[Engine]:
    if name not in ENGINES:
        raise unknown_name_error("engine", name, ENGINES)
    info = ENGINES[name]
    if info.required_module and find_spec(info.required_module) is None:
        raise missing_extra_error(f"The engine {name}", name)
    return resolve_name(f"{__package__}.{info.class_path}")
