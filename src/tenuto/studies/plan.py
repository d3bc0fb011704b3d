"""Converts a study's `Spec` to validated jobs, without writing any file."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tenuto.errors import UsageError
from tenuto.methods.find import find_method
from tenuto.methods.table import Method
from tenuto.presets.resolve import apply_env_count, find_preset
from tenuto.runs.init_source import find_init_source, resolve_init_path
from tenuto.runs.record import Record
from tenuto.runs.study import RunKey, StudyDirectory, StudyRecord
from tenuto.settings.read import Overrides, flatten_settings, format_value
from tenuto.settings.requirements import has_effect
from tenuto.settings.schema import Job as Defaults
from tenuto.settings.schema import Settings, TaskSettings
from tenuto.studies.cost import Cost, estimate_cost
from tenuto.studies.job import Job
from tenuto.studies.spec import MAX_RUN_COUNT, Arm, LevelOverrides, Spec
from tenuto.tasks.env import Env
from tenuto.tasks.names import get_task_name
from tenuto.tasks.source import make_env_builder
from tenuto.tasks.spaces import Spaces
from tenuto.user_code import is_file_reference, strip_file_path


class Entry(NamedTuple):
    planned: RunKey
    job: Job
    cost: Cost
    finished: bool
    steps_done: int

    def get_remaining_fraction(self, step: int) -> float:
        return 1 - step / self.job.steps


class _EnvProbe(NamedTuple):
    spaces: Spaces
    time_limit: int | None
    step_s: float
    batch_size: int | None
    has_jax_env: bool


def plan_runs(spec: Spec, directory: StudyDirectory, stored: StudyRecord) -> list[Entry]:
    """Return the runs ordered by task and then seed, so that all arms progress together."""
    if not 0 < len(spec.tasks) * len(spec.arms) * len(spec.seeds) <= MAX_RUN_COUNT:
        raise UsageError(
            f"A study has 1 to {MAX_RUN_COUNT:,} runs. Check its tasks, arms and seeds."
        )
    planner, entries = _Planner(spec), []
    stored_keys: dict[tuple[str, str], list[RunKey]] = {}
    for planned in stored.runs:
        stored_keys.setdefault((planned.task, planned.arm), []).append(planned)
    for task in spec.tasks:
        arms = [(arm.name, *planner.resolve(task, arm)) for arm in spec.arms]
        for name, job, _ in arms:
            started = (
                directory.run(key) for key in stored_keys.get((get_task_name(task), name), ())
            )
            if first_run := next((run for run in started if run.contains_run), None):
                _require_same_settings(job, first_run.read(), first_run.path)
        for seed in spec.seeds:
            for name, job, cost in arms:
                planned = RunKey(task=get_task_name(task), arm=name, seed=seed)
                entries.append(_make_entry(planned, job, cost, directory))
    if spec.whole:
        planner.reject_unused_settings()
    keys_by_path: dict[str, RunKey] = {}
    for entry in entries:
        other = keys_by_path.setdefault(entry.job.output_directory.casefold(), entry.planned)
        if other is not entry.planned:
            raise UsageError(f"{other} is in the study twice, up to spelling. Remove one.")
    return entries


def _make_entry(planned: RunKey, job: Job, cost: Cost, directory: StudyDirectory) -> Entry:
    run = directory.run(planned)
    job = job.model_copy(
        update={"output_directory": str(run.path.absolute()), "seed": planned.seed}
    )
    if not run.contains_run:
        return Entry(planned, job, cost, finished=False, steps_done=0)
    record = run.read()
    _require_same_settings(job, record, run.path)
    finished = record.status == "finished"
    return Entry(planned, job, cost, finished, run.training.read_last_step())


def _require_same_settings(job: Job, record: Record, path: Path) -> None:
    def get_compared_values(run: Job | Record, settings: Overrides) -> Overrides:
        return {"method": strip_file_path(run.method), "steps": run.steps, **settings}

    requested_values = get_compared_values(job, job.settings)
    stored_values = get_compared_values(record, flatten_settings(record.settings))
    changed = [
        f"{name} {format_value(stored_values[name])}, not {format_value(value)}"
        for name, value in requested_values.items()
        if value != stored_values[name]
    ]
    if changed:
        suffix = f"; and {len(changed) - 3} more" if len(changed) > 3 else ""
        raise UsageError(
            f"{path} was run with {'; '.join(changed[:3])}{suffix}. A study never mixes settings: "
            "repeat the old ones, or choose another --out."
        )


def resolve_reference(name: str, base_directory: Path) -> str:
    """Make the path in a FILE.py:NAME absolute, for the worker processes."""
    return (
        str((base_directory / Path(name).expanduser()).absolute())
        if is_file_reference(name)
        else name
    )


class _Planner:
    def __init__(self, spec: Spec) -> None:
        self._spec, self._used_settings = spec, set[str]()
        self._probes: dict[tuple[str, str], _EnvProbe] = {}
        self._methods = {
            arm.method: find_method(resolve_reference(arm.method, spec.home)) for arm in spec.arms
        }

    def resolve(self, task: str, arm: Arm) -> tuple[Job, Cost]:
        try:
            return self._resolve_job(task, arm)
        except UsageError as error:
            raise UsageError(f"For {arm.name} on {task}: {error}") from error

    def _resolve_job(self, task: str, arm: Arm) -> tuple[Job, Cost]:
        levels: list[LevelOverrides] = [arm.changes, self._spec.tasks[task], self._spec.common]
        steps = next((level.steps for level in levels if level.steps), Defaults().steps)
        preset = next((level.preset for level in levels if level.preset), Defaults().preset)
        preset_definition, method = find_preset(preset), self._methods[arm.method]
        shared = self._spec.common.settings | self._spec.tasks[task].settings
        source = resolve_reference(task, self._spec.home)
        overrides = shared | arm.changes.settings
        probe = self._probe_env(source, preset_definition.resolve_task_settings(overrides))

        def resolve_settings(values: Overrides) -> Settings:
            return preset_definition.resolve_settings(
                method,
                get_task_name(task),
                probe.spaces,
                apply_env_count(values, probe.batch_size),
                probe.time_limit,
            )

        # A shared setting applies only to the arms on which it has an effect.
        parts = method.get_active_parts(resolve_settings(overrides), probe.spaces)
        shared = {name: value for name, value in shared.items() if has_effect(name, parts)}
        self._used_settings |= shared.keys()
        overrides = resolve_init_path(shared | arm.changes.settings, self._spec.home)
        settings = resolve_settings(overrides)
        method.validate_settings(settings, probe.spaces, overrides)
        for seed in self._spec.seeds if settings.init.run else ():
            find_init_source(method, settings, probe.spaces, seed)
        if not settings.eval.episodes:
            raise UsageError("eval.episodes is 0, so there would be nothing to compare. Raise it.")
        cost = estimate_cost(settings, probe.spaces, steps, probe.step_s, probe.time_limit or 1000)
        job = _make_job(source, method, preset, steps, settings, cost)
        return job.model_copy(update={"has_jax_env": probe.has_jax_env}), cost

    def _probe_env(self, task: str, settings: TaskSettings) -> _EnvProbe:
        # A JAX env starts JAX in this process, which must leave a GPU's memory to the workers.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        key = task, settings.model_dump_json(exclude={"frame_skip", "frame_stack"})
        if key not in self._probes:
            with closing(make_env_builder(task, settings)()) as env:
                env.check()
                self._probes[key] = _EnvProbe(
                    env.spaces,
                    env.time_limit,
                    min(_measure_step_times(env)),
                    env.batch_size,
                    bool(env.jax_env),
                )
        return self._probes[key]

    def reject_unused_settings(self) -> None:
        for level in (self._spec.common, *self._spec.tasks.values()):
            for name in level.settings.keys() - self._used_settings:
                raise UsageError(f"{name} has no effect on any of the arms. Remove it.")


def _make_job(
    task: str, method: Method, preset: str, steps: int, settings: Settings, cost: Cost
) -> Job:
    return Job(
        output_directory="",
        working_directory=str(Path.cwd()),
        task=task,
        method=method.name,
        preset=preset,
        steps=steps,
        seed=0,
        settings=flatten_settings(settings),
        memory=cost.memory,
    )


def _measure_step_times(env: Env) -> Iterator[float]:
    for _ in range(3):
        env.reset(seed=0)
        start = time.perf_counter()
        env.step(np.zeros(env.spaces.action_size, np.float32))
        yield time.perf_counter() - start
