"""Turns SIGINT and SIGTERM into a stop request that the training loop checks between steps."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from types import FrameType
from typing import Any, ClassVar, Self

from tenuto.errors import STOP_SIGNALS

# `make` and `timeout` forward a signal that the process also receives directly.
DUPLICATE_INTERVAL_S = 1.0
# From the second signal to the forced exit. A checkpoint that is nearly written can finish.
EXIT_TIMEOUT_S = 2.0
# Slurm and a study's engine both send SIGTERM in an ordinary shutdown, which must still save.
MANAGED_EXIT_TIMEOUT_S = 120.0


class StopRequested(Exception):
    pass


class StopSignals:
    """While entered, the first signal requests a stop, and a second one ends the process.

    Only the main thread may set handlers. An instance in another thread reports the signal that
    the main thread's instance received.
    """

    _main_instance: "ClassVar[StopSignals | None]" = None

    def __init__(self) -> None:
        self._received: int | None = None
        self._source: StopSignals = self
        self._first_signal_time = 0.0
        self._previous_handlers: dict[int, Any] = {}
        self._watchdog: _SignalWatchdog | None = None

    @property
    def received(self) -> int | None:
        return self._source._received

    def __enter__(self) -> Self:
        if threading.current_thread() is not threading.main_thread():
            self._source = StopSignals._main_instance or self
            return self
        StopSignals._main_instance = self
        self._watchdog = _SignalWatchdog()
        for number in STOP_SIGNALS:
            self._previous_handlers[number] = signal.signal(number, self._handle_signal)
        return self

    def __exit__(self, *_: object) -> None:
        if StopSignals._main_instance is self:
            StopSignals._main_instance = None
        if self._watchdog:
            self._watchdog.close()
        for number, handler in self._previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def check(self) -> None:
        if self.received:
            raise StopRequested

    def _handle_signal(self, number: int, _: FrameType | None) -> None:
        now = time.monotonic()
        if self.received is None:
            self._received, self._first_signal_time = number, now
        elif number == signal.SIGINT and now - self._first_signal_time > DUPLICATE_INTERVAL_S:
            raise KeyboardInterrupt


class _SignalWatchdog:
    """Reports the first signal and enforces the second, from a thread.

    Python's handlers do not run while the main thread is in native code, such as a hung simulator.
    The interpreter writes to the wakeup socket even then.
    """

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._previous_wakeup_fd = signal.set_wakeup_fd(self._writer.fileno())
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch_signals, daemon=True)
        self._thread.start()

    def close(self) -> None:
        signal.set_wakeup_fd(self._previous_wakeup_fd)
        self._closed.set()
        self._writer.shutdown(socket.SHUT_WR)
        self._thread.join()
        self._writer.close()
        self._reader.close()

    def _watch_signals(self) -> None:
        first_signal_time = None
        while data := self._reader.recv(1):
            if (number := data[0]) not in STOP_SIGNALS:
                continue
            if first_signal_time is None:
                first_signal_time = time.monotonic()
                if not _is_study_worker():
                    _write_message(
                        f"Received {signal.Signals(number).name}. Saving after the current step. "
                        "Send it again to exit without saving."
                    )
                continue
            is_duplicate = time.monotonic() - first_signal_time <= DUPLICATE_INTERVAL_S
            if not is_duplicate and not self._closed.wait(_get_exit_timeout(number)):
                _write_message("Exiting without saving. The last checkpoint is intact.")
                os._exit(128 + number)


def _is_study_worker() -> bool:
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)
    return main_spec is not None and main_spec.name == "tenuto.studies.worker"


def _get_exit_timeout(number: int) -> float:
    is_managed = _is_study_worker() or "SLURM_JOB_ID" in os.environ
    return MANAGED_EXIT_TIMEOUT_S if is_managed and number == signal.SIGTERM else EXIT_TIMEOUT_S


def _write_message(message: str) -> None:
    # The main thread may hold the lock of `sys.stderr`.
    with suppress(OSError):
        os.write(2, f"{message}\n".encode())


def _detach_forked_child() -> None:
    """A signal to a process that an env forked must not count as one to the trainer."""
    if StopSignals._main_instance:
        signal.set_wakeup_fd(-1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_detach_forked_child)
