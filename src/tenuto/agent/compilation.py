"""The process-wide JAX settings of training and of the commands. Importing Tenuto sets none."""

import os
from contextlib import suppress
from functools import cache

import jax
import platformdirs

from tenuto.resources import get_core_count

MAX_CACHE_BYTES = 500_000_000


@cache
def configure_jax() -> None:
    # Each call needs the previous result, so dispatching to another thread only adds latency.
    # JAX reads this when it starts its backend, and results do not depend on it.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if not _is_cache_set_by_user():
        _enable_disk_cache()


def _is_cache_set_by_user() -> bool:
    values = jax.config.values
    return bool(values["jax_compilation_cache_dir"]) or not values["jax_enable_compilation_cache"]


def _enable_disk_cache() -> None:
    with suppress(OSError):
        root = platformdirs.user_cache_path("tenuto", appauthor=False)
        root.mkdir(0o700, parents=True, exist_ok=True)  # private, since its content is executed
        # JAX's keys cover the CPU's model, but not the core count, among which sums are split.
        directory = root / f"{get_core_count()}-cores"
        directory.mkdir(exist_ok=True)
        if os.access(directory, os.W_OK):
            jax.config.update("jax_compilation_cache_dir", str(directory))
            jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
