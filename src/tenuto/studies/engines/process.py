"""A handle on a worker process."""

import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress

from tenuto.studies.job import Job, Outcome

MAX_ATTEMPTS = 2


class Worker:
    """Spawns a process, never a fork, and reuses it for consecutive jobs on the same task."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        # Several workers may share a GPU, so none may preallocate its memory.
        self._environment = {
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            **os.environ,
            **(environment or {}),
        }
        self._process: subprocess.Popen[str] | None = None
        self._task_key: tuple[str, bool] | None = None
        self._is_stopped, self._lock = False, threading.RLock()

    def run(self, job: Job) -> Outcome:
        """Run `job`. If the process dies, a new one resumes from the last checkpoint."""
        for _ in range(MAX_ATTEMPTS):
            with self._lock:
                if self._is_stopped:
                    return Outcome(error="The worker was stopped.", stopped=True)
                process = self._get_process(job)
                assert process.stdin
                assert process.stdout
                with suppress(BrokenPipeError):
                    print(job.model_dump_json(), file=process.stdin, flush=True)
            if reply := process.stdout.readline():
                return Outcome.model_validate_json(reply)
            return_code, self._task_key = process.wait(), None
        cause = f"signal {-return_code}" if return_code < 0 else f"exit code {return_code}"
        hint = " The system may have run out of memory." if return_code == -9 else ""
        return Outcome(
            error=f"The worker died {MAX_ATTEMPTS} times, last with {cause}.{hint} "
            f"See {job.log_path}"
        )

    def _get_process(self, job: Job) -> subprocess.Popen[str]:
        # A simulator selects its OpenGL backend once per process.
        task_key = job.task, job.settings["task.pixels"]
        if self._process is None or task_key != self._task_key:
            self._close_stdin()
            self.wait()
            self._task_key, self._process = (
                task_key,
                subprocess.Popen(
                    [sys.executable, "-P", "-m", "tenuto.studies.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                    env=self._environment,
                    start_new_session=True,  # so that Ctrl-C arrives only once, through `stop`
                ),
            )
        return self._process

    def _close_stdin(self) -> None:
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.close()

    def stop(self) -> None:
        """Signal the process to checkpoint and exit, and reject further jobs."""
        with self._lock:
            self._is_stopped = True
            self._close_stdin()

    def wait(self) -> None:
        if self._process:
            self._process.wait()

    def close(self) -> None:
        self.stop()
        self.wait()
