"""Report on runs, studies and other tools' curves."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from tenuto.errors import UsageError, unknown_name_error
from tenuto.runs.directory import PathLike
from tenuto.settings.read import validate_model
from tenuto.settings.schema import Group, Settings
from tenuto.settings.values import Real
from tenuto.tasks.catalog import list_tasks
from tenuto.tasks.names import imports_user_code

if TYPE_CHECKING:
    from tenuto.analysis.report import Report
    from tenuto.analysis.sources.series import ReportData

MAX_RANDOM_STEPS = 10_000


class _Options(Group):
    columns: dict[str, str] = Field(default={})
    labels: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(default={})
    random: dict[str, Real] = Field(default={})


def report(
    paths: PathLike | Sequence[PathLike],
    *,
    out: PathLike | None = None,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, str | int] | None = None,
    random: Mapping[str, float] | None = None,
) -> "Report":
    """Compare all the runs in `paths`. It imports neither user code nor JAX.

    Args:
        paths: Directories of runs, studies or Stable-Baselines3 logs, and CSV files.
        out: An HTML file to write. Figures and tables go in a directory beside it.
        columns: A CSV's names for the task, method, seed, step, return and optional columns.
        labels: The task, method and seed of CSV files that lack those columns.
        random: A random policy's return, by task. A study has its own, and for `out` they are
            measured on the listed tasks that are installed.
    """
    from tenuto.analysis.render.output import Output
    from tenuto.analysis.report import Report
    from tenuto.analysis.sources.external_csv import (
        find_sb3_logs,
        read_csv_files,
        validate_csv_options,
    )
    from tenuto.analysis.sources.run_directories import read_run_directories
    from tenuto.analysis.sources.series import ReportData

    options = validate_model(_Options, {"columns": columns, "labels": labels, "random": random})
    validate_csv_options(options.columns, options.labels)
    findings = ReportData()
    output = None if out is None else Output(Path(out).expanduser())
    path_list = paths if isinstance(paths, list | tuple) else [paths]
    input_paths = list(dict.fromkeys(Path(path).expanduser() for path in path_list))  # type: ignore[arg-type]
    if not input_paths:
        raise UsageError("There is nothing to report on. Give a directory of runs or a CSV file.")
    for path in (path for path in input_paths if not path.exists()):
        raise UsageError(f"There is no {path}. Check the path.")
    csv_paths = [path for path in input_paths if not path.is_dir()]
    for directory in read_run_directories(
        [path for path in input_paths if path.is_dir()], findings
    ):
        if not (log_paths := find_sb3_logs(directory)):
            raise UsageError(
                f"There is no run in {directory}. Give a directory from `tenuto train`, `compare`, "
                "`study` or Stable-Baselines3, or the paths of CSV files."
            )
        csv_paths += log_paths
    read_csv_files(csv_paths, options.columns, options.labels, findings)
    tasks = dict.fromkeys(run.task for run in findings.series)
    for task in options.random.keys() - tasks.keys():
        raise unknown_name_error("task in --random", task, tasks)
    findings.random |= options.random
    if output:
        _measure_missing_random_returns(findings)
    result = Report(findings)
    if output:
        from tenuto.analysis.render.page import write_page

        write_page(result, output)
        result.page = output.page
        result.notes += output.notes
    return result


def measure_task_random_return(
    task: str, settings: Settings, steps: int = MAX_RANDOM_STEPS
) -> float:
    """Return a random policy's mean return, over about min(`steps`, MAX_RANDOM_STEPS) steps."""
    from tenuto.tasks.random_policy import measure_random_return
    from tenuto.tasks.source import make_env_builder

    # A random policy ignores observations, so skip rendering. A user's env may require pixels.
    task_settings = settings.task
    state_settings = (
        task_settings
        if imports_user_code(task)
        else task_settings.model_copy(update={"pixels": False})
    )
    with closing(make_env_builder(task, state_settings)()) as env:
        return measure_random_return(env, min(steps, MAX_RANDOM_STEPS), settings.eval.max_steps)


def _measure_missing_random_returns(findings: "ReportData") -> None:
    """Measure only built-in tasks without kwargs, so that a run's files cannot execute code."""
    installed = {info.name for info in list_tasks() if info.installed}
    arms: dict[str, set[tuple[str, int]]] = {}
    for run in findings.series:
        arms.setdefault(run.task, set()).add((run.arm, id(run.setup) if run.setup else 0))
    for task in (task for task, task_arms in arms.items() if len(task_arms) > 1):
        name, settings = findings.envs.get(task, (task, Settings()))
        if task not in findings.random and name in installed and not settings.task.kwargs:
            with suppress(UsageError):  # the report then says that it has no scores
                findings.random[task] = measure_task_random_return(name, settings)
