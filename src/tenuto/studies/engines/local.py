"""The local engine: a pinned worker process per core, limited by free memory."""

import math
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

from tenuto.errors import UsageError
from tenuto.resources import get_cpu_limit, get_free_memory
from tenuto.studies.engines.base import Engine, JobFuture
from tenuto.studies.engines.gpus import find_gpu_ids
from tenuto.studies.engines.process import Worker
from tenuto.studies.job import Job, Outcome


class LocalEngine(Engine):
    """Each worker stays on one GPU, since an idle process keeps the memory that it allocated."""

    workers: int

    def __init__(self, workers: int | None, options: Mapping[str, Any]) -> None:
        if options:
            raise UsageError("The local engine has no options. For fewer cores, set --workers.")
        cpu_limit = get_cpu_limit()
        super().__init__(min(workers or cpu_limit, cpu_limit), options)
        self._exit_stack = ExitStack()
        self._condition = threading.Condition()
        self._gpu_by_worker: dict[Worker, str | None] = {}
        self._idle_workers: list[Worker] = []  # the most recently used is first
        self._job_count_by_gpu = Counter[str | None]()
        self._memory_limit = self._reserved_memory = 0

    @cached_property
    def gpu_ids(self) -> list[str]:
        return find_gpu_ids()

    @property
    def has_gpu(self) -> bool:
        return bool(self.gpu_ids)

    def get_jobs_per_device(self, job_count: int) -> int:
        return math.ceil(min(self.workers, job_count) / (len(self.gpu_ids) or 1))

    def submit(self, jobs: Sequence[Job], study_directory: Path) -> Sequence[JobFuture]:
        self._memory_limit = get_free_memory()
        for index in range(min(self.workers, len(jobs))):
            gpu_id = self.gpu_ids[index % len(self.gpu_ids)] if self.gpu_ids else None
            worker = Worker({} if gpu_id is None else {"CUDA_VISIBLE_DEVICES": gpu_id})
            self._gpu_by_worker[worker] = gpu_id
            self._idle_workers.append(worker)
            self._exit_stack.callback(worker.wait)
        pool = ThreadPoolExecutor(self.workers)
        self._exit_stack.callback(pool.shutdown, cancel_futures=True)
        return [pool.submit(self._run_job, job) for job in jobs]

    def _run_job(self, job: Job) -> Outcome:
        with self._condition:
            self._condition.wait_for(lambda: self._has_memory_for(job))
            worker = min(self._idle_workers, key=self._get_gpu_load)
            self._idle_workers.remove(worker)
            self._job_count_by_gpu[self._gpu_by_worker[worker]] += 1
            self._reserved_memory += job.memory
        try:
            return worker.run(job)
        finally:
            with self._condition:
                self._reserved_memory -= job.memory
                self._job_count_by_gpu[self._gpu_by_worker[worker]] -= 1
                self._idle_workers.insert(0, worker)
                self._condition.notify_all()

    def _has_memory_for(self, job: Job) -> bool:
        """A job that exceeds the limit by itself runs alone, and reports its own error."""
        return not self._reserved_memory or self._reserved_memory + job.memory <= self._memory_limit

    def _get_gpu_load(self, worker: Worker) -> int:
        return self._job_count_by_gpu[self._gpu_by_worker[worker]]

    def close(self) -> None:
        for worker in self._gpu_by_worker:
            worker.stop()
        self._exit_stack.close()
