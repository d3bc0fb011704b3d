"""Reinforcement learning with action persistence: agents that know when to hold an action."""

from typing import Any

import lazy_loader

# The exports in __init__.pyi are imported on first use, so that `tenuto --help` loads no JAX.
_get_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _get_export(name)
