"""Draws docs/figures/pixels.png from docs/figures/pixels.csv."""

import csv
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

# DrQ-v2's published returns at 84×84 and a frame skip of 2: step, mean and deviation of 10 seeds.
# From curves/ in github.com/facebookresearch/drqv2, commit c0c650b (MIT licence).
PUBLISHED_RETURNS = {
    "dmc:cartpole-balance": [(100_000, 987, 13)],
    "dmc:cartpole-swingup": [
        (0, 17, 11),
        (20_000, 102, 59),
        (40_000, 203, 123),
        (60_000, 326, 214),
        (80_000, 484, 258),
        (100_000, 626, 268),
    ],
}
COLORS = {"snap": "#D55E00", "drqv2": "#0072B2"}


def _plot_seeds(axes: Axes, rows: list[dict[str, str]], column: str, method: str) -> None:
    """Plot each seed as a thin line, and their mean."""
    method_rows = [row for row in rows if row["method"] == method]
    steps = sorted({int(row["step"]) for row in method_rows})
    values = np.array([float(row[column]) for row in method_rows]).reshape(-1, len(steps))
    axes.plot(steps, values.T, color=COLORS[method], linewidth=0.7, alpha=0.5)
    axes.plot(steps, values.mean(0), color=COLORS[method], linewidth=2.2, label=f"{method}, fast")


def draw_pixel_curves(csv_path: Path) -> None:
    with csv_path.open() as file:
        all_rows = list(csv.DictReader(file))
    figure = Figure(figsize=(9, 5.5), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True, sharey="row", height_ratios=(2, 1))
    for (task, published), (return_axes, repeat_axes) in zip(
        PUBLISHED_RETURNS.items(), grid.T, strict=True
    ):
        rows = [row for row in all_rows if row["task"] == task]
        for method in COLORS:
            _plot_seeds(return_axes, rows, "return", method)
        label = "DrQ-v2, published: mean ± sd"
        return_axes.errorbar(
            *zip(*published, strict=True), fmt="o--", color="0.35", capsize=3, label=label
        )
        return_axes.set(title=task, ylim=(0, 1030))
        _plot_seeds(repeat_axes, rows, "repeat_rate", "snap")
        repeat_axes.set(xlabel="env steps", ylim=(0, 1))
        repeat_axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    grid[0, 0].set_ylabel("evaluation return")
    grid[1, 0].set_ylabel("share of decisions\nthat SNAP repeated")
    grid[0, 0].legend(loc="lower right")
    figure.savefig(csv_path.with_suffix(".png"), dpi=100)
