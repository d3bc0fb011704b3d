"""Assignment of jobs to GPUs and of workers to cores, with fake devices."""

import errno
import fcntl
import os
import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from tenuto.studies import worker
from tenuto.studies.engines import gpus, local
from tenuto.studies.engines.process import Worker
from tenuto.studies.job import Outcome

TIMEOUT_S = 30


@pytest.mark.parametrize(
    ("visible_ids", "gpu_count", "expected"),
    [
        (None, 2, ["0", "1"]),
        ("3, 1", 2, ["3", "1"]),
        ("GPU-ab,-1,2", 1, ["GPU-ab"]),
        ("", 0, []),
        ("0,1", 0, []),
    ],
)
def test_gpu_ids_follow_the_users_variable(monkeypatch, visible_ids, gpu_count, expected):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_ids is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_ids)
    Path("jax.py").write_text(
        f"print('banner')\ndefault_backend = lambda: {'gpu' if gpu_count else 'cpu'!r}\n"
        f"local_device_count = lambda: {gpu_count or 1}"
    )
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    monkeypatch.setattr(gpus, "entry_points", lambda group: ["cuda"])
    assert gpus.find_gpu_ids() == expected


def test_each_job_goes_to_the_least_loaded_gpu(monkeypatch):
    started = SimpleQueue()

    def run_job(self, job):
        started.put((self._environment["CUDA_VISIBLE_DEVICES"], job))
        assert job.finished.wait(TIMEOUT_S)
        return Outcome()

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    monkeypatch.setattr(gpus, "count_gpus", lambda: 2)
    monkeypatch.setattr(local, "get_cpu_limit", lambda: 5)
    monkeypatch.setattr(local, "get_free_memory", lambda: 2)  # two jobs at once
    monkeypatch.setattr(Worker, "run", run_job)
    jobs = [SimpleNamespace(memory=1, finished=threading.Event()) for _ in range(5)]
    with closing(local.LocalEngine(None, {})) as engine:
        assert [engine.get_jobs_per_device(count) for count in (1, 2, 3, 99)] == [1, 1, 2, 3]
        engine.submit(jobs, Path())
        running = dict(started.get(timeout=TIMEOUT_S) for _ in range(2))
        assert running.keys() == {"5", "7"}
        for freed_gpu in ("7", "7", "5"):
            running[freed_gpu].finished.set()
            gpu_id, running[freed_gpu] = started.get(timeout=TIMEOUT_S)
            assert gpu_id == freed_gpu
        for job in jobs:
            job.finished.set()


@pytest.mark.parametrize(("assigned_ids", "expected"), [([], ("", "cpu")), (["1"], ("1", None))])
def test_ray_task_sees_only_its_assigned_gpus(monkeypatch, assigned_ids, expected):
    from tenuto.studies.engines import ray

    environments = []
    context = SimpleNamespace(get_accelerator_ids=lambda: {"GPU": assigned_ids, "TPU": []})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.delenv("JAX_PLATFORMS")
    monkeypatch.setattr(ray.ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(
        Worker, "run", lambda self, _: environments.append(self._environment) or Outcome()
    )
    ray._run_job(None, Path())
    [environment] = environments
    assert (environment["CUDA_VISIBLE_DEVICES"], environment.get("JAX_PLATFORMS")) == expected


@pytest.mark.parametrize(("num_gpus", "expected"), [(0, 1), (0.25, 4), (0.3, 3), (2, 1)])
def test_ray_jobs_share_a_gpu_by_their_fraction(num_gpus, expected):
    from tenuto.studies.engines.ray import RayEngine

    assert RayEngine(None, {"num_gpus": num_gpus}).get_jobs_per_device(10) == expected


@pytest.mark.parametrize("flock_errno", [None, errno.ENOLCK, errno.ENOSYS])
def test_workers_claim_distinct_cores(monkeypatch, tmp_path, flock_errno):
    masks = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(worker, "ALL_CORES", [2, 4, 6])
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, mask: masks.append(mask))
    if flock_errno:
        monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(flock_errno, "no flock")))
    with ExitStack() as stack:
        for _ in range(3):
            worker.claim_core(stack)
    assert sorted(core for (core,) in masks) == [2, 4, 6]
