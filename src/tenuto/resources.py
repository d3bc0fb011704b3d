"""Available cores, memory and disk space, and checks that fail before they run out."""

import os
import shutil
from pathlib import Path

import psutil

from tenuto import cgroups
from tenuto.errors import UsageError


def format_size(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"


def get_core_count() -> int:
    """Return the number of cores in this process's affinity mask, which sizes XLA's thread pool."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_cpu_limit() -> int:
    """Return how many cores this process may keep busy, given its affinity and CPU quotas."""
    return max(1, int(min([get_core_count(), *cgroups.read_cpu_quotas()])))


def get_free_memory() -> int:
    """Return the bytes that can be allocated, on this machine and under all cgroup limits."""
    return min([psutil.virtual_memory().available, *cgroups.read_free_memory()])


def require_memory(subject: str, required_bytes: int, fix: str) -> None:
    if required_bytes > (free_bytes := get_free_memory()):
        raise UsageError(
            f"{subject} needs {format_size(required_bytes)} of memory, and "
            f"{format_size(free_bytes)} is free. {fix}"
        )


def require_disk(subject: str, required_bytes: int, directory: Path, fix: str) -> None:
    """Raise `UsageError` if the disk of `directory`, which need not exist, is too full."""
    existing_ancestor = next(
        path for path in (directory, *directory.absolute().parents) if path.exists()
    )
    if required_bytes > (free_bytes := shutil.disk_usage(existing_ancestor).free):
        raise UsageError(
            f"{subject} needs {format_size(required_bytes)} on the disk of {directory}, and "
            f"{format_size(free_bytes)} is free. {fix}"
        )
