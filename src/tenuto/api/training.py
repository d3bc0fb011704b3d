"""Starting and resuming runs."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tenuto.api.run import Run
from tenuto.api.setup import RunSetup
from tenuto.methods.find import MethodLike, get_method_name
from tenuto.runs.directory import PathLike, RunDirectory
from tenuto.runs.init_source import resolve_init_path
from tenuto.settings.read import SettingsLike, read_request
from tenuto.tasks.names import TaskLike

if TYPE_CHECKING:
    from tenuto.training.monitors import Monitor
    from tenuto.training.run import TrainingRun


def train(
    task: TaskLike,
    method: MethodLike | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: SettingsLike | None = None,
    init_from: PathLike | None = None,
    progress: bool = True,
    monitors: "Sequence[Monitor]" = (),
) -> Run:
    """Train `method` on `task`, in the new directory `out`.

    Args:
        task: A Gymnasium id, "dmc:DOMAIN-TASK", "grid:NAME", "envpool:ID", "jax:ID",
            "playground:NAME", "FILE.py:FACTORY", or a factory.
        method: One of `list_methods()`, or your own as a class or "FILE.py:NAME". If neither this
            nor `config` names one, "sdar", or "snap" for discrete actions.
        steps: Env steps to train for; 100,000 by default.
        seed: 0 by default.
        out: By default a new directory under `runs/`.
        preset: "fast" (the default), "paper", "paper-matched" or "tiny".
        config: A TOML file. It overrides the preset, and the other arguments override it.
        settings: Values by dotted name, or a `Settings`, or one of its groups.
        init_from: A run to start from. It is the setting `init.run`.
        progress: Show progress on stderr.
        monitors: Are told of each log row and evaluation.

    Raises:
        UsageError: For a mistake in the input, before anything is written.
        RunError: If the run fails. Its last checkpoint stays.
        Interrupted: After Ctrl-C or SIGTERM, once the run is saved.
    """
    method_name = None if method is None else get_method_name(method)
    job, given = read_request(
        config, settings, method=method_name, preset=preset, steps=steps, seed=seed
    )
    given = resolve_init_path(given if init_from is None else given | {"init.run": init_from})
    if method is None and "method" in job.model_fields_set:
        method = job.method
    with ExitStack() as stack:
        run = RunSetup(stack, task, method, progress, monitors).create_run(job, given, out)
        _train_run(run)
    return Run(run.directory, task, method)


def resume(
    path: PathLike,
    steps: int | None = None,
    *,
    task: TaskLike | None = None,
    method: MethodLike | None = None,
    accept_code_change: bool = False,
    progress: bool = True,
    monitors: "Sequence[Monitor]" = (),
) -> Run:
    """Go on from a run's last checkpoint, to its own total or to the new total `steps`.

    A run on your own code needs its `task` or `method` again. If that code has changed, this
    needs `accept_code_change`, which resets the best policy. The rest is as in `train`.
    """
    with ExitStack() as stack:
        setup = RunSetup(stack, task, method, progress, monitors)
        if run := setup.resume_run(path, steps, accept_code_change):
            _train_run(run)
    return Run(RunDirectory(path), task, method)


def _train_run(run: "TrainingRun") -> None:
    from tenuto.training.loop import train_runs

    train_runs([run])
    if run.error:
        raise run.error
