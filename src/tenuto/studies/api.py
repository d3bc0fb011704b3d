"""`compare`, `tradeoff` and `study`."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import Field

from tenuto import user_code
from tenuto.errors import StudyError, UsageError, unknown_name_error
from tenuto.methods.find import MethodLike, get_method_name
from tenuto.methods.table import METHODS
from tenuto.presets.resolve import find_preset
from tenuto.resources import get_cpu_limit
from tenuto.runs.directory import PathLike
from tenuto.runs.study import StudyDirectory
from tenuto.settings.read import SettingsLike, read_request, to_settings, validate_model
from tenuto.settings.schema import Group, Sweep
from tenuto.settings.values import Integer, JsonObject
from tenuto.studies.bundled import get_bundled_studies
from tenuto.studies.engines.base import find_engine
from tenuto.studies.spec import Arm, LevelOverrides, Spec, read_seeds, read_spec
from tenuto.tasks.names import TaskLike, get_task_name
from tenuto.text import to_file_name, to_printable

if TYPE_CHECKING:
    from tenuto.analysis.report import Report


class _EngineOptions(Group):
    engine: str = "local"
    workers: Integer | None = Field(default=None, ge=1)
    together: Integer | None = Field(default=None, ge=1, le=256)
    engine_options: JsonObject = Field(default={})


class PlannedRun(NamedTuple):
    task: str
    arm: str
    seed: int
    steps: int
    steps_done: int
    seconds: float  # remaining, on one core
    memory: int
    disk: int


class DryRun(NamedTuple):
    """A study's planned runs. Times are accurate to a factor of about two; sizes are in bytes."""

    runs: list[PlannedRun]
    workers: int

    @property
    def seconds(self) -> float:
        times = [run.seconds for run in self.runs]
        return max([sum(times) / self.workers, *times])

    @property
    def memory(self) -> int:
        return sum(sorted(run.memory for run in self.runs if run.seconds)[-self.workers :])

    @property
    def disk(self) -> int:
        return sum(run.disk for run in self.runs)


def compare(
    tasks: TaskLike | Sequence[TaskLike],
    methods: MethodLike | Sequence[MethodLike],
    seeds: int | Sequence[int] = 5,
    *,
    out: PathLike,
    steps: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: SettingsLike | None = None,
    **study_options: Any,
) -> "Report | DryRun":
    """Train each method on each task with each seed, and write the report.

    `seeds` is a count, from `seed` up, or the seeds themselves. A setting applies to the methods
    that it has an effect on. `study_options` are the keywords of `study` from `engine` on.
    """
    job, overrides = read_request(config, settings, preset=preset, steps=steps, seed=seed)
    to_settings(overrides)
    spec = Spec(
        {name: LevelOverrides({}) for name in _get_reference_names(tasks, get_task_name)},
        [
            Arm(name, name, LevelOverrides({}))
            for name in _get_reference_names(methods, get_method_name)
        ],
        read_seeds(seeds, job.seed),
        LevelOverrides(overrides, job.steps, job.preset),
    )
    return _execute_spec(spec, out, **study_options)


def tradeoff(
    task: TaskLike,
    seeds: int | Sequence[int] = 3,
    *,
    out: PathLike,
    rates: Sequence[float] | None = None,
    deadbands: Sequence[float] | None = None,
    caps_weights: Sequence[float] | None = None,
    steps: int | None = None,
    seed: int | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    settings: SettingsLike | None = None,
    **study_options: Any,
) -> "Report | DryRun":
    """Train SDAR under each of `rates`, beside fixed repetition, SAC with deadbands, and CAPS.

    `deadbands` are fractions of each actuator's range. The other limits in `settings` hold for all
    arms, and the rest is as in `compare`.
    """
    from tenuto.studies.tradeoff import make_tradeoff_arms, reject_swept_settings
    from tenuto.tasks.source import make_env_builder

    job, overrides = read_request(config, settings, preset=preset, steps=steps, seed=seed)
    sweep = validate_model(
        Sweep, {"rates": rates, "deadbands": deadbands, "caps_weights": caps_weights}
    )
    reject_swept_settings(overrides)
    (name,), preset_definition = (
        _get_reference_names([task], get_task_name),
        find_preset(job.preset),
    )
    _reject_recursive_call()
    with closing(
        make_env_builder(task, preset_definition.resolve_task_settings(overrides))()
    ) as env:
        resolved = preset_definition.resolve_settings(METHODS["sdar"], name, env.spaces, overrides)
    arms = make_tradeoff_arms(sweep, env.spaces, resolved)
    common = LevelOverrides(overrides, job.steps, job.preset)
    spec = Spec({name: LevelOverrides({})}, arms, read_seeds(seeds, job.seed), common)
    return _execute_spec(spec, out, **study_options)


def _reject_recursive_call() -> None:
    if user_code.loading_paths:
        raise UsageError(
            "Loading your file starts the study again. "
            'Put that call under `if __name__ == "__main__":`.'
        )


def _get_reference_names(references: Any, get_name: Any) -> list[str]:
    names = [*map(get_name, references if isinstance(references, list | tuple) else [references])]
    if any(name.startswith("FILE.py:") for name in names):
        raise UsageError(
            "Each run has its own process, which must find your env or method by its name. "
            "Define it at the top level of a file."
        )
    return list(dict.fromkeys(names))


def study(
    source: PathLike,
    *,
    out: PathLike | None = None,
    scale: str | None = None,
    seeds: int | Sequence[int] | None = None,
    tasks: Sequence[str] | None = None,
    arms: Sequence[str] | None = None,
    engine: str | None = None,
    workers: int | None = None,
    engine_options: Mapping[str, Any] | None = None,
    together: int | None = None,
    dry_run: bool = False,
    progress: bool = True,
    accept_code_change: bool = False,
) -> "Report | DryRun":
    """Run what is missing of a study, and write its report.

    Args:
        source: A TOML file, or one of `list_studies()`.
        out: By default a directory under `studies/` that is named after the study and its scale.
        scale: One of the file's scales. The bundled studies have smoke, laptop and paper.
        seeds: Overrides the file's seeds.
        tasks: Run only these of the file's tasks.
        arms: Run only these of the file's arms.
        engine: "local" (the default), "ray" or "slurm".
        workers: The maximum number of concurrent runs.
        engine_options: For Ray's tasks or submitit's executor.
        together: The maximum number of seeds in one program. By default 16 on a GPU, else 1.
        dry_run: Only check the study, and give its runs with estimates.
        progress: Show progress on stderr.
        accept_code_change: Continue although your env or method differs from the stored runs'.

    Raises:
        UsageError: For a mistake in the input, or settings or code that differ from its runs'.
        StudyError: If runs failed, once all others have ended.
        Interrupted: After Ctrl-C or SIGTERM.
    """
    path, bundled_studies = Path(source).expanduser(), get_bundled_studies()
    if not path.is_file() and path.suffix.lower() != ".toml":
        if str(source) not in bundled_studies:
            raise unknown_name_error(
                "study", source, bundled_studies, "See `tenuto list studies`, or give a FILE.toml."
            )
        path = bundled_studies[str(source)]
    spec = read_spec(path, scale).part(tasks, arms)
    if seeds is not None:
        spec = spec._replace(seeds=read_seeds(seeds))
    if out is None:
        out = Path("studies", to_file_name("-".join(filter(None, (path.stem, spec.scale)))))
    return _execute_spec(
        spec, out, engine, workers, engine_options, together, dry_run, progress, accept_code_change
    )


def _execute_spec(
    spec: Spec,
    out: PathLike,
    engine: str | None = None,
    workers: int | None = None,
    engine_options: Mapping[str, Any] | None = None,
    together: int | None = None,
    dry_run: bool = False,
    progress: bool = True,
    accept_code_change: bool = False,
) -> "Report | DryRun":
    _reject_recursive_call()
    counts = {"workers": workers, "together": together}
    options = validate_model(
        _EngineOptions, {"engine": engine, "engine_options": engine_options, **counts}
    )
    engine_class, directory = find_engine(options.engine), StudyDirectory(out)
    if dry_run:
        return _estimate_runs(
            spec, directory, options.workers or get_cpu_limit(), accept_code_change
        )

    from tenuto.api.report import report
    from tenuto.studies.runner import run_study

    engine_instance = engine_class(options.workers, options.engine_options)
    errors = run_study(
        spec, directory, engine_instance, options.together, progress, accept_code_change
    )
    result = report(directory.path, out=directory.path / "report.html")
    if errors:
        lines = "".join(f"\n  {run}: {to_printable(error)}" for run, error in errors.items())
        raise StudyError(
            f"{len(errors)} of the runs failed. The same command tries them again.{lines}", result
        )
    return result


def _estimate_runs(
    spec: Spec, directory: StudyDirectory, workers: int, accept_code_change: bool
) -> DryRun:
    from tenuto.studies.code_versions import StudyCode
    from tenuto.studies.plan import plan_runs

    entries = []
    if not spec.walks:
        stored = directory.read()
        entries = plan_runs(spec, directory, stored)
        StudyCode(entries, directory, stored, accept_code_change)  # raises if the code has changed
    runs = []
    for entry in entries:
        remaining_fraction = 0 if entry.finished else entry.get_remaining_fraction(entry.steps_done)
        runs.append(
            PlannedRun(
                **entry.planned.model_dump(),
                steps=entry.job.steps,
                steps_done=entry.steps_done,
                seconds=entry.cost.seconds * remaining_fraction,
                memory=entry.cost.memory,
                disk=entry.cost.disk,
            )
        )
    return DryRun(runs, workers)
