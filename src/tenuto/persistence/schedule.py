"""SNAP's ablation: a repeat probability that decays with the step and ignores the state."""

from typing import Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from tenuto.learners.base import Learner, Scalar, Stats
from tenuto.networks.functions import linear_decay
from tenuto.persistence.base import CollectionRule, Visit
from tenuto.persistence.hold import Decision
from tenuto.persistence.repeating import Repeater
from tenuto.settings.schema import PersistenceSettings, Settings

MIN_PROBABILITY = 0.1


class Schedule(CollectionRule):
    settings: PersistenceSettings = eqx.field(static=True)
    repeat: Repeater = eqx.field(static=True)

    @classmethod
    def build(
        cls, settings: Settings, learner: Learner, steps: int, rng: np.random.Generator
    ) -> Self:
        return cls(settings.persistence, Repeater.from_settings(settings.persistence, learner))

    def compute_probability(self, step: Scalar) -> Scalar:
        config = self.settings
        if config.schedule == "linear":
            return config.alpha * linear_decay(1.0, MIN_PROBABILITY, config.schedule_steps, step)
        # Centred at schedule_steps / 2, with a scale of schedule_steps / 10.
        decay = jax.nn.sigmoid(5 - 10 * step / float(config.schedule_steps))
        return config.alpha * (MIN_PROBABILITY + (1 - MIN_PROBABILITY) * decay)

    def override(
        self, decision: Decision, visit: Visit, key: PRNGKeyArray
    ) -> tuple[Self, Decision, Stats]:
        return self, *self.repeat(self.compute_probability(visit.step), decision, visit, key)
