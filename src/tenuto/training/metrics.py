"""How much an agent holds its actions: APR, AFR and the act share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from tenuto.agent.select import Selection
from tenuto.tasks.actions import ActionScale
from tenuto.training.driver import StepLog


@dataclass(frozen=True)
class PairCounts:
    """Sums, per action dimension, over pairs of consecutive steps of one episode."""

    pairs: int
    repeats: np.ndarray
    change: np.ndarray
    acts: np.ndarray

    @classmethod
    def from_steps(cls, steps: Selection, scale: ActionScale) -> Self:
        """Count consecutive `steps`, along the first axis, by the values that the env received."""
        is_pair = ~np.asarray(steps.first[1:])
        change = scale.changes(np.asarray(steps.action))[is_pair]
        acts = np.asarray(steps.acted[1:])[is_pair].sum(0)
        return cls(len(change), (change == 0).sum(0), change.sum(0), acts)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def per_dimension(self) -> dict[str, list[float]]:
        sums = zip(self.repeats, self.change, self.acts, strict=True)
        dimensions = [self._compute_metrics(*each) for each in sums]
        return {name: [metrics[name] for metrics in dimensions] for name in dimensions[0]}

    def total(self) -> dict[str, float]:
        # Averaged before inverting, so that one constant dimension does not make APR infinite.
        return self._compute_metrics(self.repeats.mean(), self.change.mean(), self.acts.mean())

    def _compute_metrics(self, repeats: float, change: float, acts: float) -> dict[str, float]:
        pairs = self.pairs or math.nan  # episodes of one step have no pairs
        return {
            "apr": math.inf if repeats == pairs else pairs / float(pairs - repeats),
            "switch_rate": float(pairs - repeats) / pairs,
            "afr": float(change) / pairs,
            "act_share": float(acts) / pairs,
        }


def compute_hold_lengths(acted: np.ndarray) -> dict[str, float]:
    """Return how many steps the whole action lasted. `acted` has the axes (step, env, action)."""
    starts = acted.any(-1).T.copy()
    starts[:, 0] = True
    lengths = np.diff(np.flatnonzero(starts), append=starts.size)
    return {"mean_hold": float(lengths.mean()), "longest_hold": int(lengths.max())}


class CollectionMetrics:
    """Summarizes one run's collected steps for each row of `train.csv`."""

    def __init__(self, scale: ActionScale) -> None:
        self._scale = scale
        self._last_step: list[Selection] = []  # the next row's first pair begins with it

    def summarize(self, logs: Sequence[StepLog]) -> dict[str, float]:
        selections = (*self._last_step, *(log.selection for log in logs))
        steps: Selection = jax.tree.map(lambda *x: np.concatenate(x), *selections)
        self._last_step = [jax.tree.map(lambda x: x[-1:], steps)]
        returns = np.concatenate([log.episode_return for log in logs])
        returns = returns[~np.isnan(returns)]
        row = {"return": float(returns.mean(dtype=float))} if len(returns) else {}
        row |= PairCounts.from_steps(steps, self._scale).total()
        row |= compute_hold_lengths(np.asarray(steps.acted))
        for name in logs[-1].stats:
            values = [log.stats[name][log.selection.observed] for log in logs if log.stats]
            if len(observed := np.concatenate(values)):
                row[name] = float(observed.mean(dtype=float))
        return row
