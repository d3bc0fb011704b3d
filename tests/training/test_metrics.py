import math

import numpy as np
import pytest

from tenuto.agent.select import Selection
from tenuto.tasks.actions import ActionBox, BoxScale
from tenuto.training.metrics import PairCounts

SCALE = BoxScale(ActionBox(shape=(2,), dtype="float32", low=(0, 0), high=(8, 8)))


def count_pairs(*episodes):
    actions = np.concatenate(episodes, dtype=np.float32)
    first = np.concatenate([np.arange(len(episode)) == 0 for episode in episodes])
    fields = {"action": actions, "acted": np.tile([True, False], (len(first), 1)), "first": first}
    return PairCounts.from_steps(Selection(**dict.fromkeys(Selection._fields) | fields), SCALE)


def test_metrics_match_a_hand_calculation():
    first, second = [[0, 1], [0, 1], [0.5, 1], [0.5, 1]], [[-1, 0], [0, 0]]
    for counts in (count_pairs(first, second), count_pairs(first) + count_pairs(second)):
        # Four pairs: dimension 0 repeats in two of them, and dimension 1 in all.
        assert counts.total() == {"apr": 4, "switch_rate": 0.25, "afr": 1.5 / 8, "act_share": 0.5}
        assert counts.per_dimension() == {
            "apr": [2, math.inf],
            "switch_rate": [0.5, 0],
            "afr": [1.5 / 4, 0],
            "act_share": [1, 0],
        }


def test_a_change_too_small_for_the_env_to_see_is_a_repeat():
    assert count_pairs([[0, 0], [1e-12, 0]]).total()["apr"] == math.inf


def test_episodes_of_one_step_have_nan_metrics():
    assert count_pairs([[0, 0]], [[1, 1]]).total() == pytest.approx(
        dict.fromkeys(("apr", "switch_rate", "afr", "act_share"), math.nan), nan_ok=True
    )
