import numpy as np
import pytest
from scipy import stats

from tenuto.analysis.aggregates import (
    compute_aggregates,
    compute_improvement,
    compute_performance_profile,
)
from tenuto.analysis.intervals import (
    compute_wilson_interval,
    estimate_mean,
    estimate_mean_over_tasks,
    is_significantly_different,
)


def test_t_interval_matches_known_values():
    half_width = 4.303 / np.sqrt(3)
    assert estimate_mean(np.array([1.0, 2, 3])) == pytest.approx(
        (2, 2 - half_width, 2 + half_width), abs=1e-3
    )
    assert np.isnan(estimate_mean(np.array([1.0]))[1:]).all()


def test_two_equal_variance_tasks_double_the_degrees_of_freedom():
    half_width = 2.776 * np.sqrt(2 / 3) / 2
    actual = estimate_mean_over_tasks([np.array([1.0, 2, 3]), np.array([3.0, 4, 5])])
    assert actual == pytest.approx((3, 3 - half_width, 3 + half_width), abs=1e-3)


def test_significance_matches_welchs_test():
    rng = np.random.default_rng(0)
    for _ in range(200):
        x, y = rng.normal(0, 1, 3), rng.normal(2, 2, 5)
        assert is_significantly_different(x, y) == (
            stats.ttest_ind(x, y, equal_var=False).pvalue < 0.05
        )


@pytest.mark.parametrize(("seeds", "expected"), [(1, False), (3, False), (4, True)])
def test_zero_variance_needs_four_seeds_for_significance(seeds, expected):
    assert is_significantly_different(np.zeros(seeds), np.ones(seeds)) == expected
    assert not is_significantly_different(np.ones(seeds), np.ones(seeds))


def test_improvement_matches_known_values():
    x_returns = [np.array([1.0, 3]), np.array([5.0, 6])]
    y_returns = [np.array([1.0, 2]), np.zeros(2)]
    assert compute_improvement(x_returns, y_returns, plain=False).value == (2.5 / 4 + 1) / 2
    assert compute_improvement(x_returns[1:], y_returns[1:], plain=True) == (1, 1, 1)
    assert compute_improvement(x_returns[1:], y_returns[1:], plain=False) == pytest.approx(
        (1, 0.342, 1), abs=1e-3
    )
    assert compute_wilson_interval(0.5, 10) == pytest.approx((0.2366, 0.7634), abs=1e-4)


def test_profile_weights_tasks_equally():
    fraction, _, _ = compute_performance_profile(
        [np.array([0.2]), np.array([0.1, 0.5, 0.9, 1])], np.array([0, 0.2, 0.95])
    )
    assert fraction.tolist() == [1, 3 / 8, 1 / 8]


DISTRIBUTIONS = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: (4 - rng.gamma(4, size=size)) / 2,
}


def measure_coverage(distribution, tasks, seeds, plain=False, trials=200):
    """Return the fraction of trials in which each interval contains the population value."""
    rng = np.random.default_rng(seeds)
    means = np.linspace(0.75, 0.35, tasks)
    deviations = np.linspace(0.2, 0.08, tasks)

    def sample_scores(size, shift=0.0):
        return list(
            (means - shift + deviations * DISTRIBUTIONS[distribution](rng, (size, tasks))).T
        )

    population = np.array(sample_scores(100_000))
    other_population = np.array(sample_scores(100_000, 0.1))
    true_values = {
        "one task": means[0],
        "mean": means.mean(),
        "median": np.median(means),
        "iqm": stats.trim_mean(population.ravel(), 0.25),
        "optimality_gap": 1 - np.minimum(population, 1).mean(),
        "improvement": (population > other_population).mean(),
    }
    hits = dict.fromkeys(true_values, 0)
    for _ in range(trials):
        x_returns = sample_scores(seeds)
        actual = compute_aggregates(x_returns, plain) | {"one task": estimate_mean(x_returns[0])}
        actual["improvement"] = compute_improvement(x_returns, sample_scores(seeds, 0.1), plain)
        for name, (_, low, high) in actual.items():
            hits[name] += low <= true_values[name] <= high
    return {name: count / trials for name, count in hits.items()}


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(("distribution", "tasks"), [("normal", 1), ("normal", 2), ("skewed", 6)])
def test_a_95_percent_interval_covers_at_least_90(distribution, tasks, seeds):
    coverage = measure_coverage(distribution, tasks, seeds, trials=400)
    assert min(coverage.values()) >= 0.9, coverage


def test_plain_bootstrap_undercovers_with_three_seeds():
    assert measure_coverage("normal", 1, 3, plain=True, trials=100)["mean"] < 0.82
