"""Keeps all the runs of a study on one version of the user's code."""

from collections.abc import Sequence
from contextlib import suppress

from tenuto.errors import UsageError
from tenuto.runs.code_changes import (
    Fingerprints,
    adopt_code,
    compute_fingerprints,
    find_code_changes,
    require_same_code,
)
from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import CodeFingerprint, Record
from tenuto.runs.study import RunKey, StudyDirectory, StudyRecord
from tenuto.studies.plan import Entry
from tenuto.user_code import strip_file_path


class StudyCode:
    """The current code of `entries`. The constructor compares it with every started run.

    Raises:
        UsageError: If a run used other code, unless `accept_code_change`.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        directory: StudyDirectory,
        stored: StudyRecord,
        accept_code_change: bool,
    ) -> None:
        self._tasks = {entry.planned.task: entry.job.task for entry in entries}
        self._methods = {entry.planned.arm: entry.job.method for entry in entries}
        self.fingerprints: dict[str, CodeFingerprint] = {}  # by the jobs' task or method
        for task in self._tasks.values():
            self.fingerprints[task] = compute_fingerprints(task, None)["task"]
        for method in self._methods.values():
            if fingerprint := compute_fingerprints(None, method).get("method"):
                self.fingerprints[method] = fingerprint
        self._file_hashes = {
            path: file_hash
            for fingerprint in self.fingerprints.values()
            for path, file_hash in fingerprint.files.items()
        }
        # Whether results from before this call, such as random returns, are of other code.
        self.has_changed = any(
            stored.code_fingerprints.get(reference, fingerprint) != fingerprint
            for reference, fingerprint in self.fingerprints.items()
        )
        self._changed_runs: list[tuple[RunDirectory, Fingerprints]] = []
        self._unversioned_runs: list[tuple[RunDirectory, Fingerprints]] = []
        run_keys = dict.fromkeys([*stored.runs, *(entry.planned for entry in entries)])
        for run_key in run_keys if self._file_hashes else ():
            self._compare_run(directory.run(run_key), run_key, accept_code_change)

    def _compare_run(self, run: RunDirectory, run_key: RunKey, accept_code_change: bool) -> None:
        try:
            record = run.read()
        except UsageError:  # not started, or damaged, which the report says
            return
        current = self._get_current_fingerprints(run_key, record)
        if not accept_code_change:
            require_same_code(run, record, current)
        if find_code_changes(record, current):
            self._changed_runs.append((run, current))
            self.has_changed = True
        elif current.keys() - record.code_fingerprints.keys():
            self._unversioned_runs.append((run, current))

    def _get_current_fingerprints(self, run_key: RunKey, record: Record) -> Fingerprints:
        # A task or arm that is not requested now may share files with one that is.
        current: Fingerprints = {}
        for role, stored in record.code_fingerprints.items():
            files = {path: self._file_hashes.get(path, old) for path, old in stored.files.items()}
            current[role] = stored.model_copy(update={"files": files})
        if run_key.task in self._tasks:
            current["task"] = self.fingerprints[self._tasks[run_key.task]]
        method = self._methods.get(run_key.arm, "")
        is_same_method = strip_file_path(method) == strip_file_path(record.method)
        if method in self.fingerprints and is_same_method:
            current["method"] = self.fingerprints[method]
        return current

    def update_runs(self) -> None:
        """Record accepted changes, and give runs of earlier formats the current fingerprints."""
        for run, current in self._changed_runs:
            _write_fingerprints(run, current)
        for run, current in self._unversioned_runs:
            with suppress(UsageError):  # an earlier worker is still saving; its resume adopts them
                _write_fingerprints(run, current)


def _write_fingerprints(run: RunDirectory, current: Fingerprints) -> None:
    with run.lock():
        run.write(adopt_code(run, run.read(), current))
