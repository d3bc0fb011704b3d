"""File system primitives: atomic writes, validated reads, and checks of output paths."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel, ValidationError

from tenuto.errors import RunError, UsageError
from tenuto.runs.lock import check_lease, is_lock_file
from tenuto.settings.read import format_validation_error

PARTIAL_SUFFIX = ".partial"


class CorruptFileError(UsageError):
    """A stored file is missing, truncated or inconsistent with the rest of its run."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is damaged: {reason}. Restore it from a copy, or train again.")


class _Versioned(BaseModel):
    """Parsed first, since a later format version may change every other field."""

    format_version: int


@contextmanager
def catch_write_error(path: Path) -> Iterator[None]:
    """Guard a write to `path`: check its directory's lease, and name `path` in any `OSError`."""
    try:
        check_lease(path)
        yield
    except OSError as error:
        raise RunError(
            f"Could not write {path}: {error.strerror or error}. "
            "Check the disk's free space and the directory's permissions."
        ) from error


def write_atomically(path: Path, data: bytes) -> None:
    """Afterwards `path` holds its old content or all of `data`, even after a power cut."""
    partial_path = path.with_name(path.name + PARTIAL_SUFFIX)
    with catch_write_error(path):
        try:
            with partial_path.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial_path.replace(path)
        finally:
            partial_path.unlink(missing_ok=True)
        if os.name == "posix":  # a rename is durable only once its directory is synced
            fsync_path(path.parent)


def require_output(path: Path, suffixes: Sequence[str], option: str, signature: bytes) -> None:
    """Check the suffix of `path`, and that an existing file there contains `signature`."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(
            f"Cannot write {path}. Give {option} a name that ends in {' or '.join(suffixes)}."
        )
    with catch_write_error(path):
        if path.exists() and signature not in path.read_bytes():
            raise UsageError(f"{path} exists, and Tenuto did not make it. Choose another {option}.")


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_directory(directory: Path, display_path: Path) -> bool:
    """Create `directory` with its parents. Return False if it already existed."""
    try:
        directory.mkdir(parents=True)
    except OSError as error:
        if directory.is_dir():
            return False
        raise UsageError(
            f"Cannot make the directory {display_path}: {error.strerror}. Choose another --out."
        ) from None
    return True


def require_empty(directory: Path, display_path: Path, record_name: str) -> None:
    # A process that was killed at startup can leave lock files and a partial record.
    names = {entry.name for entry in directory.glob("*") if not is_lock_file(entry.name)}
    if directory.is_file() or names - {record_name + PARTIAL_SUFFIX}:
        raise UsageError(
            f"{display_path} exists and is not an empty directory. Choose another --out."
        )


def read_json[M: BaseModel](
    path: Path, display_path: Path, schema: type[M], max_version: int | None = None
) -> M:
    """Parse `path` as `schema`. Its `format_version` must not exceed `max_version`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if max_version:
            _require_version(
                _Versioned.model_validate_json(text).format_version, max_version, display_path
            )
        return schema.model_validate_json(text)
    except OSError as error:
        raise UsageError(
            f"Cannot read {display_path}: {error.strerror}. Check its permissions."
        ) from None
    except UnicodeDecodeError:
        raise CorruptFileError(display_path, "it is not UTF-8 text") from None
    except ValidationError as error:
        raise CorruptFileError(display_path, format_validation_error(error).rstrip(".")) from None


def _require_version(version: int, max_version: int, display_path: Path) -> None:
    if not 1 <= version <= max_version:
        raise UsageError(
            f"{display_path} has format version {version}, and this Tenuto reads up to version "
            f"{max_version}. Upgrade Tenuto."
        )
