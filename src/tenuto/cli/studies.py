"""The compare, tradeoff, study and report commands."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tenuto
from tenuto.cli.parser import pop_settings
from tenuto.cli.printing import print_json, print_table
from tenuto.errors import StudyError
from tenuto.text import to_printable

if TYPE_CHECKING:
    from tenuto.studies.api import DryRun

MAX_PRINTED_PROBLEMS = 30


def compare(**options: Any) -> None:
    settings = pop_settings(options)
    _run_study_command(tenuto.compare, settings=settings, **options)


def tradeoff(**options: Any) -> None:
    settings = pop_settings(options)
    _run_study_command(tenuto.tradeoff, settings=settings, **options)


def study(**options: Any) -> None:
    _run_study_command(tenuto.study, **options)


def _run_study_command(
    function: Callable[..., Any], json: bool, quiet: bool, **options: Any
) -> None:
    try:
        with redirect_stdout(sys.stderr):  # keep an env's output out of the JSON on stdout
            result = function(progress=not quiet, **options)
    except StudyError as error:
        _print_report(error.report, json)
        raise
    (_print_dry_run if options["dry_run"] else _print_report)(result, json)


def report(
    paths: list[str],
    out: str | None,
    json: bool,
    columns: list[Any],
    labels: list[Any],
    random: list[Any],
) -> None:
    if out is None and not json:
        first_path = Path(paths[0]).expanduser()
        out = str(
            (first_path if len(paths) == 1 and first_path.is_dir() else Path()) / "report.html"
        )
    result = tenuto.report(
        paths, out=out, columns=dict(columns), labels=dict(labels), random=dict(random)
    )
    _print_report(result, json)


def _print_report(result: "tenuto.Report", json: bool) -> None:
    from tenuto.analysis.render import tables

    if json:
        print_json(result.summary())
        return
    problems = tables.build_problems_table(result)
    printed_problems = problems._replace(rows=problems.rows[:MAX_PRINTED_PROBLEMS])
    for table in (
        tables.build_coverage_table(result),
        tables.build_results_table(result),
        printed_problems,
    ):
        if table.rows:
            header, *rows = table.to_text_rows()
            print_table(header, rows)
            print()
    if len(problems.rows) > MAX_PRINTED_PROBLEMS:
        print(f"The page lists {len(problems.rows) - MAX_PRINTED_PROBLEMS:,} more such runs.")
    for line in (*result.verdicts, *map(str, result.warnings), *result.notes):
        print(to_printable(line))
    if result.scale:
        print(f"Scale: {to_printable(result.scale)}")
    print(f"Report: {result.page}")


def _print_dry_run(plan: "DryRun", json: bool) -> None:
    from tenuto.resources import format_size

    if json:
        totals = {name: getattr(plan, name) for name in ("workers", "seconds", "memory", "disk")}
        print_json({"runs": [run._asdict() for run in plan.runs], **totals})
        return

    def format_duration(seconds: float) -> str:
        return str(timedelta(seconds=round(seconds)))

    print_table(
        ("task", "arm", "seed", "steps", "done", "time left", "memory", "disk"),
        (
            (
                *map(to_printable, (run.task, run.arm)),
                *(f"{count:,}" for count in (run.seed, run.steps, run.steps_done)),
                format_duration(run.seconds),
                *map(format_size, (run.memory, run.disk)),
            )
            for run in plan.runs
        ),
    )
    print(
        f"\n{sum(run.seconds > 0 for run in plan.runs):,} of {len(plan.runs):,} runs to do, "
        f"{plan.workers} at a time: about {format_duration(plan.seconds)} on CPUs, "
        f"{format_size(plan.memory)} "
        f"of memory and {format_size(plan.disk)} of disk. The time is good to a factor of two."
    )


def list_studies(json: bool) -> None:
    studies = tenuto.list_studies()
    if json:
        print_json([info._asdict() for info in studies])
        return
    print_table(("name", "title"), studies)
    print("\nRun one with: tenuto study NAME --scale smoke|laptop|paper")
