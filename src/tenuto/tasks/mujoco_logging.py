"""Routing MuJoCo's warnings to `logging` instead of MUJOCO_LOG.TXT in the working directory."""

import logging
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any


def redirect_mujoco_warnings() -> None:
    """Install the handler now, or when `mujoco` is imported.

    A factory may import it and load a model in one call. Importing it here would slow down other
    tasks, and select the OpenGL backend before the user's code can.
    """
    if module := sys.modules.get("mujoco"):
        _install_handler(module)
    elif _MujocoFinder not in sys.meta_path:
        sys.meta_path.insert(0, _MujocoFinder)


def _install_handler(mujoco: ModuleType) -> None:
    if mujoco.get_mju_user_warning() is None:
        mujoco.set_mju_user_warning(_log_warning)


def _log_warning(message: str) -> None:
    # Gymnasium's own model files use deprecated attributes, which the user cannot change.
    level = logging.DEBUG if "is deprecated" in message else logging.WARNING
    logging.getLogger("mujoco").log(level, "MuJoCo: %s", message)


class _MujocoLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _install_handler(module)


class _MujocoFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name) if name == "mujoco" else None
        if spec is None or not isinstance(spec.loader, SourceFileLoader):
            return None
        spec.loader = _MujocoLoader(name, spec.loader.path)
        return spec
