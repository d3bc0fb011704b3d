"""`select_action`: the one policy function of training, evaluation, controller and export."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.agent.layout import NamedArrays, Policy, PolicyState
from tenuto.agent.state import ActorState, AnyArray, FrameStack, PolicySpec, select_tree, to_key
from tenuto.exploration.kinds import Exploration
from tenuto.learners.actions import Actions
from tenuto.learners.base import Stats
from tenuto.networks import sampling
from tenuto.networks.kernel import compile_as_one_kernel, uses_cpu_kernels
from tenuto.persistence.base import CollectionRule, Visit
from tenuto.persistence.hold import Decision, Mode, apply_decision
from tenuto.persistence.warmup import sample_random_decision
from tenuto.replay.window import AugmentedObservation
from tenuto.settings.schema import ExplorationSettings

ENV_AXIS = "envs"


class RandomMode(NamedTuple):
    """Takes the place of a `Mode` in a random warm-up."""

    redraw_probability: float  # per decision and action dimension


class Selection(NamedTuple):
    """What the agent does in one env step."""

    action: AnyArray  # in [-1, 1], or indices
    acted: AnyArray  # per dimension: whether it took a fresh value
    first: AnyArray  # the episode's first step
    observed: AnyArray  # False inside a frame skip
    decided: AnyArray  # False inside a frame skip or an open-loop hold
    needs_observation: AnyArray  # whether the next step reads its observation
    memory: AnyArray
    note: AnyArray | None
    wait: AnyArray | None  # decisions left of each minimum dwell


class SelectResult(NamedTuple):
    rule_state: NamedArrays
    actor_state: ActorState
    selection: Selection
    stats: Stats  # meaningful where `selection.observed`


def select_action(
    spec: PolicySpec,
    mode: Mode | RandomMode,
    policy: PolicyState,
    rule_state: NamedArrays,
    actor: ActorState,
    observation: Array,
    step: Array,
    env_axis: str | None = None,
) -> SelectResult:
    """Select the action of one env step, which is the held one inside a frame skip."""
    decide = partial(_decide, spec, mode, spec.layout.combine(policy), env_axis)
    if actor.skip_remaining is None:
        return decide(rule_state, actor, observation, step)

    def skip(decided: SelectResult) -> SelectResult:
        remaining, hold = jnp.asarray(actor.skip_remaining) - 1, actor.hold
        zeros = jax.tree.map(jnp.zeros_like, (decided.selection, decided.stats))
        selection = zeros[0]._replace(
            action=hold.action, needs_observation=remaining == 0, memory=hold.memory
        )
        skipped = actor._replace(skip_remaining=remaining)
        return SelectResult(rule_state, skipped, selection, zeros[1])

    inputs, is_due = (rule_state, actor, observation, step), jnp.asarray(actor.skip_remaining) <= 0
    if not uses_cpu_kernels():
        decided = decide(*inputs)
        return select_tree(is_due, decided, skip(decided))
    decide = jax.jit(decide)  # type: ignore[assignment]
    return jax.lax.cond(
        is_due, lambda: decide(*inputs), lambda: skip(jax.eval_shape(decide, *inputs))
    )


def _decide(
    spec: PolicySpec,
    mode: Mode | RandomMode,
    policy: Policy,
    env_axis: str | None,
    rule_state: NamedArrays,
    actor: ActorState,
    observation: Array,
    step: Array,
) -> SelectResult:
    hold, actions, stats = actor.hold, spec.actions, Stats()
    frames, observation = _push_frame(actor.frames, observation)
    if isinstance(mode, RandomMode):
        key, action_key = jax.random.split(to_key(actor.key))
        redraw = mode.redraw_probability
        decision = sample_random_decision(action_key, actions, redraw, spec.period)
    else:
        key, rule_key, override_key = jax.random.split(to_key(actor.key), 3)
        exploration_key = sampling.derive_key(rule_key)
        exploration, collection_rule = Exploration(ExplorationSettings()), CollectionRule()
        if spec.exploration and spec.collection_rule:
            exploration = spec.exploration.unflatten(actor.exploration)
            collection_rule = spec.collection_rule.unflatten(rule_state)

        learner = policy.learner.at(step)
        exploration, learner, mode = exploration.prepare(learner, mode, exploration_key)
        seen = AugmentedObservation(observation, hold.actuators) if actions.limits else observation
        features = learner.features(learner.encode_observation(seen))
        visit = Visit(observation, features, jnp.asarray(hold.first), step, env_axis)
        decision = _sanitize(policy.rule.decide(learner, features, hold, rule_key, mode), actions)
        exploration, varied, stats = exploration.perturb(decision, visit, actions, exploration_key)
        collection_rule, overridden, rule_stats = collection_rule.override(
            varied, visit, override_key
        )
        if overridden is not decision:
            decision = _sanitize(overridden, actions)

        stats = stats | rule_stats
        if spec.exploration and spec.collection_rule:
            actor = actor._replace(exploration=spec.exploration.flatten(exploration))
            rule_state = spec.collection_rule.flatten(collection_rule)

    if isinstance(decision.steps, int) and decision.steps == spec.period == 1:
        hold = hold._replace(remaining=np.array(0, np.int32))  # spares an exported file the counter
    next_hold, acted, decided = apply_decision(hold, decision, actions, policy.learner.budget)
    selection = Selection(
        action=next_hold.action,
        acted=acted,
        first=hold.first,
        observed=jnp.array(True),
        decided=decided,
        needs_observation=jnp.array(spec.frame_skip == 1),
        memory=next_hold.memory,
        note=_get_note(decision, spec, mode),
        wait=next_hold.wait,
    )
    skip_remaining = jnp.int32(spec.frame_skip - 1) if spec.frame_skip > 1 else None
    actor = actor._replace(
        hold=next_hold, key=jax.random.key_data(key), skip_remaining=skip_remaining, frames=frames
    )
    stats = {name: jnp.asarray(value, jnp.float32).reshape(()) for name, value in stats.items()}
    return SelectResult(rule_state, actor, selection, stats)


def _push_frame(frames: FrameStack | None, observation: Array) -> tuple[FrameStack | None, Array]:
    """Return the new history and the policy's input. An episode's first image fills the stack."""
    if observation.ndim == 1:
        return None, observation
    if frames is None:
        return None, observation[None]
    history = jnp.where(frames.is_filled, frames.history, observation[None])
    stack = jnp.concatenate([history, observation[None]])
    return FrameStack(stack[1:], jnp.array(True)), stack


def _sanitize(decision: Decision, actions: Actions) -> Decision:
    """Whatever a rule returns, replay must store what the env receives, and each hold must end."""
    shape, memory, steps = (actions.size,), decision.memory, decision.steps
    if not isinstance(steps, int) or steps < 1:
        steps = jnp.maximum(jnp.asarray(steps, jnp.int32).reshape(()), 1)
    return decision._replace(
        act=jnp.broadcast_to(jnp.asarray(decision.act, bool), shape),
        fresh=actions.round_to_valid(
            jnp.broadcast_to(jnp.asarray(decision.fresh, jnp.float32), shape)
        ),
        steps=steps,
        memory=None if memory is None else jnp.broadcast_to(jnp.float32(memory), shape),
    )


def _get_note(decision: Decision, spec: PolicySpec, mode: Mode | RandomMode) -> Array | None:
    if isinstance(mode, RandomMode):
        return jnp.zeros(spec.note_size) if spec.note_size else None
    if not mode.collecting:
        return None
    note = jnp.ravel(jnp.asarray(() if decision.note is None else decision.note, jnp.float32))
    if len(note) != spec.note_size:
        raise ValueError(f"its note has {len(note)} numbers, and note_size is {spec.note_size}")
    return note if spec.note_size else None


def select_actions(
    spec: PolicySpec,
    mode: Mode | RandomMode,
    policy: PolicyState,
    rule_state: NamedArrays,
    actors: ActorState,
    observations: Array,
    is_first: Array | None,
    step: Any,
) -> SelectResult:
    """Run `select_action` for each env, after resetting the actors where `is_first`."""

    def select(
        policy: PolicyState, step: Array, rule_state: NamedArrays, env: Any, **options: Any
    ) -> SelectResult:
        actor, observation, is_first = env
        if is_first is not None:
            initial = ActorState.create(spec, actor.key, actor.exploration)
            actor = select_tree(is_first, initial, actor)
        return select_action(spec, mode, policy, rule_state, actor, observation, step, **options)

    def select_in_turn(rule_state: NamedArrays, env: Any) -> tuple[NamedArrays, SelectResult]:
        result = compile_as_one_kernel(select, check=True)(policy, step, rule_state, env)
        return result.rule_state, result._replace(rule_state={})

    envs = actors, observations, is_first
    if len(observations) == 1:
        rule_state, result = select_in_turn(rule_state, jax.tree.map(lambda x: x[0], envs))
        result = jax.tree.map(lambda x: x[None], result)
    elif uses_cpu_kernels() or not _can_vectorize(spec, rule_state):
        rule_state, result = jax.lax.scan(select_in_turn, rule_state, envs)
    else:
        vectorized = partial(select, policy, step, rule_state, env_axis=ENV_AXIS)
        return jax.vmap(vectorized, out_axes=SelectResult(None, 0, 0, 0), axis_name=ENV_AXIS)(envs)  # type: ignore[arg-type]
    return result._replace(rule_state=rule_state)


def _can_vectorize(spec: PolicySpec, rule_state: NamedArrays) -> bool:
    """Under `vmap`, a collection rule with state must merge the envs' changes itself."""
    if not (spec.collection_rule and rule_state):
        return True
    return spec.frame_skip == 1 and spec.collection_rule.unflatten(rule_state).merges_envs
