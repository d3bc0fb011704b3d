"""Loads, evaluates and exports a stored run."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenuto.api.onnx import Export, check_export_path, write_onnx
from tenuto.errors import UsageError
from tenuto.methods.find import MethodLike, find_method, get_method_name
from tenuto.methods.table import Method, get_builtin_method
from tenuto.runs.code_changes import (
    check_code,
    compute_fingerprints,
    find_code_changes,
    require_same_code,
)
from tenuto.runs.directory import PathLike, RunDirectory
from tenuto.runs.record import Record
from tenuto.seeds import Stream
from tenuto.settings.read import validate_model
from tenuto.settings.schema import EvaluationOptions
from tenuto.tasks.names import TaskLike, get_task_name, imports_user_code
from tenuto.user_code import is_file_reference, strip_file_path

if TYPE_CHECKING:
    import gymnasium

    from tenuto.agent.actor import FrozenPolicy
    from tenuto.deploy.controller import Controller
    from tenuto.persistence.hold import Mode
    from tenuto.tasks.env import Env
    from tenuto.training.evaluation import Evaluation


class Run:
    """A stored run. Opening one only reads data, and executes no user code."""

    def __init__(
        self,
        directory: RunDirectory,
        task: TaskLike | None = None,
        method: MethodLike | None = None,
    ) -> None:
        self.directory, self._task, self._method = directory, task, method
        self.record: Record = directory.read()

    def __repr__(self) -> str:
        record = self.record
        return f"<Run {self.path}: {record.method} on {record.task}, {record.status}>"

    @property
    def path(self) -> Path:
        return self.directory.path

    def evaluations(self) -> list[dict[str, float]]:
        """The rows of `eval.csv`."""
        return self.directory.evaluations.read()

    def controller(self, *, best: bool = False, deterministic: bool = False) -> "Controller":
        """The last policy, or the best evaluated one, as a function. It needs no env.

        SDAR and PIC sample their act masks, unless `deterministic`.
        """
        from tenuto.deploy.controller import Controller

        return Controller(self._policy(best)[0], self.record.spaces, deterministic)

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        seed: int | None = None,
        best: bool = False,
        deterministic: bool = False,
        task: TaskLike | None = None,
        video: PathLike | None = None,
    ) -> "Evaluation":
        """Run `episodes` episodes, 20 by default, with env seeds that training did not use.

        `video` is an MP4 or GIF file for the first of them.
        """
        options = validate_model(EvaluationOptions, {"episodes": episodes, "seed": seed})
        task = self.resolve_task("eval", task)
        policy, step = self._policy(best)

        from tenuto.persistence.hold import Mode
        from tenuto.tasks.source import make_evaluation_batch
        from tenuto.training.evaluation import Evaluation, run_episodes

        mode = Mode.DETERMINISTIC if deterministic else Mode.EVALUATE
        if video is not None:
            self._record_video(policy, task, options.seed, mode, Path(video).expanduser())
        stream, settings, batch = Stream.LATER_EVALUATION, self.record.settings, None
        with closing(self.make_env_builder(task)()) as env, ExitStack() as stack:
            env.check()
            if not env.jax_env:
                batch = make_evaluation_batch(task, settings.task, env, options.episodes)
                stack.callback(batch.close)
            results = run_episodes(
                policy, env, options.episodes, options.seed, stream, settings, mode, batch=batch
            )
        return Evaluation(step, results, self.record.budget)

    def _record_video(
        self, policy: "FrozenPolicy", task: TaskLike, seed: int, mode: "Mode", path: Path
    ) -> None:
        from tenuto.tasks.source import make_env_builder
        from tenuto.training.evaluation import run_episodes
        from tenuto.training.video import VideoRecorder, check_video_path

        check_video_path(path)
        settings = self.record.settings
        with closing(
            make_env_builder(task, settings.task, self.record.spaces, filmed=True)()
        ) as env:
            env.check()
            recorder = VideoRecorder(env)
            run_episodes(policy, env, 1, seed, Stream.LATER_EVALUATION, settings, mode, recorder)
        recorder.save(path)

    def export(
        self,
        out: PathLike | None = None,
        *,
        best: bool = False,
        stochastic: bool = False,
        episodes: int | None = None,
        seed: int | None = None,
        task: TaskLike | None = None,
        accept_code_change: bool = False,
    ) -> Export:
        """Write the policy as one ONNX file, by default `controller.onnx` in the run directory.

        It samples no act masks, unless `stochastic`. It is first checked against the library, on
        the episodes that `evaluate` would run. If the code of the task or the method has changed
        since training, this needs `accept_code_change`.
        """
        options = validate_model(EvaluationOptions, {"episodes": episodes, "seed": seed})
        path = self.path / "controller.onnx" if out is None else Path(out).expanduser()
        check_export_path(path)
        # The object that this run was just trained on is unaffected by edits to its file.
        is_trained_object = task is None and callable(self._task)
        task = self.resolve_task("export", task)
        policy, step = self._policy(best, "export")
        with closing(self.make_env_builder(task)()) as env:
            env.check()
            self._check_code(None if is_trained_object else task, accept_code_change)
            return write_onnx(policy, step, self.directory, env, options, stochastic, path)

    def _check_code(self, task: TaskLike | None, accept_code_change: bool) -> None:
        """Raise if the code has changed, or else store the accepted change in `run.json`."""
        current = compute_fingerprints(task, self._method)
        if not accept_code_change:
            require_same_code(self.directory, self.record, current)
        elif find_code_changes(self.record, current):
            with self.directory.lock():
                self.record = check_code(
                    self.directory,
                    self.directory.read(),
                    task,
                    self._method,
                    accept_code_change=True,
                )
                self.directory.write(self.record)

    def describe_variant(self, task: TaskLike | None = None) -> str | None:
        """How the code that `evaluate` has used differs from training's. None if it does not."""
        current = compute_fingerprints(self.resolve_task("eval", task), self._method)
        changes = find_code_changes(self.record, current)
        return "; ".join(f"{role}: {change}" for role, change in changes.items()) or None

    def require_intact_policies(self) -> None:
        """Raise if the file of the last or the best policy is missing or damaged."""
        checkpoint = self.directory.checkpoint
        if manifest := checkpoint.manifest():
            checkpoint.load(manifest.policy)
            if manifest.best:
                checkpoint.load(manifest.best.file)

    def make_env(self, task: TaskLike | None = None) -> "gymnasium.Env":
        """The run's Gymnasium env. After `task.pixels`, its `render()` is what the policy saw."""
        return self.make_env_builder(self.resolve_task("eval", task))().raw

    def resolve_task(self, command: str, requested: TaskLike | None, *options: str) -> TaskLike:
        """Return the task to build. User code must come from the caller, never from `run.json`."""
        task = requested if requested is not None else self._task
        if task is None and imports_user_code(self.record.task):
            raise self._make_untrusted_code_error("task=...", command, options)
        return self.record.task if task is None else task

    def resolve_method(self, command: str, *options: str) -> Method:
        """Like `task_for`. The method must be the one that the run was trained with."""
        stored_name = self.record.method
        if self._method is None:
            if is_file_reference(stored_name):
                raise self._make_untrusted_code_error("method=...", command, options)
            return get_builtin_method(stored_name)
        requested = get_method_name(self._method)
        both_user_methods = is_file_reference(stored_name) and is_file_reference(requested)
        if requested != stored_name and not (
            both_user_methods and strip_file_path(requested) == strip_file_path(stored_name)
        ):
            raise UsageError(
                f"{self.path} was trained with the method {stored_name}, not {requested}. "
                "Give that one, or train a new run."
            )
        return find_method(self._method)

    def _make_untrusted_code_error(
        self, argument: str, command: str, options: tuple[str, ...]
    ) -> UsageError:
        return UsageError(
            f"{self.path} was trained on your own code, which loading a run never imports. "
            f"If you trust it, name it again ({argument} in Python): "
            f"{self.command(command, *options)}"
        )

    def command(self, name: str, *options: str) -> str:
        """Return the command line for this run, with `--task` and `--method` where required."""
        task = get_task_name(self._task) if isinstance(self._task, str) else self.record.task
        if task != self.record.task or imports_user_code(task):
            options += ("--task", task)
        method = self._method if isinstance(self._method, str) else self.record.method
        if is_file_reference(method):
            options += ("--method", method)
        return self.directory.command(name, *options)

    def make_env_builder(self, task: TaskLike) -> "Callable[[], Env]":
        from tenuto.tasks.source import make_env_builder

        return make_env_builder(task, self.record.settings.task, self.record.spaces)

    def _policy(self, best: bool, command: str = "eval") -> tuple["FrozenPolicy", int]:
        record, checkpoint, method = (
            self.record,
            self.directory.checkpoint,
            self.resolve_method(command),
        )
        arrays, step = checkpoint.load_policy(best)

        from tenuto.methods.build import build_policy, freeze_policy
        from tenuto.runs.arrays import from_arrays

        template = build_policy(method, record.settings, record.spaces, record.seed)
        policy = freeze_policy(template, record.settings, record.spaces)
        variables = from_arrays(policy.state.get_variables(), arrays, checkpoint.path)
        return policy._replace(state=policy.state.replace_variables(variables)), step


def load(path: PathLike, *, method: MethodLike | None = None) -> Run:
    """Open a run directory. The policy of a user-defined method also needs `method`."""
    return Run(RunDirectory(path), method=method)


def evaluate(
    path: PathLike,
    episodes: int | None = None,
    *,
    seed: int | None = None,
    best: bool = False,
    deterministic: bool = False,
    task: TaskLike | None = None,
    method: MethodLike | None = None,
    video: PathLike | None = None,
) -> "Evaluation":
    """Evaluate the run in `path`. See `Run.evaluate`."""
    return load(path, method=method).evaluate(
        episodes, seed=seed, best=best, deterministic=deterministic, task=task, video=video
    )


def export(
    path: PathLike, out: PathLike | None = None, *, method: MethodLike | None = None, **options: Any
) -> Export:
    """Export the run in `path`. See `Run.export` for the options."""
    return load(path, method=method).export(out, **options)
