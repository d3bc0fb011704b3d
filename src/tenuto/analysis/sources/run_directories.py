"""Find and read the runs and studies under some directories."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from tenuto.analysis.sources.code_versions import label_code_versions
from tenuto.analysis.sources.series import (
    Problem,
    ReportData,
    Series,
    StoredWarning,
    average_by_step,
)
from tenuto.errors import UsageError
from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import Record
from tenuto.runs.study import RunKey, StudyDirectory
from tenuto.settings.read import Overrides, read_overrides
from tenuto.tasks.names import get_task_label
from tenuto.user_code import strip_file_path

# These settings affect evaluation, logging and checkpoints, but not the learned policy.
_NON_LEARNING_SETTINGS = {"eval": True, "log": True, "loop": {"checkpoint_every"}}


def read_run_directories(paths: Iterable[Path], findings: ReportData) -> list[Path]:
    """Add the runs under `paths` to `findings`, and return the paths that have none."""
    reader, paths_without_runs = _RunReader(findings), []
    for path in paths:
        if RunDirectory(path).contains_run:
            reader.read_run(RunDirectory(path))
            continue
        directories = list(_find_directories(path))
        if not directories:
            paths_without_runs.append(path)
        for directory in directories:
            if isinstance(directory, StudyDirectory):
                reader.read_study(directory)
            else:
                reader.read_run_or_record_error(directory)
    label_code_versions(reader.runs, findings)
    return paths_without_runs


def _find_directories(path: Path) -> Iterator[RunDirectory | StudyDirectory]:
    for parent, subdirectories, _ in os.walk(path):
        subdirectories.sort()
        run, study = RunDirectory(parent), StudyDirectory(parent)
        if run.contains_run or study.contains_study:
            subdirectories.clear()
            yield run if run.contains_run else study
        else:  # follow only symlinks to runs, since others may form cycles
            links = (RunDirectory(Path(parent, name)) for name in subdirectories)
            yield from (run for run in links if run.path.is_symlink() and run.contains_run)


class _RunReader:
    def __init__(self, findings: ReportData) -> None:
        self._findings, self._visited_paths = findings, set[Path]()
        self._setups: dict[str, Overrides] = {}
        self.runs: list[tuple[Series, Record]] = []

    def _mark_visited(self, path: Path) -> bool:
        """Return whether this is the first visit to `path`."""
        previous_count = len(self._visited_paths)
        self._visited_paths.add(path.resolve())
        return len(self._visited_paths) > previous_count

    def read_study(self, directory: StudyDirectory) -> None:
        if not self._mark_visited(directory.path):
            return
        record, findings = directory.read(), self._findings
        findings.studies.append(record)
        findings.random |= record.random
        labels: dict[str, str] = {}
        absent_runs = []
        for run_key in record.runs:
            run = directory.run(run_key)
            error = record.errors.get(str(run_key))
            if not run.contains_run:
                absent_runs.append((run_key, error))
            elif label := self.read_run_or_record_error(run, run_key, error):
                labels[run_key.task] = label
        for run_key, error in absent_runs:
            names = labels.get(run_key.task, run_key.task), run_key.arm, str(run_key.seed)
            state, detail = ("failed", error) if error else ("missing", "It has no run directory.")
            findings.problems.append(Problem(*names, state, False, detail))

    def read_run_or_record_error(
        self, directory: RunDirectory, run_key: RunKey | None = None, error: str | None = None
    ) -> str | None:
        try:
            return self.read_run(directory, run_key, error)
        except UsageError as read_error:
            self._findings.problems.append(
                Problem("", "", "", "unreadable", False, str(read_error))
            )
            return None

    def read_run(
        self, directory: RunDirectory, run_key: RunKey | None = None, error: str | None = None
    ) -> str | None:
        """Add the run's `Series` or `Problem` to the findings, and return its task label."""
        if not self._mark_visited(directory.path):
            return None
        record, findings = directory.read(), self._findings
        # `run_key` has the names that the user typed, and `record` has absolute file paths.
        name, arm = (run_key.task, run_key.arm) if run_key else (record.task, record.method)
        task = get_task_label(name, record.settings.task)
        findings.envs.setdefault(task, (record.task, record.settings))
        names = task, arm, str(record.seed)
        findings.warnings += [StoredWarning(*names, message) for message in record.warnings]
        steps, values = _read_evaluations(directory)
        finished = record.status == "finished"
        if record.status == "failed" or (error and not finished):
            detail = f"{directory.path}: {error or record.error}"
            findings.problems.append(Problem(*names, "failed", False, detail))
        elif not len(steps):
            state = "missing" if finished else "unfinished"
            detail = f"{directory.path} has no evaluation{'' if finished else ' yet'}."
            findings.problems.append(Problem(*names, state, False, detail))
        elif _is_untrained(directory, record, steps[-1]):
            detail = (
                f"{directory.path} had no update before its last evaluation, at step "
                f"{steps[-1]:,.0f} (loop.warmup_steps={record.settings.loop.warmup_steps:,})."
            )
            findings.problems.append(Problem(*names, "untrained", False, detail))
        else:
            setup = self._get_setup(record)
            series = Series(*names, str(directory.path), steps, values, setup, finished, directory)
            findings.series.append(series)
            self.runs.append((series, record))
        return task

    def _get_setup(self, record: Record) -> Overrides:
        """Return the method, preset and settings. Equal setups share one dict."""
        key = f"{record.method} {record.preset} {record.settings.model_dump_json()}"
        if key not in self._setups:
            groups = record.settings.model_dump(mode="json", exclude=_NON_LEARNING_SETTINGS)  # type: ignore[arg-type]
            method_and_preset = {"method": strip_file_path(record.method), "preset": record.preset}
            self._setups[key] = method_and_preset | read_overrides(groups)
        return self._setups[key]


def _is_untrained(directory: RunDirectory, record: Record, evaluation_step: float) -> bool:
    """Return whether the policy had no update before `evaluation_step`."""
    with suppress(UsageError):  # the curves do not depend on the checkpoint
        manifest = directory.checkpoint.manifest()
        if (
            manifest
            and not manifest.counters.updates
            and manifest.counters.steps >= evaluation_step
        ):
            return True
    return evaluation_step < record.settings.loop.warmup_steps


def _read_evaluations(directory: RunDirectory) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    rows = directory.evaluations.columns("step", "return", "length", "apr", "afr", "wall_s")
    if not len(rows.get("return", ())):
        return np.empty(0), {}
    step, values = rows["step"], {}
    for name in rows.keys() & {"return", "wall_s"}:
        steps, values[name] = average_by_step(step, rows[name])
    if {"length", "apr", "afr"} <= rows.keys():
        transition_counts = rows["length"] - 1  # pooled, as in `tenuto eval`
        values["switch_rate"] = average_by_step(step, 1 / rows["apr"], transition_counts)[1]
        values["afr"] = average_by_step(step, rows["afr"], transition_counts)[1]
    holds = directory.holds.columns("step", "act_share", "budget_met")
    for name in holds.keys() - {"step"}:
        values_by_step = dict(zip(holds["step"], holds[name], strict=True))
        values[name] = np.array([values_by_step.get(step, np.nan) for step in steps])
    return steps, values
