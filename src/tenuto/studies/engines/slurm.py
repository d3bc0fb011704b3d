"""The Slurm engine, through submitit. All nodes must share the study's directory."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from shutil import which
from typing import Any

import submitit
from submitit.core.utils import FailedJobError
from submitit.slurm.slurm import SlurmInfoWatcher, SlurmJob

from tenuto.errors import UsageError
from tenuto.studies.engines.base import Engine, JobFuture
from tenuto.studies.engines.process import Worker
from tenuto.studies.engines.slurm_options import (
    SIGNAL_DELAY_S,
    get_memory_request,
    normalize_options,
    requests_gpu,
)
from tenuto.studies.job import Job, Outcome

MAX_ARRAY_SIZE = 1000  # within Slurm's default MaxArraySize
MAX_REQUEUE_COUNT = 10_000
REQUEUEABLE_STATES = {"NODE_FAIL", "PREEMPTED"}
TERMINAL_STATES = REQUEUEABLE_STATES | {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "OUT_OF_MEMORY",
    "TIMEOUT",
}


class RequeueableTask:
    """Runs a job, and checkpoints it for a requeue on preemption or at the time limit."""

    def __init__(self) -> None:
        self._worker: Worker | None = None

    def __call__(self, job: Job) -> Outcome:
        self._worker = Worker()
        with closing(self._worker) as worker:
            while (outcome := worker.run(job)).stopped:
                # Slurm is ending the job, and submitit would treat a returned outcome as final.
                time.sleep(SIGNAL_DELAY_S)
        return outcome

    def checkpoint(self, job: Job) -> submitit.helpers.DelayedSubmission:
        if self._worker:
            self._worker.close()
        return submitit.helpers.DelayedSubmission(RequeueableTask(), job)


class StateWatcher(SlurmInfoWatcher):
    """Treats only terminal states as done. submitit's watcher does so for SUSPENDED and others."""

    def is_done(self, job_id: str, mode: str = "standard") -> bool:
        state = self.get_state(job_id, mode).split()[0]  # as in "CANCELLED by 1000"
        return state.rstrip("+") in TERMINAL_STATES

    def read_info(self, string: bytes | str) -> dict[str, dict[str, str]]:
        """Parse sacct's output, which can still show a requeued job's previous attempt."""
        records = super().read_info(string)
        job_ids = [key for key, record in records.items() if record["State"] in REQUEUEABLE_STATES]
        if job_ids:
            command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
            queue = subprocess.run(command, capture_output=True, text=True)
            queued_ids = set(queue.stdout.split())
            for job_id in job_ids:
                if queue.returncode or job_id in queued_ids:
                    records[job_id] = records[job_id] | {"State": "REQUEUED"}
        return records


class WatchedJob(SlurmJob[Outcome]):
    watcher = StateWatcher(delay_s=60)


class SlurmEngine(Engine):
    """`options` are those of submitit's `SlurmExecutor`, such as `partition` and `time`."""

    def __init__(self, workers: int | None, options: Mapping[str, Any]) -> None:
        if not which("sbatch"):
            raise UsageError("sbatch is not on PATH. Run this on a login node of your cluster.")
        parameters = normalize_options(options)
        limits = (workers, parameters.pop("array_parallelism", None))
        super().__init__(min(filter(None, limits), default=None), parameters)
        self._jobs_by_array_id: dict[str, list[WatchedJob]] = {}

    @property
    def has_gpu(self) -> bool:
        return requests_gpu(self.options)

    def submit(self, jobs: Sequence[Job], study_directory: Path) -> Sequence[JobFuture]:
        log_directory = study_directory / "slurm"
        executor = submitit.SlurmExecutor(log_directory, max_num_timeout=MAX_REQUEUE_COUNT)
        parameters = self.options | {"array_parallelism": self.workers or MAX_ARRAY_SIZE}
        for start in range(0, len(jobs), MAX_ARRAY_SIZE):
            array = jobs[start : start + MAX_ARRAY_SIZE]
            memory_request = get_memory_request(self.options, max(job.memory for job in array))
            try:
                executor.update_parameters(**parameters | memory_request)
                job_ids = [job.job_id for job in executor.map_array(RequeueableTask(), array)]
            except (ValueError, FailedJobError) as error:
                cause = " ".join(str(error).split())[:400]
                raise UsageError(
                    f"Slurm rejected the jobs: {cause} Check --engine-options."
                ) from None
            array_id = job_ids[0].split("_")[0]
            self._jobs_by_array_id[array_id] = [WatchedJob(log_directory, id_) for id_ in job_ids]
            if self.workers and self.workers < len(jobs):
                # Slurm's limit is per array, so the arrays must run one after another.
                parameters["dependency"] = f"afterany:{array_id}"
        return [job for array_jobs in self._jobs_by_array_id.values() for job in array_jobs]

    def close(self) -> None:
        # In reverse order, since cancelling an array releases the one that depends on it.
        for array_id, jobs in reversed(self._jobs_by_array_id.items()):
            if not all(job.paths.result_pickle.exists() for job in jobs):
                subprocess.run(["scancel", array_id])
