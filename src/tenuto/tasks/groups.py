"""Resolving `persistence.groups` to the actuators that share an act-or-repeat decision."""

from tenuto.errors import UsageError
from tenuto.settings.values import Groups


def get_group_members(groups: Groups, action_size: int) -> tuple[tuple[int, ...], ...]:
    """Return each group's sorted actuator indices. An ungrouped actuator forms its own group."""
    if groups == "all":
        return (tuple(range(action_size)),)
    group_by_actuator: dict[int, str] = {}
    named_groups = () if isinstance(groups, str) else groups
    for name, actuators in named_groups:
        for actuator in actuators:
            if actuator >= action_size:
                raise UsageError(
                    f"In persistence.groups, {name!r} has the actuator {actuator}, and the task's "
                    f"last is {action_size - 1}. Indices start at 0."
                )
            if (other_name := group_by_actuator.setdefault(actuator, name)) != name:
                raise UsageError(
                    f"In persistence.groups, the actuator {actuator} is in both {other_name!r} and "
                    f"{name!r}. Remove it from one, or merge the groups."
                )
    singletons = [
        (actuator,) for actuator in range(action_size) if actuator not in group_by_actuator
    ]
    return tuple(
        sorted([*singletons, *(tuple(sorted(set(indices))) for _, indices in named_groups)])
    )
