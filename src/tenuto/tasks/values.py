"""Validation of numeric values from an env or a caller."""

import math
from typing import Any

import numpy as np

from tenuto.errors import UsageError

FLOAT32_MAX = float(np.finfo(np.float32).max)


def to_finite_array(value: Any, shape: tuple[int, ...], dtype: Any, name: str) -> np.ndarray:
    """Return a flat copy of `value`. Raise UsageError unless it is finite and has `shape`."""
    try:
        array = np.array(value, dtype)
    except (TypeError, ValueError):
        raise UsageError(f"{name} is {value!r:.60}, not an array of numbers") from None
    # Envs return single-element values both as scalars and as lists.
    if array.shape != shape and not array.size == 1 == math.prod(shape):
        raise UsageError(f"{name} has shape {array.shape}, but its space has shape {shape}")
    array = array.ravel()
    # Python's sum is faster than NumPy's for small vectors.
    if not math.isfinite(sum(array.tolist())):
        index = int(np.isfinite(array).argmin())
        raise UsageError(f"{name} is not finite: it has {array[index]} at index {index}")
    return array
