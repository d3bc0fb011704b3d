"""Charts that aggregate over all tasks."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from tenuto.analysis.aggregates import compute_performance_profile
from tenuto.analysis.heat_maps import plot_heat_maps
from tenuto.analysis.intervals import Estimate
from tenuto.analysis.render import tables
from tenuto.analysis.render.chart import (
    WIDTH,
    Chart,
    Curve,
    add_axes,
    format_label,
    get_label_width,
    plot_curves,
)
from tenuto.analysis.render.style import Style
from tenuto.analysis.render.table import Table
from tenuto.analysis.report import Report

ROW_HEIGHT = 0.26  # inches


def _plot_intervals(name: str, title: str, rows: Sequence[tuple[str, Estimate, Style]]) -> Chart:
    left = 0.2 + get_label_width([row[0] for row in rows])
    height = ROW_HEIGHT * (len(rows) + 0.4)
    figure = Figure(figsize=(max(WIDTH, left + 2.2), height + 0.62))
    axes = add_axes(figure, left, 0.3, figure.get_figwidth() - left - 0.2, height)
    for index, (_, (value, low, high), style) in enumerate(rows):
        axes.plot(
            [low, high],
            [index] * 2,
            color=style.color,
            linewidth=7,
            alpha=0.35,
            solid_capstyle="butt",
        )
        axes.plot(value, index, style.marker, color=style.color, markersize=6)
    axes.set_yticks(range(len(rows)), [format_label(row[0]) for row in rows])
    axes.set(title=title, ylim=(len(rows) - 0.3, -0.7))
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="0.92", linewidth=0.6)
    return Chart(figure, Table(name, title, "", ("method", title), [row[:2] for row in rows]))


def plot_aggregates(report: Report, styles: Mapping[str, Style]) -> list[Chart]:
    return [
        _plot_intervals(
            f"aggregate-{name}",
            title,
            [(arm, estimates[name], styles[arm]) for arm, estimates in report.aggregates.items()],
        )
        for name, title in tables.STATISTIC_TITLES.items()
        if report.aggregates
    ]


def plot_improvement(report: Report, styles: Mapping[str, Style]) -> list[Chart]:
    """Plot the best arm's probability of improvement over each other arm."""
    pairs = report.improvements
    if not pairs:
        return []
    best = next(iter(pairs))[0]
    rows = [(y, estimate, styles[y]) for (x, y), estimate in pairs.items() if x == best]
    chart = _plot_intervals("improvement-of-best", f"Chance that {format_label(best)} beats", rows)
    chart.figure.axes[0].set_xlim(-0.03, 1.03)
    chart.figure.axes[0].axvline(0.5, color="0.4", linewidth=0.8, linestyle=":")
    return [chart]


def plot_profiles(report: Report, styles: Mapping[str, Style]) -> list[Chart]:
    scores = {arm: report.returns.of(arm) for arm in report.aggregates}
    if not scores:
        return []
    all_scores = np.concatenate([task for tasks in scores.values() for task in tasks])
    thresholds = np.linspace(
        min(0, np.quantile(all_scores, 0.05)),
        all_scores.max() + 0.02 * np.ptp([0, *all_scores]),
        101,
    )
    lines = {
        arm: Curve(thresholds, *compute_performance_profile(tasks, thresholds))
        for arm, tasks in scores.items()
    }
    return [
        plot_curves(
            "profile", "Performance profile", "score", "share of runs above it", lines, styles
        )
    ]


def plot_coverage(report: Report) -> list[Chart]:
    if not report.findings.coverage:
        return []
    data = tables.build_coverage_table(report)._replace(name="coverage-maps")
    return [Chart(plot_heat_maps(report.findings.coverage), data, wide=True)]
