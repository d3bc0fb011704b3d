"""One control step as a pure function of arrays, which is what an exported file holds."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.agent.actor import FrozenPolicy
from tenuto.agent.select import select_action
from tenuto.agent.state import ActorState, FrameStack, select_tree
from tenuto.deploy import inputs
from tenuto.deploy.inputs import Port
from tenuto.persistence.hold import Hold, Mode
from tenuto.tasks.actions import make_action_scale
from tenuto.tasks.spaces import Spaces
from tenuto.tasks.values import FLOAT32_MAX

NEW, TAKEN_OVER, RUNNING = 0.0, 1.0, 2.0
KEY_SIZE = 2


class ControlState(NamedTuple):
    """The file's input `state` is these fields in order, as one float32 vector."""

    stage: Any  # NEW, TAKEN_OVER or RUNNING
    action: Any  # the last one, in env units
    hold: Hold
    skip_remaining: Any

    def to_vector(self) -> Array:
        leaves = jax.tree.leaves(self)
        return jnp.concatenate([jnp.ravel(jnp.asarray(leaf, jnp.float32)) for leaf in leaves])

    def from_vector(self, vector: Any) -> Self:
        """Return a state with the shapes and dtypes of this one."""
        templates, structure = jax.tree.flatten(self)
        split = np.split if isinstance(vector, np.ndarray) else jnp.split
        parts = split(vector, np.cumsum([template.size for template in templates])[:-1])
        leaves = (x.reshape(t.shape).astype(t.dtype) for x, t in zip(parts, templates, strict=True))
        return jax.tree.unflatten(structure, leaves)


class Step:
    """Call it with an array for each of `inputs`, to get one for each of `outputs`."""

    def __init__(self, policy: FrozenPolicy, spaces: Spaces, mode: Mode, example: Any) -> None:
        self._policy, self._spaces, self._mode = policy, spaces, mode
        self._scale = scale = make_action_scale(spaces.action)
        size, zero = spaces.action_size, np.zeros(1, np.float32)
        hold = Hold.create_initial(policy.spec.actions)
        self.template = ControlState(zero, np.zeros(size, np.float32), hold, zero)
        floats = "float16" if scale.dtype == np.float16 else "float32"
        self._dtype = "int32" if spaces.counts else floats

        self.observations = inputs.observation_ports(spaces, example)
        state_size = sum(leaf.size for leaf in jax.tree.leaves(self.template))
        take_over = f"To take over, set [0] to 1 and [1:{1 + size}] to the present action"
        self.memories = [
            Port("state", (state_size,), "float32", f"zeros at the start. {take_over}")
        ]
        if shape := policy.spec.frame_history_shape:
            self.memories.append(
                Port("frames", shape, "uint8", "earlier images; zeros at the start")
            )
        if mode is not Mode.DETERMINISTIC:
            meaning = "the switches' random stream; any two numbers at the start"
            self.memories.append(Port("key", (KEY_SIZE,), "uint32", meaning))
        self.inputs = [*self.observations, *self.memories]
        self.outputs = [
            Port("action", scale.shape, self._dtype, "in env units, and within the limits"),
            *(
                port._replace(name=f"next_{port.name}", meaning=f"the next step's {port.name}")
                for port in self.memories
            ),
            Port(
                "fault",
                (),
                "bool",
                "the observation or state was unusable, so the action is the last",
            ),
        ]

    def __call__(self, *arrays: Array) -> list[Array]:
        count = len(self.observations)
        memories = {port.name: x for port, x in zip(self.memories, arrays[count:], strict=True)}
        observation, checked = inputs.read(self._spaces, list(arrays[:count]))
        state = self.template.from_vector(memories["state"])
        action, is_state_valid = self._sanitize_state(memories["state"], state)
        state = state._replace(action=action)

        next_memories = self._select(observation, state, memories)
        checked = jnp.concatenate([checked, next_memories["state"]])
        fault = ~(is_state_valid & (jnp.abs(checked).sum() <= FLOAT32_MAX))
        # Even on a first step the plant gets this action, so the limits must go on from it.
        stage = jnp.where(is_state_valid, jnp.maximum(state.stage, TAKEN_OVER), TAKEN_OVER)
        rest = jnp.where(is_state_valid, memories["state"][1 + len(action) :], 0)
        fallback = memories | {"state": jnp.concatenate([stage, action, rest])}
        next_memories = select_tree(fault, fallback, next_memories)
        action = next_memories["state"][1 : 1 + len(action)].astype(self._dtype)
        outputs = (next_memories[port.name] for port in self.memories)
        return [action.reshape(self._scale.shape), *outputs, fault]

    def _sanitize_state(self, vector: Array, state: ControlState) -> tuple[Array, Array]:
        """Return the nearest action in range, with NaN as 0, and whether the state is usable."""
        action = jnp.where(state.action == state.action, state.action, 0)
        action = jnp.clip(action, *self._scale.get_float32_bounds())
        is_valid = jnp.abs(vector).sum() <= FLOAT32_MAX
        if self._spaces.counts:  # a continuous reading just past a bound is only clipped
            action = jnp.round(action)
            # A new state is zeros, which need not be a position, and its action is not read.
            is_valid &= (state.stage == NEW) | (action == state.action).all()
        return action, is_valid

    def _select(
        self, observation: Array, state: ControlState, memories: dict[str, Array]
    ) -> dict[str, Array]:
        spec, scale = self._policy.spec, self._scale
        stage = state.stage[0]
        taken_over = Hold.from_last_action(scale.to_agent(state.action), spec.period, spec.actions)
        hold = select_tree(stage == TAKEN_OVER, taken_over, state.hold)
        hold = hold._replace(first=stage == NEW)
        frames = memories.get("frames")
        actor = ActorState(
            hold=hold,
            key=memories.get("key", jnp.zeros(KEY_SIZE, jnp.uint32)),
            skip_remaining=state.skip_remaining[0].astype(jnp.int32)
            if spec.frame_skip > 1
            else None,
            frames=None if frames is None else FrameStack(frames, stage == RUNNING),
            exploration={},
        )
        actor = select_action(
            spec, self._mode, self._policy.state, {}, actor, observation, jnp.zeros(())
        ).actor_state
        # A value that was taken over would not survive the round trip through [-1, 1] exactly.
        is_held = ~hold.first & (actor.hold.action == hold.action)
        action = jnp.where(
            is_held, state.action, scale.to_env(actor.hold.action).astype(jnp.float32)
        )
        skip_remaining = 0 if actor.skip_remaining is None else actor.skip_remaining
        next_state = ControlState(RUNNING, action, actor.hold, skip_remaining)
        values = {"state": next_state.to_vector(), "key": actor.key}
        if actor.frames:
            values["frames"] = actor.frames.history
        return {name: jnp.asarray(values[name]) for name in memories}
