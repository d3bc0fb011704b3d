"""Evaluation and seeds."""

import json

import pytest
from fake_envs import Factory, make_factory_for
from support import METHODS, TENUTO, drop_timing_columns, get_learning_state, run_process

import tenuto
from tenuto.seeds import Stream, get_episode_seed, make_generator, make_key_data


@pytest.mark.parametrize("method", METHODS)
def test_evaluation_does_not_affect_training(train, method):
    schedules = [{"eval.every": 50}, {"eval.every": 13}, {"eval.episodes": 0}]
    often, in_mid_hold, never = (
        train(make_factory_for(method), method, 110, schedule) for schedule in schedules
    )
    assert get_learning_state(often) == get_learning_state(in_mid_hold) == get_learning_state(never)
    assert [row["step"] for row in often.evaluations()] == [50, 50, 100, 100, 110, 110]
    assert never.evaluations() == []


def test_the_same_seed_gives_the_same_run_in_another_process(train):
    run = train("Pendulum-v1", "snap-sdar", 250, seed=3)
    flags = "--method snap-sdar --preset tiny --steps 250 --seed 3 --out other"
    assert run_process(*TENUTO, "train", "Pendulum-v1", *flags.split()).returncode == 0
    other_run = tenuto.load("other")
    assert get_learning_state(other_run) == get_learning_state(run)
    assert drop_timing_columns(other_run.evaluations()) == drop_timing_columns(run.evaluations())
    assert get_learning_state(train("Pendulum-v1", "snap-sdar", 250, seed=4)) != get_learning_state(
        run
    )

    output = run_process(*TENUTO, "eval", "other", "--episodes", 2, "--seed", 5, "--json").stdout
    assert json.loads(output)["returns"] == run.evaluate(2, seed=5).returns
    assert run.evaluate(2, seed=6).returns != run.evaluate(2, seed=5).returns


def test_neighbouring_seeds_share_no_stream():
    streams = [(seed, stream) for seed in range(3) for stream in Stream]
    draws = [make_generator(*pair).integers(2**62) for pair in streams]
    draws += [get_episode_seed(*pair, episode) for pair in streams for episode in range(20)]
    draws += [word for pair in streams for word in make_key_data(*pair)]
    assert len(set(draws)) == len(draws)


def test_neighbouring_runs_share_no_episode_or_action(train):
    seeds, actions = [], []
    for seed in range(3):
        envs = Factory()
        train(envs, seed=seed).evaluate(3, seed=seed)
        seeds += envs.training.seeds + envs.evaluation.seeds[1:] + envs.built[2].seeds[1:]
        actions += [action.tobytes() for action in envs.training.actions]
    assert len(set(seeds)) == len(seeds) == 3 * (6 + 2 + 3)
    assert len(set(actions)) == len(actions)
