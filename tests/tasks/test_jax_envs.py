"""JAX envs, and the preprocessing that runs both on NumPy and under `jax.jit`."""

import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces as gym_spaces
from support import skip_or_fail

import tenuto
from tenuto.tasks import source
from tenuto.tasks.batch_values import read_observations
from tenuto.tasks.names import imports_user_code
from tenuto.tasks.source import make_env_builder


def build_env(task, **settings):
    return make_env_builder(task, tenuto.TaskSettings(**settings))()


def build_env_with_spaces(observation_space=None, action_space=None):
    env = gym.Env()
    env.observation_space = observation_space or gym_spaces.Discrete(2)
    env.action_space = action_space or gym_spaces.Discrete(2)
    return build_env(lambda: env)


@dataclass  # unhashable
class NoiseEnv:
    observation_space = gym_spaces.Box(0, 1, ())
    action_space = gym_spaces.Discrete(2)
    max_episode_steps = 2

    def reset(self, key):
        return {"count": 0}, jax.random.uniform(key)

    def step(self, key, state, action):
        return {"count": state["count"] + 1}, jax.random.uniform(key), action, False


def test_host_adapter_derives_keys_from_the_step_index_and_truncates():
    env = build_env(NoiseEnv)
    env.check()
    first, results = env.reset(7), [env.step(np.float32([1])) for _ in range(2)]
    expected = [jax.random.uniform(jax.random.fold_in(jax.random.key(7), t)) for t in range(3)]
    assert [first[0], *(result.observation[0] for result in results)] == expected
    assert [result[1:] for result in results] == [(1, False, False), (1, False, True)]
    assert len({env.jax_env, env.jax_env, build_env(NoiseEnv).jax_env}) == 2


@pytest.mark.parametrize(
    ("method", "function", "message"),
    [
        ("reset", lambda key: 0.0, r"the pair \(state, observation\)"),
        ("step", lambda key, state, action: (state, 0.0, 0, False, {}), "four values"),
        ("step", lambda key, state, action: (state, jnp.zeros(3), 0, False), r"shape \(3,\)"),
        ("step", lambda key, state, action: (state, 0.0, jnp.zeros(2), False), "reward has shape"),
        ("step", lambda key, state, action: ({"count": 0.5}, 0.0, 0, False), "int32 .* float32"),
        ("step", lambda key, state, action: ((), 0.0, 0, False), "structure"),
        ("step", lambda key, state, action: 1 if action else 0, r"traced.*jax_envs\.py, line"),
    ],
)
def test_broken_jax_env_fails_the_check(method, function, message):
    jax_env = NoiseEnv()
    setattr(jax_env, method, function)
    with pytest.raises(tenuto.UsageError, match=message):
        build_env(lambda: jax_env).check()


@pytest.mark.parametrize(("task", "time_limit"), [("grid:cliff", 100), ("jax:Pendulum-v1", 200)])
def test_built_in_jax_envs_are_equal_and_report_their_time_limit(task, time_limit):
    env, longer_env = build_env(task), build_env(task, max_episode_steps=300)
    assert len({env.jax_env, longer_env.jax_env}) == 1
    assert (env.time_limit, longer_env.time_limit, env.is_batched) == (time_limit, 300, False)
    assert not imports_user_code(task)
    image_env = build_env(task, pixels=True, image_size=32)
    assert image_env.jax_env is None
    assert image_env.reset(0).std() > 0


def test_jax_grid_follows_the_cliffs_shortest_path():
    grid, key = build_env("grid:cliff").jax_env, jax.random.key(0)
    assert grid != build_env("grid:bridge").jax_env
    moves = jnp.array([0] + [2] * 3 + [1] * 9 + [0] * 3)  # the first one hits the border

    def step(state, move):
        state, *outputs = grid.step(key, state, move)
        return state, outputs

    cells, rewards, terminated = jax.lax.scan(step, grid.reset(key)[0], moves)[1]
    assert cells.tolist() == [0, 10, 20, *range(30, 40), 29, 19, 9]
    assert rewards.tolist() == terminated.tolist() == [0] * 15 + [1]


def test_jax_pendulum_matches_gymnasium_step_by_step():
    env = build_env("jax:Pendulum-v1", kwargs={"g": 9.0})
    reference = build_env("Pendulum-v1", kwargs={"g": 9.0})
    assert env.spaces == reference.spaces
    assert env.jax_env != build_env("jax:Pendulum-v1").jax_env
    reference.reset(0)
    observation, speeds = env.reset(0), []
    for noise in np.random.default_rng(0).uniform(0.5, 1, 200):
        cosine, sine, velocity = observation.astype(float)
        reference.raw.unwrapped.state = np.array([np.arctan2(sine, cosine), velocity])
        action = np.float32([noise * np.sign(velocity)])
        actual, expected = env.step(action), reference.step(action)
        np.testing.assert_allclose(np.hstack(actual), np.hstack(expected), atol=1e-4)
        observation = actual.observation
        speeds.append(abs(velocity))
    assert max(speeds) == 8  # the speed limit was exercised
    states, _ = jax.vmap(env.jax_env.reset)(jax.random.split(jax.random.key(0), 2000))
    bounds = [states.min(0), states.max(0)]
    np.testing.assert_allclose(bounds, [[-np.pi, -1], [np.pi, 1]], atol=0.02)


@pytest.mark.filterwarnings("ignore::FutureWarning:mujoco")
def test_playground_task_takes_config_overrides():
    if not find_spec("mujoco_playground"):
        skip_or_fail("The playground extra is not installed.")
    env = build_env("playground:CartpoleBalance", kwargs={"episode_length": 2})
    env.check()
    assert (env.spaces.observation_size, env.spaces.action_size, env.time_limit) == (5, 1, 2)
    env.reset(0)
    results = [env.step(np.float32([0])) for _ in range(2)]
    assert [result[2:] for result in results] == [(False, False), (False, True)]
    assert 0.9 < results[0].reward <= 1  # the pole starts upright
    with pytest.raises(tenuto.UsageError, match=r"task\.frame_skip"):
        build_env("playground:CartpoleBalance", kwargs={"action_repeat": 2})


@pytest.mark.parametrize("task", ["playground:CheetahRun", "envpool:HalfCheetah-v5"])
def test_missing_extra_gives_the_install_command(task, monkeypatch):
    monkeypatch.setattr(source, "find_spec", lambda module: None)
    with pytest.raises(tenuto.UsageError, match=rf'pip install "\.\[{task.split(":")[0]}\]"'):
        build_env(task)


def test_documented_examples_pass_the_check():
    text = (Path(__file__).parents[2] / "docs/envs.md").read_text()
    Path("examples.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)))
    vector_env, jax_env = (
        build_env("examples.py:make_vector_env"),
        build_env("examples.py:PointMass"),
    )
    vector_env.check()
    jax_env.check()
    assert (vector_env.batch_size, jax_env.time_limit) == (16, 50)


NESTED_SPACE = gym_spaces.Dict(
    b=gym_spaces.Tuple([gym_spaces.Discrete(3, start=1), gym_spaces.MultiDiscrete([2, 2])]),
    a=gym_spaces.Box(-9, 9, (1, 2)),
)


def make_nested_observation(choice=3, value=-2.0):
    return {"a": np.float32([[0.5, value]]), "b": (choice, np.array([1, 0]))}


@pytest.mark.parametrize(
    ("space", "observation", "expected", "invalid_observations"),
    [
        (
            NESTED_SPACE,
            make_nested_observation(),
            [0.5, -2, 0, 0, 1, 0, 1, 1, 0],
            [make_nested_observation(choice=0), make_nested_observation(value=np.inf)],
        ),
        (
            gym_spaces.Box(0, 1, (2, 16, 17)),
            np.float32([0.2, 1])[:, None, None] * np.ones((16, 17), np.float32),
            [[[51, 255]] * 17] * 16,
            [np.full((2, 16, 17), value, np.float32) for value in (1.1, np.nan)],
        ),
    ],
)
def test_host_traced_and_batched_encodings_agree(
    space, observation, expected, invalid_observations
):
    spaces = build_env_with_spaces(space).spaces
    encode, host = jax.jit(spaces.encode), spaces.read(observation)
    traced, is_valid = encode(observation)
    batch = jax.tree.map(lambda *rows: np.stack(rows), observation, *invalid_observations)
    batched = read_observations(spaces, batch, np.array([True, False, False]))
    assert host.tolist() == traced.tolist() == batched[0].tolist() == expected
    assert host.dtype == traced.dtype == batched.dtype
    assert is_valid
    assert not any(encode(invalid)[1] for invalid in invalid_observations)


@pytest.mark.parametrize(
    ("space", "action", "expected", "dtype"),
    [
        (gym_spaces.Box(0, 4, (2, 1), np.float64), [-0.5, 1], [[1], [4]], jnp.float32),
        (gym_spaces.Discrete(3, start=-1), [2], 1, jnp.int32),
        (gym_spaces.MultiDiscrete([2, 3], start=[5, 0]), [1, 2], [6, 2], jnp.int32),
    ],
)
def test_action_scaling_works_under_jit(space, action, expected, dtype):
    scale = build_env_with_spaces(action_space=space).scale
    env_action = jax.jit(lambda action: scale.shaped(scale.to_env(action)))(np.float32(action))
    assert (env_action.tolist(), env_action.dtype) == (expected, dtype)
    agent_action = jax.jit(scale.to_agent)(env_action.ravel())
    assert (agent_action.tolist(), agent_action.dtype) == (action, jnp.float32)


def test_traced_actions_stay_within_float64_bounds():
    scale = build_env_with_spaces(action_space=gym_spaces.Box(-0.1, 0.1, (2,), np.float64)).scale
    magnitudes = np.abs(np.asarray(jax.jit(scale.to_env)(np.float32([-1, 1])), float))
    assert ((magnitudes > 0.0999999) & (magnitudes <= 0.1)).all()
