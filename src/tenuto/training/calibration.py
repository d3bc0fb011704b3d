"""The end of the warm-up: fitting the scales, and showing its states to the collection rule."""

import math
from functools import partial

import jax
import numpy as np

from tenuto.agent.layout import NamedArrays, Policy, PolicyState
from tenuto.agent.state import AgentSpec, PolicySpec, TrainState, to_key
from tenuto.replay.buffer import STEPPED, ReplayBuffer
from tenuto.replay.sampling import RowReader
from tenuto.replay.transfer import read_rows
from tenuto.replay.window import get_raw_observation
from tenuto.seeds import Stream, make_key_data
from tenuto.settings.schema import InitSettings

# Images are counted in batches of this size, as their feature maps would fill the memory.
MAX_BATCH_BYTES = 16_000_000


def calibrate(spec: AgentSpec, state: TrainState, init: InitSettings, seed: int) -> TrainState:
    """Fit only the scales that no network inherited from `init.run` depends on."""
    stops = np.asarray(state.buffer.stop)
    start = max(0, stops.min() - state.buffer.capacity)
    rows = read_rows(state.buffer, start, stops.max())
    indices, envs = np.nonzero(rows["flags"] & STEPPED)
    if not len(indices):  # the warm-up was shorter than a frame skip
        return state

    if not (init.run and init.parts == "all"):
        learner, rule = spec.policy.layout.combine(state.policy)
        fitted = learner.calibrate(
            rows["observation"][indices + 1, envs], rows["reward"][indices, envs]
        )
        fitted = fitted.replace(normalizer=learner.normalizer) if init.run else fitted
        state = state._replace(policy=spec.policy.layout.split(Policy(fitted, rule)))

    if spec.random_steps and state.rule_state:
        batch_count = math.ceil(len(envs) * rows["observation"][0, 0].nbytes / MAX_BATCH_BYTES)
        for index, batch in enumerate(np.array_split(np.arange(len(envs)), batch_count)):
            key = make_key_data(seed, Stream.WARMUP_COUNTS, index)
            inputs = state.buffer, envs[batch], start + indices[batch], key
            rule_state = _see_warmup(spec.policy, state.policy, state.rule_state, *inputs)
            state = state._replace(rule_state=rule_state)
    return state


@partial(jax.jit, static_argnames="spec")
def _see_warmup(
    spec: PolicySpec,
    policy: PolicyState,
    rule_state: NamedArrays,
    buffer: ReplayBuffer,
    envs: jax.Array,
    rows: jax.Array,
    key: jax.Array,
) -> NamedArrays:
    assert spec.collection_rule
    learner = spec.layout.combine(policy).learner
    observations = RowReader(buffer, envs).read_observations(rows)
    features = learner.features(learner.encode_observation(observations))
    rule = spec.collection_rule.unflatten(rule_state)
    rule = rule.see_warmup(get_raw_observation(observations), features, to_key(key))
    return spec.collection_rule.flatten(rule)
