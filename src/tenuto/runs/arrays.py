"""Pytrees as named arrays, and back."""

from pathlib import Path
from typing import Any

import jax
import numpy as np

from tenuto.agent.layout import get_named_leaves
from tenuto.runs.checkpoint import Arrays
from tenuto.runs.files import CorruptFileError

# An array whose name ends so is filled from the top. Its unused rows are not stored, and a run
# that is made longer gets more of them.
LOG_SUFFIX = "_log"


def _is_key(leaf: Any) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _to_numpy(leaf: Any) -> np.ndarray:
    # A copy: a view would follow the buffer when the next update reuses it.
    return np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)


def to_arrays(tree: Any) -> Arrays:
    return {
        name: _to_numpy(_trim_unused_rows(np.asarray(leaf)) if name.endswith(LOG_SUFFIX) else leaf)
        for name, leaf in get_named_leaves(tree).items()
    }


def _trim_unused_rows(log: np.ndarray) -> np.ndarray:
    return log[: np.flatnonzero(log.any(1)).max(initial=-1) + 1]


def check_arrays(expected: dict[str, Any], arrays: Arrays, source: Path) -> None:
    """Raise unless `arrays` has the names, shapes and dtypes of `expected`."""
    for name in sorted(expected.keys() | arrays.keys()):
        actual_type, expected_type = (
            f"{found[name].dtype}{list(found[name].shape)}" if name in found else "nothing"
            for found in (arrays, expected)
        )
        if actual_type != expected_type:
            cause = f"it has {actual_type} for {name}, where run.json calls for {expected_type}"
            raise CorruptFileError(source, cause)


def from_arrays[T](template: T, arrays: Arrays, source: Path) -> T:
    """Return a tree like `template`, with the values of `arrays`."""
    expected = {name: _to_numpy(leaf) for name, leaf in get_named_leaves(template).items()}
    arrays = dict(arrays)
    for name in expected.keys() & arrays.keys():
        if name.endswith(LOG_SUFFIX) and arrays[name].ndim == 2:
            spare_rows = max(0, len(expected[name]) - len(arrays[name]))
            arrays[name] = np.pad(arrays[name], ((0, spare_rows), (0, 0)))
    check_arrays(expected, arrays, source)

    def restore(like: Any, array: np.ndarray) -> Any:
        if _is_key(like):
            return jax.random.wrap_key_data(jax.device_put(array), impl=jax.random.key_impl(like))
        return jax.device_put(array, may_alias=False) if isinstance(like, jax.Array) else array

    leaves = [restore(like, arrays[name]) for name, like in get_named_leaves(template).items()]
    return jax.tree.unflatten(jax.tree.structure(template), leaves)
