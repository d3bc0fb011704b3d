"""The training state of one seed, and the static description that its programs are compiled for."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from tenuto.agent.layout import NamedArrays, PolicyLayout, PolicyState, TreeLayout
from tenuto.exploration.kinds import Exploration
from tenuto.learners.actions import Actions
from tenuto.persistence.base import CollectionRule
from tenuto.persistence.hold import Hold
from tenuto.replay.buffer import ReplayBuffer
from tenuto.replay.window import Cut

type AnyArray = Any  # a NumPy array on the host, or a JAX array


@dataclass(frozen=True)
class PolicySpec:
    """What acting depends on, apart from arrays. Equal specs share their compiled programs."""

    layout: PolicyLayout
    actions: Actions
    period: int
    note_size: int
    frame_skip: int
    frame_history_shape: tuple[int, ...] | None  # of the images before the newest in a stack
    # Only training has these two.
    exploration: TreeLayout[Exploration] | None = None
    collection_rule: TreeLayout[CollectionRule] | None = None

    def without_collection(self) -> Self:
        return replace(self, exploration=None, collection_rule=None)


@dataclass(frozen=True)
class AgentSpec:
    """The same for training."""

    policy: PolicySpec
    cut: Cut
    block_shape: tuple[int, int, int]  # policy steps, critic steps for each, and batch size
    random_steps: int  # env steps of the warm-up that take random actions
    adapts_observation_scale: bool

    @property
    def updates_per_call(self) -> int:
        return self.block_shape[0] * self.block_shape[1]


class FrameStack(NamedTuple):
    history: AnyArray  # the images of the previous decisions, oldest first
    is_filled: AnyArray


class ActorState(NamedTuple):
    """What acting changes in one env. Training, evaluation and each controller own theirs."""

    hold: Hold
    key: AnyArray
    skip_remaining: AnyArray | None  # env steps until the next decision, with a frame skip
    frames: FrameStack | None
    exploration: NamedArrays

    @classmethod
    def create(
        cls, spec: PolicySpec, key: AnyArray, exploration: NamedArrays | None = None
    ) -> Self:
        """Return the state at the start of an episode."""
        shape = spec.frame_history_shape
        return cls(
            hold=Hold.create_initial(spec.actions),
            key=key,
            skip_remaining=np.array(0, np.int32) if spec.frame_skip > 1 else None,
            frames=FrameStack(np.zeros(shape, np.uint8), np.array(False)) if shape else None,
            exploration=exploration or {},
        )


class EpisodeState(NamedTuple):
    """The progress of each env's episode."""

    finished_count: AnyArray  # also the index of the current episode
    step: AnyArray  # 0 until the episode's first step is recorded
    total_reward: AnyArray
    decision_reward: AnyArray  # the sum over the current frame skip


class TrainState(NamedTuple):
    """All that learning depends on. A population stacks the states of its seeds."""

    policy: PolicyState
    optimizer_state: dict[str, Any]  # by the keys of `policy.params`
    rule_state: NamedArrays  # the collection rule's, shared by all envs
    actor_state: ActorState  # per env
    episode_state: EpisodeState  # per env
    buffer: ReplayBuffer
    key: AnyArray
    env_step_count: AnyArray


def to_key(key_data: AnyArray) -> PRNGKeyArray:
    """Keys are kept as their two words, which cross into `jit` and into files unchanged."""
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def select_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` on each leaf. `condition` has the leading axes of the leaves."""

    def select(a: Array, b: Array) -> Array:
        if a is b:
            return a
        axes = tuple(range(condition.ndim, a.ndim)) if condition.ndim else ()
        return jnp.where(jnp.expand_dims(condition, axes), a, b)

    return jax.tree.map(select, if_true, if_false)


def stack_trees[T](trees: list[T]) -> T:
    """Stack on the host, since JAX would compile a program for each shape."""
    return jax.device_put(jax.tree.map(lambda *leaves: np.stack(leaves), *trees))
