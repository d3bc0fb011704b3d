"""The input data of a report."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tenuto.runs.directory import RunDirectory
from tenuto.runs.study import CoverageResult, Presentation, StudyRecord
from tenuto.settings.read import Overrides
from tenuto.settings.schema import Settings


@dataclass(eq=False)
class Series:
    """One run's evaluations. Each array has one value per element of `steps`."""

    task: str
    arm: str
    seed: str
    source: str
    steps: np.ndarray
    # "return", and where known "wall_s", "switch_rate", "afr", "act_share" and "budget_met"
    values: dict[str, np.ndarray]
    setup: Overrides = field(default_factory=dict)  # method, preset and settings, where known
    finished: bool = True
    directory: RunDirectory | None = None

    def at(self, steps: np.ndarray | float, name: str = "return") -> np.ndarray:
        """Interpolate the metric `name` linearly at `steps`. It is NaN outside the run's range."""
        values = self.values.get(name, np.full(len(self.steps), np.nan))
        return np.interp(steps, self.steps, values, np.nan, np.nan)


class Problem(NamedTuple):
    """A missing or irregular run. `counted` is whether the statistics include it."""

    task: str
    arm: str
    seed: str
    state: str  # missing, failed, unfinished, untrained, shorter, later, duplicate or unreadable
    counted: bool
    detail: str


class StoredWarning(NamedTuple):
    """A `RunWarning` from a run's record."""

    task: str
    arm: str
    seed: str
    message: str


@dataclass
class ReportData:
    series: list[Series] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    warnings: list[StoredWarning] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    random: dict[str, float] = field(default_factory=dict)
    envs: dict[str, tuple[str, Settings]] = field(default_factory=dict)  # by task
    studies: list[StudyRecord] = field(default_factory=list)

    @property
    def presentation(self) -> Presentation:
        """The studies' shared presentation, or else the default with all published tables."""
        presentations = [study.presentation for study in self.studies]
        if presentations and all(
            presentation == presentations[0] for presentation in presentations
        ):
            return presentations[0]
        published = (table for presentation in presentations for table in presentation.published)
        return Presentation(published=tuple(dict.fromkeys(published)))

    @property
    def coverage(self) -> tuple[CoverageResult, ...]:
        return next((study.coverage for study in self.studies if study.coverage), ())


def average_by_step(
    steps: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted unique `steps`, and the weighted mean of `values` at each."""
    unique_steps, index = np.unique(steps, return_inverse=True)
    weights = np.ones(len(steps)) if weights is None else weights
    with np.errstate(invalid="ignore"):
        total = np.bincount(index, np.where(weights > 0, weights * values, 0))
        return unique_steps, total / np.bincount(index, weights)
