"""A trained policy as a function from raw observations to env-scale actions."""

from typing import Any

import jax
import numpy as np

from tenuto.agent.actor import Actor, FrozenPolicy
from tenuto.errors import UsageError
from tenuto.persistence.hold import Hold, Mode
from tenuto.seeds import Stream, make_key_data
from tenuto.settings.read import validate_model
from tenuto.settings.schema import EvaluationOptions
from tenuto.tasks.actions import make_action_scale
from tenuto.tasks.spaces import Spaces


class Controller:
    """Call it once per control step. It remembers its last action, so each plant needs its own."""

    def __init__(self, policy: FrozenPolicy, spaces: Spaces, deterministic: bool) -> None:
        self._policy, self._spaces, self._scale = policy, spaces, make_action_scale(spaces.action)
        self._mode = Mode.DETERMINISTIC if deterministic else Mode.EVALUATE
        self._actor: Actor
        self.reset(seed=0)

    def reset(self, seed: int | None = None, last_action: Any = None) -> None:
        """Begin an episode.

        `seed` restarts the stream that switches are drawn from. `last_action` takes over
        from a running plant: the policy goes on as if it had just chosen that action itself.
        """
        spec, size = self._policy.spec, self._spaces.action_size
        # NaN differs from every action, so a first step always sends its own.
        env_action, action = np.zeros(size, self._scale.dtype), np.full(size, np.nan, np.float32)
        if last_action is not None:
            try:
                env_action = self._scale.read(last_action, "last_action")
            except UsageError as error:
                raise UsageError(f"{error}. Give the action that the plant has now.") from None
            action = self._scale.to_agent(env_action).astype(np.float32)
        if seed is None:
            keys = np.asarray(self._actor.state.key)
        else:
            seed = validate_model(EvaluationOptions, {"seed": seed}).seed
            keys = make_key_data(seed, Stream.CONTROLLER)[None]
        self._actor = Actor(self._policy, self._mode, keys)
        if last_action is not None:
            hold = Hold.from_last_action(action, spec.period, spec.actions)
            self._actor.state = self._actor.state._replace(
                hold=jax.tree.map(lambda x: x[None], hold)
            )
        self._env_action, self._action = env_action, action

    def __call__(self, observation: Any) -> Any:
        """Return the next action. A bad observation raises ValueError and changes nothing."""
        try:
            encoded = self._spaces.read(observation)
        except UsageError as error:
            raise UsageError(f"{error}. The controller's state is unchanged.") from None
        action = self._actor.select_actions(encoded[None]).get("action")[0]
        # A value that was taken over would not survive the round trip through [-1, 1] exactly.
        self._env_action = np.where(
            action != self._action, self._scale.to_env(action), self._env_action
        )
        self._action = action
        return self._scale.shaped(self._env_action.copy())
