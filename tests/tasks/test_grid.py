from itertools import product

import pytest
from gymnasium.utils.env_checker import check_env
from support import get_learning_state

import tenuto


def follow_path(name, path):
    """Return the final cell and reward of `path`, a list of (move, steps)."""
    env = tenuto.GridWorld(name)
    cell, reward = env.reset()[0], 0
    for move in (move for move, steps in path for _ in range(steps)):
        cell, reward, terminated, _, _ = env.step(move)
        if terminated:
            break
    return cell, reward


def count_min_decisions(name, max_repeat):
    paths, visited = [[]], {0}
    while paths:
        path = paths.pop(0)
        for choice in product(range(4), range(1, max_repeat + 1)):
            cell, reward = follow_path(name, [*path, choice])
            if reward == 1:
                return len(path) + 1
            if not reward and cell not in visited:
                visited.add(cell)
                paths.append([*path, choice])
    return None


@pytest.mark.parametrize(
    ("name", "steps", "decisions"), [("cliff", 15, 4), ("bridge", 13, 4), ("zigzag", 20, 5)]
)
def test_shortest_path_lengths(name, steps, decisions):
    assert (count_min_decisions(name, 1), count_min_decisions(name, 7)) == (steps, decisions)
    assert follow_path(name, [(1, 9)]) == (2, -1)
    check_env(tenuto.GridWorld(name, render_mode="rgb_array"))


@pytest.mark.parametrize(
    ("settings", "length"), [({}, 100), ({"task.max_episode_steps": 150}, 150)]
)
def test_walls_block_until_the_time_limit(train, settings, length):
    env = train("grid:cliff", "dqn", settings=settings).make_env()
    env.reset()
    results = [env.step(0)[:4] for _ in range(length)]
    assert results == [(0, 0, False, False)] * (length - 1) + [(0, 0, False, True)]


def test_a_pixel_run_resumes_without_a_task_argument(train):
    full_run, partial_run = (
        train("grid:bridge", "dqn", steps, {"task.pixels": True}) for steps in (60, 42)
    )
    assert get_learning_state(
        tenuto.resume(partial_run.path, 60, progress=False)
    ) == get_learning_state(full_run)
    with pytest.raises(tenuto.UsageError, match="Did you mean 'grid:cliff'"):
        train("grid:clif")
