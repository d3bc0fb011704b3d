"""The exclusive write lock of a run or study directory.

It is an flock, which the kernel releases when its process ends. On a file system without flock it
is a lease: a marker file that its holder keeps touching, and that expires when the holder stops.
"""

import errno
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

from tenuto.errors import RunError, UsageError, warn

LOCK_FILE, LEASE_FILE = ".lock", ".lease"
LEASE_DURATION_S, HEARTBEAT_INTERVAL_S = 60.0, 2.0
_KERNEL_ENOTSUPP = 524  # returned by some parallel file systems, and absent from `errno`
_NO_FLOCK_ERRNOS = {errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, _KERNEL_ENOTSUPP}
_FIXES_BY_ERRNO = {
    errno.EACCES: "Check its permissions.",
    errno.EPERM: "Check its permissions.",
    errno.EROFS: "Copy it to a writable file system.",
    errno.ENOSPC: "Free some disk space.",
    errno.EDQUOT: "Free some of your disk quota.",
}
_lease_tokens: dict[Path, str] = {}  # of the leases that this process holds, by directory


def is_lock_file(name: str) -> bool:
    """Return whether `name` belongs to the lock. A lease's takeover uses temporary files."""
    return name in (LOCK_FILE, LEASE_FILE) or name.startswith(f"{LEASE_FILE}.")


@contextmanager
def lock_directory(directory: Path, display_path: Path, wait: bool = False) -> Iterator[None]:
    """Hold the write lock of `directory`. If it is taken, raise `UsageError` unless `wait`."""
    with ExitStack() as stack:
        try:
            has_flock = _acquire_flock(stack, directory / LOCK_FILE, wait)
            # An existing lease may belong to a node that mounts this directory without flock.
            if not has_flock or (directory / LEASE_FILE).exists():
                _acquire_lease(stack, directory.absolute(), display_path, wait)
        except filelock.Timeout:
            raise UsageError(
                f"Another process is writing to {display_path}. Wait for it to end, or stop it."
            ) from None
        except OSError as error:
            fix = _FIXES_BY_ERRNO.get(error.errno or 0, "Check its file system.")
            raise UsageError(f"Cannot write to {display_path}: {error.strerror}. {fix}") from None
        yield


def check_lease(path: Path) -> None:
    """Raise `RunError` if `path` is in a directory whose lease this process held and has lost."""
    for directory, token in _lease_tokens.copy().items():
        if not path.absolute().is_relative_to(directory):
            continue
        with suppress(FileNotFoundError):
            if token.encode() in (directory / LEASE_FILE).read_bytes():
                continue
        raise RunError(
            f"This process lost its lock on {directory}, and has stopped writing there. The file "
            f"system has no flock, so another process may take the lock after {LEASE_DURATION_S:g} "
            "s without a heartbeat, as when this one is suspended. If none is running, resume."
        )


def _acquire_flock(stack: ExitStack, path: Path, wait: bool) -> bool:
    """Lock `path` until `stack` closes. Return False if the file system has no flock."""
    try:
        # filelock's own fallback never expires a marker that was written on another host.
        stack.enter_context(filelock.FileLock(path, blocking=wait, fallback_to_soft=False))
    except OSError as error:
        if error.errno not in _NO_FLOCK_ERRNOS:
            raise
        return False
    return True


def _acquire_lease(stack: ExitStack, directory: Path, display_path: Path, wait: bool) -> None:
    """Hold the lease until `stack` closes. Raise `filelock.Timeout` if its holder is alive."""
    path = directory / LEASE_FILE
    lease = filelock.SoftFileLease(
        path, lease_duration=LEASE_DURATION_S, heartbeat_interval=HEARTBEAT_INTERVAL_S
    )
    last_heartbeat, start_time, has_warned = _read_heartbeat(path), time.monotonic(), False
    while True:
        try:
            lease.acquire(timeout=2 * HEARTBEAT_INTERVAL_S)
            break
        except filelock.Timeout:
            if (heartbeat := _read_heartbeat(path)) != last_heartbeat:
                if not wait:
                    raise
                last_heartbeat, start_time = heartbeat, time.monotonic()
            elif time.monotonic() - start_time > 2 * LEASE_DURATION_S:
                # filelock never expires an empty marker, left by a kill just after its creation.
                path.unlink(missing_ok=True)
            elif not has_warned:
                has_warned = True
                warn(
                    f"{display_path} was locked without flock by a process that no longer "
                    f"responds. Waiting about {LEASE_DURATION_S:g} s for that lock to expire."
                )
    stack.callback(lease.release)
    assert lease.token
    _lease_tokens[directory] = lease.token
    stack.callback(_lease_tokens.pop, directory, None)


def _read_heartbeat(path: Path) -> int | None:
    """Return the marker's modification time, or None if it does not exist."""
    with suppress(FileNotFoundError):
        path.read_bytes()  # opening a file refreshes NFS's attribute cache
        return path.stat().st_mtime_ns
    return None
