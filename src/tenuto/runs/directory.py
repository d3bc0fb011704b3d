"""Creates, opens and locks a run directory."""

import itertools
import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from tenuto.errors import UsageError
from tenuto.runs import files
from tenuto.runs.checkpoint import Checkpoint
from tenuto.runs.lock import lock_directory
from tenuto.runs.migrations import migrate_record
from tenuto.runs.record import FORMAT_VERSION, Record
from tenuto.runs.table import Table
from tenuto.runs.trace import Trace
from tenuto.settings.read import format_validation_error

EVAL_COLUMNS = ("step", "episode", "return", "length", "apr", "afr", "wall_s")
TRAIN_COLUMNS = ("step", "wall_s", "steps_per_s", "episodes", "return", "apr", "afr", "act_share")
RECORD_FILE, _TRACE_FILE = "run.json", "episode.json"

PathLike = str | os.PathLike[str]


class _StoredRecord(BaseModel, extra="allow"):
    """`run.json` of any format version, with its other fields not yet validated."""

    format_version: int


class RunDirectory:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()  # as the user gave it, for messages
        self._root = self.path.absolute()  # an env may change the working directory
        self.checkpoint = Checkpoint(self._root / "checkpoint")
        self.evaluations = Table(self._root / "eval.csv", EVAL_COLUMNS)
        self.holds = Table(self._root / "holds.csv", ("step", "act_share", "decisions"))
        self.training = Table(self._root / "train.csv", TRAIN_COLUMNS)
        self.tensorboard = self._root / "tensorboard"

    @classmethod
    def create_unique(cls, task: str, method: str, seed: int) -> Self:
        """Create a directory under `runs/` with an unused name."""
        stem = re.sub(r"[^\w.-]+", "-", f"{Path(task).name}-{Path(method).name}-s{seed}")
        for suffix in itertools.count(1):
            directory = cls(Path("runs", stem if suffix == 1 else f"{stem}-{suffix}"))
            if not directory.path.exists() and directory._create_directory():
                return directory
        raise AssertionError

    def _create_directory(self) -> bool:
        return files.make_directory(self._root, self.path)

    @property
    def contains_run(self) -> bool:
        return (self._root / RECORD_FILE).is_file()

    def command(self, name: str, *options: str) -> str:
        """Return the shell-quoted command line `tenuto NAME PATH OPTIONS`."""
        path = str(self.path)
        return shlex.join(["tenuto", name, f"./{path}" if path[0] == "-" else path, *options])

    def require_empty(self) -> None:
        if self.contains_run:
            raise UsageError(
                f"{self.path} already holds a run, and train never overwrites one. "
                f"Choose another --out, or continue it with: {self.command('resume')}"
            )
        files.require_empty(self._root, self.path, RECORD_FILE)

    @contextmanager
    def create(self, record: Record) -> Iterator[None]:
        """Create the directory, write `record`, and hold the lock inside the context."""
        self._create_directory()
        with self.lock():
            self.require_empty()
            self.write(record)
            yield

    def lock(self, wait: bool = False) -> AbstractContextManager[None]:
        return lock_directory(self._root, self.path, wait)

    def write(self, record: Record) -> None:
        files.write_atomically(
            self._root / RECORD_FILE, record.model_dump_json(indent=2).encode() + b"\n"
        )

    def read(self) -> Record:
        if not self.contains_run:
            raise self._make_not_a_run_error()
        display_path = self.path / RECORD_FILE
        stored = files.read_json(
            self._root / RECORD_FILE, display_path, _StoredRecord, FORMAT_VERSION
        )
        raw_record = stored.model_dump()
        try:
            migrate_record(raw_record)
        except (KeyError, TypeError):
            reason = f"it lacks fields of format version {stored.format_version}"
            raise files.CorruptFileError(display_path, reason) from None
        try:
            return Record.model_validate_json(json.dumps(raw_record))
        except ValidationError as error:
            reason = format_validation_error(error).rstrip(".")
            raise files.CorruptFileError(display_path, reason) from None

    def write_trace(self, trace: Trace) -> None:
        files.write_atomically(self._root / _TRACE_FILE, trace.model_dump_json().encode())

    def read_trace(self) -> Trace | None:
        path = self._root / _TRACE_FILE
        return files.read_json(path, self.path / _TRACE_FILE, Trace) if path.exists() else None

    def _make_not_a_run_error(self) -> UsageError:
        cause = f"has no {RECORD_FILE}" if self._root.exists() else "does not exist"
        nearby_records = [*self.path.glob(f"*/{RECORD_FILE}"), *self.path.parent.glob(RECORD_FILE)]
        suggestion = f", such as {min(nearby_records).parent}" if nearby_records else ""
        return UsageError(
            f"{self.path} is not a run: it {cause}. "
            f"Give a directory that `tenuto train` created{suggestion}."
        )
