import numpy as np
import pytest

import tenuto


def test_aggregates_match_known_values():
    actual = tenuto.aggregate([[0, 1], [0.2, 0.6]])
    expected = {"mean": 0.45, "median": 0.45, "iqm": 0.4, "optimality_gap": 0.55}
    assert {name: estimate.value for name, estimate in actual.items()} == pytest.approx(expected)
    assert actual["mean"][1:] == pytest.approx((0.3, 0.6))  # each bound has probability 1/16


def test_median_uses_task_means_and_gap_clips_scores_at_one():
    actual = tenuto.aggregate([[0, 0.1, 3], [0.8, 0.1, 3]])
    assert (actual["median"].value, actual["optimality_gap"].value) == pytest.approx((0.4, 0.5))


def test_identical_runs_give_zero_width_intervals():
    for value, low, high in tenuto.aggregate([[0.1, 0.5, 0.9]] * 4).values():
        assert (low, high) == pytest.approx((value, value), abs=1e-12)


@pytest.mark.parametrize("scores", [[1, 2], [[1, 2]], [[1, 2], [3]], [[1], [np.nan]], "text"])
def test_invalid_score_matrix_raises(scores):
    with pytest.raises(tenuto.UsageError, match="full table"):
        tenuto.aggregate(scores)
