"""Stops a study's worker from training on code that was edited after the study started."""

from tenuto.errors import UsageError
from tenuto.methods.find import MethodLike
from tenuto.runs.code_changes import ACCEPT_HINT, describe_difference
from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import CodeRole, Record
from tenuto.runs.study import StudyDirectory
from tenuto.tasks.names import TaskLike

# Edited modules stay imported in a worker, even if the user reverts the files.
_imported_differences: dict[str, str] = {}


def require_study_code(
    directory: RunDirectory, record: Record, task: TaskLike, method: MethodLike | None
) -> None:
    """Does nothing unless `directory` is in a study that has `task` or `method` in its jobs."""
    if (study := StudyDirectory.find_parent(directory)) is None:
        return
    planned = study.read().code_fingerprints
    references: dict[CodeRole, object] = {"task": task, "method": method}
    for role, current in record.code_fingerprints.items():
        reference = references[role]
        if not isinstance(reference, str) or reference not in planned:
            continue
        key = planned[reference].model_dump_json()
        if difference := describe_difference(planned[reference], current):
            _imported_differences[key] = difference
        if key in _imported_differences:
            raise UsageError(
                f"The code of the {role} was edited after the study started: "
                f"{_imported_differences[key]}. Restore it and run the study again. If the change "
                f"is harmless, {ACCEPT_HINT}."
            )
