"""Envs in worker processes, so that their steps run concurrently."""

import io
import marshal
import multiprocessing
import multiprocessing.connection
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from types import CodeType, ModuleType
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.vector.async_vector_env import AsyncVectorEnv, _async_worker

from tenuto.errors import STOP_SIGNALS, UsageError
from tenuto.tasks.env import EnvError
from tenuto.tasks.env_batch import BatchResult, SerialEnvs
from tenuto.user_code import format_user_exception

CLOSE_TIMEOUT_SECONDS = 10


class ProcessEnvs:
    """An `EnvBatch` whose envs are divided among processes that exit with their parent."""

    has_episode_seeds = True

    def __init__(self, make_builder: Any, env_count: int, process_count: int) -> None:
        """Each worker calls `make_builder()` once, and its result once per env."""
        payload = io.BytesIO()
        try:
            _FactoryPickler(payload).dump(make_builder)
        except Exception as error:
            raise UsageError(
                f"With task.num_envs={env_count} the envs run in worker processes, and the factory "
                f"cannot be sent there: {format_user_exception(error)}. Give it as FILE.py:FACTORY."
            ) from error
        self._env_count = env_count
        with _prepare_spawn():
            self._workers: AsyncVectorEnv = AsyncVectorEnv(
                [_WorkerEnvs] * process_count,
                shared_memory=False,
                context="spawn",  # forking after JAX has started its threads can deadlock
                worker=_run_worker,
            )
        try:
            bounds = np.linspace(0, env_count, process_count + 1).astype(int).tolist()
            self._workers.set_attr("indices", [*map(range, bounds, bounds[1:])])
            self._call_workers("build_envs", payload.getvalue())
        except BaseException as error:
            self.close()
            if isinstance(error, EnvError):
                raise UsageError(f"An env could not be built in its process: {error}.") from None
            raise

    def __len__(self) -> int:
        return self._env_count

    def reset(self, seeds: dict[int, int]) -> dict[int, np.ndarray]:
        replies = self._call_workers("reset_envs", seeds) if seeds else ()
        return {index: observation for reply in replies for index, observation in reply.items()}

    def step(self, actions: np.ndarray, observe: np.ndarray, active: np.ndarray) -> BatchResult:
        replies = self._call_workers("step_envs", actions, observe, active)
        return BatchResult(*map(np.concatenate, zip(*replies, strict=True)))

    def close(self) -> None:
        """Unlike `AsyncVectorEnv.close`, also return if a worker has crashed or hangs."""
        self._workers.closed = True
        for pipe in filter(None, self._workers.parent_pipes):
            pipe.close()  # the worker then closes its envs and exits
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS
        for process in self._workers.processes:
            process.join(max(deadline - time.monotonic(), 0))
            process.kill()
            process.join()

    def _call_workers(self, method_name: str, *arguments: Any) -> tuple[Any, ...]:
        try:
            replies = self._workers.call("dispatch", method_name, *arguments)
        except (EOFError, OSError):
            processes = {process.sentinel: process for process in self._workers.processes}
            sentinels: Any = multiprocessing.connection.wait(processes, CLOSE_TIMEOUT_SECONDS)
            if not sentinels:
                raise EnvError("its process closed the connection") from None
            processes[sentinels[0]].join()
            exit_code = processes[sentinels[0]].exitcode
            raise EnvError(f"its process ended with code {exit_code}") from None
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies


class _FactoryPickler(cloudpickle.Pickler):
    """Keeps the file names of code objects, which cloudpickle drops and error messages need."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


class _WorkerEnvs(gym.Env):
    """One worker's envs. It starts empty, since `AsyncVectorEnv` also builds one in the parent."""

    observation_space = action_space = gym.spaces.Discrete(1)  # only `call` is used
    indices = range(0)

    def __init__(self) -> None:
        self._envs: list[Any] = []

    def dispatch(self, method_name: str, *arguments: Any) -> Any:
        """Return errors as values, because `AsyncVectorEnv` logs a traceback for a raised one."""
        try:
            return getattr(self, method_name)(*arguments)
        except (EnvError, UsageError) as error:
            return error
        except (Exception, SystemExit) as error:
            return EnvError(format_user_exception(error))

    def build_envs(self, payload: bytes) -> None:
        build_env = pickle.loads(payload)()
        self._envs.extend(build_env() for _ in self.indices)
        self._batch = SerialEnvs(self._envs)

    def reset_envs(self, seeds: dict[int, int]) -> dict[int, np.ndarray]:
        return {
            index: env.reset(seeds[index])
            for index, env in zip(self.indices, self._envs, strict=True)
            if index in seeds
        }

    def step_envs(self, *arrays: np.ndarray) -> BatchResult:
        return self._batch.step(*(rows[self.indices.start : self.indices.stop] for rows in arrays))

    def close(self) -> None:
        for env in self._envs:
            env.close()


@contextmanager
def _prepare_spawn() -> Iterator[None]:
    """Temporarily set the state of this process that spawned workers depend on."""
    resource_tracker.ensure_running()  # starting it later could unblock the signals
    process, main_module = multiprocessing.current_process(), sys.modules["__main__"]
    was_daemon = process.daemon
    # Workers inherit the mask, so a Ctrl-C cannot reach one before it leaves the process group.
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    process.daemon = False  # multiprocessing lets no daemon start children
    # Workers must not run the user's script again, or import its directory's random.py.
    sys.modules["__main__"] = ModuleType("__main__")
    os.environ.setdefault("PYTHONSAFEPATH", __name__)
    try:
        yield
    finally:
        _restore_safe_path()
        sys.modules["__main__"], process.daemon = main_module, was_daemon
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)


def _restore_safe_path() -> None:
    if os.environ.get("PYTHONSAFEPATH") == __name__:
        del os.environ["PYTHONSAFEPATH"]


def _run_worker(*arguments: Any) -> None:
    os.setsid()  # Ctrl-C is for the training loop, which saves a checkpoint first
    for signal_number in STOP_SIGNALS:  # ignoring a signal discards a pending one
        signal.signal(signal_number, signal.signal(signal_number, signal.SIG_IGN))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    _restore_safe_path()
    multiprocessing.current_process().daemon = False  # an env may start processes
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # the parent's stdout may carry JSON
    error_queue = arguments[5]
    error_queue.cancel_join_thread()  # nothing reads the queue after the parent has disconnected
    with suppress(ConnectionError):
        _async_worker(*arguments)
