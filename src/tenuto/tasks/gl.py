"""Selecting MuJoCo's OpenGL backend, on machines with or without a display."""

import os
import subprocess
import sys
from functools import cache
from importlib.util import find_spec

from tenuto.errors import UsageError

BACKEND_VARIABLE = "MUJOCO_GL"
_LINUX_BACKENDS = ("egl", "osmesa", "glfw")
_PROBE_SCRIPT = """
import mujoco
context = mujoco.GLContext(8, 8)
context.make_current()
mujoco.MjrContext(mujoco.MjModel.from_xml_string("<mujoco/>"), 50)
"""


def _probe_backend(backend: str) -> str | None:
    """Return an error message if `backend` cannot render, else None.

    It uses a subprocess: a broken driver can crash, and MuJoCo reads MUJOCO_GL only on import.
    """
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE_SCRIPT],
        env=os.environ | {BACKEND_VARIABLE: backend},
        capture_output=True,
        text=True,
    )
    if probe.returncode == 0:
        return None
    errors = [line for line in probe.stderr.splitlines() if "Error: " in line and line[0] != " "]
    return f"{backend}: {errors[0].strip() if errors else 'the probe process crashed'}"


@cache
def select_backend() -> str | None:
    """Set MUJOCO_GL to the user's backend or the first working one, and return None.

    If none works, set it to "off", which still allows simulation, and return an error message.
    """
    if find_spec("mujoco") is None:
        return None
    requested = os.environ.get(BACKEND_VARIABLE, "").strip().lower()
    failures = []
    platform_backends = _LINUX_BACKENDS if sys.platform == "linux" else ("glfw",)
    for backend in (requested,) if requested else platform_backends:
        if (failure := _probe_backend(backend)) is None:
            os.environ[BACKEND_VARIABLE] = backend
            return None
        failures.append(failure)
    os.environ[BACKEND_VARIABLE] = "off"
    cause = f"{BACKEND_VARIABLE}={requested} does not work" if requested else "no backend works"
    return (
        f"Rendering needs OpenGL, and {cause} here ({'; '.join(failures)}). Without a display, "
        f"leave {BACKEND_VARIABLE} unset or set it to egl or osmesa, and install that backend. "
        "On Debian or Ubuntu: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri (for egl), or "
        "apt-get install libosmesa6 (for osmesa)."
    )


def require_backend() -> None:
    if error_message := select_backend():
        raise UsageError(error_message)
