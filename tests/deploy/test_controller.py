import numpy as np
import pytest
from fake_envs import Factory

OBSERVATIONS = np.random.default_rng(0).normal(size=(40, 2))


def run_controller(controller, **start):
    controller.reset(**start)
    return np.array([controller(observation) for observation in OBSERVATIONS])


def test_switches_follow_the_seed_unless_deterministic(train):
    run = train(Factory(), "sdar")
    stochastic, deterministic = run.controller(), run.controller(deterministic=True)
    assert np.array_equal(run_controller(stochastic, seed=1), run_controller(stochastic, seed=1))
    assert not np.array_equal(
        run_controller(stochastic, seed=1), run_controller(stochastic, seed=2)
    )
    assert not np.array_equal(run_controller(stochastic, seed=1), run_controller(stochastic))
    assert np.array_equal(
        run_controller(deterministic, seed=1), run_controller(deterministic, seed=2)
    )


@pytest.mark.parametrize(("method", "held_step_count"), [("n-rep", 3), ("sdar", 1)])
def test_taking_over_keeps_the_plants_action_exactly(train, method, held_step_count):
    last_action = np.float32([2.0000002, 5.123457])
    actions = run_controller(
        train(Factory(), method).controller(deterministic=True), last_action=last_action
    )
    assert (actions[:held_step_count] == last_action).all()
    assert (actions[-1] != last_action).all()


@pytest.mark.parametrize("invalid", [[0, np.nan], [np.inf, 0], [0, 0, 0], None, "hot"])
def test_a_bad_observation_raises_and_changes_nothing(train, invalid):
    controller = train(Factory(), "sdar").controller()
    expected = run_controller(controller, seed=0)
    controller.reset(seed=0)
    for observation, action in zip(OBSERVATIONS, expected, strict=True):
        with pytest.raises(ValueError, match="observation"):
            controller(invalid)
        returned = controller(observation)
        assert np.array_equal(returned, action)
        returned[:] = 0  # the caller's to keep


@pytest.mark.parametrize("invalid", [[1, 4], [4], [4, np.nan]])
def test_an_impossible_last_action_is_refused(train, invalid):
    with pytest.raises(ValueError, match="last_action"):
        train(Factory()).controller().reset(last_action=invalid)
