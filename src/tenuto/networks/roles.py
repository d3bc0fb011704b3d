"""What each array of a policy is for, which decides what may change it."""

from collections.abc import Iterator
from enum import StrEnum, auto
from typing import Any

import jax

from tenuto.settings.schema import Group, LearnerSettings, PersistenceSettings, get_traced_fields


class Role(StrEnum):
    """A module assigns these to its fields in a class attribute `field_roles`."""

    CRITIC = auto()  # trained by the critic step
    ACTOR = auto()  # trained by the policy step
    TEMPERATURE = auto()  # trained by the policy step, at learner.temperature_lr
    TARGET = auto()  # a moving average of trained parameters
    STATE = auto()  # not trained: statistics, noise and schedules
    HYPERPARAMETER = auto()  # constant within a run, and traced so that runs share programs


def iterate_roles(node: Any, role: Role) -> Iterator[Role]:
    """Yield the role of each leaf of `node`. The innermost `field_roles` entry overrides `role`."""
    if isinstance(node, Group):
        role = Role.HYPERPARAMETER
    field_roles: dict[str, Role] = {}
    for cls in reversed(type(node).__mro__):
        field_roles |= vars(cls).get("field_roles", {})
    for path, child in jax.tree.leaves_with_path(node, is_leaf=lambda x: x is not node):
        if not path:
            yield role
        else:
            yield from iterate_roles(child, field_roles.get(getattr(path[0], "name", ""), role))


def _register_settings(schema: type[Group]) -> None:
    """Make a settings group a pytree whose leaves are its traced fields."""
    traced = get_traced_fields(schema)
    static = [name for name in schema.model_fields if name not in traced]

    def flatten(group: Group) -> tuple[list[Any], tuple[Any, ...]]:
        leaves = [(jax.tree_util.GetAttrKey(name), getattr(group, name)) for name in traced]
        return leaves, tuple(getattr(group, name) for name in static)

    def unflatten(values: tuple[Any, ...], leaves: Any) -> Group:
        return schema.model_construct(**dict(zip(static + traced, (*values, *leaves), strict=True)))

    jax.tree_util.register_pytree_with_keys(schema, flatten, unflatten)


_register_settings(LearnerSettings)
_register_settings(PersistenceSettings)
