"""Formats and loads FILE.py:NAME references to user envs and methods."""

import importlib.util
import inspect
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from tenuto.errors import UsageError, unknown_name_error

loading_paths: list[Path] = []


def is_file_reference(name: str) -> bool:
    return ".py:" in name or name.endswith(".py")


def strip_file_path(method: str) -> str:
    """Return the NAME in FILE.py:NAME, which identifies a method even if its file moves."""
    return method.split(":")[-1]


def split_file_reference(reference: str) -> tuple[Path, str]:
    """The absolute path and the name in FILE.py:NAME."""
    file, _, name = reference.rpartition(":")
    return Path(file).expanduser().resolve(), name


def is_library_file(path: Path) -> bool:
    """Whether `path` belongs to Tenuto, the standard library or an installed package."""
    roots = Path(__file__).resolve().parent, Path(os.__file__).resolve().parent
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_installed or any(map(path.resolve().is_relative_to, roots))


def get_file_reference(target: Any, fallback_name: str) -> str:
    """Return the FILE.py:NAME of `target`, or a placeholder if it is not a module's global."""
    name, module = getattr(target, "__name__", ""), inspect.getmodule(target)
    file = getattr(module, "__file__", None)
    if file and getattr(module, name, None) is target:
        return f"{os.path.relpath(file)}:{name}"
    return f"FILE.py:{fallback_name}"


def load_user_object(
    reference: str, kind: str, missing_name_message: str, example_name: str
) -> Any:
    """Execute FILE.py and return its callable NAME. The other arguments are for error messages."""
    file = reference.rpartition(":")[0]
    path, name = split_file_reference(reference)
    if reference.endswith(".py") or not name:
        raise UsageError(f"{missing_name_message}: {reference.rstrip(':')}:{example_name}")
    if not path.is_file():
        raise UsageError(f"There is no file {path}. Check the path in '{reference}'.")
    spec = importlib.util.spec_from_file_location(f"tenuto_{kind}_{path.stem}", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for imports of modules in the same directory
    loading_paths.append(path)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"Could not load {file}: {format_user_exception(error)}. Fix the file."
        ) from error
    finally:
        loading_paths.pop()
    if not callable(getattr(module, name, None)):
        defined_names = [
            key
            for key, value in vars(module).items()
            if getattr(value, "__module__", "") == spec.name
        ]
        raise unknown_name_error(
            f"{kind} in {file}:", name, defined_names, "" if defined_names else "It defines none."
        )
    return getattr(module, name)


def format_user_exception(error: BaseException) -> str:
    """Format `error` with the file and line of its innermost frame in user code."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith("<") and not is_library_file(Path(frame.filename))
    ]
    location = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{location}"
