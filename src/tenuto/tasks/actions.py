"""Action spaces as serializable data, and conversions between env and agent actions.

The agent's continuous actions are in [-1, 1]. A Discrete action is a length-1 vector with the
zero-based index, so that it is repeated and stored like any other. MultiBinary and MultiDiscrete
actions have one index per actuator.

`to_env`, `to_agent` and `shaped` also take traced JAX arrays, which stay 32-bit.
"""

from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from tenuto.errors import UsageError
from tenuto.settings.schema import FrozenModel
from tenuto.tasks.values import to_finite_array


class ActionBox(FrozenModel):
    """A bounded Box of actions, with flat bounds."""

    shape: tuple[NonNegativeInt, ...]
    dtype: Literal["float16", "float32", "float64"]
    low: tuple[float, ...]
    high: tuple[float, ...]

    def __str__(self) -> str:
        bounds = f"from {list(self.low)} to {list(self.high)}"
        return f"{self.dtype} actions of shape {self.shape} {bounds}"


class ActionChoice(FrozenModel):
    """A Discrete space."""

    start: int
    choices: PositiveInt

    def __str__(self) -> str:
        return f"discrete actions from {self.start} to {self.start + self.choices - 1}"


class ActionPositions(FrozenModel):
    """A MultiBinary or MultiDiscrete space, with flat `starts` and `positions` (nvec)."""

    shape: tuple[NonNegativeInt, ...]
    dtype: Annotated[str, Field(pattern=r"^u?int(8|16|32|64)$")]
    starts: tuple[int, ...]
    positions: tuple[PositiveInt, ...]

    def __str__(self) -> str:
        counts = f"{list(self.positions)} positions from {list(self.starts)}"
        return f"{self.dtype} actions of shape {self.shape} with {counts}"


ActionSpace = ActionBox | ActionChoice | ActionPositions


class _AffineMap(NamedTuple):
    """The constants of a `BoxScale` in one precision."""

    middle: np.ndarray
    reach: np.ndarray
    low: np.ndarray
    high: np.ndarray
    env_dtype: np.dtype


class BoxScale:
    """The affine map between the agent's [-1, 1] and the env's bounds."""

    def __init__(self, box: ActionBox) -> None:
        self.shape, self.dtype = box.shape, np.dtype(box.dtype)
        self.low, self.high = np.array(box.low), np.array(box.high)
        self.middle, self.reach = (self.high + self.low) / 2, (self.high - self.low) / 2
        self._host_map = _AffineMap(self.middle, self.reach, self.low, self.high, self.dtype)
        # Rounded inwards, where float32 cannot represent a bound.
        low, high = self.low.astype(np.float32), self.high.astype(np.float32)
        self._traced_map = _AffineMap(
            middle=self.middle.astype(np.float32),
            reach=self.reach.astype(np.float32),
            low=np.where(low < self.low, np.nextafter(low, high), low),
            high=np.where(high > self.high, np.nextafter(high, low), high),
            env_dtype=np.dtype(np.float32),
        )

    def get_float32_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self._traced_map.low, self._traced_map.high

    def to_env(self, normalized_action: Any) -> Any:
        """Return flat env-scale actions, clipped because rounding can exceed a bound."""
        if isinstance(normalized_action, np.ndarray):
            xp, (middle, reach, low, high, env_dtype) = np, self._host_map
        else:
            xp = normalized_action.__array_namespace__()
            middle, reach, low, high, env_dtype = self._traced_map
        value = middle + reach * normalized_action.astype(middle.dtype)
        return xp.minimum(xp.maximum(value, low), high).astype(env_dtype, copy=False)

    def to_agent(self, action: Any) -> Any:
        """Invert `to_env`, in float64 on the host. A dimension with equal bounds maps to 0."""
        middle, reach, *_ = self._host_map if isinstance(action, np.ndarray) else self._traced_map
        return (action.astype(middle.dtype) - middle) / np.where(reach > 0, reach, 1)

    def shaped(self, action: Any) -> Any:
        """Reshape a flat env-scale `action` to the shape of the action space."""
        return action.reshape(self.shape)

    def changes(self, actions: np.ndarray) -> np.ndarray:
        """Return absolute differences of consecutive `actions`, rounded to the env's dtype."""
        return np.abs(np.diff(self.to_agent(self.to_env(actions)), axis=0))

    def read(self, action: Any, name: str) -> np.ndarray:
        """Validate and flatten an env-scale `action`. Errors refer to it as `name`."""
        values = to_finite_array(action, self.shape, self.dtype, name)
        if ((values < self.low) | (values > self.high)).any():
            raise UsageError(f"{name} is {values}, outside the bounds {self.low} to {self.high}")
        return values


class IndexScale:
    """The map between the agent's zero-based indices and the env's integers."""

    def __init__(self, space: ActionChoice | ActionPositions) -> None:
        if isinstance(space, ActionChoice):
            starts, counts = (space.start,), (space.choices,)
            space = ActionPositions(shape=(), dtype="int64", starts=starts, positions=counts)
        self.shape, self.dtype = space.shape, np.dtype(space.dtype)
        self.middle, self.reach = np.array(space.starts), np.ones(len(space.starts))
        self.low, self.high = self.middle, self.middle + space.positions - 1

    def get_float32_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low.astype(np.float32), self.high.astype(np.float32)

    def to_env(self, index: Any) -> Any:
        if isinstance(index, np.ndarray):
            return (index.astype(np.int64) + self.low).astype(self.dtype)
        return index.astype(np.int32) + self.low.astype(np.int32)

    def to_agent(self, action: Any) -> Any:
        dtype = np.int64 if isinstance(action, np.ndarray) else np.float32
        return action.astype(dtype) - self.low.astype(dtype)

    def shaped(self, action: Any) -> Any:
        return action.reshape(self.shape)[()]  # a hashable scalar for a Discrete space

    def changes(self, actions: np.ndarray) -> np.ndarray:
        """Return 1 where consecutive `actions` differ, since categories may be unordered."""
        return (np.diff(actions, axis=0) != 0).astype(float)

    def read(self, action: Any, name: str) -> np.ndarray:
        values = to_finite_array(action, self.shape, np.float64, name)
        for value, low, high in zip(values, self.low, self.high, strict=True):
            if value % 1 or not low <= value <= high:
                raise UsageError(f"{name} is {action}: {value:g} is not in {range(low, high + 1)}")
        return values.astype(self.dtype)


ActionScale = BoxScale | IndexScale


def make_action_scale(space: ActionSpace) -> ActionScale:
    return BoxScale(space) if isinstance(space, ActionBox) else IndexScale(space)
