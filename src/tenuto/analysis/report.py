"""Compute all the statistics of a report. The `render` package only formats them."""

import itertools
from collections import Counter
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tenuto.analysis.aggregates import compute_aggregates, compute_improvement
from tenuto.analysis.arms import disambiguate_labels, group_by
from tenuto.analysis.intervals import Estimate, estimate_mean
from tenuto.analysis.results import Result, align_runs, format_verdict
from tenuto.analysis.scores import compute_scores
from tenuto.analysis.sources.series import ReportData

MAX_ARMS_FOR_ALL_PAIRS = 8  # with more arms, only the best is compared with the others


class WarningGroup(NamedTuple):
    """One warning, with the seeds of an arm that raised it."""

    task: str
    method: str
    seeds: list[str]
    message: str

    def __str__(self) -> str:
        seeds = f"seed{'s' if len(self.seeds) > 1 else ''} {', '.join(self.seeds)}"
        return f"Warning from {self.method} on {self.task}, {seeds}: {self.message}"


class Report:
    """`summary()` returns the statistics as plain data. `page` is the HTML path, or None."""

    def __init__(self, findings: ReportData) -> None:
        self.findings = findings
        self.presentation = findings.presentation
        self.page: Path | None = None
        disambiguate_labels(findings.series)
        aligned = {
            task: align_runs(runs) for task, runs in group_by(findings.series, "task").items()
        }
        self.tasks = {task: item.results for task, item in aligned.items()}
        self.results = [result for results in self.tasks.values() for result in results]
        self.problems = findings.problems + [p for a in aligned.values() for p in a.problems]
        self._excluded_counts = Counter(
            (p.task, p.arm) for p in self.problems if not p.counted and p.state != "duplicate"
        )
        self.returns, self.aucs = (
            compute_scores(self.tasks, name, findings.random, self.presentation.score_scale)
            for name in ("return", "auc")
        )
        self.verdicts = [
            format_verdict(results) for results in self.tasks.values() if len(results) > 1
        ]
        notes = findings.notes + [note for item in aligned.values() for note in item.notes]
        if untrained_count := sum(problem.state == "untrained" for problem in self.problems):
            notes.append(
                f"Runs whose policy had no update are not ranked ({untrained_count:,} here). "
                "Train for more steps than loop.warmup_steps."
            )
        if any(len(result.runs) == 1 for result in self.results):
            notes.append("One seed gives no interval, and is too few to tell methods apart.")
        self.notes = list(dict.fromkeys(notes + self.returns.notes + self.aucs.notes))

    @property
    def uses_plain_bootstrap(self) -> bool:
        return self.presentation.bootstrap == "plain"

    @property
    def scale(self) -> str | None:
        return ", ".join(dict.fromkeys(s.scale for s in self.findings.studies if s.scale)) or None

    @cached_property
    def warnings(self) -> list[WarningGroup]:
        groups = group_by(self.findings.warnings, "task", "arm", "message")
        return [
            WarningGroup(task, arm, list(dict.fromkeys(item.seed for item in warnings)), message)
            for (task, arm, message), warnings in groups.items()
        ]

    def get_planned_count(self, result: Result) -> int:
        return len(result.runs) + self._excluded_counts[result.task, result.arm]

    @cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """The aggregate statistics of the normalised returns, by arm."""
        scores = self.returns
        arms = scores.arms if scores.full_tasks else []
        return {arm: compute_aggregates(scores.of(arm), self.uses_plain_bootstrap) for arm in arms}

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """P(x > y) by pair of arms. It compares raw returns per task, so it needs no scores."""
        returns: dict[str, dict[str, Any]] = {}
        for result in self.results:
            returns.setdefault(result.arm, {})[result.task] = result.values["return"]
        means = {arm: estimates["mean"].value for arm, estimates in self.aggregates.items()}
        arms = sorted(returns, key=lambda arm: -means.get(arm, -1e9))
        max_pair_count = None if len(arms) <= MAX_ARMS_FOR_ALL_PAIRS else len(arms) - 1
        estimates = {}
        for pair in itertools.islice(itertools.combinations(arms, 2), max_pair_count):
            if tasks := [task for task in returns[pair[0]] if task in returns[pair[1]]]:
                x_returns, y_returns = ([returns[arm][task] for task in tasks] for arm in pair)
                estimates[pair] = compute_improvement(
                    x_returns, y_returns, self.uses_plain_bootstrap
                )
        return estimates

    def summary(self) -> dict[str, Any]:
        """Return the data that `--json` prints. An unknown value is NaN."""
        return {
            "results": [self._result_to_dict(result) for result in self.results],
            "aggregates": [
                {"method": arm, "statistic": name, **_estimate_to_dict(estimate, "value")}
                for arm, estimates in self.aggregates.items()
                for name, estimate in estimates.items()
            ],
            "improvement": [
                {"method": arm, "over": other, **_estimate_to_dict(estimate, "probability")}
                for (arm, other), estimate in self.improvements.items()
            ],
            "problems": [
                {"method" if k == "arm" else k: v for k, v in problem._asdict().items()}
                for problem in self.problems
            ],
            "warnings": [warning._asdict() for warning in self.warnings],
            "verdicts": self.verdicts,
            "notes": self.notes,
            "random": self.findings.random,
            "bootstrap": self.presentation.bootstrap,
            "scale": self.scale,
            "coverage": [
                result.model_dump(exclude={"visits"}) for result in self.findings.coverage
            ],
        }

    def _result_to_dict(self, result: Result) -> dict[str, Any]:
        scores = {
            f"normalised_{name}": float(metric_scores.by_task[result.task][result.arm].mean())
            if result.task in metric_scores.by_task
            else float("nan")
            for name, metric_scores in (("return", self.returns), ("auc", self.aucs))
        }
        return {
            "task": result.task,
            "method": result.arm,
            "seeds": len(result.runs),
            "planned": self.get_planned_count(result),
            "step": result.step,
            **_estimate_to_dict(estimate_mean(result.values["return"]), "mean"),
            "returns": result.values["return"].tolist(),
            "apr": result.apr,
            **{name: result.mean(name) for name in ("switch_rate", "afr", "act_share", "auc")},
            "budget_met": result.budget_met,
            **scores,
        }


def _estimate_to_dict(estimate: Estimate, name: str) -> dict[str, float]:
    return {name: estimate.value, "ci_low": estimate.low, "ci_high": estimate.high}
