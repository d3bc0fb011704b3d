"""Validating `limits.*` against the action space, and converting them to the agent's units."""

import math
from typing import Any, NamedTuple

import numpy as np

from tenuto.errors import UsageError
from tenuto.settings.schema import LimitSettings, Settings
from tenuto.tasks.actions import ActionScale, BoxScale, make_action_scale
from tenuto.tasks.spaces import Spaces

# The value at which each limit has no effect.
UNCONSTRAINED = {
    "switch_rate": 1,
    "min_dwell": 1,
    "deadband": 0,
    "max_change": math.inf,
    "switch_cost": 0,
}


class Limits(NamedTuple):
    """The limits that depend on the last action. Each has a value per actuator, or is None."""

    dwell: tuple[float, ...] | None  # in decisions
    deadband: tuple[float, ...] | None
    max_change: tuple[float, ...] | None
    cost: tuple[float, ...] | None

    def compute_switch_cost(self, changed: Any) -> Any:
        """Sum the costs of the actuators where `changed`, a mask on the last axis, is True."""
        costs = np.array(self.cost or 0, np.float32).reshape(*(1,) * (changed.ndim - 1), -1)
        return (changed.astype(np.float32) * costs).sum(-1)


def broadcast_limit(limits: LimitSettings, name: str, size: int) -> np.ndarray:
    values = [UNCONSTRAINED[name] if value is None else value for value in getattr(limits, name)]
    if len(values) not in (0, 1, size):
        raise UsageError(
            f"limits.{name} has {len(values)} values, and the task has {size} "
            f"actuator{'s' if size > 1 else ''}. Give one value for all, or one for each, "
            "with none for an unconstrained actuator."
        )
    return np.broadcast_to(np.array(values or UNCONSTRAINED[name], float), size)


def _get_active_limit(values: np.ndarray, name: str) -> tuple[float, ...] | None:
    return tuple(values.tolist()) if (values != UNCONSTRAINED[name]).any() else None


def resolve_budget(settings: Settings, size: int) -> tuple[float, ...] | None:
    """Return each actuator's maximum switch rate, or None if all are unconstrained."""
    return _get_active_limit(broadcast_limit(settings.limits, "switch_rate", size), "switch_rate")


def get_min_hold_steps(rate: float) -> int:
    """Return the minimum number of steps between changes that satisfies `rate`."""
    return math.ceil(round(1 / rate, 6))


def resolve_limits(settings: Settings, spaces: Spaces) -> Limits | None:
    """Return the active limits, or None. Raise UsageError if they are infeasible."""
    min_dwell, deadband, max_change, switch_cost = (
        broadcast_limit(settings.limits, name, spaces.action_size)
        for name in ("min_dwell", "deadband", "max_change", "switch_cost")
    )
    if spaces.choices and (deadband.any() or np.isfinite(max_change).any()):
        raise UsageError(
            "A Discrete's choices have no order, so limits.deadband and limits.max_change do not "
            "apply. Remove them, or use a MultiDiscrete space if the choices are ordered."
        )
    deadband, max_change = _to_agent_units(deadband, max_change, make_action_scale(spaces.action))
    limits = Limits(
        dwell=_get_active_limit(np.ceil(min_dwell / settings.task.frame_skip), "min_dwell"),
        deadband=_get_active_limit(deadband, "deadband"),
        max_change=_get_active_limit(max_change, "max_change"),
        cost=_get_active_limit(switch_cost, "switch_cost"),
    )
    return limits if any(limits) else None


def _to_agent_units(
    deadband: np.ndarray, max_change: np.ndarray, scale: ActionScale
) -> tuple[np.ndarray, np.ndarray]:
    min_delta, max_delta = np.ceil(deadband), np.floor(max_change)
    resolution = np.ones(len(min_delta))
    if isinstance(scale, BoxScale):
        # A margin, so that rounding here or in an exported model cannot violate a limit.
        coarsest_dtype = np.float16 if scale.dtype == np.float16 else np.float32
        resolution = 4 * float(np.finfo(coarsest_dtype).eps) * np.maximum(-scale.low, scale.high)
        min_delta = np.where(deadband > 0, deadband + resolution, 0)
        max_delta = max_change - resolution
    span = scale.high - scale.low
    for index in np.flatnonzero(span):
        deadband_text, max_change_text = f"{deadband[index]:g}", f"{max_change[index]:g}"
        if min_delta[index] > span[index]:
            cause = (
                f"limits.deadband is {deadband_text}, and its range is {span[index]:g}. Lower it"
            )
        elif max_delta[index] < resolution[index]:
            cause = (
                f"limits.max_change is {max_change_text}, which is below its resolution. Raise it"
            )
        elif min_delta[index] > max_delta[index]:
            cause = (
                f"no change is over limits.deadband, {deadband_text}, and under limits.max_change, "
                f"{max_change_text}. Lower the deadband or raise max_change"
            )
        else:
            continue
        raise UsageError(f"Actuator {index} could never move: {cause}.")
    half_range = np.where(span > 0, scale.reach, 1)
    return min_delta / half_range, np.maximum(max_delta, 0) / half_range
