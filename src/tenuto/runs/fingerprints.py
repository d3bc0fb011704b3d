"""Computes the fingerprint of a task or method: a hash of each user file that it depends on."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tenuto.runs import python_source
from tenuto.runs.record import CodeFingerprint
from tenuto.tasks.names import TaskLike, get_task_name, imports_user_code
from tenuto.user_code import is_file_reference, is_library_file, split_file_reference


def compute_fingerprint(reference: TaskLike) -> CodeFingerprint | None:
    """Call this after loading the code, which may extend `sys.path` or register envs.

    Returns None for an object without a source file, such as one from a notebook.
    """
    hasher, argument_hasher = _FileHasher(), _FileHasher()
    name: str | None
    if not isinstance(reference, str):
        name = hasher.add_object(reference)
        if not inspect.isroutine(reference) and not inspect.isclass(reference):
            for attribute in _filter_code_objects(getattr(reference, "__dict__", {}).values()):
                argument_hasher.add_object(attribute)
    elif is_file_reference(reference):
        path, name = split_file_reference(reference)
        hasher.add_definition(path, name)
    else:
        name = get_task_name(reference)
        hasher.add_task_id(name)
    if name is None:
        return None
    return CodeFingerprint(name=name, files=hasher.hashes, argument_files=argument_hasher.hashes)


def _filter_code_objects(values: Iterable[Any]) -> list[Any]:
    return [value for value in values if inspect.isfunction(value) or inspect.isclass(value)]


class _FileHasher:
    """Collects hashes by absolute path, or by PATH:NAME where only a part of the file counts."""

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}
        self._visited: set[int] = set()

    def add_task_id(self, task_id: str) -> None:
        if imports_user_code(task_id):
            self._add_module(task_id.partition(":")[0])
        gymnasium = sys.modules.get("gymnasium")
        env_spec = gymnasium and gymnasium.registry.get(task_id.rpartition(":")[2])
        entry_point = getattr(env_spec, "entry_point", None)
        if isinstance(entry_point, str):
            module_name, _, name = entry_point.partition(":")
            if module_name == "__main__":
                self.add_object(getattr(sys.modules[module_name], name))
            else:
                self._add_module(module_name)
        elif entry_point:
            self.add_object(entry_point)

    def add_object(self, target: Any) -> str | None:
        """Returns the name that identifies `target`, or None if it has no source file."""
        if isinstance(target, partial):
            return self._add_partial(target)
        if inspect.ismethod(target):
            owner_name = self.add_object(target.__self__)
            return owner_name and f"{owner_name}.{target.__name__}"
        if not inspect.isclass(target):
            target = inspect.unwrap(target)
            if not inspect.isfunction(target):
                return self.add_object(type(target))
        try:
            path = Path(inspect.getfile(target)).resolve()
        except (TypeError, OSError):
            return None
        if not path.is_file():
            return None
        if is_library_file(path) or id(target) in self._visited:
            return target.__name__
        self._visited.add(id(target))
        for cell in getattr(target, "__closure__", None) or ():
            with suppress(ValueError):  # the variable is not assigned yet
                for captured in _filter_code_objects([cell.cell_contents]):
                    self.add_object(captured)
        module_globals = getattr(inspect.getmodule(target), "__dict__", {})
        names = [name for name, value in module_globals.items() if value is target]
        if names and target.__name__ not in names:
            self.add_definition(path, names[0])
            return names[0]
        self.add_definition(path, target.__name__, None if names else target)
        return target.__name__

    def _add_partial(self, target: partial[Any]) -> str | None:
        arguments: dict[Any, Any] = dict(enumerate(target.args))
        arguments |= dict(sorted(target.keywords.items()))
        descriptions = []
        for key, value in arguments.items():
            if _filter_code_objects([value]):
                descriptions.append(f"{key}={self.add_object(value)}")
            elif isinstance(value, str | int | float):
                descriptions.append(f"{key}={value!r}")
        name = self.add_object(target.func)
        return name and f"{name}({', '.join(descriptions)})"

    def add_definition(self, path: Path, name: str, local_object: Any = None) -> None:
        """Add the file that defines `name`: a global, or else `local_object`."""
        if (module := self._parse_file(path)) is None:
            return
        nodes: list[ast.AST] = []
        if name == "<lambda>":
            nodes += python_source.find_lambda(module, local_object.__code__)
        elif local_object is not None:
            nodes += python_source.find_definitions(module, name)
        if python_source.is_training_script(module):
            # Editing the calls of `train` and `resume` does not change the env or the method.
            names = {name}.union(*map(python_source.get_global_reads, nodes))
            nodes += python_source.find_dependencies(module, names)
            self._add_imports(python_source.find_side_effect_imports(module), path, path.parent)
        else:
            self._add_file(path, path.parent)
        if nodes:
            self.hashes[f"{path}:{name}"] = python_source.hash_nodes(nodes)
            self._add_imports(nodes, path, path.parent)

    def _parse_file(self, path: Path) -> ast.Module | None:
        """None if the file is unreadable or invalid. An invalid one is hashed by its bytes."""
        with suppress(OSError):
            source = path.read_bytes()
            with suppress(SyntaxError, ValueError):
                return ast.parse(source, str(path))
            self.hashes[str(path)] = hashlib.sha256(source).hexdigest()[:16]
        return None

    def _add_file(self, path: Path, entry_directory: Path | None) -> None:
        if str(path) not in self.hashes and (module := self._parse_file(path)):
            statements = python_source.get_import_time_statements(module)
            self.hashes[str(path)] = python_source.hash_nodes(statements)
            self._add_imports(statements, path, entry_directory)

    def _add_imports(
        self, nodes: Iterable[ast.AST], importer: Path, entry_directory: Path | None
    ) -> None:
        for module_name in python_source.find_imported_modules(nodes):
            for path in _find_module_files(module_name, importer, entry_directory):
                self._add_file(path, entry_directory)

    def _add_module(self, module_name: str) -> None:
        for path in _find_module_files(module_name, Path(), None):
            self._add_file(path, None)


def _find_module_files(
    module_name: str, importer: Path, entry_directory: Path | None
) -> Iterator[Path]:
    """The user files that importing `module_name` executes: its packages', and its own."""
    parts = module_name.lstrip(".").split(".")
    if level := len(module_name) - len(module_name.lstrip(".")):
        roots = list(importer.parents[level - 1 : level])
    else:
        roots = _find_top_level_module(parts.pop(0), entry_directory)
    for root in roots:
        for count in range(len(parts) + 1):
            stem = root.joinpath(*parts[:count])
            candidates = stem / "__init__.py", Path(f"{stem}.py")
            if path := next(filter(Path.is_file, candidates), None):
                yield path.resolve()


def _find_top_level_module(name: str, entry_directory: Path | None) -> list[Path]:
    """The module's path without `.py`, or the package's directories. Empty for a library."""
    if not name.isidentifier() or name == "__main__":
        return []
    locations: list[Path] = []
    with suppress(ImportError, ValueError):
        if spec := find_spec(name):
            locations = [*map(Path, spec.submodule_search_locations or [spec.origin or ""])]
            if not (spec.has_location or spec.submodule_search_locations):  # built in
                return []
    if any(is_library_file(location) for location in locations):
        return []
    # This process may have imported another task's module of the same name.
    if entry_directory and any(
        (entry_directory / file).is_file() for file in (f"{name}.py", f"{name}/__init__.py")
    ):
        return [entry_directory / name]
    return [location.with_suffix("") if location.is_file() else location for location in locations]
