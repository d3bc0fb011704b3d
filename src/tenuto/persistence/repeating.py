"""Sampling a repeat with a given probability, for SNAP and its schedules."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from tenuto.learners.base import Learner, Scalar, Stats
from tenuto.persistence.base import Visit
from tenuto.persistence.hold import Decision
from tenuto.persistence.switches import Switches
from tenuto.settings.schema import PersistenceSettings
from tenuto.tasks.groups import get_group_members


class Repeater(NamedTuple):
    switches: Switches

    @classmethod
    def from_settings(cls, settings: PersistenceSettings, learner: Learner) -> Self:
        groups = settings.groups if settings.repeats == "switches" else "all"
        return cls(Switches(get_group_members(groups, learner.env_actions.size)))

    def __call__(
        self, probability: Scalar, decision: Decision, visit: Visit, key: PRNGKeyArray
    ) -> tuple[Decision, Stats]:
        """Repeat the last action, or each switch's part of it, with `probability`."""
        repeat = (
            jax.random.bernoulli(key, probability, (len(self.switches.members),)) & ~visit.first
        )
        stats = {"repeat_probability": probability, "repeat_rate": repeat.mean(dtype=jnp.float32)}
        return decision._replace(
            act=decision.act & ~self.switches.broadcast_to_actuators(repeat)
        ), stats
