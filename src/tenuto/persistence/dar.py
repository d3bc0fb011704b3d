"""DAR (Lakshminarayanan et al., 2017): DQN chooses among pairs of an action and a duration."""

from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from tenuto.learners.actions import Action, Actions
from tenuto.learners.base import Features, Learner
from tenuto.persistence.base import Rule
from tenuto.persistence.hold import Decision, Hold, Mode
from tenuto.replay.window import Cut, Window
from tenuto.settings.schema import Settings


class DAR(Rule):
    """Its note is the chosen duration's index, since an episode's end can truncate the hold."""

    durations: tuple[int, ...] = eqx.field(static=True)

    @classmethod
    def learner_actions(cls, settings: Settings, actions: Actions) -> Actions:
        return actions._replace(choices=actions.choices * len(set(settings.persistence.durations)))

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls(tuple(sorted(set(settings.persistence.durations))))

    @property
    def period(self) -> int:
        """The warm-up uses the shortest duration, whose note is 0."""
        return self.durations[0]

    @property
    def note_size(self) -> int:
        return 1

    def cut(self, n_step: int) -> Cut:
        return Cut(n_step, overrun=self.durations[-1] - 1)

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        decision = super().decide(learner, features, hold, key, mode)
        action, index = jnp.divmod(decision.fresh, float(len(self.durations)))
        steps = jnp.array(self.durations)[index[0].astype(jnp.int32)]
        return decision._replace(fresh=action, steps=steps, note=index)

    def chosen(self, window: Window) -> Action:
        return jnp.asarray(window.action) * len(self.durations) + jnp.asarray(window.note)
