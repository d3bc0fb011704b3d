"""A study directory: `study.json`, which lists the planned runs, and their run directories."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from tenuto.runs import files
from tenuto.runs.directory import PathLike, RunDirectory
from tenuto.runs.lock import lock_directory
from tenuto.runs.record import CodeFingerprint
from tenuto.settings.schema import FrozenModel, Group
from tenuto.settings.values import Real
from tenuto.text import to_file_name

FORMAT_VERSION = 2
RECORD_FILE = "study.json"


class PublishedTable(FrozenModel):
    """A table of results from a paper, which the report shows unchanged."""

    title: str
    source: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]

    @model_validator(mode="after")
    def _check_row_lengths(self) -> Self:
        if any(len(row) != len(self.columns) for row in self.rows):
            raise ValueError("each row must have a cell for each column")
        return self


class Presentation(Group):
    """A study's options for its report."""

    title: str = ""
    about: str = ""
    bootstrap: Literal["corrected", "plain"] = "corrected"
    score_scale: Real | None = Field(default=None, gt=0)  # score = return / score_scale
    groups: dict[str, tuple[str, ...]] = Field(default={})
    published: tuple[PublishedTable, ...] = ()


class RunKey(FrozenModel):
    task: str
    arm: str
    seed: int

    def __str__(self) -> str:
        return f"{self.arm} on {self.task}, seed {self.seed}"


class CoverageResult(FrozenModel):
    """A result of the grid-coverage experiment."""

    policy: str
    episode_steps: int
    steps: int
    percent: float
    deviation: float
    visits: list[list[float]]


class StudyRecord(FrozenModel):
    format_version: int = FORMAT_VERSION
    presentation: Presentation = Presentation()
    scale: str | None = None
    runs: tuple[RunKey, ...] = ()
    errors: dict[str, str] = Field(default={})  # by `str(RunKey)`
    random: dict[str, float] = Field(default={})  # a random policy's return, by task
    walks: int | None = None
    coverage: tuple[CoverageResult, ...] = ()
    # Of the latest command's jobs, by their `task` or `method`. Format 1 has none.
    code_fingerprints: dict[str, CodeFingerprint] = Field(default={})


class StudyDirectory:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()

    @classmethod
    def find_parent(cls, run: RunDirectory) -> Self | None:
        """The study that has `run` at `runs/TASK/ARM/seed-N`, if there is one."""
        runs_path = run.path.absolute().parent.parent.parent
        study = cls(runs_path.parent)
        return study if runs_path.name == "runs" and study.contains_study else None

    @property
    def contains_study(self) -> bool:
        return (self.path / RECORD_FILE).is_file()

    def run(self, run_key: RunKey) -> RunDirectory:
        """The path is derived from `run_key`, so `study.json` cannot point outside the study."""
        names = to_file_name(run_key.task), to_file_name(run_key.arm), f"seed-{run_key.seed}"
        return RunDirectory(self.path.joinpath("runs", *names))

    def read(self) -> StudyRecord:
        """Return an empty record if the directory is missing or empty."""
        if not self.contains_study:
            files.require_empty(self.path, self.path, RECORD_FILE)
            return StudyRecord()
        return files.read_json(
            self.path / RECORD_FILE, self.path / RECORD_FILE, StudyRecord, FORMAT_VERSION
        )

    def write(self, record: StudyRecord) -> None:
        files.write_atomically(
            self.path / RECORD_FILE, record.model_dump_json(indent=1).encode() + b"\n"
        )

    @contextmanager
    def lock(self) -> Iterator[None]:
        files.make_directory(self.path, self.path)
        with lock_directory(self.path, self.path):
            yield
