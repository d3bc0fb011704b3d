"""Modules as flat dicts of named arrays, which `jit` flattens in C++ and checkpoints store."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Array

from tenuto.learners.base import Learner
from tenuto.networks.roles import Role, iterate_roles
from tenuto.persistence.base import Rule

NamedArrays = dict[str, Array]
TRAINED_ROLES = (Role.CRITIC, Role.ACTOR, Role.TEMPERATURE)


def get_named_leaves(tree: Any) -> dict[str, Any]:
    """Return the leaves in order, by their dotted paths."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


@dataclass(frozen=True)
class TreeLayout[T]:
    """The static part of a pytree."""

    structure: Any
    names: tuple[str, ...]

    @classmethod
    def from_tree(cls, tree: T) -> Self:
        return cls(jax.tree.structure(tree), tuple(get_named_leaves(tree)))

    def flatten(self, tree: T) -> NamedArrays:
        return dict(zip(self.names, jax.tree.leaves(tree), strict=True))

    def unflatten(self, arrays: NamedArrays) -> T:
        return jax.tree.unflatten(self.structure, [arrays[name] for name in self.names])


class Policy(NamedTuple):
    """The modules that act after training, as the methods' hooks see them."""

    learner: Learner
    rule: Rule


class PolicyState(NamedTuple):
    """The arrays of a `Policy`, split by role."""

    params: dict[str, NamedArrays]  # by the role in TRAINED_ROLES; each has its own optimizer
    target_params: NamedArrays
    model_state: NamedArrays
    hyperparameters: NamedArrays

    def get_variables(self) -> NamedArrays:
        """Return every array but the hyperparameters, which `run.json` stores."""
        params = {name: x for group in self.params.values() for name, x in group.items()}
        return params | self.target_params | self.model_state

    def replace_variables(self, variables: NamedArrays) -> Self:
        def select(group: NamedArrays) -> NamedArrays:
            return {name: variables[name] for name in group}

        return self._replace(
            params={role: select(group) for role, group in self.params.items()},
            target_params=select(self.target_params),
            model_state=select(self.model_state),
        )


@dataclass(frozen=True)
class PolicyLayout:
    """Converts between a `Policy` and its `PolicyState`."""

    tree: TreeLayout[Policy]
    roles: tuple[Role, ...]

    @classmethod
    def from_policy(cls, policy: Policy) -> Self:
        roles = *iterate_roles(policy.learner, Role.STATE), *iterate_roles(policy.rule, Role.ACTOR)
        return cls(TreeLayout.from_tree(policy), roles)

    def split(self, policy: Policy) -> PolicyState:
        groups: dict[Role, NamedArrays] = {role: {} for role in Role}
        for role, (name, leaf) in zip(self.roles, self.tree.flatten(policy).items(), strict=True):
            is_number = isinstance(leaf, float | int)
            groups[role][name] = jax.device_put(np.float32(leaf)) if is_number else leaf
        return PolicyState(
            params={role.value: groups[role] for role in TRAINED_ROLES},
            target_params=groups[Role.TARGET],
            model_state=groups[Role.STATE],
            hyperparameters=groups[Role.HYPERPARAMETER],
        )

    def combine(self, state: PolicyState) -> Policy:
        return self.tree.unflatten(state.get_variables() | state.hyperparameters)
