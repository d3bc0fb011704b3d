"""A study's specification, and its parser for TOML files."""

import itertools
import json
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from tenuto.errors import UsageError, unknown_name_error
from tenuto.runs.study import Presentation
from tenuto.settings.read import (
    GROUPS,
    Overrides,
    format_variant_name,
    to_settings,
    validate_model,
)
from tenuto.settings.schema import MAX_STEPS, Group, Job
from tenuto.settings.values import Integer
from tenuto.studies.layers import (
    Table,
    get_subtables,
    get_task_key,
    is_setting,
    merge_layers,
    read_layers,
)
from tenuto.tasks.catalog import list_tasks

MAX_RUN_COUNT = 100_000
_DEFAULT_JOB = Job()
Names = Annotated[tuple[str, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class LevelOverrides(NamedTuple):
    """The overrides of a study, a task or an arm, in increasing order of precedence."""

    settings: Overrides
    steps: int | None = None
    preset: str | None = None


class Arm(NamedTuple):
    name: str
    method: str
    changes: LevelOverrides


class Spec(NamedTuple):
    tasks: dict[str, LevelOverrides]
    arms: list[Arm]
    seeds: tuple[int, ...]
    common: LevelOverrides
    presentation: Presentation = Presentation()
    scale: str | None = None
    home: Path = Path()  # the base directory of relative paths to users' tasks and methods
    walks: int | None = None  # runs of the grid-coverage experiment, in place of training
    whole: bool = True  # False for a subset, where a shared setting may apply to no selected arm

    def part(self, tasks: Sequence[str] | None, arms: Sequence[str] | None) -> "Spec":
        """Return the study restricted to `tasks` and `arms`. None selects all."""
        selection = validate_model(_Selection, {"tasks": tasks, "arms": arms})
        tasks_by_key = {get_task_key(task, self.home): task for task in self.tasks}
        selected_tasks = []
        for task in selection.tasks:
            if (key := get_task_key(task, self.home)) not in tasks_by_key:
                raise unknown_name_error("task of this study", task, self.tasks)
            selected_tasks.append(tasks_by_key[key])
        arm_names = [arm.name for arm in self.arms]
        for name in selection.arms:
            if name not in arm_names:
                raise unknown_name_error("arm of this study", name, arm_names)
        return self._replace(
            tasks={task: self.tasks[task] for task in selected_tasks or self.tasks},
            arms=[arm for arm in self.arms if arm.name in (selection.arms or arm_names)],
            whole=not (selection.tasks or selection.arms),
        )


class _Selection(Group):
    tasks: Names = ()
    arms: Names = ()


class _LevelFields(Group):
    steps: Integer | None = Field(default=None, ge=1, le=MAX_STEPS)
    preset: str | None = None


class _ArmFields(_LevelFields):
    method: str | None = None
    grid: dict[str, Any] = Field(default={})


class _FileFields(_LevelFields):
    tasks: Names = ()
    methods: Names = ()
    seeds: Any = 5
    arms: dict[str, dict[str, Any]] = Field(default={})
    per_task: dict[str, dict[str, Any]] = Field(default={})
    grid: dict[str, Any] = Field(default={})
    report: dict[str, Any] = Field(default={})
    walks: Integer | None = Field(default=None, ge=2, le=10_000)


class _SeedCount(Group):
    seeds: Integer = Field(ge=1, le=MAX_RUN_COUNT)


def read_seeds(seeds: Any, first_seed: int = _DEFAULT_JOB.seed) -> tuple[int, ...]:
    """Return the seeds for `seeds`: a sequence, or a count that starts at `first_seed`."""
    if not isinstance(seeds, list | tuple | range):
        return tuple(
            range(first_seed, first_seed + validate_model(_SeedCount, {"seeds": seeds}).seeds)
        )
    return tuple(dict.fromkeys(validate_model(Job, {"seed": seed}).seed for seed in seeds))


def read_spec(path: Path, scale: str | None) -> Spec:
    """Read the study file at `path`. `scale` defaults to the file's `scale`."""
    layers = read_layers(path)
    try:
        scales: dict[str, list[Table]] = {}
        default_scale = None
        for layer in layers:
            if isinstance(layer.get("task"), str):
                raise UsageError(f"list the tasks as: tasks = [{json.dumps(layer['task'])}]")
            default_scale = layer.pop("scale", default_scale)
            for name, table in get_subtables(layer, "scales").items():
                scales.setdefault(name, []).append(table)
            layer.pop("scales", None)
        scale = scale or (str(default_scale) if default_scale else None)
        if scale is not None and scale not in scales:
            raise unknown_name_error(
                "scale", scale, scales, "" if scales else "It has no [scales.NAME]."
            )
        scale_layers = scales[scale] if scale else []
        spec = _build_spec(merge_layers(layers + scale_layers, path.parent), path.parent)
        _check_per_task_names(layers, [*itertools.chain(*scales.values())], path.parent)
        return spec._replace(scale=scale)
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None


def _check_per_task_names(
    file_layers: Sequence[Table], scale_layers: Sequence[Table], base_directory: Path
) -> None:
    """Reject a `per_task` table that matches no task at any scale or in any base file."""
    layers = [*file_layers, *scale_layers]
    tasks = [
        task
        for layer in layers
        for task in validate_model(_Selection, {"tasks": layer.get("tasks")}).tasks
    ]
    task_keys = {get_task_key(task, base_directory) for task in tasks}
    # A base file may hold defaults for built-in tasks that only other studies list.
    builtin_keys = {info.name for info in list_tasks()}
    for index, layer in enumerate(layers):
        is_base_file = index < len(file_layers) - 1
        valid_keys = task_keys | builtin_keys if is_base_file else task_keys
        for task in get_subtables(layer, "per_task"):
            if get_task_key(task, base_directory) not in valid_keys:
                raise unknown_name_error("task in per_task", task, dict.fromkeys(tasks))


def _validate_keys[G: Group](
    table: Mapping[str, Any], schema: type[G], group_names: Collection[str] = ()
) -> G:
    fields = {key.replace("-", "_"): value for key, value in table.items()}
    for key in fields.keys() - schema.model_fields.keys():
        raise unknown_name_error("key", key, [*schema.model_fields, *group_names])
    return validate_model(schema, fields)


def _parse_level[L: _LevelFields](
    table: Mapping[str, Any], schema: type[L]
) -> tuple[L, LevelOverrides]:
    """Split `table` into the fields of `schema` and the settings."""
    fields = _validate_keys({k: v for k, v in table.items() if not is_setting(k)}, schema, GROUPS)
    settings = {key: value for key, value in table.items() if is_setting(key)}
    to_settings(settings)
    return fields, LevelOverrides(settings, fields.steps, fields.preset)


def _build_spec(table: Table, base_directory: Path) -> Spec:
    file, common = _parse_level(table, _FileFields)
    if not file.walks and not (file.tasks and (file.arms or file.methods)):
        raise UsageError(
            'a study needs tasks and arms, as in tasks = ["Pendulum-v1"] and methods = ["sac"].'
        )
    _check_grid_conflict(file.grid, "the top-level grid", common, "the top level")

    per_task = {key: _parse_level(level, _LevelFields)[1] for key, level in file.per_task.items()}
    tasks: dict[str, LevelOverrides] = {}
    spellings: dict[str, str] = {}
    for task in file.tasks:
        key = get_task_key(task, base_directory)
        if spellings.setdefault(key, task) != task:
            raise UsageError(f"'{task}' is in the study twice, also as '{spellings[key]}'.")
        tasks[task] = per_task.get(key, LevelOverrides({}))
        _check_grid_conflict(file.grid, "the top-level grid", tasks[task], f"per_task '{task}'")

    arms: list[Arm] = []
    method_tables: dict[str, Table] = {method: {} for method in file.methods}
    for name, level in (method_tables | file.arms).items():
        arm, changes = _parse_level(level, _ArmFields)
        _check_grid_conflict(arm.grid, "its own grid", changes, f"the arm '{name}'")
        _check_grid_conflict(file.grid, "the top-level grid", changes, f"the arm '{name}'")
        arms += _expand_grid(Arm(name, arm.method or name, changes), file.grid | arm.grid)

    presentation = _validate_keys(file.report, Presentation)
    seeds = read_seeds(file.seeds)
    return Spec(tasks, arms, seeds, common, presentation, home=base_directory, walks=file.walks)


def _check_grid_conflict(
    grid: Overrides, grid_label: str, changes: LevelOverrides, level_label: str
) -> None:
    for name, value in changes.settings.items():
        if name in grid:
            raise UsageError(
                f"{level_label} sets {name} = {json.dumps(value, default=str)}, but {grid_label} "
                f"sets it to each of {json.dumps(grid[name], default=str)}. Remove one of them, "
                "or move the grid into the arms that it is for."
            )


def _expand_grid(arm: Arm, grid: Overrides) -> list[Arm]:
    """Return an arm for each combination of the values in `grid`."""
    for name, values in grid.items():
        if not isinstance(values, list) or not values:
            raise UsageError(f"the grid's {name} must be a list of values, such as [{values}].")
    if math.prod(map(len, grid.values())) > MAX_RUN_COUNT:
        raise UsageError(f"the grid has over {MAX_RUN_COUNT:,} points. Give it fewer values.")
    arms = []
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        to_settings(point)
        changes = arm.changes._replace(settings=arm.changes.settings | point)
        arms.append(arm._replace(name=format_variant_name(arm.name, point), changes=changes))
    return arms
