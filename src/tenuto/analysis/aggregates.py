"""Aggregate statistics of scores over tasks, with confidence intervals (Agarwal et al., 2021)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from tenuto.analysis.intervals import (
    Estimate,
    compute_combined_error,
    compute_effective_sample_size,
    compute_t_quantile,
    compute_wilson_interval,
)
from tenuto.errors import UsageError

PLAIN_RESAMPLE_COUNT, RESAMPLE_COUNT = 50_000, 2000
STATISTIC_NAMES = ("mean", "median", "iqm", "optimality_gap")


def _compute_statistics(*tasks: np.ndarray, axis: int = -1) -> np.ndarray:
    means = np.array([task.mean(axis) for task in tasks])
    pooled = np.concatenate(tasks, axis)
    gap = 1 - np.minimum(pooled, 1).mean(axis)
    return np.array([means.mean(0), np.median(means, 0), stats.trim_mean(pooled, 0.25, axis), gap])


def aggregate(scores: ArrayLike, *, seed: int = 0) -> dict[str, Estimate]:
    """Return the mean, median, IQM and optimality gap of `scores` (runs × tasks).

    Intervals are 95% percentile intervals, from resampling the runs within each task.
    """
    try:
        table = np.array(scores, float)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.ndim != 2 or len(table) < 2 or not table.size or not np.isfinite(table).all():
        raise UsageError(
            "scores must be a full table of finite numbers, with a column per task and a row for "
            "each of at least two runs."
        )
    return compute_aggregates(list(table.T), plain=True, seed=seed)


def compute_aggregates(
    tasks: Sequence[np.ndarray], plain: bool, seed: int = 0
) -> dict[str, Estimate]:
    """Return each statistic with a stratified bootstrap interval.

    If `plain`, it is the papers' percentile interval. Otherwise the standard error is scaled by
    sqrt(n / (n − 1)), which undoes the bootstrap's bias for n seeds, and uses Student's t quantile.
    """
    values = _compute_statistics(*tasks)
    min_seed_count = min(map(len, tasks))
    if min_seed_count < 2:
        return {name: Estimate(float(v)) for name, v in zip(STATISTIC_NAMES, values, strict=True)}
    resample_count = PLAIN_RESAMPLE_COUNT if plain else RESAMPLE_COUNT
    bootstrap = stats.bootstrap(
        tasks,
        _compute_statistics,
        n_resamples=resample_count,
        batch=5000,
        method="percentile",
        rng=seed,
    )
    low, high = bootstrap.confidence_interval
    if not plain:
        # The mean depends on all tasks. The other statistics may depend on only one.
        degrees_of_freedom = (compute_combined_error(tasks)[1], *[min_seed_count - 1] * 3)
        half_width = (
            bootstrap.standard_error
            * np.sqrt(min_seed_count / (min_seed_count - 1))
            * [*map(compute_t_quantile, degrees_of_freedom)]
        )
        minimums = [0 if name == "optimality_gap" else -np.inf for name in STATISTIC_NAMES]
        low = np.maximum(values - half_width, minimums)
        high = values + half_width
    estimates = np.column_stack([values, low, high]).tolist()
    return {name: Estimate(*row) for name, row in zip(STATISTIC_NAMES, estimates, strict=True)}


def compute_improvement(
    x_returns: Sequence[np.ndarray], y_returns: Sequence[np.ndarray], plain: bool
) -> Estimate:
    """Return P(x > y) for random runs on a random task. A tie counts as 0.5.

    A bootstrap interval has zero width if the samples do not overlap. Unless `plain`, the interval
    is Wilson's, for this statistic's maximum variance (Birnbaum and Klose, 1957).
    """
    wins = [(1 + np.sign(x[:, None] - y)) / 2 for x, y in zip(x_returns, y_returns, strict=True)]
    value = float(np.mean([w.mean() for w in wins]))
    sizes = [min(w.shape) for w in wins]
    if not plain:
        return Estimate(
            value, *map(float, compute_wilson_interval(value, compute_effective_sample_size(sizes)))
        )
    if min(sizes) < 2:
        return Estimate(value)
    rng = np.random.default_rng(0)
    resampled_values = np.zeros(RESAMPLE_COUNT)
    for table in wins:
        rows, columns = (
            rng.multinomial(n, [1 / n] * n, len(resampled_values)) / n for n in table.shape
        )
        resampled_values += ((rows @ table) * columns).sum(1) / len(wins)
    return Estimate(value, *np.quantile(resampled_values, [0.025, 0.975]).tolist())


def compute_performance_profile(
    tasks: Sequence[np.ndarray], thresholds: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the fraction of runs above each threshold, averaged over tasks, and its bounds."""
    fraction = np.mean([(task[:, None] > thresholds).mean(0) for task in tasks], 0)
    return fraction, *compute_wilson_interval(
        fraction, compute_effective_sample_size([*map(len, tasks)])
    )
