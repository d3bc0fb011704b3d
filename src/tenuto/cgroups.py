"""CPU quotas and memory limits of this process's cgroups (v1 and v2) and their ancestors."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

PROC_DIRECTORY = Path("/proc/self")


def read_cpu_quotas() -> Iterator[float]:
    """Yield each CPU quota that applies, in cores."""
    for directory in _find_directories("cpu"):
        # A file is missing if its controller is disabled, and holds "max" or -1 without a quota.
        with suppress(OSError, ValueError):
            quota, period = map(int, (directory / "cpu.max").read_text().split())
            yield quota / period
        with suppress(OSError, ValueError):
            if (quota := _read_integer(directory / "cpu.cfs_quota_us")) > 0:
                yield quota / _read_integer(directory / "cpu.cfs_period_us")


def read_free_memory() -> Iterator[int]:
    """Yield the bytes that remain under each memory limit. Page cache counts as free."""
    for directory in _find_directories("memory"):
        statistics: dict[str, int] = {}
        with suppress(OSError):
            lines = (directory / "memory.stat").read_text().splitlines()
            statistics = {name: int(value) for name, value in map(str.split, lines)}
        # In v1, the names with "total_" include descendants. In v2, all names do.
        cache_bytes = sum(
            statistics.get(f"total_{name}", statistics.get(name, 0))
            for name in ("active_file", "inactive_file")
        )
        usage = max(_read_integers(directory, "memory.current", "memory.usage_in_bytes"), default=0)
        limits = _read_integers(directory, "memory.max", "memory.high", "memory.limit_in_bytes")
        if "hierarchical_memory_limit" in statistics:  # covers v1 ancestors that are not mounted
            limits.append(statistics["hierarchical_memory_limit"])
        for limit in limits:
            yield max(0, limit - max(0, usage - cache_bytes))


def _find_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup and of its mounted ancestors."""
    try:
        memberships = (PROC_DIRECTORY / "cgroup").read_text().splitlines()
        mounts = (PROC_DIRECTORY / "mountinfo").read_text(errors="surrogateescape").splitlines()
    except OSError:  # not Linux
        return
    cgroup_paths: dict[str, Path] = {}  # by file system type
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = Path(path)
        elif controller in controllers.split(","):
            cgroup_paths["cgroup"] = Path(path)
    for mount in mounts:
        mount_fields, _, file_system_fields = mount.partition(" - ")
        file_system, *_, options = file_system_fields.split()
        if file_system not in cgroup_paths:
            continue
        if file_system == "cgroup" and controller not in options.split(","):
            continue
        root, mount_point = map(_unescape_path, mount_fields.split()[3:5])
        if cgroup_paths[file_system].is_relative_to(root):
            relative_path = cgroup_paths[file_system].relative_to(root)
            yield from (mount_point / path for path in (relative_path, *relative_path.parents))


def _unescape_path(field: str) -> Path:
    """Decode the octal escapes that mountinfo uses for whitespace and backslashes."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))


def _read_integer(path: Path) -> int:
    return int(path.read_text())


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Return the values of the files among `names` that exist and do not hold "max"."""
    values = []
    for name in names:
        with suppress(OSError, ValueError):
            values.append(_read_integer(directory / name))
    return values
