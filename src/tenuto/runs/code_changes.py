"""Compares a run's stored code fingerprints with the current ones, and records accepted changes."""

from collections.abc import Mapping

from tenuto.errors import UsageError
from tenuto.methods.find import MethodLike, get_method_name
from tenuto.runs.checkpoint import Manifest
from tenuto.runs.directory import RunDirectory
from tenuto.runs.fingerprints import compute_fingerprint
from tenuto.runs.record import CodeChange, CodeFingerprint, CodeRole, Record
from tenuto.tasks.names import TaskLike, get_task_name, imports_user_code
from tenuto.user_code import is_file_reference

type Fingerprints = dict[CodeRole, CodeFingerprint]

ACCEPT_HINT = "add --accept-code-change (accept_code_change=True in Python)"


def compute_fingerprints(task: TaskLike | None, method: MethodLike | None) -> Fingerprints:
    """A built-in method has none, and neither has an object without a source file."""
    is_user_method = method is not None and is_file_reference(get_method_name(method))
    references: dict[CodeRole, TaskLike | None] = {
        "task": task,
        "method": method if is_user_method else None,
    }
    return {
        role: fingerprint
        for role, reference in references.items()
        if reference is not None and (fingerprint := compute_fingerprint(reference))
    }


def describe_difference(stored: CodeFingerprint, current: CodeFingerprint) -> str | None:
    """None if both are the same code. Hashes are compared without paths, since files may move."""
    if stored.name != current.name:
        entry_file = f" in {_format_paths([*current.files][:1])}" if current.files else ""
        return f"it is now {current.name}{entry_file}, not {stored.name}"
    changed = [
        path
        for path, file_hash in current.argument_files.items()
        if stored.argument_files.get(path, file_hash) != file_hash
    ]
    if sorted(stored.files.values()) != sorted(current.files.values()):
        changed += (
            _find_unmatched_files(current.files, stored.files)
            or _find_unmatched_files(stored.files, current.files)
            or [*current.files]
        )
    return f"{_format_paths(changed)} changed" if changed else None


def _find_unmatched_files(files: Mapping[str, str], others: Mapping[str, str]) -> list[str]:
    return [path for path, file_hash in files.items() if file_hash not in others.values()]


def _format_paths(keys: list[str]) -> str:
    paths = (key.rpartition(":")[0] if ".py:" in key else key for key in keys)
    return ", ".join(dict.fromkeys(paths))


def _get_stored_fingerprint(
    record: Record, role: CodeRole, current: CodeFingerprint
) -> CodeFingerprint:
    """A run without a fingerprint adopts `current`, unless its task id shows a difference."""
    if role == "task" and not imports_user_code(record.task) and current.name != record.task:
        return record.code_fingerprints.get(role, CodeFingerprint(name=record.task))
    return record.code_fingerprints.get(role, current)


def find_code_changes(record: Record, current: Fingerprints) -> dict[CodeRole, str]:
    """A description of each difference between `record`'s code and `current`."""
    return {
        role: difference
        for role, new in current.items()
        if (difference := describe_difference(_get_stored_fingerprint(record, role, new), new))
    }


def require_same_code(directory: RunDirectory, record: Record, current: Fingerprints) -> None:
    for role, difference in find_code_changes(record, current).items():
        raise UsageError(
            f"{directory.path} was trained with other code for its {role}: {difference}. "
            f"Restore that code, or train in another --out. If the change is harmless, "
            f"{ACCEPT_HINT}."
        )


def adopt_code(directory: RunDirectory, record: Record, current: Fingerprints) -> Record:
    """`record` with the `current` fingerprints, and a `CodeChange` for each that differs."""
    manifest = directory.checkpoint.manifest()
    changes = (
        CodeChange(
            step=manifest.counters.steps if manifest else 0,
            role=role,
            previous=_get_stored_fingerprint(record, role, current[role]),
        )
        for role in find_code_changes(record, current)
    )
    return record.model_copy(
        update={
            "code_fingerprints": record.code_fingerprints | current,
            "code_changes": (*record.code_changes, *changes),
        }
    )


def check_code(
    directory: RunDirectory,
    record: Record,
    task: TaskLike | None,
    method: MethodLike | None,
    accept_code_change: bool,
) -> Record:
    """`record` updated to the given code, which must be its own unless `accept_code_change`."""
    current = compute_fingerprints(task, method)
    if not accept_code_change:
        require_same_code(directory, record, current)
    # Unchanged code keeps its name, so that a report still groups the run with its other seeds.
    changes, names = find_code_changes(record, current), dict[str, str]()
    if task is not None and "task" in changes:
        names["task"] = get_task_name(task)
    if method is not None and "method" in changes:
        names["method"] = get_method_name(method)
    return adopt_code(directory, record, current).model_copy(update=names)


def drop_outdated_best(manifest: Manifest, record: Record) -> Manifest:
    """Returns from before an accepted change are not comparable with later ones."""
    best = manifest.best
    if best and any(best.step <= change.step for change in record.code_changes):
        return manifest.model_copy(update={"best": None})
    return manifest
