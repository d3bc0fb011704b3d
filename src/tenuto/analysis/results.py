"""Align the runs of each task to one comparison step."""

from collections.abc import Sequence
from functools import reduce
from statistics import median_high
from typing import NamedTuple

import numpy as np

from tenuto.analysis.arms import group_by, make_problem, select_runs
from tenuto.analysis.intervals import is_significantly_different
from tenuto.analysis.sources.series import Problem, Series

METRICS = ("return", "switch_rate", "afr", "act_share")
MIN_LENGTH_RATIO = 0.9  # per-episode logs of equally long runs end at slightly different steps


class Result(NamedTuple):
    task: str
    arm: str
    runs: list[Series]
    step: int
    values: dict[str, np.ndarray]  # each of `METRICS` and "auc", by seed

    def mean(self, name: str = "return") -> float:
        return float(self.values[name].mean())

    @property
    def family(self) -> str:
        """The arm's name without the settings in parentheses."""
        return self.arm.split(" (")[0]

    @property
    def budget_met(self) -> int | None:
        """The number of seeds within their switch budget, or None if it is absent or unknown."""
        met = np.array([run.at(self.step, "budget_met") for run in self.runs])
        return None if np.isnan(met).any() else int(np.equal(met, 1).sum())

    @property
    def apr(self) -> float:
        return 1 / rate if (rate := self.mean("switch_rate")) else np.inf


class AlignedResults(NamedTuple):
    results: list[Result]
    problems: list[Problem]
    notes: list[str]


def align_runs(series: Sequence[Series]) -> AlignedResults:
    """Return a `Result` per arm for `series`, which are the runs of one task."""
    task = series[0].task
    runs = list[Series]()
    problems = list[Problem]()
    notes = list[str]()
    for arm in group_by(series, "arm").values():
        selected_runs, arm_problems = select_runs(arm)
        runs, problems = runs + selected_runs, problems + arm_problems
    target_step = _get_target_step(runs)
    short_runs = [run for run in runs if _ends_early(run, runs, target_step)]
    for run in short_runs:
        detail = f"It ends at step {run.steps[-1]:,.0f}, and other seeds reach {target_step:,.0f}."
        problems.append(make_problem(run, "shorter", False, detail))
    runs = [run for run in runs if run not in short_runs]
    excluded = {(run.arm, run.seed) for run in short_runs}
    problems = [p for p in problems if not (p.counted and (p.arm, p.seed) in excluded)]
    shortest, longest = (extremum(run.steps[-1] for run in runs) for extremum in (min, max))
    for run in runs:
        if run.steps[0] > shortest:
            detail = f"Its first evaluation, at step {run.steps[0]:,.0f}, is after another's last."
            problems.append(make_problem(run, "later", False, detail))
        elif run.steps[-1] < longest and run.finished:
            detail = f"It ends at step {run.steps[-1]:,.0f}, and the longest at {longest:,.0f}."
            problems.append(make_problem(run, "shorter", True, detail))
    runs = [run for run in runs if run.steps[0] <= shortest]

    # Prefer a shared evaluation step to interpolation, unless it is in the first half of training.
    shared_steps = reduce(np.intersect1d, (run.steps for run in runs))
    has_shared_step = len(shared_steps) and shared_steps[-1] >= shortest / 2
    step = shared_steps[-1] if has_shared_step else shortest
    if step < longest or not has_shared_step:
        explanation = (
            "the last that all evaluated"
            if has_shared_step
            else "interpolating between evaluations"
        )
        notes.append(
            f"On {task} the runs differ in length or in when they evaluated. They are compared at "
            f"step {step:,.0f}, {explanation}."
        )
    grid = get_shared_steps(runs, step)
    results = []
    for name, arm_runs in group_by(runs, "arm").items():
        values = {
            metric: np.array([run.at(step, metric) for run in arm_runs]) for metric in METRICS
        }
        values["auc"] = np.array([run.at(grid).mean() for run in arm_runs])
        results.append(Result(task, name, arm_runs, int(step), values))
    return AlignedResults(results, problems, notes)


def _get_target_step(runs: Sequence[Series]) -> float:
    """Return the last step that is reached by half of `runs` and by a seed of every arm."""
    arm_lengths = [max(run.steps[-1] for run in arm) for arm in group_by(runs, "arm").values()]
    return float(min(median_high(run.steps[-1] for run in runs), *arm_lengths))


def _ends_early(run: Series, runs: Sequence[Series], target_step: float) -> bool:
    """Return whether `run` ends well before `target_step`, or lacks a scheduled evaluation."""
    if run.steps[-1] >= target_step:
        return False
    count = len(run.steps)
    return run.steps[-1] < MIN_LENGTH_RATIO * target_step or any(
        np.array_equal(other.steps[:count], run.steps) and other.steps[count] <= target_step
        for other in runs
        if len(other.steps) > count
    )


def get_shared_steps(runs: Sequence[Series], last: float | None = None) -> np.ndarray:
    """Return the densest run's evaluation steps within the range that all `runs` cover."""
    first = max(run.steps[0] for run in runs)
    last = min(run.steps[-1] for run in runs) if last is None else last
    steps_in_range = (run.steps[(first <= run.steps) & (run.steps <= last)] for run in runs)
    return np.union1d(max(steps_in_range, key=len), [last])


def format_verdict(results: Sequence[Result]) -> str:
    """Describe which of one task's arms differ significantly from the best."""
    best, *others = sorted(results, key=lambda result: -result.mean())
    significant = [
        r for r in others if is_significantly_different(best.values["return"], r.values["return"])
    ]
    not_significant = [r for r in others if not any(r is other for other in significant)]
    verdict = f"On {best.task}, {best.arm} has the highest mean return."
    if significant:
        verdict += f" It is ahead of {_join_arm_names(significant)}."
    if not_significant:
        verdict += f" The seeds are too few to tell it from {_join_arm_names(not_significant)}."
    return verdict


def _join_arm_names(results: Sequence[Result]) -> str:
    *first, last = (result.arm for result in results)
    return f"{', '.join(first)} and {last}" if first else last
