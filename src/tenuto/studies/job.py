"""A serializable description of one run, or of several that train together, for a worker."""

from typing import Any

from pydantic import Field

from tenuto.settings.schema import FrozenModel


class Job(FrozenModel):
    output_directory: str
    working_directory: str
    task: str
    method: str
    preset: str
    steps: int
    seed: int
    settings: dict[str, Any]
    memory: int  # an estimate for all of its runs, in bytes
    has_jax_env: bool = False
    batched_jobs: tuple["Job", ...] = ()  # further runs, which differ in seed or traced settings
    jobs_per_device: int = 1  # the maximum number of concurrent jobs on its device

    @property
    def runs(self) -> list["Job"]:
        return [self, *self.batched_jobs]

    @property
    def log_path(self) -> str:
        """The path of the file that receives the run's stdout and stderr."""
        return f"{self.output_directory}.log"


class Outcome(FrozenModel):
    error: str | None = None  # of the whole job
    stopped: bool = False  # by a signal, so the job can be retried
    errors: dict[str, str] = Field(default={})  # of single runs, by their output directory

    def get_error(self, run: Job) -> str | None:
        return self.error or self.errors.get(run.output_directory)
