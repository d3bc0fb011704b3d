"""The `Chart` type, and plotting helpers shared by all charts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from tenuto.analysis.render.style import Style
from tenuto.analysis.render.table import Cell, Table
from tenuto.text import to_printable

WIDTH, PLOT_HEIGHT, LEGEND_ROW_HEIGHT, CHARACTER_WIDTH = 4.0, 2.2, 0.17, 0.068  # inches
MAX_POINTS, MAX_LABEL_LENGTH = 400, 48


class Chart(NamedTuple):
    figure: Figure
    data: Table
    wide: bool = False


class Curve(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    low: np.ndarray
    high: np.ndarray


def format_label(name: str) -> str:
    name, half = to_printable(name), MAX_LABEL_LENGTH // 2
    return name if len(name) <= MAX_LABEL_LENGTH else f"{name[: half - 1]}…{name[-half:]}"


def get_label_width(names: Sequence[str]) -> float:
    return CHARACTER_WIDTH * max(len(format_label(name)) for name in names)


def add_axes(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes at a position in inches. Automatic layout would dominate the rendering time."""
    figure_width, figure_height = figure.get_size_inches()
    axes = figure.add_axes(
        (left / figure_width, bottom / figure_height, width / figure_width, height / figure_height)
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


def create_panel(
    title: str, x_label: str, y_label: str, legend: Mapping[str, Style]
) -> tuple[Figure, Axes]:
    """Return a figure with one axes and a legend below it."""
    column_count = max(1, min(4, int((WIDTH - 0.2) / (get_label_width(list(legend)) + 0.5))))
    bottom_margin = 0.52 + LEGEND_ROW_HEIGHT * math.ceil(len(legend) / column_count)
    figure = Figure(figsize=(WIDTH, bottom_margin + PLOT_HEIGHT + 0.3))
    axes = add_axes(figure, 0.68, bottom_margin, WIDTH - 0.88, PLOT_HEIGHT)
    axes.set(title=format_label(title), xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.13)
    axes.yaxis.set_label_coords(-0.165, 0.5)
    axes.grid(color="0.92", linewidth=0.6)
    axes.set_axisbelow(True)
    handles = [Line2D([], [], markersize=4, **style._asdict()) for style in legend.values()]
    names = [format_label(name) for name in legend]
    figure.legend(
        handles,
        names,
        loc="lower center",
        ncols=column_count,
        borderaxespad=0,
        columnspacing=1,
        labelspacing=0.35,
    )
    return figure, axes


def plot_curves(
    name: str,
    title: str,
    x_label: str,
    y_label: str,
    lines: Mapping[str, Curve],
    styles: Mapping[str, Style],
) -> Chart:
    figure, axes = create_panel(title, x_label, y_label, {arm: styles[arm] for arm in lines})
    rows: list[list[Cell]] = []
    for index, (arm, curve) in enumerate(lines.items()):
        rows += [[arm, *point] for point in np.column_stack(curve).tolist()]
        point_indices = np.unique(np.linspace(0, len(curve.x) - 1, MAX_POINTS).round().astype(int))
        x_values, mean, low, high = (values[point_indices] for values in curve)
        marker_interval = max(1, len(x_values) // 5)  # markers distinguish lines without color
        axes.plot(
            x_values,
            mean,
            linewidth=1.4,
            markersize=3.5,
            markevery=(index % marker_interval, marker_interval),
            **styles[arm]._asdict(),
        )
        axes.fill_between(x_values, low, high, color=styles[arm].color, alpha=0.13, linewidth=0)
    _limit_y_axis_to_means(axes, np.concatenate([curve.y for curve in lines.values()]))
    if max(curve.x[-1] for curve in lines.values()) >= 2000:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return Chart(figure, Table(name, title, "", ("method", x_label, y_label, "low", "high"), rows))


def _limit_y_axis_to_means(axes: Axes, means: np.ndarray) -> None:
    """Clip the y range around `means`, since the interval of two seeds can be far wider."""
    means = means[np.isfinite(means)]
    if len(means) and (span := np.ptp(means)):
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, means.min() - span / 2), min(high, means.max() + span / 2))
