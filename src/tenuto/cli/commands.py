"""The command handlers. Each calls the API and prints the result to stdout."""

import math
import shlex
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from statistics import fmean
from typing import Any

import tenuto
from tenuto.cli import studies
from tenuto.cli.parser import pop_settings
from tenuto.cli.printing import print_json, print_table
from tenuto.errors import unknown_name_error
from tenuto.methods.table import KINDS


def train(task: str, quiet: bool, **options: Any) -> None:
    settings = pop_settings(options)
    _print_run_summary(tenuto.train(task, settings=settings, progress=not quiet, **options))


def resume(quiet: bool, **options: Any) -> None:
    _print_run_summary(tenuto.resume(progress=not quiet, **options))


def _print_run_summary(run: "tenuto.Run") -> None:
    record, manifest = run.record, run.directory.checkpoint.manifest()
    assert manifest
    print(
        f"Trained {record.method} on {record.task} for {record.steps:,} steps "
        f"in {manifest.wall_s:,.1f} s, not counting evaluation."
    )
    if last_rows := [row for row in run.evaluations() if row["step"] == record.steps]:
        mean_return, (apr, afr) = (
            fmean(row["return"] for row in last_rows),
            _pool_apr_and_afr(last_rows),
        )
        print(
            f"Last policy: return {mean_return:.1f}, APR {apr:.2f}, AFR {afr:.3f} "
            f"({len(last_rows)} episodes)"
        )
        if record.budget:
            budget_met = any(
                row["step"] == record.steps and row["budget_met"]
                for row in run.directory.holds.read()
            )
            status = "met" if budget_met else "NOT met. Train on, or use the best policy"
            print(f"Switch budget: {status}")
    if manifest.best:
        best, budget_note = (
            manifest.best,
            "" if manifest.best.within_budget else ", over the budget",
        )
        print(f"Best policy: return {best.mean_return:.1f} at step {best.step:,}{budget_note}")
    print(f"Saved in {run.path}")
    if record.settings.log.tensorboard:
        print(f"Curves: tensorboard --logdir {shlex.quote(str(run.directory.tensorboard))}")
    print(f"Next: {run.command('eval')}")


def _pool_apr_and_afr(episodes: list[dict[str, float]]) -> tuple[float, float]:
    """Over all pairs of consecutive steps in these rows of `eval.csv`, as `eval` counts them."""
    episodes = [episode for episode in episodes if episode["length"] > 1]
    if not episodes:
        return math.nan, math.nan
    pair_counts = [episode["length"] - 1 for episode in episodes]
    switch_rate = fmean([1 / episode["apr"] for episode in episodes], pair_counts)
    afr = fmean([episode["afr"] for episode in episodes], pair_counts)
    return 1 / switch_rate if switch_rate else math.inf, afr


def _load_run(path: str, method: str | None) -> "tenuto.Run":
    """A command owns its process, so it may turn the compilation cache on, as training does."""
    run = tenuto.load(path, method=method)

    from tenuto.agent.compilation import configure_jax

    configure_jax()
    return run


def evaluate(json: bool, path: str, method: str | None, task: str | None, **options: Any) -> None:
    run = _load_run(path, method)
    with redirect_stdout(sys.stderr):  # an env's output must not corrupt the JSON
        metrics = run.evaluate(task=task, **options).summary()
    task_name, variant = task or run.record.task, run.describe_variant(task)
    if json:
        print_json(metrics | {"task": task_name, "variant": variant})
        return
    if variant:
        print(f"Evaluated on {task_name}, a variant of the code that was trained on ({variant})")
    _print_evaluation(metrics)
    if options["video"]:
        print(f"\nVideo: {options['video']}")


def export(json: bool, path: str, method: str | None, **options: Any) -> None:
    with redirect_stdout(sys.stderr):
        result = _load_run(path, method).export(**options)
    if json:
        print_json(result.summary())
        return
    mode = "stochastic" if result.stochastic else "deterministic"
    print(f"Wrote {result.path}, in the {mode} mode.")
    ties = f", but for {result.ties} where rounding decided a tie" if result.ties else ""
    print(
        f"It gave the library's actions within {result.largest_difference:.1e} "
        f"on {result.steps:,} steps{ties}.\n"
    )
    _print_evaluation(result.evaluation.summary())


def _print_evaluation(metrics: dict[str, Any]) -> None:
    print(f"Policy of step {metrics['step']:,}, over {metrics['episodes']} episodes")
    print(f"Return {metrics['return']:.1f} (standard deviation {metrics['return_std']:.1f})")
    print(f"Length {metrics['length']:.1f}, with {metrics['decisions']:.1f} decisions\n")
    names = ("apr", "afr", "act_share", "switch_rate")
    rows = {"all": [metrics[name] for name in names]}
    per_dimension = zip(*(metrics[f"{name}_per_dimension"] for name in names), strict=True)
    rows |= {str(index): list(values) for index, values in enumerate(per_dimension)}
    print_table(
        ("dimension", "APR", "AFR", "act share", "switch rate"),
        ((label, *(f"{value:.3f}" for value in values)) for label, values in rows.items()),
    )
    if metrics["budget"]:
        budget_status = "met" if metrics["budget_met"] else "NOT met"
        rates = " ".join(f"{rate:g}" for rate in metrics["budget"])
        print(f"\nSwitch budget {rates}: {budget_status}")


def coverage(json: bool, **options: Any) -> None:
    results = tenuto.coverage(**options)
    if json:
        print_json([{k: v for k, v in r._asdict().items() if k != "visits"} for r in results])
        return
    print_table(
        ("episode", "steps", "policy", "cells visited, %"),
        (
            (str(r.episode_steps), f"{r.steps:,}", r.policy, f"{r.percent:.1f} ± {r.deviation:.1f}")
            for r in results
        ),
    )
    out = options["out"]
    print(f"\nHeat maps: {out}" if out else "\nFor heat maps, add: --out coverage.png")


def print_list(what: str, json: bool) -> None:
    printers = {"methods": _print_methods, "tasks": _print_tasks, "studies": studies.list_studies}
    if what not in printers:
        raise unknown_name_error("list", what, printers)
    printers[what](json)


def _print_methods(json: bool) -> None:
    methods = tenuto.list_methods()
    if json:
        print_json([method.to_json() for method in methods])
        return
    print_table(
        (
            "method",
            "continuous, states",
            "continuous, images",
            "discrete",
            "multi-position",
            "summary",
        ),
        (
            (
                method.name,
                *(_format_cell(", ".join(method.get_learners(k)) or None) for k in KINDS),
                method.summary,
            )
            for method in methods
        ),
    )
    print("\nEach column has the learners that fit: the usual one, then those for --learner.kind.")
    print("Multi-position is MultiBinary or MultiDiscrete. It and discrete go with images too.")
    print("Your own method is FILE.py:NAME.")


def _print_tasks(json: bool) -> None:
    tasks = tenuto.list_tasks()
    if json:
        print_json([task._asdict() for task in tasks])
        return
    print_table(tasks[0]._fields, ([*map(_format_cell, task)] for task in tasks))
    print("\nAny other Gymnasium id with Box or discrete actions works, as does FILE.py:FACTORY.")
    print("Add --task.pixels to learn from images.")


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else str(value)


COMMANDS: dict[str, Callable[..., None]] = {
    "train": train,
    "resume": resume,
    "eval": evaluate,
    "export": export,
    "tradeoff": studies.tradeoff,
    "compare": studies.compare,
    "study": studies.study,
    "report": studies.report,
    "coverage": coverage,
    "list": print_list,
    "version": lambda: print(f"tenuto {tenuto.__version__}"),
}
