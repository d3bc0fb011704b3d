"""Keeps the status and the warnings in `run.json` current while a run trains."""

from tenuto.errors import warn
from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import Record, Status

_UNTRAINED_PREFIX = "The run ended before its first update"


class RecordWriter:
    """Writes `record` for a run that starts or resumes at `start_step`."""

    def __init__(self, directory: RunDirectory, record: Record, start_step: int) -> None:
        # A restart from step 0 discards all results. `warn_untrained` is decided at every end.
        warnings = tuple(
            message
            for message in record.warnings
            if start_step and not message.startswith(_UNTRAINED_PREFIX)
        )
        self._directory = directory
        self._record = record.model_copy(update={"warnings": warnings})

    def set_status(self, status: Status, error: str | None = None) -> None:
        self._write(status=status, error=error)

    def warn(self, message: str) -> None:
        """Store `message`, and issue it as a RunWarning."""
        self.store_warning(message)
        warn(message)

    def warn_untrained(self) -> None:
        warmup_steps = self._record.settings.loop.warmup_steps
        self.warn(
            f"{_UNTRAINED_PREFIX}, so its policy is untrained. The warm-up "
            f"takes {warmup_steps:,} steps: train for more than that."
        )

    def store_warning(self, message: str) -> None:
        if message not in self._record.warnings:
            self._write(warnings=(*self._record.warnings, message))

    def _write(self, **fields: object) -> None:
        self._record = self._record.model_copy(update=fields)
        self._directory.write(self._record)
