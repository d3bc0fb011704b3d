"""Validating a `JaxEnv`, and running it on the host as a Gymnasium env."""

from functools import partial
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np

from tenuto.errors import UsageError
from tenuto.tasks.env import EnvError
from tenuto.tasks.jax_env import JaxEnv
from tenuto.user_code import format_user_exception


class CheckedJaxEnv:
    """A hashable `JaxEnv` that validates `env` while it is traced, and fixes its output dtypes.

    The reward is a float32 scalar, `terminated` a bool scalar, and no state leaf is weakly typed.
    """

    def __init__(self, env: JaxEnv) -> None:
        self.env, self.max_episode_steps = env, env.max_episode_steps
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self._identity: object
        try:
            hash(env)
            self._identity = type(env), env
        except TypeError:
            self._identity = id(env)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CheckedJaxEnv) and self._identity == other._identity

    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        result = self.env.reset(key)
        if not isinstance(result, tuple) or len(result) != 2:
            raise EnvError("reset(key) must return the pair (state, observation)")
        return jax.tree.map(_to_strong_array, result[0]), result[1]

    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, Any, Any]:
        # `tree.map` copies the containers, which some envs modify in place.
        result = self.env.step(key, jax.tree.map(lambda leaf: leaf, state), action)
        if not isinstance(result, tuple) or len(result) != 4:
            raise EnvError(
                "step(key, state, action) must return four values: "
                "(state, observation, reward, terminated)"
            )
        next_state = jax.tree.map(_to_strong_array, result[0])
        _check_same_types(state, next_state)
        reward = _to_scalar(result[2], "reward", jnp.float32)
        return next_state, result[1], reward, _to_scalar(result[3], "terminated", bool)


class HostJaxEnv(gym.Env):
    """A `JaxEnv` with jitted `reset` and `step`, and the same keys as in the compiled driver."""

    def __init__(self, env: JaxEnv, *, unlimited: bool) -> None:
        limit = env.max_episode_steps
        if limit is not None and not (isinstance(limit, int | np.integer) and limit >= 1):
            raise UsageError(
                f"The JAX env has max_episode_steps={limit!r}. Set a positive integer, or None."
            )
        self.jax_env = CheckedJaxEnv(env)
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.time_limit = None if unlimited else limit
        self.metadata = {"render_modes": ["rgb_array"] if hasattr(env, "render") else []}
        self.metadata["render_fps"] = getattr(env, "render_fps", None)
        self._action_dtype = (
            np.float32 if isinstance(env.action_space, gym.spaces.Box) else np.int32
        )
        self._state: Any = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._key = jax.random.key(self.np_random.integers(2**31) if seed is None else seed)
        self._step_count = 0
        self._state, observation = _reset_env(self.jax_env, self._key)
        return jax.device_get(observation), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._step_count += 1
        self._state, *outputs = _step_env(
            self.jax_env,
            self._key,
            self._step_count,
            self._state,
            np.asarray(action, self._action_dtype),
        )
        observation, reward, terminated = jax.tree.map(np.asarray, outputs)
        truncated = self._step_count == self.time_limit
        return observation, float(reward), bool(terminated), truncated, {}

    def render(self) -> Any:
        return np.asarray(self.jax_env.env.render(self._state))  # type: ignore[attr-defined]

    def check_tracing(self) -> None:
        """Raise EnvError unless `reset` and `step` can be traced under `vmap`."""
        keys = jax.eval_shape(lambda: jax.random.split(jax.random.key(0)))
        actions = jax.ShapeDtypeStruct((2, *(self.action_space.shape or ())), self._action_dtype)
        states, _ = _trace_method(self.jax_env.reset, keys)
        _trace_method(self.jax_env.step, keys, states, actions)


@partial(jax.jit, static_argnums=0)
def _reset_env(env: CheckedJaxEnv, key: jax.Array) -> Any:
    return env.reset(jax.random.fold_in(key, 0))


@partial(jax.jit, static_argnums=0)
def _step_env(env: CheckedJaxEnv, key: jax.Array, step_count: Any, state: Any, action: Any) -> Any:
    return env.step(jax.random.fold_in(key, step_count), state, action)


def _trace_method(method: Any, *arguments: Any) -> Any:
    try:
        return jax.eval_shape(jax.vmap(method), *arguments)
    except EnvError:
        raise
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]  # JAX appends several paragraphs
        cause = format_user_exception(error).replace(str(error), first_line)
        raise EnvError(
            f"{method.__name__}() cannot be traced by jax.jit and jax.vmap: {cause}"
        ) from error


def _to_strong_array(leaf: Any) -> jax.Array:
    array = jnp.asarray(leaf)
    return array.astype(array.dtype) if jax.typeof(array).weak_type else array


def _to_scalar(value: Any, name: str, dtype: Any) -> jax.Array:
    array = jnp.asarray(value)
    if array.size != 1:
        raise EnvError(f"{name} has shape {array.shape}, but it must be a scalar")
    return array.reshape(()).astype(dtype)


def _check_same_types(state: Any, next_state: Any) -> None:
    expected: object = jax.tree.structure(state)
    actual: object = jax.tree.structure(next_state)
    if actual != expected:
        raise EnvError(f"step() changed the state's structure from {expected} to {actual}")
    leaves = zip(jax.tree.leaves_with_path(state), jax.tree.leaves(next_state), strict=True)
    for (path, before), after in leaves:
        if (before.dtype, before.shape) != (after.dtype, after.shape):
            raise EnvError(
                f"step() changed state{jax.tree_util.keystr(path)} from {before.dtype} of shape "
                f"{before.shape} to {after.dtype} of shape {after.shape}, but both must be constant"
            )
