"""The Ray engine. All nodes must share the study's directory."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import ray

from tenuto.errors import UsageError
from tenuto.studies.engines.base import Engine, JobFuture
from tenuto.studies.engines.process import Worker
from tenuto.studies.job import Job, Outcome

MAX_RETRIES = 5
CPU_ONLY_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}


def _run_job(job: Job, study_directory: Path) -> Outcome:
    if not study_directory.is_dir():
        node = ray.util.get_node_ip_address()
        return Outcome(
            error=f"The node {node} cannot access {study_directory}. Use a shared file system."
        )
    # Ray leaves all of a node's GPUs visible to a task that was assigned none.
    has_accelerator = any(ray.get_runtime_context().get_accelerator_ids().values())
    with closing(Worker({} if has_accelerator else CPU_ONLY_ENVIRONMENT)) as worker:
        outcome = worker.run(job)
    if outcome.stopped:
        raise InterruptedError("The worker was stopped by a signal.")
    return outcome


class RayEngine(Engine):
    """`address` is for `ray.init`, and other options are for each task, such as `num_gpus`."""

    def __init__(self, workers: int | None, options: Mapping[str, Any]) -> None:
        if workers:
            raise UsageError("Ray schedules jobs by their resources. Remove --workers.")
        super().__init__(workers, options)
        self._address = self.options.pop("address", "auto")
        self._owns_connection, self._task_refs = False, list[Any]()
        retry_options = {"max_retries": MAX_RETRIES, "retry_exceptions": [InterruptedError]}
        try:
            self._remote_function = ray.remote(**{"num_cpus": 1, **retry_options, **self.options})(
                _run_job
            )
        except (TypeError, ValueError) as error:
            raise UsageError(f"Ray rejected --engine-options: {error}") from None

    @property
    def has_gpu(self) -> bool:
        return bool(self.options.get("num_gpus"))

    def get_jobs_per_device(self, job_count: int) -> int:
        gpu_fraction = self.options.get("num_gpus") or 1
        return max(1, min(job_count, int(1 / gpu_fraction)))

    def submit(self, jobs: Sequence[Job], study_directory: Path) -> Sequence[JobFuture]:
        if not ray.is_initialized():
            try:
                ray.init(self._address, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                raise UsageError(
                    f"Cannot connect to a Ray cluster at '{self._address}'. Start one with "
                    "`ray start --head`, or set RAY_ADDRESS."
                ) from error
            self._owns_connection = True
        max_node_memory = max(
            node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]
        )
        for job in jobs:  # a request above every node's memory would never be scheduled
            memory = self.options.get("memory", min(job.memory, int(max_node_memory)))
            self._task_refs.append(
                self._remote_function.options(memory=memory).remote(job, study_directory)
            )
        return [task_ref.future() for task_ref in self._task_refs]

    def close(self) -> None:
        for task_ref in self._task_refs:
            ray.cancel(task_ref)
        if self._owns_connection:
            ray.shutdown()
