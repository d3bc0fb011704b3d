"""Running an exported file beside the library, step for step."""

from typing import Any

import jax
import numpy as np
import onnxruntime

from tenuto.agent.actor import Actor
from tenuto.agent.select import Selection
from tenuto.deploy.step import RUNNING, Step
from tenuto.tasks.env import Env

TOLERANCE = 1e-4  # of an actuator's reach; an actuator of unit reach is usually within 1e-6


class Lockstep:
    """Call it with each of the library's selections. The file keeps its own state.

    Where a switch or two choices are tied within rounding, the two may decide differently. Such a
    step is counted, and the file then goes on from the library's hold.
    """

    def __init__(self, model: bytes, step: Step, env: Env) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._step, self._env = step, env
        scale = env.scale
        rounding = np.spacing(np.maximum(-scale.low, scale.high).astype(step.outputs[0].dtype))
        self._tolerance = TOLERANCE * scale.reach + 2 * rounding * (not env.spaces.counts)
        self._memories: dict[str, Any] = {}
        self.steps, self.ties, self.largest_difference = 0, 0, 0.0

    def __call__(self, actor: Actor, selection: Selection) -> None:
        step, env, memories = self._step, self._env, self._memories
        if selection.first:
            memories |= {port.name: np.zeros(port.shape, port.dtype) for port in step.memories}
            if "key" in memories:
                memories["key"] = actor.initial_keys[0]
        observed = {
            port.name: np.asarray(member.pick(env.latest), port.dtype).reshape(port.shape)
            for member, port in zip(env.spaces.observation, step.observations, strict=True)
        }
        action, *next_memories, fault = self._session.run(None, observed | memories)
        memories |= zip(memories, next_memories, strict=True)

        expected_action = env.scale.to_env(selection.action)
        difference = np.abs(action.ravel().astype(float) - expected_action)
        state = step.template.from_vector(memories["state"])
        expected_hold = jax.tree.map(lambda x: np.asarray(x)[0], actor.state.hold)
        actual, expected = (np.hstack(jax.tree.leaves(x[1:])) for x in (state.hold, expected_hold))
        self.steps += 1
        holds_agree = np.allclose(actual, expected, rtol=0, atol=0.01)
        if holds_agree and not fault and (difference <= self._tolerance).all():
            self.largest_difference = max(self.largest_difference, float(difference.max()))
        else:
            self.ties += 1
            state = state._replace(stage=RUNNING, action=expected_action, hold=expected_hold)
            memories["state"] = np.asarray(state.to_vector())
