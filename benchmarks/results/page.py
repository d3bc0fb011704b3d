"""The generated parts of docs/results.md, each between `<!-- PART NAME -->` and `<!-- end -->`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from benchmarks.jobs import format_markdown_table
from benchmarks.results.claims import (
    CLAIMS,
    METRIC_LABELS,
    NOT_RUN,
    Claim,
    estimate_difference,
    get_values_by_task,
)
from benchmarks.results.sets import RESULT_SETS, build_report
from tenuto.analysis.aggregates import compute_improvement
from tenuto.analysis.intervals import estimate_mean, estimate_mean_over_tasks
from tenuto.analysis.render.table import Cell, Table, format_cell
from tenuto.analysis.results import Result
from tenuto.studies.bundled import get_bundled_studies
from tenuto.studies.spec import read_spec
from tenuto.text import to_file_name


def _format_table(header: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    names, *lines = Table("", "", "", header, list(rows)).to_text_rows()
    return format_markdown_table(names, lines) if lines else "Not run."


def _shorten_task(task: str) -> str:
    return re.sub(r"Continuous|-v\d.*", "", task)


def get_figure_path(name: str, task: str) -> str:
    return f"figures/results/{name}-{to_file_name(_shorten_task(task).removeprefix('dmc:'))}.svg"


def format_claims(source: str) -> str:
    def format_row(claim: Claim) -> list[Cell]:
        verdict, (higher, lower), difference, task_count = claim.judge(
            build_report(claim.result_set)
        )
        link = f"[{claim.result_set}](#{claim.result_set})"
        if verdict == NOT_RUN:
            return [claim.text, link, "", "", "", verdict]
        comparison = f"{METRIC_LABELS[claim.metric]}: `{higher}` − `{lower}`"
        get_tasks = RESULT_SETS[claim.result_set].get_planned_tasks
        task_counts = f"{task_count} of {len(get_tasks(higher) & get_tasks(lower))}"
        return [claim.text, link, comparison, difference, task_counts, f"**{verdict}**"]

    return _format_table(
        ("Claim", "Runs", "Measured", "Gap", "Tasks", "Verdict"), map(format_row, CLAIMS[source])
    )


def _format_task_table(name: str, title: str, get_cell: Callable[[Result], Cell]) -> str:
    """Format a table with a row per arm, and a column per task."""
    report, rows = build_report(name), dict[str, dict[str, Cell]]()
    for result in report.results:
        rows.setdefault(result.arm, {})[result.task] = get_cell(result)
    lines = ([arm, *(cells.get(task, "") for task in report.tasks)] for arm, cells in rows.items())
    return _format_table((title, *map(_shorten_task, report.tasks)), lines)


def _format_auc_table(name: str) -> str:
    scores = build_report(name).aucs
    has_several_tasks = len(scores.full_tasks) > 1
    rows = (
        [
            arm,
            *(estimate_mean(arms[arm]) if arm in arms else "" for arms in scores.by_task.values()),
            *([estimate_mean_over_tasks(scores.of(arm))] if has_several_tasks else []),
        ]
        for arm in scores.arms
    )
    mean = [f"Mean of the {len(scores.full_tasks)} that all have"] if has_several_tasks else []
    return _format_table(("Normalised AUC", *map(_shorten_task, scores.by_task), *mean), rows)


def _format_hold_metrics(result: Result) -> str:
    metrics = result.apr, result.mean("afr"), result.mean("act_share")
    return " / ".join(format_cell(metric)[0] or "-" for metric in metrics)


def _list_missing_runs(name: str) -> Iterator[str]:
    stored_arms = {(r.task.split(" (")[0], r.arm) for r in build_report(name).results}
    for study, spec in RESULT_SETS[name].specs.items():
        for task in spec.tasks:
            arms = [arm.name for arm in spec.arms if (task, arm.name) not in stored_arms]
            if arms:
                arm_suffix = "" if len(arms) == len(spec.arms) else f" ({'; '.join(arms)})"
                yield f"`{study}` on {_shorten_task(task)}{arm_suffix}"


def format_runs(name: str) -> str:
    report = build_report(name)
    commands = "\n".join(
        f"tenuto study results/{study}.toml" for study in RESULT_SETS[name].studies
    )
    parts = [f"```sh\n{commands}\n```"]
    if missing := list(_list_missing_runs(name)):
        parts.append(f"**Not run:** {', '.join(missing)}.")
    if report.results:
        parts += [
            _format_auc_table(name),
            _format_task_table(
                name, "Return", lambda result: estimate_mean(result.values["return"])
            ),
            _format_task_table(name, "APR / AFR / act share", _format_hold_metrics),
            "\n".join(
                f"![{_shorten_task(task)}]({get_figure_path(name, task)})" for task in report.tasks
            ),
        ]
    return "\n\n".join(parts)


def format_sdar_comparison(arm: str) -> str:
    """Format a table that compares `arm` with `sdar` on each task."""
    report = build_report("methods")
    values = {(r.task, r.arm): r.values for r in report.results}
    tasks = [
        task
        for task in get_values_by_task(report, "auc")
        if {(task, arm), (task, "sdar")} <= {*values}
    ]

    def get_pairs(metric: str, tasks: list[str]) -> list:
        return [(values[task, arm][metric], values[task, "sdar"][metric]) for task in tasks]

    def estimate_improvement(tasks: list[str]) -> Cell:
        return compute_improvement(*zip(*get_pairs("auc", tasks), strict=True), plain=False)

    rows = [
        [
            _shorten_task(task),
            estimate_improvement([task]),
            *(estimate_difference(get_pairs(f, [task])) for f in ("act_share", "return")),
        ]
        for task in tasks
    ]
    rows += [["All of these", estimate_improvement(tasks), "", ""]] if tasks else []
    return _format_table((f"`{arm}` against `sdar`", "P(higher AUC)", "Act share", "Return"), rows)


def format_published_tables(study: str) -> str:
    tables = read_spec(get_bundled_studies()[study], None).presentation.published
    return "\n\n".join(format_markdown_table((t.title, *t.columns[1:]), t.rows) for t in tables)


def render_page(page: str) -> str:
    parts = {
        "claims": format_claims,
        "runs": format_runs,
        "goal": format_sdar_comparison,
        "published": format_published_tables,
    }
    return re.sub(
        r"(<!-- (\w+) (\S+) -->\n).*?(<!-- end -->)",
        lambda match: f"{match[1]}\n{parts[match[2]](match[3])}\n\n{match[4]}",
        page,
        flags=re.S,
    )
