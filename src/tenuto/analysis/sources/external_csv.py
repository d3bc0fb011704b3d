"""Read other tools' curves from CSV files."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tenuto.analysis.sources import log_formats, sb3_monitor
from tenuto.analysis.sources.csv_table import CsvTable, add_path_to_errors, read_table
from tenuto.analysis.sources.curve_table import (
    LABEL_COLUMNS,
    OPTIONAL_COLUMNS,
    REQUIRED_COLUMNS,
    Curve,
    CurveKey,
    CurveTable,
)
from tenuto.analysis.sources.series import Problem, ReportData, Series
from tenuto.errors import UsageError, unknown_name_error
from tenuto.tasks.catalog import DMC
from tenuto.tasks.names import normalize_dmc_name

_PROGRESS_FILE = "progress.csv"


def validate_csv_options(columns: Mapping[str, str], labels: Mapping[str, str]) -> None:
    valid_columns = [*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS, "ignore"]
    for name in columns:
        if name not in valid_columns:
            raise unknown_name_error("column", name, valid_columns)
    for name, value in labels.items():
        if name not in LABEL_COLUMNS:
            raise unknown_name_error("label", name, LABEL_COLUMNS)
        if not value.strip():
            raise UsageError(f"The label {name} is empty. Give --labels {name}=VALUE.")


def find_sb3_logs(directory: Path) -> list[Path]:
    """Return each subdirectory's monitor files or, if it has none, its progress.csv."""
    monitors = sorted(directory.rglob(f"*{sb3_monitor.MONITOR_SUFFIX}"))
    monitored = {path.parent for path in monitors}
    progress_files = sorted(directory.rglob(_PROGRESS_FILE))
    return monitors + [path for path in progress_files if path.parent not in monitored]


def read_curves(path: Path, columns: Mapping[str, str], findings: ReportData) -> None:
    read_csv_files([path], columns, {}, findings)


def read_csv_files(
    paths: Sequence[Path],
    columns: Mapping[str, str],
    labels: Mapping[str, str],
    findings: ReportData,
) -> None:
    """Add the curves in `paths` to `findings`.

    `columns` maps Tenuto's column names to the files', and `labels` has values for absent columns.
    """
    known_columns = {
        *REQUIRED_COLUMNS,
        *OPTIONAL_COLUMNS,
        *log_formats.LOG_COLUMNS,
        *sb3_monitor.MONITOR_COLUMNS,
        *(name.strip().casefold() for names in columns.values() for name in names.split("+")),
    }
    monitors = []
    unique_paths = {path.resolve(): path for path in paths}.values()
    for path in unique_paths:
        with add_path_to_errors(path):
            table = read_table(path, known_columns)
            is_monitor = table.find_column("step", columns.get("step", "step")) is None
            if is_monitor and (monitor := sb3_monitor.parse_monitor(path, table)):
                monitors.append(monitor)
            else:
                _add_table(path, table, columns, labels, findings)
    _add_monitors(monitors, labels, findings)


def _add_table(
    path: Path,
    table: CsvTable,
    columns: Mapping[str, str],
    labels: Mapping[str, str],
    findings: ReportData,
) -> None:
    name = _get_default_name(path)
    sources: list[tuple[str, CsvTable, log_formats.LogFormat | None]]
    if run_tables := log_formats.split_wandb_chart(table):
        sources = [
            (run, run_table, log_formats.get_chart_format(run_table, columns))
            for run, run_table in run_tables.items()
        ]
    else:
        sources = [(name, table, log_formats.detect_log_format(table))]
    series_count = len(findings.series)
    for run, run_table, log_format in sources:
        curve_table = CurveTable(run_table, columns, log_format)
        # Runs are pooled only if a column or a label gives them the same method.
        defaults = {} if "seed" in curve_table.indices else {"method": run, "seed": run}
        for key, curve in curve_table.parse_curves(defaults | dict(labels)).items():
            _add_curve(key, curve, str(path), findings)
        if log_format:
            returns, step = map(curve_table.get_column_name, ("return", "step"))
            note = f"In {path}, the return is {returns} and the step is {step}."
            if step == "_step" or (run_tables and step == "Step"):
                note += " That is W&B's count of log calls, unless the program passed step=."
            findings.notes.append(note)
    if len(findings.series) == series_count:
        raise UsageError("there are no rows with a return under the header.")


def _add_monitors(
    monitors: Sequence[sb3_monitor.Monitor], labels: Mapping[str, str], findings: ReportData
) -> None:
    for monitor in monitors:
        if not len(monitor.returns):
            detail = f"{monitor.path} has no episodes."
            findings.problems.append(Problem("", "", "", "missing", False, detail))
    for run in sb3_monitor.group_parallel_envs([m for m in monitors if len(m.returns)]):
        path = min(monitor.path for monitor in run)
        task = run[0].env_id or labels.get("task")
        if not task:
            raise UsageError(f"{path} has no env_id. Give its task with --labels task=VALUE.")
        name = _get_default_name(path)
        key = CurveKey(task, labels.get("method", name), labels.get("seed", name))
        _add_curve(key, Curve(*sb3_monitor.merge_monitors(run)), str(path), findings)
        findings.notes.append(
            "A monitor file has the returns of single episodes, with any exploration noise."
        )
        if len(run) > 1:
            findings.notes.append(
                f"{len(run)} numbered monitor files in {path.parent} are read as the parallel envs "
                "of one run. Put each seed's files in its own directory."
            )


def _get_default_name(path: Path) -> str:
    """Return `path` without its suffix, or its directory if the file name is a tool's default."""
    has_default_name = path.name in (
        _PROGRESS_FILE,
        sb3_monitor.MONITOR_SUFFIX,
        f"0.{sb3_monitor.MONITOR_SUFFIX}",
    )
    return (
        path.parent if has_default_name and path.parent.name else path.with_suffix("")
    ).as_posix()


def _add_curve(key: CurveKey, curve: Curve, source: str, findings: ReportData) -> None:
    task = _normalize_task_name(key.task)
    random_return = curve.values.pop("random_return", [np.nan])[0]
    if np.isfinite(random_return):
        findings.random.setdefault(task, float(random_return))
    findings.series.append(Series(task, key.method, key.seed, source, curve.steps, curve.values))


def _normalize_task_name(name: str) -> str:
    """Other tools write dm_control's tasks as domain_task."""
    with suppress(UsageError):
        return normalize_dmc_name(DMC + name.removeprefix(DMC))
    return name
