"""Charts of one task. Each function returns None if the runs have no data for it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from tenuto.analysis.arms import group_by
from tenuto.analysis.intervals import compute_confidence_band, estimate_mean
from tenuto.analysis.render.chart import (
    Chart,
    Curve,
    add_axes,
    create_panel,
    format_label,
    get_label_width,
    plot_curves,
)
from tenuto.analysis.render.style import Style
from tenuto.analysis.render.table import Cell, Table
from tenuto.analysis.results import Result, get_shared_steps
from tenuto.analysis.sources.series import Series
from tenuto.runs.trace import Trace
from tenuto.text import to_file_name

Styles = Mapping[str, Style]
MAX_LANES, LANE_HEIGHT = 120, 0.2


def _compute_mean_curve(runs: Sequence[Series]) -> Curve:
    """Average `runs` over the range that all cover, so that the seed count is constant."""
    grid = get_shared_steps(runs)
    return Curve(grid, *compute_confidence_band(np.array([run.at(grid) for run in runs])))


def _average_curves(
    runs: Sequence[Series], pairs: Sequence[tuple[np.ndarray, np.ndarray]]
) -> Curve | None:
    """Average one (x, y) curve per run. Return None unless all have a common x range."""
    finite_pairs = [
        (x[is_finite], y[is_finite]) for x, y in pairs if (is_finite := np.isfinite(x + y)).any()
    ]
    if len(finite_pairs) < len(runs) or max(x[0] for x, _ in finite_pairs) > min(
        x[-1] for x, _ in finite_pairs
    ):
        return None
    return _compute_mean_curve([Series("", "", "", "", x, {"return": y}) for x, y in finite_pairs])


def _plot_task_curves(
    kind: str,
    results: Sequence[Result],
    x_label: str,
    y_label: str,
    lines: Sequence[Curve | None],
    styles: Styles,
) -> Chart | None:
    task = results[0].task
    curves_by_arm = {
        r.arm: line for r, line in zip(results, lines, strict=True) if line is not None
    }
    return (
        plot_curves(f"{kind}-{to_file_name(task)}", task, x_label, y_label, curves_by_arm, styles)
        if curves_by_arm
        else None
    )


def plot_learning_curves(results: Sequence[Result], styles: Styles) -> Chart | None:
    lines = [_compute_mean_curve(result.runs) for result in results]
    return _plot_task_curves("curve", results, "env steps", "return", lines, styles)


def plot_wall_clock(results: Sequence[Result], styles: Styles) -> Chart | None:
    wall_seconds = {run: run.at(run.steps, "wall_s") for result in results for run in result.runs}
    max_seconds = max(np.nan_to_num(seconds).max() for seconds in wall_seconds.values())
    unit, unit_seconds = (
        ("hours", 3600)
        if max_seconds > 7200
        else ("minutes", 60)
        if max_seconds > 300
        else ("seconds", 1)
    )
    lines = [
        _average_curves(
            r.runs,
            [
                (np.maximum.accumulate(wall_seconds[run]) / unit_seconds, run.values["return"])
                for run in r.runs
            ],
        )
        for r in results
    ]
    return _plot_task_curves("clock", results, unit, "return", lines, styles)


def plot_repeat_probability(results: Sequence[Result], styles: Styles) -> Chart | None:
    def read_repeat_curve(run: Series) -> tuple[np.ndarray, np.ndarray]:
        log = (
            run.directory.training.columns("step", "repeat_probability", "act_share")
            if run.directory
            else {}
        )
        if "act_share" not in log:
            return np.empty(0), np.empty(0)
        return log["step"], log.get("repeat_probability", 1 - log["act_share"])

    lines = [
        _average_curves(result.runs, [*map(read_repeat_curve, result.runs)]) for result in results
    ]
    chart = _plot_task_curves("repeat", results, "env steps", "repeat probability", lines, styles)
    if chart:
        chart.figure.axes[0].set_ylim(-0.03, 1.03)
    return chart


def plot_switch_rate(results: Sequence[Result], styles: Styles) -> Chart | None:
    return _plot_tradeoff(
        "switching", "switch_rate", "share of steps with a change", results, styles
    )


def plot_afr(results: Sequence[Result], styles: Styles) -> Chart | None:
    """Plot return against AFR, for a sweep or for CAPS, which makes a small change every step."""
    families = group_by(results, "family")
    if len(families) == len(results) and "caps" not in families:
        return None
    return _plot_tradeoff("afr", "afr", "AFR: the mean change per step", results, styles)


def _plot_tradeoff(
    kind: str, metric: str, x_label: str, results: Sequence[Result], styles: Styles
) -> Chart | None:
    """Plot return against `metric`, with a line through the arms of each family."""
    valid_results = [result for result in results if np.isfinite(result.mean(metric))]
    families = group_by(sorted(valid_results, key=lambda result: result.mean(metric)), "family")
    if not families:
        return None
    family_styles = {}
    for family in dict.fromkeys(result.family for result in valid_results):
        style = styles[family]
        family_styles[family] = style._replace(linestyle="-" if len(families[family]) > 1 else "")
    task, rows = valid_results[0].task, list[list[Cell]]()
    figure, axes = create_panel(task, x_label, "return", family_styles)
    for family, (color, line, marker) in family_styles.items():
        points = [
            (estimate_mean(r.values[metric]), estimate_mean(r.values["return"]))
            for r in families[family]
        ]
        rows += [[r.arm, *point] for r, point in zip(families[family], points, strict=True)]
        x_means = [p[0].value for p in points]
        mean, low, high = np.transpose([p[1] for p in points])
        seeds = (
            np.concatenate([r.values[n] for r in families[family]]) for n in (metric, "return")
        )
        axes.plot(*seeds, marker, color=color, markersize=3, alpha=0.35, markeredgewidth=0)
        marker_options: Any = {
            "marker": marker,
            "markersize": 7,
            "markeredgecolor": "w",
            "zorder": 3,
        }
        axes.plot(x_means, mean, color=color, linestyle=line, linewidth=1.2, **marker_options)
        bars = [
            [(x_mean, lower), (x_mean, upper)]
            for x_mean, lower, upper in zip(x_means, low, high, strict=True)
        ]
        axes.add_collection(LineCollection(bars, colors=color, linewidths=0.7, alpha=0.6), False)
    means = [result.mean(metric) for result in valid_results]
    if 0 < 8 * min(means) < max(means):
        axes.set_xscale("log", subs=[])
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
    return Chart(
        figure, Table(f"{kind}-{to_file_name(task)}", task, "", ("method", x_label, "return"), rows)
    )


def plot_raster(results: Sequence[Result], styles: Styles) -> Chart | None:
    """Plot a row per arm and action dimension: act mask on the left, action on the right."""
    optional_traces = (
        (r.arm, r.runs[0].directory and r.runs[0].directory.read_trace()) for r in results
    )
    traces: dict[str, Trace] = {arm: trace for arm, trace in optional_traces if trace}
    if not traces:
        return None
    task = results[0].task
    step_count = max(len(trace.acted) for trace in traces.values())
    dimension_count = min(
        max(1, MAX_LANES // len(traces)), *(len(t.acted[0]) for t in traces.values())
    )
    lane_count = len(traces) * (dimension_count + 1) - 1
    image = np.ones((lane_count, step_count, 3))
    lines = []
    colors = []
    rows: list[list[Cell]] = []
    max_action = max(np.max(trace.actions) for trace in traces.values())
    for index, (arm, trace) in enumerate(traces.items()):
        acted = np.array(trace.acted).T
        actions = np.array(trace.actions).T
        heights = (
            2 * actions / max_action - 1 if max_action > 1 else actions
        )  # discrete indices can exceed 1
        time = np.arange(acted.shape[1])
        color = to_rgb(styles[arm].color)
        for dimension, lane in enumerate(
            range(index * (dimension_count + 1), index * (dimension_count + 1) + dimension_count)
        ):
            image[lane, time] = np.where(acted[dimension, :, None], color, 0.93)
            x = np.repeat(time, 2) + np.tile([0, 1], len(time))
            y = np.repeat(heights[dimension], 2)
            lines.append(np.column_stack([x, lane + 0.5 - 0.45 * y]))
            colors.append(color)
        for (dimension, step), value in np.ndenumerate(actions):
            rows.append([arm, dimension, step, int(acted[dimension, step]), float(value)])

    left = 0.2 + get_label_width(list(traces))
    height = max(lane_count * LANE_HEIGHT, 0.6)
    figure = Figure(figsize=(9, height + 0.95))
    width = (8.45 - left) / 2
    mask_axes, action_axes = (
        add_axes(figure, left + i * (width + 0.35), 0.45, width, height) for i in (0, 1)
    )
    mask_axes.imshow(
        image, aspect="auto", interpolation="none", extent=(0, step_count, lane_count, 0)
    )
    mask_axes.hlines(range(lane_count + 1), 0, step_count, color="w", linewidth=1.5)
    action_axes.add_collection(LineCollection(lines, colors=colors, linewidths=0.8))
    for axes, title in (
        (mask_axes, "acts (colour) or repeats (grey)"),
        (action_axes, "the action"),
    ):
        axes.set(
            title=title, xlabel="step of the episode", xlim=(0, step_count), ylim=(lane_count, 0)
        )
        axes.spines["left"].set_visible(False)
        axes.yaxis.set_major_locator(NullLocator())
    for index, arm in enumerate(traces):
        mask_axes.text(
            -step_count / 60,
            index * (dimension_count + 1) + dimension_count / 2,
            format_label(arm),
            ha="right",
            va="center",
        )
    figure.text(0.5, 1 - 0.17 / (height + 0.95), format_label(task), ha="center", fontsize=10)
    header = ("method", "dimension", "step", "acted", "action")
    return Chart(figure, Table(f"raster-{to_file_name(task)}", task, "", header, rows), wide=True)
