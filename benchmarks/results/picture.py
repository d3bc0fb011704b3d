"""The README's picture: one landing's actions, with and without holding."""

import csv
import shutil

import numpy as np
from matplotlib.figure import Figure

from benchmarks.jobs import ROOT
from benchmarks.results.sets import RESULTS_DIRECTORY
from tenuto.analysis.render.style import assign_styles

TITLES = {"sac": "SAC", "sdar": "SDAR with a switch budget"}
ENGINES = "main engine", "side engines"
EPISODE_PATH = RESULTS_DIRECTORY / "picture.csv"


def store_episode() -> None:
    for raster in ROOT.glob("studies/picture/report-files/raster-*.csv"):
        shutil.copy(raster, EPISODE_PATH)


def draw_episode() -> Figure:
    with EPISODE_PATH.open() as file:
        rows = list(csv.DictReader(file))
    figure, arm_styles = (
        Figure(figsize=(8, 2.5), layout="constrained"),
        assign_styles(dict.fromkeys(TITLES)),
    )
    grid = figure.subplots(len(ENGINES), len(TITLES), sharex=True, sharey=True)
    for column, (arm, title) in zip(grid.T, TITLES.items(), strict=True):
        values = [float(row["action"]) for row in rows if row["method"] == arm]
        actions = np.reshape(values, (len(ENGINES), -1))
        for axes, action in zip(column, actions, strict=True):
            axes.plot(action, drawstyle="steps-post", color=arm_styles[arm].color, linewidth=1.3)
        column[0].set_title(f"{title}: {np.count_nonzero(np.diff(actions))} changes")
        column[-1].set_xlabel("step of a LunarLander episode")
    for axes, engine in zip(grid[:, 0], ENGINES, strict=True):
        axes.set(ylabel=engine, ylim=(-1.1, 1.1), yticks=(-1, 0, 1))
    return figure
