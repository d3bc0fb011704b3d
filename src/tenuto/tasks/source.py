"""Resolving a task id, file reference or factory to its envs, single or batched."""

import inspect
import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

import gymnasium as gym

from tenuto import user_code
from tenuto.errors import UsageError, missing_extra_error, unknown_name_error
from tenuto.resources import get_cpu_limit
from tenuto.settings.schema import TaskSettings
from tenuto.tasks import gl
from tenuto.tasks.camera import VIDEO_SIZE, can_render, configure_rendering
from tenuto.tasks.catalog import (
    BUILTIN_PREFIXES,
    BUILTIN_TASKS,
    DMC,
    ENVPOOL,
    EXTRA_MODULES,
    GRID,
    JAX,
    PLAYGROUND,
)
from tenuto.tasks.env import Env
from tenuto.tasks.env_batch import EnvBatch, SerialEnvs
from tenuto.tasks.grid import GridWorld, JaxGrid
from tenuto.tasks.jax_env import JaxEnv
from tenuto.tasks.mujoco_logging import redirect_mujoco_warnings
from tenuto.tasks.names import TaskLike, get_task_name, imports_user_code
from tenuto.tasks.process_envs import ProcessEnvs
from tenuto.tasks.spaces import Spaces
from tenuto.tasks.vector_env import FirstSubEnv, VectorEnvBatch, check_vector_env
from tenuto.tasks.wrappers import TimeLimit, check_wrappers

MAX_PROCESS_COUNT, MAX_EVALUATION_COPIES = 64, 20
MIN_BATCHED_EPISODES = 5  # fewer would not repay compiling the batched policy


def make_env_builder(
    task: TaskLike, settings: TaskSettings, spaces: Spaces | None = None, filmed: bool = False
) -> Callable[[], Env]:
    """Resolve `task` once, and return a function that builds a new env on each call.

    Every env must match `spaces`, which defaults to those of the first. `filmed` enables rendering
    for a video if the env supports it, without changing the observations.
    """
    if isinstance(task, gym.Env) or not (isinstance(task, str) or callable(task)):
        raise UsageError(
            f"The task is {task!r:.60}. Pass a Gymnasium id or a function that builds the env, "
            "such as `lambda: MyEnv()`: training and evaluation need separate instances."
        )
    name, time_limit = get_task_name(task), settings.max_episode_steps
    is_gymnasium_id = _is_gymnasium_id(task)
    # This also rejects unversioned ids, whose meaning changes between Gymnasium releases.
    if is_gymnasium_id and name not in gym.registry:
        raise _make_unknown_task_error(name)
    # Otherwise, once pygame has rendered, SDL turns SIGTERM into an event that nothing reads.
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
    redirect_mujoco_warnings()
    _check_extra_installed(name)
    _prepare_graphics(name, is_gymnasium_id, settings.pixels or filmed)
    factory = _resolve_factory(task, name, settings, settings.pixels or filmed)

    def make_raw_env() -> gym.Env:
        kwargs: dict[str, Any] = settings.model_dump()["kwargs"]  # a copy that the env may modify
        try:
            env = factory(**kwargs)
        except (Exception, SystemExit) as error:
            raise _make_build_error(error, task, bool(kwargs)) from error
        return _adapt_env(env, name, settings)

    def build_env() -> Env:
        nonlocal spaces
        raw_env = make_raw_env()
        try:
            predates_check = spaces is not None and spaces.normalization_digests is None
            check_wrappers(raw_env, name, warn_only=predates_check)
            attributes = _get_env_attributes(raw_env, name, settings)
            if settings.pixels:
                raw_env = configure_rendering(raw_env, name, settings)
            elif filmed and can_render(raw_env):
                raw_env = configure_rendering(raw_env, name, TaskSettings(image_size=VIDEO_SIZE))
            limited_env = raw_env if time_limit is None else TimeLimit(raw_env, time_limit)
            env = Env(limited_env, settings, **attributes)
            if env.is_batched or env.jax_env:
                _check_array_observations(env.spaces, name)
            spaces = spaces or env.spaces
            _check_same_spaces(name, env.spaces, spaces)
        except UsageError:
            with suppress(Exception, SystemExit):
                raw_env.close()
            raise
        return env

    return build_env


def make_env_batch(
    task: TaskLike,
    settings: TaskSettings,
    spaces: Spaces,
    count: int,
    seed: int,
    existing_env: Env | None = None,
) -> EnvBatch:
    """Return `count` new training envs. `seed` is for EnvPool, which takes no episode seeds.

    `existing_env` is any env of the task. It saves building one to find the task's kind.
    """
    make_builder = partial(make_env_builder, task, settings, spaces)
    with ExitStack() as stack:
        env = existing_env or stack.enter_context(closing(make_builder()()))
        if env.batch_size is not None:
            if count != env.batch_size:
                raise UsageError(
                    f"task.num_envs={count}, but the vector env of {get_task_name(task)} has "
                    f"num_envs={env.batch_size}. They must be equal."
                )
            if existing_env:
                env = _build_second_vector_env(make_builder(), existing_env)
            stack.pop_all()
            return VectorEnvBatch(env, settings.max_episode_steps, is_evaluation=False)
        if env.is_batched:
            from tenuto.tasks.envpool_env import EnvPoolBatch

            return EnvPoolBatch(env, count, seed)
    # Worker processes would each compile a JAX env, and compete for the accelerator's memory.
    if count == 1 or hasattr(env.raw.unwrapped, "check_tracing"):
        return SerialEnvs(_build_envs(make_builder(), count))
    process_count = count if count <= MAX_PROCESS_COUNT else min(get_cpu_limit(), MAX_PROCESS_COUNT)
    return ProcessEnvs(make_builder, count, process_count)


def make_evaluation_batch(
    task: TaskLike, settings: TaskSettings, env: Env, episode_count: int
) -> EnvBatch:
    """Return envs that repeat their episodes for equal seeds. `close` leaves `env` open.

    Call `reset` once per round of episodes: in a native batch it ends all unfinished episodes.
    """
    if env.batch_size is not None:
        return VectorEnvBatch(env, settings.max_episode_steps, is_evaluation=True)
    if env.is_batched:
        from tenuto.tasks.envpool_env import EnvPoolBatch

        return EnvPoolBatch(env, max(episode_count, 1), seed=None)
    envs = [env]
    entry_point = str(gym.spec(get_task_name(task)).entry_point) if _is_gymnasium_id(task) else ""
    is_builtin = entry_point.startswith("gymnasium.envs.") and not settings.pixels
    if is_builtin and episode_count >= MIN_BATCHED_EPISODES:
        copy_count = min(episode_count, MAX_EVALUATION_COPIES) - 1
        envs += _build_envs(make_env_builder(task, settings, env.spaces), copy_count)
    return SerialEnvs(envs, borrowed_env=env)


def _build_envs(build_env: Callable[[], Env], count: int) -> list[Env]:
    with ExitStack() as stack:  # closes the earlier envs if one fails
        envs = [stack.enter_context(closing(build_env())) for _ in range(count)]
        stack.pop_all()
    return envs


def _build_second_vector_env(build_env: Callable[[], Env], first_env: Env) -> Env:
    second_env = build_env()
    adapters: Any = first_env.raw.unwrapped, second_env.raw.unwrapped
    if adapters[0].vector_env.unwrapped is adapters[1].vector_env.unwrapped:
        raise UsageError(
            "The factory returned the same vector env twice, so evaluation would disturb "
            "training. Build a new one on each call."
        )
    return second_env


def _is_gymnasium_id(task: TaskLike) -> bool:
    return isinstance(task, str) and not (
        imports_user_code(task) or task.startswith(BUILTIN_PREFIXES)
    )


def _adapt_env(env: Any, name: str, settings: TaskSettings) -> gym.Env:
    """Return a factory's result as a single Gymnasium env."""
    if isinstance(env, gym.vector.VectorEnv):
        return FirstSubEnv(env)
    if isinstance(env, gym.Env):
        return env
    if isinstance(env, JaxEnv):
        from tenuto.tasks.jax_adapter import HostJaxEnv

        return HostJaxEnv(env, unlimited=settings.max_episode_steps is not None)
    raise UsageError(
        f"The factory {name} returned {type(env).__name__}. It must return an instance of a "
        "subclass of gymnasium.Env or gymnasium.vector.VectorEnv, or a JAX env with "
        "observation_space, action_space, max_episode_steps, reset and step."
    )


def _get_env_attributes(env: gym.Env, name: str, settings: TaskSettings) -> dict[str, Any]:
    """Return the keyword arguments of `Env` that tell how the task can be batched."""
    if isinstance(env, FirstSubEnv) or name.startswith(ENVPOOL):
        if settings.pixels:
            raise UsageError(
                f"task.pixels is set, but {name} is a batch of envs, which Tenuto does not render. "
                "Use the single env with task.num_envs, or an env whose observations are images."
            )
        if not isinstance(env, FirstSubEnv):
            return {"is_batched": True}
        check_vector_env(env, name, settings.max_episode_steps)
        return {"is_batched": True, "batch_size": env.batch_size}
    if settings.pixels:
        return {}
    if name.startswith(GRID):
        return {"jax_env": JaxGrid(name.removeprefix(GRID))}
    return {"jax_env": env.jax_env} if hasattr(env, "check_tracing") else {}  # type: ignore[attr-defined]


def _check_array_observations(spaces: Spaces, name: str) -> None:
    for member in spaces.observation:
        if member.branches or member.characters is not None:
            raise UsageError(
                f"{member.name} of {name} is a Text or part of a OneOf, which a vector env or JAX "
                "env cannot batch as an array. Use a Box or a Discrete, or a single gymnasium.Env."
            )


def _check_extra_installed(name: str) -> None:
    if name.startswith((DMC, ENVPOOL, PLAYGROUND)):
        extra = name.partition(":")[0]
        if find_spec(EXTRA_MODULES[extra]) is None:
            raise missing_extra_error(name, extra)


def _make_unknown_task_error(name: str) -> UsageError:
    namespace, separator, _ = name.partition("/")
    if separator and all(spec.namespace != namespace for spec in gym.registry.values()):
        module = "ale_py" if namespace == "ALE" else "MODULE"
        return UsageError(
            f"Unknown task '{name}': Gymnasium has no namespace {namespace}. Install the package "
            f"that registers it, and prefix the id with its module: {module}:{name}"
        )
    hint = "See `tenuto list tasks`, or give your own env as FILE.py:FACTORY."
    return unknown_name_error("task", name, [*gym.registry, *BUILTIN_TASKS], hint)


def _check_same_spaces(name: str, actual: Spaces, expected: Spaces) -> None:
    if (actual.observation, actual.action) != (expected.observation, expected.action):
        raise UsageError(
            f"{name} has other spaces than the run. The run has {expected}. "
            f"The env has {actual}. Use the task that the run was trained on."
        )
    if expected.normalization_digests not in (None, actual.normalization_digests):
        raise UsageError(
            f"{name} built an env whose frozen NormalizeObservation statistics differ from the "
            "run's. Give every env the same obs_rms, or train without the wrapper: Tenuto "
            "normalizes observations itself."
        )


def _prepare_graphics(name: str, is_gymnasium_id: bool, render: bool) -> None:
    """Select the OpenGL backend. Call it before any env code: MuJoCo reads it on import."""
    entry_point = str(gym.spec(name).entry_point) if is_gymnasium_id else ""
    is_mujoco = name.startswith((DMC, PLAYGROUND)) or entry_point.startswith(
        "gymnasium.envs.mujoco"
    )
    uses_pygame = name.startswith(JAX) or entry_point.startswith("gymnasium.envs.classic")
    if render and uses_pygame and not find_spec("pygame"):
        raise missing_extra_error(f"Rendering {name}", "pixels")
    if name.startswith((GRID, JAX)) or (is_gymnasium_id and not is_mujoco):
        return
    if render and is_mujoco:
        gl.require_backend()
    elif render or name.startswith(DMC) or gl.BACKEND_VARIABLE in os.environ:
        gl.select_backend()


def _resolve_factory(
    task: TaskLike, name: str, settings: TaskSettings, render: bool
) -> Callable[..., Any]:
    overrides_time_limit = settings.max_episode_steps is not None
    if isinstance(task, str) and name.startswith(DMC):
        from tenuto.tasks.dmc import DMControl

        return partial(DMControl, name, overrides_time_limit)
    if isinstance(task, str) and name.startswith(GRID):
        return partial(GridWorld, name.removeprefix(GRID), overrides_time_limit)
    if isinstance(task, str) and name.startswith(JAX):
        from tenuto.tasks.jax_pendulum import JaxPendulum

        return JaxPendulum
    if isinstance(task, str) and name.startswith(PLAYGROUND):
        from tenuto.tasks.playground import PlaygroundEnv

        return partial(PlaygroundEnv, name)
    if isinstance(task, str) and name.startswith(ENVPOOL):
        from tenuto.tasks.envpool_env import SingleEnvPool, check_task_name

        check_task_name(name)
        return partial(SingleEnvPool, name, settings.max_episode_steps)
    if isinstance(task, str) and user_code.is_file_reference(task):
        task = user_code.load_user_object(
            task, "factory", "Name the function that builds the env", "make_env"
        )
    if isinstance(task, str):
        time_limit = -1 if overrides_time_limit else None  # -1 disables the registered limit
        task = partial(gym.make, task, max_episode_steps=time_limit, disable_env_checker=True)
    elif render and "render_mode" not in inspect.signature(task).parameters:
        return task
    return partial(_call_with_render_mode, task) if render else task


def _call_with_render_mode(factory: Callable[..., Any], /, **kwargs: Any) -> Any:
    """Call `factory` with `render_mode="rgb_array"`, or without if it rejects that argument."""
    with suppress(TypeError, ValueError, AssertionError), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")
        return factory(**{"render_mode": "rgb_array"} | kwargs)
    return factory(**kwargs)  # raises again if the error had another cause


def _make_build_error(error: BaseException, task: TaskLike, has_kwargs: bool) -> UsageError:
    cause = error.__cause__ if isinstance(error, gym.error.DependencyNotInstalled) else error
    for extra, module in EXTRA_MODULES.items():
        if isinstance(cause, ImportError) and cause.name == module:
            return missing_extra_error(get_task_name(task), extra)
    hint = "Check the task and task.kwargs." if has_kwargs else "Check the task."
    cause_text = user_code.format_user_exception(error).rstrip(".")
    return UsageError(f"Could not build {get_task_name(task)}: {cause_text}. {hint}")
