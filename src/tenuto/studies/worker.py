"""The process that trains a study's runs, one after another, on a core of its own.

It reads jobs from stdin and answers on stdout, a line of JSON each. When stdin closes, as it does
if its parent dies, it saves and ends.
"""

import itertools
import os
import signal
import sys
import tempfile
import threading
import time
import traceback
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING

import filelock

from tenuto.errors import Interrupted, TenutoError
from tenuto.resources import get_cpu_limit
from tenuto.studies.job import Job, Outcome
from tenuto.user_code import format_user_exception

if TYPE_CHECKING:
    from tenuto.methods.table import Method
    from tenuto.training.run import TrainingRun

ALL_CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []


def claim_core(stack: ExitStack) -> None:
    """Pin this process to a core that no other worker of this user holds, until `stack` closes.

    XLA ignores thread-count variables but follows the affinity mask. One core also makes the
    rounding of large sums reproducible.
    """
    if not ALL_CORES:
        return
    hostname = os.uname().nodename  # the temporary directory may be shared between nodes
    # Containers with a CPU quota see all of the host's cores, and must not all start at core 0.
    offset = zlib.crc32(hostname.encode()) if get_cpu_limit() < len(ALL_CORES) else 0
    selected_core = ALL_CORES[os.getpid() % len(ALL_CORES)]
    for index in range(len(ALL_CORES)):
        core = ALL_CORES[(offset + index) % len(ALL_CORES)]
        path = Path(tempfile.gettempdir(), f"tenuto-{os.getuid()}-{hostname}-core-{core}.lock")
        with suppress(filelock.Timeout, OSError):
            try:
                stack.enter_context(filelock.FileLock(path, blocking=False, fallback_to_soft=False))
            except filelock.Timeout:
                continue
            except OSError:  # without flock, use a PID file, which expires when its process ends
                stack.enter_context(filelock.SoftFileLock(f"{path}.pid", blocking=False))
            selected_core = core
            break
    os.sched_setaffinity(0, {selected_core})


def run_job(job: Job) -> Outcome:
    import jax

    import tenuto.training.loop  # noqa: F401
    from tenuto.agent.compilation import configure_jax
    from tenuto.api.resources import get_device_bytes
    from tenuto.studies.seed_batches import get_run_bytes

    # Each run's clock must count the same things: no imports, and its own tracing.
    if job.preset != "tiny":  # nobody compares the times of those
        jax.clear_caches()
    os.chdir(job.working_directory)
    configure_jax()
    batch_size = len(job.runs)
    if device_bytes := get_device_bytes():
        # Stacking the runs' buffers copies them, so they may fill half of this job's share.
        batch_size = max(1, device_bytes // (2 * job.jobs_per_device * get_run_bytes(job)))
    errors: dict[str, BaseException] = {}
    for batch in itertools.batched(job.runs, batch_size):
        if interruptions := [x for x in errors.values() if isinstance(x, Interrupted)]:
            errors |= {run.output_directory: interruptions[0] for run in batch}
        else:
            errors |= _train_batch(batch)
    return Outcome(
        errors={path: _describe_error(error, job) for path, error in errors.items()},
        stopped=any(isinstance(error, Interrupted) for error in errors.values()),
    )


def _train_batch(jobs: Sequence[Job]) -> dict[str, BaseException]:
    """Return the error of each run that failed, by its output directory."""
    from tenuto.methods.find import find_method
    from tenuto.training.loop import train_runs

    errors, runs, method = dict[str, BaseException](), {}, None
    start_time = time.perf_counter()
    with ExitStack() as stack:
        for job in jobs:
            try:
                method = method or find_method(job.method)
                if run := _prepare_run(job, method, stack, start_time):
                    runs[job.output_directory] = run
            except (Exception, SystemExit) as error:
                errors[job.output_directory] = error
        try:
            train_runs(list(runs.values()))
        except (Exception, SystemExit) as error:
            errors |= dict.fromkeys(runs, error)
    return errors | {path: run.error for path, run in runs.items() if run.error}


def _prepare_run(
    job: Job, method: "Method", stack: ExitStack, start_time: float
) -> "TrainingRun | None":
    from tenuto.api.setup import RunSetup
    from tenuto.runs.directory import RunDirectory
    from tenuto.settings.read import read_request

    setup = RunSetup(stack, job.task, job.method, loaded_method=method, start_time=start_time)
    directory = RunDirectory(job.output_directory)
    if not directory.contains_run:
        options = job.model_dump(include={"steps", "seed", "preset"})
        return setup.create_run(*read_request(None, job.settings, **options), directory.path)
    with directory.lock(wait=True):  # an earlier attempt may still be saving
        pass
    return setup.resume_run(directory.path)


def _describe_error(error: BaseException, job: Job) -> str:
    if isinstance(error, Interrupted):
        return "It was stopped by a signal."
    if isinstance(error, TenutoError):
        return str(error)
    traceback.print_exception(error)
    return f"{format_user_exception(error)}. See {job.log_path}"


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jobs: SimpleQueue[str] = SimpleQueue()

    def listen() -> None:
        for line in requests:
            jobs.put(line)
        os.kill(os.getpid(), signal.SIGTERM)
        jobs.put("")

    threading.Thread(target=listen, daemon=True).start()
    while line := jobs.get():
        job = Job.model_validate_json(line)
        log = Path(job.log_path)
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as file:
            for descriptor in (1, 2):
                os.dup2(file.fileno(), descriptor)
        outcome = run_job(job)
        sys.stdout.flush()
        if not log.stat().st_size:
            log.unlink()
        with suppress(BrokenPipeError):
            print(outcome.model_dump_json(), file=replies)


if __name__ == "__main__":
    if os.name == "posix":  # Slurm's warning goes to all of a job, and the parent acts on it
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    with ExitStack() as locks:
        if not os.environ.get("CUDA_VISIBLE_DEVICES"):  # a GPU's compiler and runtime need threads
            claim_core(locks)
        serve()
