"""Group runs into arms, and select the runs that a report counts."""

from collections.abc import Iterable, Sequence
from typing import Any

from tenuto.analysis.sources.series import Problem, Series
from tenuto.settings.read import Overrides, format_variant_name


def group_by[T](items: Iterable[T], *fields: str) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        key = tuple(getattr(item, name) for name in fields)
        groups.setdefault(key if len(fields) > 1 else key[0], []).append(item)
    return groups


def find_differing_settings(setups: Sequence[Overrides]) -> list[str]:
    return [name for name, value in setups[0].items() if any(s[name] != value for s in setups)]


def disambiguate_labels(series: Sequence[Series]) -> None:
    """Add the differing settings to the `arm` of runs that share a task and an arm name."""
    for runs in group_by(series, "task", "arm").values():
        setups = list({id(run.setup): run.setup for run in runs if run.setup}.values())
        label_settings = {}
        for setup in setups:
            # A differing preset or method replaces the settings derived from it in the label.
            top_level_names = [name for name in find_differing_settings(setups) if "." not in name]
            same_kind = [
                s for s in setups if all(s[name] == setup[name] for name in top_level_names)
            ]
            differing_names = find_differing_settings(same_kind)
            label_settings[id(setup)] = top_level_names + (
                ["task.pixels"]
                if _is_pixels_comparison(same_kind, differing_names)
                else differing_names
            )
        for run in runs:
            if run.setup:
                run.arm = format_variant_name(
                    run.arm, {n: run.setup[n] for n in label_settings[id(run.setup)]}
                )
            elif setups:
                run.arm += " (CSV)"


def _is_pixels_comparison(setups: Sequence[Overrides], differing_names: Sequence[str]) -> bool:
    return "task.pixels" in differing_names and len(setups) == 2


def select_runs(runs: Sequence[Series]) -> tuple[list[Series], list[Problem]]:
    """Return one run per seed of an arm. Unfinished runs count only if none is finished."""
    problems, runs_by_seed = [], dict[str, Series]()
    any_finished = any(run.finished for run in runs)
    for run in sorted(runs, key=lambda run: (not run.finished, -run.steps[-1])):
        if run.seed in runs_by_seed:
            detail = f"{run.source} repeats the seed of {runs_by_seed[run.seed].source}."
            problems.append(make_problem(run, "duplicate", False, detail))
            continue
        counted = run.finished or not any_finished
        if not run.finished:
            detail = f"{run.source} was last evaluated at step {run.steps[-1]:,.0f}."
            problems.append(make_problem(run, "unfinished", counted, detail))
        if counted:
            runs_by_seed[run.seed] = run
    return sorted(runs_by_seed.values(), key=lambda run: (len(run.seed), run.seed)), problems


def make_problem(run: Series, state: str, counted: bool, detail: str) -> Problem:
    return Problem(run.task, run.arm, run.seed, state, counted, detail)
