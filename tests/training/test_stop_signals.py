"""Signals to a process whose main thread hangs in native code."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest

# Locking a mutex twice blocks in C, where Python's signal handlers cannot run.
HANG = """
    mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    libc.pthread_mutex_lock(mutex)
    print(flush=True)
    libc.pthread_mutex_lock(mutex)
"""
SLOW_SAVE = """
    print(flush=True)
    sys.stdin.read()
"""


@contextmanager
def start_process(body, setup="", **variables):
    script = f"""
import ctypes, importlib.util, sys
from tenuto.training import signals
signals.DUPLICATE_INTERVAL_S, signals.EXIT_TIMEOUT_S = 0.5, 0
{setup}
with signals.StopSignals():{body}"""
    environment = {name: value for name, value in os.environ.items() if name != "SLURM_JOB_ID"}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [sys.executable, "-c", script]
    with subprocess.Popen(command, env=environment | variables, text=True, **pipes) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_prints_a_message_and_the_second_exits(number):
    with start_process(HANG) as process:
        process.send_signal(number)
        assert process.stderr.readline().startswith(f"Received {number.name}.")
        process.send_signal(number)  # a duplicate
        time.sleep(0.7)
        assert process.poll() is None
        process.send_signal(number)
        assert process.wait(timeout=30) == 128 + number
        assert "without saving" in process.stderr.read()


@pytest.mark.parametrize(
    "options",
    [
        {"SLURM_JOB_ID": "1"},
        {"setup": "__spec__ = importlib.util.find_spec('tenuto.studies.worker')"},
    ],
    ids=["slurm", "worker"],
)
def test_two_sigterms_leave_a_managed_process_time_to_save(options):
    with start_process(SLOW_SAVE, **options) as process:
        for delay_s in (0.7, 0.2):
            process.terminate()
            time.sleep(delay_s)
        process.stdin.close()
        assert process.wait(timeout=30) == 0
