"""Finding the GPUs that local workers may use."""

import os
import re
import subprocess
import sys
from importlib.metadata import entry_points

_PROBE = """
import jax
counts = {"cpu": 0, "gpu": jax.local_device_count()}
print(f"device_count={counts.get(jax.default_backend(), 1)}")
"""


def find_gpu_ids() -> list[str]:
    """Return a value of `CUDA_VISIBLE_DEVICES` for each GPU that JAX can use."""
    gpu_count = count_gpus()
    # Indices, UUIDs and MIG names are all valid. CUDA ignores those after the first invalid one.
    if visible_ids := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [gpu_id.strip() for gpu_id in visible_ids.split(",")][:gpu_count]
    return [str(index) for index in range(gpu_count)]


def count_gpus() -> int:
    """Count in a subprocess, since JAX holds GPU memory until its process ends."""
    if not entry_points(group="jax_plugins"):
        return 0
    probe = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE],
        capture_output=True,
        env={**os.environ, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
    )
    match = re.search(rb"device_count=(\d+)", probe.stdout)
    return int(match[1]) if match else 0
