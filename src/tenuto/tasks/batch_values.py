"""Validating and converting what a natively batched env returns, for all its envs at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tenuto.errors import UsageError
from tenuto.tasks.env import EnvError
from tenuto.tasks.spaces import Spaces
from tenuto.tasks.values import FLOAT32_MAX
from tenuto.user_code import format_user_exception

RESULT_NAMES = {
    "reset": ("observation", "info"),
    "step": ("observation", "reward", "terminated", "truncated", "info"),
}


def call_env(method_name: str, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Call an env's `reset` or `step`. Raise EnvError if it fails or has the wrong arity."""
    try:
        result = method(*arguments, **options)
    except (Exception, SystemExit) as error:
        raise EnvError(f"{method_name}() raised {format_user_exception(error)}") from error
    names = RESULT_NAMES[method_name]
    if not isinstance(result, tuple | list) or len(result) != len(names):
        raise EnvError(f"{method_name}() must return ({', '.join(names)})")
    return result


def read_numbers(value: Any, name: str, mask: np.ndarray) -> np.ndarray:
    """Return one float64 per env: `value` where `mask` is True, which must be finite, else 0."""
    try:
        numbers = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        raise EnvError(f"{name} is {value!r:.60}, not an array of numbers") from None
    if numbers.shape not in (mask.shape, (*mask.shape, 1)):
        raise EnvError(f"{name} has shape {numbers.shape}, but {mask.shape} is expected")
    numbers = np.where(mask, numbers.ravel(), 0.0)
    is_finite = np.abs(numbers) <= FLOAT32_MAX
    if not is_finite.all():
        raise EnvError(f"{name} is {numbers[is_finite.argmin()]}, which is not finite as a float32")
    return numbers


def read_observations(spaces: Spaces, observations: Any, mask: np.ndarray) -> np.ndarray:
    """Return `Spaces.read` of each row where `mask` is True, and zeros for the other rows."""
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            encoded, is_valid = spaces.encode(observations, mask.shape, np)
        if (is_invalid := mask & ~is_valid).any():
            spaces.read(get_row(observations, int(is_invalid.argmax())))  # raises with the cause
    except UsageError as error:
        raise EnvError(str(error)) from None
    encoded[~mask] = 0
    return encoded


def get_row(batch: Any, index: int) -> Any:
    """Return one env's value from nested dicts and tuples of batched arrays."""
    if isinstance(batch, dict):
        return {key: get_row(value, index) for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(get_row(value, index) for value in batch)
    return np.asarray(batch)[index]
