"""CAPS (Mysore et al., 2021): a baseline that never holds, but penalises action changes."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from tenuto.learners.base import Features, Learner, Scalar, Stats
from tenuto.networks import sampling
from tenuto.persistence.base import Rule
from tenuto.replay.window import Cut, Window
from tenuto.settings.schema import PersistenceSettings, Settings


class CAPS(Rule):
    settings: PersistenceSettings

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls(settings.persistence)

    def cut(self, n_step: int) -> Cut:
        return Cut(n_step, later=1)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        """The actor's loss + λ_T‖m(s) − m(s')‖ + λ_S‖m(s) − m(s + σε)‖, where m is its mode."""
        assert window.later is not None
        features, config = window.observation, self.settings
        mode_action = learner.propose(features, None)[0]

        def compute_distance(other: Features) -> Scalar:
            squared_distance = ((mode_action - learner.propose(other, None)[0]) ** 2).sum(-1)
            return jnp.sqrt(squared_distance + 1e-12).mean()  # sqrt has no gradient at 0

        perturbation = config.spatial_noise * sampling.normal(
            sampling.derive_key(key, 1), features.actor.shape
        )
        temporal = compute_distance(jax.tree.map(lambda x: x[:, 0], window.later.observation))
        spatial = compute_distance(features._replace(actor=features.actor + perturbation))
        loss, stats = super().policy_loss(learner, window, key)
        loss += config.temporal_weight * temporal + config.spatial_weight * spatial
        return loss, stats | {"temporal_change": temporal, "spatial_change": spatial}
