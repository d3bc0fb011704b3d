"""`record_transition`: writing one env step of every env into the training state."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tenuto.agent.layout import Policy
from tenuto.agent.select import Selection
from tenuto.agent.state import AgentSpec, AnyArray, EpisodeState, TrainState, select_tree


class Transition(NamedTuple):
    """The envs' side of a step. Every field has a leading env axis."""

    observation: AnyArray  # read only on an episode's first step
    reward: AnyArray
    next_observation: AnyArray  # read only at the end of a frame skip or of an episode
    terminated: AnyArray
    truncated: AnyArray
    active: AnyArray  # False for an env that took no step


def record_transition(
    spec: AgentSpec, state: TrainState, selection: Selection, transition: Transition
) -> tuple[TrainState, Array]:
    """Also return each env's episode return, which is NaN unless its episode ended."""
    selection, transition = jax.tree.map(jnp.asarray, (selection, transition))
    active, episode = transition.active, state.episode_state
    done = active & (transition.terminated | transition.truncated)
    is_complete = done | active & selection.needs_observation
    total_reward = jnp.where(selection.first, 0, episode.total_reward) + transition.reward
    decision_reward = jnp.where(selection.observed, 0, episode.decision_reward) + transition.reward

    buffer = state.buffer.begin_episode(active & selection.first, transition.observation)
    columns = {name: getattr(selection, name) for name in ("action", "acted", "note", "wait")}
    if spec.policy.frame_skip > 1:  # a decision's action and its reward arrive in different steps
        mask = active & selection.observed
        buffer, columns = buffer.write_step(mask, selection.decided, is_complete, **columns), {}
    buffer = buffer.write_step(
        is_complete, selection.decided, is_complete, reward=decision_reward, **columns
    )
    buffer = buffer.append_observation(
        is_complete, transition.next_observation, transition.terminated
    )

    learner, rule = spec.policy.layout.combine(state.policy)
    learner = learner.record_rewards(decision_reward, transition.next_observation, is_complete)
    if rule.records_returns:
        start_step = state.env_step_count - episode.step * len(active)
        is_on_policy = done & (start_step >= spec.random_steps)
        rule = rule.record_returns(total_reward, selection.memory, is_on_policy)

    next_episode = EpisodeState(
        finished_count=episode.finished_count + done.astype(jnp.int32),
        step=jnp.where(done, 0, jnp.where(selection.first, 0, episode.step) + 1),
        total_reward=total_reward,
        decision_reward=decision_reward,
    )
    state = state._replace(
        policy=spec.policy.layout.split(Policy(learner, rule)),
        episode_state=select_tree(active, next_episode, episode),
        buffer=buffer,
        env_step_count=state.env_step_count + len(active),
    )
    return state, jnp.where(done, total_reward, jnp.nan)
