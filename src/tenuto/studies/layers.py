"""Merging the layers of a study file: the files that it extends, the file itself, and a scale."""

from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from tenuto.errors import UsageError
from tenuto.settings.read import GROUPS, open_toml, read_overrides
from tenuto.tasks.names import get_task_name
from tenuto.user_code import is_file_reference

type Table = dict[str, Any]


def read_layers(path: Path, visited_paths: tuple[Path, ...] = ()) -> list[Table]:
    """Return the tables of the files that `path` extends, base first, and then its own."""
    if path.resolve() in visited_paths:
        raise UsageError(f"{path} extends itself. Remove its `extends`.")
    with open_toml(path) as table:
        base = table.pop("extends", None)
    if base is None:
        return [table]
    return [*read_layers(path.parent / str(base), (*visited_paths, path.resolve())), table]


def get_task_key(task: str, base_directory: Path) -> str:
    """Return a string that is equal for all spellings of `task`, such as `./a.py:f`, `a.py:f`."""
    if not is_file_reference(task):
        return get_task_name(task)
    file, separator, name = task.rpartition(":") if ".py:" in task else (task, "", "")
    return f"{(base_directory / Path(file).expanduser()).resolve()}{separator}{name}"


def get_subtables(table: Mapping[str, Any], key: str) -> dict[str, Table]:
    """Return `table[key]`, which must be a table of tables, such as `arms`."""
    subtables = table.get(key, {})
    if not isinstance(subtables, dict) or not all(isinstance(t, dict) for t in subtables.values()):
        raise UsageError(f"write each entry of {key} as a table, such as [{key}.NAME].")
    return subtables


def is_setting(key: str) -> bool:
    return key.split(".")[0] in GROUPS


def merge_layers(layers: Sequence[Table], base_directory: Path) -> Table:
    """Merge `layers`, of which later ones take precedence. `per_task` is keyed by task key."""
    arms: dict[str, Table] = {}
    per_task: dict[str, Table] = {}
    for layer in layers:
        for name, table in get_subtables(layer, "arms").items():
            arms[name] = _merge_level(arms.get(name, {}), table)
        spellings: dict[str, str] = {}
        for task, table in get_subtables(layer, "per_task").items():
            key = get_task_key(task, base_directory)
            if spellings.setdefault(key, task) != task:
                raise UsageError(
                    f"per_task has '{spellings[key]}' and '{task}', which are the same task. "
                    "Merge the two tables."
                )
            per_task[key] = _merge_level(per_task.get(key, {}), table)
    top_level: Table = reduce(_merge_level, layers, {})
    return top_level | {"arms": arms, "per_task": per_task}


def _merge_level(base: Table, override: Table) -> Table:
    """Merge tables of settings. A value replaces an inherited grid, and a grid such a value."""
    settings = {key: value for key, value in override.items() if is_setting(key)}
    override = {k: v for k, v in override.items() if k not in settings} | read_overrides(settings)
    if "grid" in override:
        if not isinstance(override["grid"], dict):
            raise UsageError("grid must be a table, as in grid.learner.gamma = [0.9, 0.99].")
        override["grid"] = read_overrides(override["grid"])
        base = {key: value for key, value in base.items() if key not in override["grid"]}
    if "grid" in base:
        base = base | {"grid": {k: v for k, v in base["grid"].items() if k not in override}}
    return _merge_tables(base, override)


def _merge_tables(base: Table, override: Table) -> Table:
    """Merge nested tables key by key, and replace all other values."""
    merged = base | override
    for key, value in override.items():
        if isinstance(base.get(key), dict) and isinstance(value, dict):
            merged[key] = _merge_tables(base[key], value)
    return merged
