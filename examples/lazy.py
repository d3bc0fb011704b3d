"""A rule of your own: switch only when the critic expects enough from it.

tenuto train Pendulum-v1 --method examples/lazy.py:Lazy --steps 6000 --out runs/lazy
"""

import jax.numpy as jnp
from jax import Array

from tenuto.parts import Backup, Decision, Features, Hold, Learner, Mode, Rule, Window

MARGIN = 0.05  # in units of a typical reward


def compute_act_mask(learner: Learner, features: Features, last: Array, fresh: Array) -> Array:
    """It works on one state, as in acting, and on a batch, as in learning."""
    gain = learner.q(features, fresh) - learner.q(features, last)
    return (gain > MARGIN * learner.reward_unit)[..., None]


class Lazy(Rule):
    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: Array, mode: Mode
    ) -> Decision:
        decision = super().decide(learner, features, hold, key, mode)
        if mode.collecting:  # the critic seldom prefers a noisy action, so let those through
            return decision
        return decision._replace(
            act=compute_act_mask(learner, features, hold.action, decision.fresh)
        )

    def backup(self, learner: Learner, window: Window, key: Array) -> Backup:
        """The critic must evaluate the lazy policy, and not the learner's own."""
        backup, last = super().backup(learner, window, key), window.end_last_action
        act = compute_act_mask(learner, window.end_observation, last, backup.action)
        return backup._replace(action=jnp.where(act, backup.action, last))
