"""Which of a study's runs share a program."""

import json
import math
from collections.abc import Sequence

from tenuto.resources import get_free_memory
from tenuto.settings.read import get_static_settings, to_settings
from tenuto.studies.cost import PROCESS_BYTES
from tenuto.studies.job import Job
from tenuto.studies.plan import Entry

# On a GPU. A batch's host envs all step in one process, so more of them would gain nothing.
HOST_ENV_BATCH_SIZE, JAX_ENV_BATCH_SIZE = 16, 64


def batch_seeds(entries: Sequence[Entry], max_size: int | None, has_gpu: bool) -> list[list[Entry]]:
    """Group the runs that differ only in seed and traced settings, into batches of similar size."""
    if max_size == 1 or not (max_size or has_gpu):
        return [[entry] for entry in entries]
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        job = entry.job
        key = job.task, job.method, job.steps, get_static_settings(to_settings(job.settings))
        groups.setdefault(json.dumps(key), []).append(entry)
    batches = []
    for group in groups.values():
        job = group[0].job
        default_size = JAX_ENV_BATCH_SIZE if job.has_jax_env else HOST_ENV_BATCH_SIZE
        fitting_count = (get_free_memory() - PROCESS_BYTES) // get_run_bytes(job)
        batch_count = math.ceil(len(group) / max(1, min(max_size or default_size, fitting_count)))
        batches += [group[start::batch_count] for start in range(batch_count)]
    return batches


def merge_jobs(batch: Sequence[Entry], jobs_per_device: int) -> Job:
    first, *others = (entry.job for entry in batch)
    memory = first.memory + sum(map(get_run_bytes, others))
    changes = {"batched_jobs": tuple(others), "memory": memory, "jobs_per_device": jobs_per_device}
    return first.model_copy(update=changes)


def get_run_bytes(job: Job) -> int:
    """Return the memory of one of a job's runs, without that of the process."""
    return max(1, (job.memory - PROCESS_BYTES) // len(job.runs))
