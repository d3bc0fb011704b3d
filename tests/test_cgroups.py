"""CPU and memory limits, read from fake cgroup trees."""

from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from tenuto import cgroups, resources

HOST_MEMORY, HOST_CORES = 10_000, 64


@pytest.fixture(autouse=True)
def _fake_host(monkeypatch):
    monkeypatch.setattr(cgroups, "PROC_DIRECTORY", Path("proc"))
    monkeypatch.setattr(resources, "get_core_count", lambda: HOST_CORES)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=HOST_MEMORY))


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


def get_limits():
    return resources.get_cpu_limit(), resources.get_free_memory()


def test_host_limits_apply_without_cgroups():
    assert get_limits() == (HOST_CORES, HOST_MEMORY)


def test_v2_limits_of_all_ancestors_apply():
    write_files(
        {
            "proc/cgroup": "0::/slurm/job/step",
            "proc/mountinfo": "1 0 0:1 / v\\0402 rw shared:4 - cgroup2 cgroup2 rw",
            "v 2/slurm/job/step/cpu.max": "max 100000",
            "v 2/slurm/job/step/memory.max": "max",
        }
    )
    assert get_limits() == (HOST_CORES, HOST_MEMORY)
    write_files(
        {
            "v 2/slurm/cpu.max": "250000 100000",
            "v 2/slurm/job/cpu.max": "800000 100000",
            "v 2/slurm/job/memory.max": 4000,
            "v 2/slurm/job/memory.current": 3000,
            "v 2/slurm/job/memory.stat": "file 1500\nshmem 300\nactive_file 500\ninactive_file 700",
        }
    )
    assert get_limits() == (2, 2200)
    write_files(
        {"v 2/cpu.max": "50000 100000", "v 2/memory.high": 5000, "v 2/memory.current": 4900}
    )
    assert get_limits() == (1, 100)


@pytest.mark.parametrize(("mount_root", "directory"), [("/", "docker/a"), ("/docker/a", ".")])
def test_v1_limits_apply_wherever_the_hierarchy_is_mounted(mount_root, directory):
    write_files(
        {
            "proc/cgroup": "4:memory:/docker/a/b\n3:cpuset:/\n2:cpu,cpuacct:/docker/a/b\n0::/",
            "proc/mountinfo": f"1 0 0:1 {mount_root} cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
            f"2 0 0:2 {mount_root} memory rw - cgroup cgroup rw,memory\n"
            "3 0 0:3 / / rw - ext4 /dev/a rw",
            f"cpu/{directory}/b/cpu.cfs_quota_us": -1,
            f"cpu/{directory}/b/cpu.cfs_period_us": 100_000,
            f"cpu/{directory}/cpu.cfs_quota_us": 150_000,
            f"cpu/{directory}/cpu.cfs_period_us": 50_000,
            f"memory/{directory}/b/memory.limit_in_bytes": 9223372036854771712,
            f"memory/{directory}/memory.limit_in_bytes": 4000,
            f"memory/{directory}/memory.usage_in_bytes": 3000,
            f"memory/{directory}/memory.stat": "inactive_file 1\ntotal_inactive_file 600",
        }
    )
    assert get_limits() == (3, 1600)
    write_files({f"memory/{directory}/b/memory.stat": "hierarchical_memory_limit 900"})
    assert get_limits() == (3, 900)
