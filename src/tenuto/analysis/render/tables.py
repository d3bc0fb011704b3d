"""The tables of a report."""

import math

from tenuto.analysis.aggregates import STATISTIC_NAMES
from tenuto.analysis.arms import find_differing_settings
from tenuto.analysis.intervals import estimate_mean, estimate_mean_over_tasks
from tenuto.analysis.render.table import Cell, Table
from tenuto.analysis.report import Report
from tenuto.analysis.scores import Scores, group_tasks
from tenuto.analysis.sources.curve_table import OPTIONAL_COLUMNS, REQUIRED_COLUMNS
from tenuto.settings.read import Overrides, format_value

T_INTERVAL_CAPTION = "Intervals are 95% over seeds, from Student's t."
STATISTIC_TITLES = dict(
    zip(STATISTIC_NAMES, ("Mean", "Median", "IQM", "Optimality gap"), strict=True)
)


def build_results_table(report: Report) -> Table:
    rows: list[list[Cell]] = []
    has_budgets = any(result.budget_met is not None for result in report.results)
    for result in report.results:
        seed_count = len(result.runs)
        planned_count = report.get_planned_count(result)
        count = (
            f"{seed_count}" if seed_count == planned_count else f"{seed_count} of {planned_count}"
        )
        hold_metrics = result.apr, result.mean("act_share"), result.mean("afr")
        rows.append(
            [
                result.task,
                result.arm,
                estimate_mean(result.values["return"]),
                count,
                result.step,
                *hold_metrics,
            ]
        )
        if has_budgets:
            rows[-1].append(
                "" if result.budget_met is None else f"{result.budget_met} of {seed_count}"
            )
    caption = (
        f"{T_INTERVAL_CAPTION} APR is the mean number of steps that a value lasts, the act share "
        "is how often the policy chose a fresh value, and AFR is the mean change per step."
    )
    header = ("Task", "Method", "Return", "Seeds", "Step", "APR", "Act share", "AFR")
    budget_header = ("Budget met",) if has_budgets else ()
    return Table("results", "Return and persistence", caption, header + budget_header, rows)


def describe_scores(report: Report) -> str:
    if scale := report.presentation.score_scale:
        return f"A score is the return over {scale:,g}."
    return "A random policy scores 0 and the best arm 1, so scores move when the arms change."


def build_scores_table(
    report: Report, scores: Scores, name: str, title: str, description: str
) -> Table:
    arms, full_tasks = scores.arms, scores.full_tasks
    rows: list[list[Cell]] = [
        [
            task,
            *(estimate_mean(scores_by_arm[arm]) if arm in scores_by_arm else "" for arm in arms),
            report.findings.random.get(task, math.nan),
        ]
        for task, scores_by_arm in scores.by_task.items()
    ]
    if len(full_tasks) > 1:
        for group, tasks in (
            group_tasks(full_tasks, report.presentation) | {"Average": full_tasks}
        ).items():
            rows.append(
                [group, *(estimate_mean_over_tasks(scores.of(arm, tasks)) for arm in arms), ""]
            )
    caption = f"{description} {describe_scores(report)} {T_INTERVAL_CAPTION}"
    return Table(name, title, caption, ("Task or group", *arms, "Random return"), rows)


def describe_bootstrap(report: Report) -> str:
    if report.uses_plain_bootstrap:
        return (
            "Intervals are the papers' plain 95% percentile bootstrap, stratified by task. "
            "With few seeds they are too narrow."
        )
    return "Intervals are 95%, from a bootstrap stratified by task and corrected for few seeds."


def build_aggregates_table(report: Report) -> Table:
    rows: list[list[Cell]] = [
        [arm, *estimates.values()] for arm, estimates in report.aggregates.items()
    ]
    caption = (
        "Of the scores of the last returns. For the gap, lower is better. "
        f"{describe_bootstrap(report)}"
    )
    return Table(
        "aggregates", "Over all tasks", caption, ("Method", *STATISTIC_TITLES.values()), rows
    )


def build_improvement_table(report: Report) -> Table:
    rows: list[list[Cell]] = [[*pair, estimate] for pair, estimate in report.improvements.items()]
    interval_caption = (
        describe_bootstrap(report)
        if report.uses_plain_bootstrap
        else "Intervals are 95%, by Wilson's method."
    )
    caption = (
        f"The chance that a run of X beats a run of Y, on a task that both have. {interval_caption}"
    )
    return Table("improvement", "Probability of improvement", caption, ("X", "Y", "P(X > Y)"), rows)


def build_settings_table(report: Report) -> Table:
    """List the settings that differ between arms. Tasks with equal values share a row."""
    results_by_task = {
        task: [r for r in results if r.runs[0].setup] for task, results in report.tasks.items()
    }
    arms = list(dict.fromkeys(r.arm for results in results_by_task.values() for r in results))
    tasks: dict[tuple[str, ...], list[str]] = {}
    for task, results in results_by_task.items():
        setups = {r.arm: _merge_warmup_settings(r.runs[0].setup) for r in results}
        for name in dict.fromkeys(
            [*find_differing_settings([*setups.values()]), "warm-up"] if setups else ()
        ):
            cells = (format_value(setups[arm][name]) if arm in setups else "" for arm in arms)
            tasks.setdefault((name, *cells), []).append(task)
    rows: list[list[Cell]] = [
        [name, "all" if len(row_tasks) == len(results_by_task) else ", ".join(row_tasks), *cells]
        for (name, *cells), row_tasks in tasks.items()
    ]
    caption = (
        "All else is equal. The warm-up is always shown, as held actions explore by themselves."
    )
    return Table(
        "settings", "What differs between the arms", caption, ("Setting", "Tasks", *arms), rows
    )


def _merge_warmup_settings(setup: Overrides) -> Overrides:
    other_settings = dict(setup)
    steps, kind, redraw = (
        other_settings.pop(f"loop.warmup_{n}") for n in ("steps", "actions", "redraw")
    )
    redraw_text = f", redrawn with chance {redraw:.3g}" if kind == "random" and redraw < 1 else ""
    return other_settings | {"warm-up": f"{steps:,} {kind} steps{redraw_text}"}


def build_problems_table(report: Report) -> Table:
    rows: list[list[Cell]] = [
        [p.task, p.arm, p.seed, p.state, "yes" if p.counted else "no", p.detail]
        for p in report.problems
    ]
    header = ("Task", "Method", "Seed", "State", "Counted", "Detail")
    caption = "A run that is not counted is left out of every figure. It is never taken as zero."
    return Table(
        "runs", "Runs that are missing, failed, untrained or shorter", caption, header, rows
    )


def build_coverage_table(report: Report) -> Table:
    rows: list[list[Cell]] = [
        [result.policy, result.episode_steps, result.steps, result.percent, result.deviation]
        for result in report.findings.coverage
    ]
    header = ("Policy", "Episode", "Steps", "Cells visited, %", "Deviation")
    return Table("coverage", "Grid coverage", "The mean over runs on a 51×51 grid.", header, rows)


def build_published_tables(report: Report) -> list[Table]:
    return [
        Table(f"published-{index}", table.title, table.source, table.columns, table.rows)
        for index, table in enumerate(report.presentation.published, 1)
    ]


def build_curves_table(report: Report) -> Table:
    """List every counted run's evaluations, in the CSV format that `report` reads."""
    runs = [run for result in report.results for run in result.runs]
    names = [
        "return",
        *(name for name in OPTIONAL_COLUMNS if any(name in run.values for run in runs)),
    ]
    rows: list[list[Cell]] = [
        [run.task, run.arm, run.seed, int(step), *values, random]
        for run in runs
        for random in [report.findings.random.get(run.task, math.nan)]
        for step, *values in zip(
            run.steps, *(run.at(run.steps, name).tolist() for name in names), strict=True
        )
    ]
    return Table("curves", "", "", (*REQUIRED_COLUMNS[:4], *names, "random_return"), rows)
