"""95% confidence intervals that keep their coverage with few seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

Z_95 = 1.959964


class Estimate(NamedTuple):
    """A value and its confidence bounds, which are NaN for a single seed."""

    value: float
    low: float = math.nan
    high: float = math.nan


def compute_t_quantile(degrees_of_freedom: float) -> float:
    return float(special.stdtrit(degrees_of_freedom, 0.975))


def compute_confidence_band(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean over axis 0, and the bounds of its Student's t interval."""
    count, mean = len(rows), rows.mean(0)
    half_width = (
        compute_t_quantile(count - 1) * rows.std(0, ddof=1) / math.sqrt(count)
        if count > 1
        else np.nan
    )
    return mean, mean - half_width, mean + half_width


def estimate_mean(values: np.ndarray) -> Estimate:
    return Estimate(*map(float, compute_confidence_band(values)))


def compute_combined_error(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    """Return the standard error of the summed means, and Satterthwaite's degrees of freedom."""
    variances = np.array([sample.var(ddof=1) / len(sample) for sample in samples])
    degrees_of_freedom = np.array([len(sample) - 1 for sample in samples])
    if not variances.any():
        return 0, float(degrees_of_freedom.min())
    variance_fractions = variances / variances.sum()
    return math.sqrt(variances.sum()), float(1 / (variance_fractions**2 / degrees_of_freedom).sum())


def estimate_mean_over_tasks(tasks: Sequence[np.ndarray]) -> Estimate:
    value = float(np.mean([task.mean() for task in tasks]))
    if min(map(len, tasks)) < 2:
        return Estimate(value)
    standard_error, degrees_of_freedom = compute_combined_error(tasks)
    half_width = compute_t_quantile(degrees_of_freedom) * standard_error / len(tasks)
    return Estimate(value, value - half_width, value + half_width)


def is_significantly_different(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether Welch's t-test rejects equal means at the 5% level."""
    if min(len(first), len(second)) < 2:
        return False
    standard_error, degrees_of_freedom = compute_combined_error([first, second])
    difference = abs(first.mean() - second.mean())
    if standard_error < 1e-12 * difference:  # zero variance: use an exact permutation test
        return math.comb(len(first) + len(second), len(first)) > 40
    return bool(difference > compute_t_quantile(degrees_of_freedom) * standard_error)


def compute_wilson_interval(
    proportion: np.ndarray | float, count: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return Wilson's interval for `proportion` of `count` trials. Its width is never zero."""
    shrinkage = Z_95**2 / count
    center = np.asarray(proportion) + shrinkage / 2
    half_width = np.sqrt(shrinkage * proportion * (1 - proportion) + shrinkage**2 / 4)
    return (center - half_width) / (1 + shrinkage), (center + half_width) / (1 + shrinkage)


def compute_effective_sample_size(sizes: Sequence[int]) -> float:
    """Return the sample size with the variance of a mean over tasks with `sizes` seeds."""
    return len(sizes) ** 2 / sum(1 / size for size in sizes)
