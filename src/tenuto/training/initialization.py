"""Building the training state of a new run."""

import math
from dataclasses import replace

import jax
import numpy as np

from tenuto.agent.actor import create_actors
from tenuto.agent.layout import Policy, TreeLayout
from tenuto.agent.state import AgentSpec, EpisodeState, TrainState
from tenuto.agent.update import init_optimizer_state
from tenuto.errors import UsageError
from tenuto.exploration.kinds import Exploration
from tenuto.methods.build import build_collection_rule, freeze_policy
from tenuto.methods.table import Method
from tenuto.replay.buffer import ReplayBuffer
from tenuto.replay.layout import get_initial_row_count, get_row_bytes
from tenuto.seeds import Stream, make_key_data
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces


def init_train_state(
    method: Method, policy: Policy, settings: Settings, spaces: Spaces, seed: int, steps: int
) -> tuple[AgentSpec, TrainState]:
    """Return the state of a run of `steps` env steps, before its first one."""
    env_count, loop, learner = settings.task.num_envs, settings.loop, settings.learner
    # The last step of all envs may pass `steps`.
    collection_rule = build_collection_rule(method, settings, policy, seed, steps + env_count - 1)
    exploration = Exploration(settings.exploration, policy.learner.actions.size)
    rule_layout = TreeLayout.from_tree(collection_rule)
    exploration_layout = TreeLayout.from_tree(exploration)
    policy_spec, policy_state = freeze_policy(policy, settings, spaces)
    round_count = math.ceil(loop.updates_per_call / learner.actor_every)
    spec = AgentSpec(
        policy=replace(policy_spec, exploration=exploration_layout, collection_rule=rule_layout),
        cut=policy.rule.cut(learner.n_step),
        block_shape=(round_count, learner.actor_every, learner.batch_size),
        random_steps=loop.warmup_steps if loop.warmup_actions == "random" else 0,
        adapts_observation_scale=not settings.init.freeze,
    )

    limits, note_size = policy_spec.actions.limits, policy_spec.note_size
    row_count = get_initial_row_count(settings, steps, get_row_bytes(spaces, limits, note_size))
    frame_stack, whole_windows = settings.task.frame_stack, settings.replay.whole_windows
    buffer = ReplayBuffer.allocate(
        env_count, row_count, spaces, frame_stack, whole_windows, note_size, limits
    )
    _check_capacity(spec, settings, buffer)

    keys = np.stack([make_key_data(seed, Stream.ACTING, index) for index in range(env_count)])
    counters, sums = np.zeros((2, env_count), np.int32), np.zeros((2, env_count), np.float32)
    state = TrainState(
        policy=policy_state,
        optimizer_state=init_optimizer_state(policy_state),
        rule_state=rule_layout.flatten(collection_rule),
        actor_state=create_actors(spec.policy, keys, exploration_layout.flatten(exploration)),
        episode_state=EpisodeState(*counters, *sums),
        buffer=buffer,
        key=make_key_data(seed, Stream.UPDATES),
        env_step_count=np.array(0, np.int32),
    )
    # Each array gets memory of its own, since the programs overwrite it in place.
    state = jax.device_put(jax.tree.map(np.array, state._replace(buffer=None)), may_alias=False)  # type: ignore[arg-type]
    return spec, state._replace(buffer=buffer)


def _check_capacity(spec: AgentSpec, settings: Settings, buffer: ReplayBuffer) -> None:
    hold_steps, env_count = max(spec.policy.period, spec.cut.overrun + 1), settings.task.num_envs
    min_rows = hold_steps + buffer.history + (spec.cut.steps if buffer.whole_windows else 0) + 3
    if settings.replay.capacity // env_count < min_rows:
        raise UsageError(
            f"replay.capacity is too small for holds of {hold_steps} steps, with their "
            f"windows and stacks. Make it at least {min_rows * env_count}."
        )
