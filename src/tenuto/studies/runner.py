"""Executes a study's unfinished runs, and records their errors in `study.json`."""

import time
from collections.abc import Sequence
from contextlib import closing

from tenuto.api.report import measure_task_random_return
from tenuto.errors import Interrupted, UsageError, warn
from tenuto.resources import require_disk
from tenuto.runs.study import FORMAT_VERSION, CoverageResult, StudyDirectory, StudyRecord
from tenuto.settings.read import to_settings
from tenuto.studies.code_versions import StudyCode
from tenuto.studies.coverage import coverage
from tenuto.studies.engines.base import Engine, JobFuture
from tenuto.studies.plan import Entry, plan_runs
from tenuto.studies.progress import StudyProgress
from tenuto.studies.seed_batches import batch_seeds, merge_jobs
from tenuto.studies.spec import Spec
from tenuto.tasks.names import get_task_label
from tenuto.training.signals import StopSignals

POLL_INTERVAL_S = 0.25


def run_study(
    spec: Spec,
    directory: StudyDirectory,
    engine: Engine,
    seeds_per_job: int | None,
    progress: bool,
    accept_code_change: bool,
) -> dict[str, str]:
    """Return each failed run's error. Up to `seeds_per_job` seeds share one compiled program."""
    stored = directory.read()
    if stored.scale != spec.scale and (stored.runs or stored.walks):
        raise UsageError(
            f"{directory.path} holds a study at the scale {stored.scale}, not {spec.scale}. "
            "Choose another --out."
        )
    entries = [] if spec.walks else plan_runs(spec, directory, stored)
    code = StudyCode(entries, directory, stored, accept_code_change)
    unfinished = [entry for entry in entries if not entry.finished]
    disk_bytes = sum(
        entry.cost.disk * entry.get_remaining_fraction(entry.steps_done) for entry in unfinished
    )
    require_disk(
        "The study", int(disk_bytes), directory.path, "Request fewer runs, or free some space."
    )
    random_returns = _measure_random_returns(entries, stored, remeasure=code.has_changed)
    with directory.lock():
        code.update_runs()
        record = _extend_record(directory.read(), spec, entries, random_returns, code)
        directory.write(record)
        if not unfinished:
            return {}
        seed_batches = batch_seeds(unfinished, seeds_per_job, engine.has_gpu)
        with closing(StudyProgress(entries, progress)) as progress_display:
            return _execute_jobs(seed_batches, engine, progress_display, directory, record)


def _measure_random_returns(
    entries: Sequence[Entry], stored: StudyRecord, remeasure: bool
) -> dict[str, float]:
    random_returns, attempted_labels = dict(stored.random), set(() if remeasure else stored.random)
    one_per_arm = {(entry.planned.task, entry.planned.arm): entry for entry in entries}
    for entry in one_per_arm.values():
        settings = to_settings(entry.job.settings)
        if (label := get_task_label(entry.planned.task, settings.task)) in attempted_labels:
            continue
        attempted_labels.add(label)
        try:
            random_returns[label] = measure_task_random_return(
                entry.job.task, settings, entry.job.steps
            )
        except UsageError as error:  # it must not stop the other tasks' runs
            warn(f"{label} will have no normalised scores. {error}")
    return random_returns


def _extend_record(
    record: StudyRecord,
    spec: Spec,
    entries: Sequence[Entry],
    random_returns: dict[str, float],
    code: StudyCode,
) -> StudyRecord:
    """Add `entries` to `record`, which keeps the runs of earlier commands."""
    requested_runs = {str(entry.planned) for entry in entries}
    changes: dict[str, object] = {
        "format_version": FORMAT_VERSION,
        "code_fingerprints": code.fingerprints,
        "presentation": spec.presentation,
        "scale": spec.scale,
        "runs": tuple(dict.fromkeys([*record.runs, *(entry.planned for entry in entries)])),
        "errors": {run: error for run, error in record.errors.items() if run not in requested_runs},
        "random": random_returns,
    }
    if spec.walks and spec.walks != record.walks:
        coverage_results = (
            CoverageResult(**result._asdict() | {"visits": result.visits.tolist()})
            for result in coverage(spec.walks)
        )
        changes |= {"walks": spec.walks, "coverage": tuple(coverage_results)}
    return record.model_copy(update=changes)


def _execute_jobs(
    seed_batches: Sequence[Sequence[Entry]],
    engine: Engine,
    progress_display: StudyProgress,
    directory: StudyDirectory,
    record: StudyRecord,
) -> dict[str, str]:
    errors: dict[str, str] = {}
    with closing(engine):
        jobs_per_device = engine.get_jobs_per_device(len(seed_batches))
        merged_jobs = [merge_jobs(seed_batch, jobs_per_device) for seed_batch in seed_batches]
        submitted = engine.submit(merged_jobs, directory.path.absolute())
        jobs = zip(seed_batches, submitted, strict=True)
        pending = [(entry, job) for seed_batch, job in jobs for entry in seed_batch]
        with StopSignals() as signals:  # after the engine has set its own handlers
            while pending and not signals.received:
                time.sleep(POLL_INTERVAL_S)
                polled, pending = pending, []
                for entry, job in polled:
                    if not job.done():
                        pending.append((entry, job))
                        continue
                    progress_display.record_result(entry, error := _get_job_error(job, entry))
                    if error is not None:
                        errors[str(entry.planned)] = error
                        directory.write(
                            record.model_copy(update={"errors": record.errors | errors})
                        )
                progress_display.refresh()
    if signals.received:
        message = "The study is stopped, and its runs are saved. To continue, run the same command."
        raise Interrupted(message, signals.received)
    return errors


def _get_job_error(job: JobFuture, entry: Entry) -> str | None:
    try:
        return job.result().get_error(entry.job)
    except Exception as error:
        return f"The engine lost it: {type(error).__name__}: {' '.join(str(error).split())[:500]}"
