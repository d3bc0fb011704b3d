"""The figure of the grid-coverage experiment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

FORMATS = ("png", "svg", "pdf")


def plot_heat_maps(results: Sequence[Any]) -> Figure:
    """Plot mean visits per cell on a shared logarithmic scale. Unvisited cells are blank."""
    column_count = len({result.policy for result in results})
    row_count = len(results) // column_count
    figure = Figure(figsize=(3.2 * column_count + 1, 3.4 * row_count), layout="constrained")
    values = np.array([result.visits for result in results])
    norm = LogNorm(values[values > 0].min(), values.max())
    for index, (result, visits) in enumerate(zip(results, values, strict=True), 1):
        axes = figure.add_subplot(row_count, column_count, index, xticks=[], yticks=[])
        title = (
            f"{result.policy}: {result.percent:.1f}%\n"
            f"{result.steps:,} steps, episodes of {result.episode_steps}"
        )
        axes.set_title(title, fontsize=10)
        image = axes.imshow(visits, norm=norm, cmap="viridis", interpolation="nearest")
    figure.colorbar(image, ax=figure.axes, label="visits per run", shrink=0.8)
    return figure
