"""Task names and labels, as stored in a run's record."""

from collections.abc import Callable
from typing import Any

from tenuto.errors import unknown_name_error
from tenuto.settings.read import format_variant_name
from tenuto.settings.schema import TaskSettings
from tenuto.tasks.catalog import (
    BUILTIN_PREFIXES,
    BUILTIN_TASKS,
    DMC,
    DMC_TASKS,
    GRID,
    JAX,
    PLAYGROUND,
)
from tenuto.user_code import get_file_reference

TaskLike = str | Callable[..., Any]


def get_task_name(task: TaskLike) -> str:
    """Return the canonical name. For a factory it is FILE.py:NAME, or a placeholder for that."""
    if not isinstance(task, str):
        return get_file_reference(task, "FACTORY")
    for prefix in (GRID, JAX, PLAYGROUND):
        if task.startswith(prefix) and task not in BUILTIN_TASKS:
            names = [name for name in BUILTIN_TASKS if name.startswith(prefix)]
            raise unknown_name_error("task", task, names)
    return normalize_dmc_name(task) if task.startswith(DMC) else task


def imports_user_code(name: str) -> bool:
    """Return whether `name` refers to a file, or to a module as in `module:Task-v0`."""
    return not name.startswith(BUILTIN_PREFIXES) and (":" in name or name.endswith(".py"))


def normalize_dmc_name(name: str) -> str:
    """Return the catalog's name, e.g. `dmc:ball_in_cup-catch` for `dmc:cup_catch`."""
    names_by_key = {catalog_name.replace("-", "_"): catalog_name for catalog_name in DMC_TASKS}
    lookup_key = name.replace("-", "_").replace(f"{DMC}cup_", f"{DMC}ball_in_cup_")
    if lookup_key not in names_by_key:
        raise unknown_name_error("task", name, DMC_TASKS, "See `tenuto list tasks`.")
    return names_by_key[lookup_key]


def get_task_label(name: str, settings: TaskSettings) -> str:
    """Return `name` with the settings that define a variant, whose returns are not pooled."""
    overrides = {**settings.kwargs, "max_episode_steps": settings.max_episode_steps}
    return format_variant_name(
        name, {key: overrides[key] for key in sorted(overrides) if overrides[key] is not None}
    )
