"""The errors that Tenuto raises deliberately. Each message names the cause and the fix."""

import difflib
import signal
import warnings
from collections.abc import Iterable
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)  # those that end in `Interrupted`


class TenutoError(Exception):
    """An error that is shown as one message, without a traceback."""

    exit_code = 1


class UsageError(TenutoError, ValueError):
    """A mistake in the caller's input. Nothing was changed."""

    exit_code = 2


class RunError(TenutoError, RuntimeError):
    """A run or an evaluation started and could not continue."""


class StudyError(RunError):
    """Some of a study's runs failed. The others finished, and are in `report`."""

    def __init__(self, message: str, report: Any) -> None:
        super().__init__(message)
        self.report = report


class RunWarning(UserWarning):
    """A non-fatal problem with a run."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped a run, which was saved first."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def warn(message: str) -> None:
    warnings.warn(message, RunWarning, stacklevel=2)


def find_closest_match(name: str, valid: Iterable[str]) -> str | None:
    """Return the entry of `valid` most similar to `name`, ignoring case, or None."""
    by_lower_case = {option.lower(): option for option in valid}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def unknown_name_error(kind: str, name: object, valid: Iterable[str], see: str = "") -> UsageError:
    """Return an error that suggests the closest match, then gives `see` or all of `valid`."""
    options = list(valid)
    match = find_closest_match(str(name), options)
    suggestion = f" Did you mean '{match}'?" if match else ""
    choices = see or f"Choose from: {', '.join(options)}."
    return UsageError(f"Unknown {kind} '{name}'.{suggestion} {choices}")


def missing_extra_error(feature: str, extra: str) -> UsageError:
    """Return an error with the command that installs `extra`, which `feature` requires."""
    command = f'pip install ".[{extra}]"'
    if extra == "dmc":  # dm-control requires labmaze, which pip cannot build without Bazel
        command += ' && pip install --no-deps "dm-control>=1.0.54"'
    return UsageError(
        f"{feature} needs Tenuto's '{extra}' extra (tenuto[{extra}]), which is not installed. "
        f"In your clone of Tenuto, run: {command}"
    )
