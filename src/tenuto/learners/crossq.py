"""CrossQ (Bhatt et al., 2024): SAC with batch renormalisation in place of target networks."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from tenuto.learners.actions import Action, Actions
from tenuto.learners.base import Features, Value
from tenuto.learners.sac import SAC
from tenuto.networks.mlp import MLP
from tenuto.networks.renorm import RenormedMLP
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces


class CrossQ(SAC):
    """A network uses batch statistics in its own loss, and running statistics elsewhere."""

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        actions: Actions,
        context_size: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(settings, spaces, actions, context_size, rng)
        self.target = ()

    def _network(self, inputs: int, outputs: int, rng: np.random.Generator, critic: bool) -> MLP:
        config = self.settings
        widths = (
            width * (config.critic_widening if critic else 1) for width in config.hidden_sizes
        )
        sizes = (self.feature_size + inputs, *widths, outputs)
        return RenormedMLP(sizes, rng, config.renorm_after, **self._layer_options)

    @property
    def adam_momentum(self) -> float:
        return self.settings.momentum

    def q(self, features: Features, action: Action, *, target: bool = False) -> Value:
        return super().q(features, action)

    def critic_pass(
        self, features: Features, action: Action, end: Features, end_action: Action
    ) -> tuple[list[Value], Value]:
        """Evaluate both states in one batch, since two passes would normalise them differently."""
        joint_batch = jax.tree.map(lambda *x: jnp.stack(x), (features, action), (end, end_action))
        (q1, end_q1), (q2, end_q2) = self._estimates(*joint_batch)
        return [q1, q2], jnp.minimum(end_q1, end_q2)

    def track(self) -> Self:
        return self
