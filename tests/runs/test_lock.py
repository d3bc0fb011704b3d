"""The directory lock on file systems without flock."""

import errno
import fcntl
import os
import socket
from contextlib import ExitStack
from pathlib import Path
from threading import Timer
from unittest.mock import Mock

import pytest

from tenuto import RunError, UsageError
from tenuto.runs import files, lock

DIRECTORY = Path("run")
MARKER = DIRECTORY / lock.LEASE_FILE


def fail_flock(monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", Mock(side_effect=OSError(code, os.strerror(code))))


@pytest.fixture(autouse=True)
def _no_flock(monkeypatch):
    DIRECTORY.mkdir()
    fail_flock(monkeypatch, errno.ENOLCK)
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_S", 0.05)
    monkeypatch.setattr(lock, "warn", Mock())


def hold_lock(wait=False):
    return lock.lock_directory(DIRECTORY, DIRECTORY, wait)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_there_is_one_writer_at_a_time(monkeypatch, code):
    fail_flock(monkeypatch, code)
    for _ in range(2):
        with hold_lock():
            files.require_empty(DIRECTORY, DIRECTORY, "run.json")
            with pytest.raises(UsageError, match="Another process is writing"), hold_lock():
                pass
    assert not MARKER.exists()


def test_writer_with_flock_respects_a_lease(monkeypatch):
    with hold_lock():
        monkeypatch.setattr(fcntl, "flock", Mock())
        with pytest.raises(UsageError, match="Another process is writing"), hold_lock():
            pass


def test_waiting_writer_gets_the_lock_after_its_release():
    with ExitStack() as stack:
        stack.enter_context(hold_lock())
        first_marker = MARKER.read_text()
        Timer(0.4, MARKER.unlink).start()
        with hold_lock(wait=True):
            assert MARKER.read_text() != first_marker


@pytest.mark.parametrize("is_empty", [False, True])
def test_marker_of_a_killed_process_on_another_host_expires(monkeypatch, is_empty):
    monkeypatch.setattr(lock, "LEASE_DURATION_S", 0.3)
    with hold_lock():
        marker = MARKER.read_text()
    assert socket.gethostname() in marker
    MARKER.write_text("" if is_empty else marker.replace(socket.gethostname(), "other-node"))
    with hold_lock():
        files.write_atomically(DIRECTORY / "run.json", b"{}")
    [call] = lock.warn.call_args_list
    assert "without flock" in call.args[0]
    assert sorted(path.name for path in DIRECTORY.iterdir()) == [".lock", "run.json"]


def test_writer_that_lost_its_lease_writes_nothing():
    with hold_lock():
        MARKER.rename("expired")
        MARKER.write_text("the new holder")
        with pytest.raises(RunError, match="lost its lock"):
            files.write_atomically(DIRECTORY / "run.json", b"{}")
    assert MARKER.read_text() == "the new holder"
    assert not (DIRECTORY / "run.json").exists()


@pytest.mark.parametrize(
    ("code", "message"),
    [(errno.EROFS, "Read-only.* Copy it"), (errno.EIO, "error. Check its file")],
)
def test_error_names_its_cause(monkeypatch, code, message):
    fail_flock(monkeypatch, code)
    with pytest.raises(UsageError, match=message), hold_lock():
        pass
