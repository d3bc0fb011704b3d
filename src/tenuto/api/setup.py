"""Checking a run's input and building what it trains with, for a new run or a stored one."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tenuto.api.resources import check_resources
from tenuto.api.run import Run
from tenuto.api.study_code import require_study_code
from tenuto.errors import UsageError, warn
from tenuto.methods.find import MethodLike, find_method
from tenuto.methods.table import Method, get_default_method
from tenuto.presets.resolve import apply_env_count, find_preset
from tenuto.runs.checkpoint import Manifest
from tenuto.runs.code_changes import check_code, compute_fingerprints
from tenuto.runs.directory import PathLike, RunDirectory
from tenuto.runs.files import CorruptFileError
from tenuto.runs.init_source import find_init_source
from tenuto.runs.record import Record, get_hardware_info, get_package_versions
from tenuto.seeds import Stream, get_episode_seed, get_jax_env_seed, get_jax_env_seed_base
from tenuto.settings.read import Overrides, has_all_settings, validate_model
from tenuto.settings.schema import Job
from tenuto.tasks.names import TaskLike, get_task_name

if TYPE_CHECKING:
    from tenuto.tasks.env import Env
    from tenuto.training.host_envs import HostEnvs
    from tenuto.training.monitors import Monitor
    from tenuto.training.run import RunInputs, TrainingRun


@dataclass
class RunSetup:
    """Prepares one run. `stack` receives its envs and its lock.

    Runs that are to train together must share `loaded_method`, since loading a user's file again
    gives another class.
    """

    stack: ExitStack
    task: TaskLike | None
    method: MethodLike | None
    progress: bool = False
    monitors: "Sequence[Monitor]" = ()
    loaded_method: Method | None = None
    start_time: float = field(default_factory=time.perf_counter)

    def create_run(self, job: Job, given: Overrides, out: PathLike | None) -> "TrainingRun":
        task, preset = self.task, find_preset(job.preset)
        method = self.loaded_method or (None if self.method is None else find_method(self.method))
        task_settings = preset.resolve_task_settings(given)
        if out is not None:
            RunDirectory(out).require_empty()

        from tenuto.agent.compilation import configure_jax
        from tenuto.tasks.source import make_env_builder

        configure_jax()
        assert task is not None
        build_env = make_env_builder(task, task_settings)
        env = self._open_checked_env(build_env)
        name, spaces, given = (
            get_task_name(task),
            env.spaces,
            apply_env_count(given, env.batch_size),
        )
        method = method or get_default_method(spaces)
        record = Record(
            **job.model_dump(exclude={"method"}),
            method=method.name,
            task=name,
            settings=preset.resolve_settings(method, name, spaces, given, env.time_limit),
            spaces=spaces,
            versions=get_package_versions(),
            hardware=get_hardware_info(),
            code_fingerprints=compute_fingerprints(task, self.method),
        )
        if out is not None:
            require_study_code(RunDirectory(out), record, task, self.method)
        method.validate_settings(record.settings, spaces, given)
        full_capacity = "replay.capacity" in given and not has_all_settings(given)
        check_resources(record, Path(out or "runs").expanduser(), full_capacity)
        inputs = self._build_inputs(method, record, task, build_env, env, None)
        if out is None:
            directory = RunDirectory.create_unique(name, method.name, job.seed)
        else:
            directory = RunDirectory(out)
        self.stack.enter_context(directory.create(record))
        return self._make_run(Run(directory, task, self.method), record, inputs)

    def resume_run(
        self, path: PathLike, steps: int | None = None, accept_code_change: bool = False
    ) -> "TrainingRun | None":
        """Return None if the run has finished."""
        directory = RunDirectory(path)
        directory.read()  # before the lock, which would leave a file in a directory that is no run
        self.stack.enter_context(directory.lock())
        run = Run(directory, self.task, self.method)
        record, manifest = run.record, directory.checkpoint.manifest()
        total = record.steps if steps is None else validate_model(Job, {"steps": steps}).steps
        if manifest is None:
            _reject_lost_checkpoint(run)
        run.require_intact_policies()
        step = manifest.counters.steps if manifest else 0
        if total < step:
            raise UsageError(
                f"{directory.path} is at step {step:,} already. --steps is the new total, so for "
                f"{total:,} more run: {run.command('resume', '--steps', str(step + total))}"
            )
        if total == step and record.status == "finished":
            warn(
                f"{directory.path} has finished its {step:,} steps. To train on, give a larger "
                f"total: {run.command('resume', '--steps', str(2 * step))}"
            )
            return None
        options = () if steps is None else ("--steps", str(total))
        task = run.resolve_task("resume", self.task, *options)

        from tenuto.agent.compilation import configure_jax

        configure_jax()
        build_env = run.make_env_builder(task)
        method = self.loaded_method or run.resolve_method("resume", *options)
        record = record.model_copy(update={"steps": total})
        stored_rows = manifest.count_rows(record.settings.task.num_envs) if manifest else None
        check_resources(record, directory.path, stored_rows=stored_rows)
        env = self._open_checked_env(build_env)
        record = check_code(directory, record, task, self.method, accept_code_change)
        if not accept_code_change:
            require_study_code(directory, record, task, self.method)
        inputs = self._build_inputs(method, record, task, build_env, env, manifest)
        return self._make_run(run, record, inputs)

    def _open_checked_env(self, build_env: "Callable[[], Env]") -> "Env":
        """Return the env to evaluate on. It takes the check, so training's sees only training."""
        env = self.stack.enter_context(closing(build_env()))
        env.check()
        return env

    def _build_inputs(
        self,
        method: Method,
        record: Record,
        task: TaskLike,
        build_env: "Callable[[], Env]",
        env: "Env",
        manifest: Manifest | None,
    ) -> "RunInputs":
        from tenuto.methods.build import build_policy
        from tenuto.tasks.source import make_evaluation_batch
        from tenuto.training.initialization import init_train_state
        from tenuto.training.jax_envs import JaxEnvBatch
        from tenuto.training.monitors import TensorBoard
        from tenuto.training.run import RunInputs
        from tenuto.training.transfer import inherit_policy
        from tenuto.training.validation import validate_method

        settings, spaces, seed = record.settings, record.spaces, record.seed
        inherits = manifest is None and settings.init.run
        source = find_init_source(method, settings, spaces, seed) if inherits else None
        if settings.log.tensorboard:
            TensorBoard.require()
        if method.user_class:
            validate_method(method, settings, spaces)
        policy = build_policy(method, settings, spaces, seed)
        if source:
            policy = inherit_policy(policy, source, settings.init)
        spec, state = init_train_state(method, policy, settings, spaces, seed, record.steps)

        # `after_episode` runs outside `jit`, and a run keeps the driver that it started with.
        needs_host = policy.rule.follows_returns or (manifest and not manifest.env)
        envs: HostEnvs | JaxEnvBatch
        if env.jax_env and not needs_host:
            envs = JaxEnvBatch(env.jax_env, spaces, env.time_limit)
        else:
            envs = self._open_host_envs(record, task, build_env, env)
        batch = None
        if settings.eval.episodes and not env.jax_env:
            batch = make_evaluation_batch(task, settings.task, env, settings.eval.episodes)
            self.stack.callback(batch.close)
        return RunInputs(spec, state, envs, env, batch)

    def _open_host_envs(
        self, record: Record, task: TaskLike, build_env: "Callable[[], Env]", evaluation_env: "Env"
    ) -> "HostEnvs":
        from tenuto.tasks.env_batch import EnvBatch, SerialEnvs
        from tenuto.tasks.source import make_env_batch
        from tenuto.training.host_envs import HostEnvs

        settings, seed = record.settings, record.seed
        batch: EnvBatch
        if settings.task.num_envs > 1 or evaluation_env.is_batched:
            batch = make_env_batch(
                task, settings.task, record.spaces, settings.task.num_envs, seed, evaluation_env
            )
            self.stack.callback(batch.close)
        elif not settings.eval.episodes:  # one env is then enough, which may be all that there is
            batch = SerialEnvs([evaluation_env])
        else:
            env = self.stack.enter_context(closing(build_env()))
            if env.raw.unwrapped is evaluation_env.raw.unwrapped:
                raise UsageError(
                    "The factory returned the same env twice, so evaluation would disturb "
                    "training. Build a new env on each call, or set eval.episodes to 0."
                )
            batch = SerialEnvs([env])
        if evaluation_env.jax_env:
            base = int(get_jax_env_seed_base(seed))
            return HostEnvs(
                batch, record.spaces, lambda episode: int(get_jax_env_seed(base, episode))
            )
        return HostEnvs(batch, record.spaces, partial(get_episode_seed, seed, Stream.ENV))

    def _make_run(self, run: Run, record: Record, inputs: "RunInputs") -> "TrainingRun":
        from tenuto.training.monitors import ProgressDisplay, TensorBoard
        from tenuto.training.run import TrainingRun

        monitors = [ProgressDisplay(), *self.monitors] if self.progress else [*self.monitors]
        if record.settings.log.tensorboard:
            monitors.append(TensorBoard(run.directory.tensorboard))
        return TrainingRun(
            run.directory, record, inputs, monitors, self.start_time, run.command("resume")
        )


def _reject_lost_checkpoint(run: Run) -> None:
    """Starting again drops the logs, which is right only if no checkpoint was ever due."""
    logged_step = max((row["step"] for row in run.directory.training.read()), default=0)
    if run.record.status == "finished" or logged_step > run.record.settings.loop.checkpoint_every:
        raise CorruptFileError(run.path, "its checkpoint is missing")
