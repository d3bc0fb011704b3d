"""Tracing a user's method on dummy data, so that its mistakes show before anything is written."""

from functools import partial

import jax
import numpy as np

from tenuto.agent.layout import PolicyLayout, get_named_leaves
from tenuto.agent.select import select_actions
from tenuto.agent.update import update_agent
from tenuto.errors import UsageError
from tenuto.methods.build import build_collection_rule, build_policy
from tenuto.methods.table import Method
from tenuto.networks.roles import Role
from tenuto.persistence.hold import Mode
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces
from tenuto.training.initialization import init_train_state
from tenuto.user_code import format_user_exception


def validate_method(method: Method, settings: Settings, spaces: Spaces) -> None:
    try:
        _trace_method(method, settings, spaces)
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(
            f"The method {method.name} failed its check: {format_user_exception(error)}. "
            "Fix the method."
        ) from error


def _trace_method(method: Method, settings: Settings, spaces: Spaces) -> None:
    policy = build_policy(method, settings, spaces, 0)
    roles = zip(
        get_named_leaves(policy).items(), PolicyLayout.from_policy(policy).roles, strict=True
    )
    fields = {
        name.removeprefix("rule."): leaf
        for (name, leaf), role in roles
        if name.startswith("rule.") and role is not Role.HYPERPARAMETER
    }
    fields |= get_named_leaves(build_collection_rule(method, settings, policy, 0, 1))
    for name, leaf in fields.items():
        if not isinstance(leaf, jax.Array):
            raise TypeError(
                f"its field {name} is no JAX array. Declare a constant with "
                "equinox.field(static=True), or with no type"
            )

    spec, state = init_train_state(method, policy, settings, spaces, 0, 1)
    jax.eval_shape(partial(update_agent, spec), state)
    column = state.buffer.columns["observation"]
    observations = jax.ShapeDtypeStruct((len(column), *column.shape[2:]), column.dtype)
    inputs = state.policy, state.rule_state, state.actor_state, observations, None, np.float32(0)
    for mode in (Mode.EXPLORE, Mode.EVALUATE):
        jax.eval_shape(partial(select_actions, spec.policy, mode), *inputs)
