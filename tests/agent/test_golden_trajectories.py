"""Every method against trajectories that Tenuto 0.6.0 produced on the same scripted env.

`golden/trajectories.safetensors` has its actions and losses, and the rows that it sampled.
"""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from support import METHODS

from tenuto.agent.actor import Actor, FrozenPolicy
from tenuto.agent.record import Transition, record_transition
from tenuto.agent.select import RandomMode, select_actions
from tenuto.agent.update import update_on_windows
from tenuto.methods.build import build_policy
from tenuto.methods.table import get_builtin_method
from tenuto.persistence.hold import Mode
from tenuto.presets.resolve import find_preset
from tenuto.replay.sampling import RowReader
from tenuto.seeds import Stream, make_key_data
from tenuto.tasks.actions import ActionBox, ActionChoice, ActionPositions
from tenuto.tasks.spaces import Image, Member, Spaces
from tenuto.training.initialization import init_train_state

DIRECTORY = Path(__file__).with_name("golden")
CASES = json.loads((DIRECTORY / "cases.json").read_text())
STEP_COUNT, EPISODE_LENGTH, RANDOM_STEPS, UPDATE_PERIOD = 60, 9, 18, 6
ACTION_SPACES = {
    "discrete": ActionChoice(start=0, choices=3),
    "positions": ActionPositions(shape=(2,), dtype="int64", starts=(0, 0), positions=(2, 3)),
}
assert_close = partial(np.testing.assert_allclose, rtol=1e-3, atol=2e-4)


def make_spaces(task):
    image = Member(path=(), shape=(8, 8, 1), image=Image(layout="hwc"))
    box = ActionBox(shape=(2,), dtype="float32", low=(-1, -1), high=(1, 1))
    observation = image if task == "image" else Member(path=(), shape=(3,))
    return Spaces(observation=(observation,), action=ACTION_SPACES.get(task, box))


def make_script(spaces):
    """Return each step's reset observation, next observation and reward."""
    rng = np.random.default_rng(0)
    if spaces.image:
        observations = rng.integers(0, 256, (STEP_COUNT, 2, 8, 8, 1), np.uint8)
    else:
        observations = rng.normal(size=(STEP_COUNT, 2, 3)).astype(np.float32)
    return *observations.swapaxes(0, 1)[:, :, None], rng.normal(size=(STEP_COUNT, 1)).astype("f4")


@pytest.mark.parametrize("name", METHODS)
def test_a_method_reproduces_its_golden_trajectory(name):
    stored = safetensors.numpy.load_file(DIRECTORY / "trajectories.safetensors")
    golden = {key.split("/")[1]: x for key, x in stored.items() if key.startswith(f"{name}/")}
    method, spaces = get_builtin_method(name), make_spaces(CASES[name]["task"])
    overrides = CASES[name].get("settings", {}) | {"replay.capacity": 100}
    settings = find_preset("tiny").resolve_settings(method, "golden", spaces, overrides)
    policy = build_policy(method, settings, spaces, 0)
    spec, state = init_train_state(method, policy, settings, spaces, 0, 100)
    resets, next_observations, rewards = make_script(spaces)
    select = jax.jit(partial(select_actions, spec.policy), static_argnums=0)
    record = jax.jit(partial(record_transition, spec))

    @jax.jit
    def update(state, rows, draws):
        windows = RowReader(state.buffer, 0 * rows).read_windows(rows, spec.cut, draws)
        return update_on_windows(spec, state, windows)

    batches, losses = zip(golden["rows"], golden["sub_hold_draws"], strict=True), []
    for step in range(STEP_COUNT):
        is_first, is_last = (np.array([step % EPISODE_LENGTH == x]) for x in (0, 8))
        observation = resets[step] if is_first else next_observations[step - 1]
        mode = RandomMode(0.5) if step < RANDOM_STEPS else Mode.EXPLORE
        acting_state = state.policy, state.rule_state, state.actor_state
        result = select(mode, *acting_state, observation, is_first, np.float32(step))
        assert_close(result.selection.action[0], golden["actions"][step])
        np.testing.assert_array_equal(result.selection.acted[0], golden["acted"][step])

        state = state._replace(rule_state=result.rule_state, actor_state=result.actor_state)
        terminated = is_last & (step % (2 * EPISODE_LENGTH) == 8)
        transition = Transition(
            observation,
            rewards[step],
            next_observations[step],
            terminated,
            is_last,
            np.ones(1, bool),
        )
        state, _ = record(state, result.selection, transition)
        if step >= RANDOM_STEPS and (step + 1) % UPDATE_PERIOD == 0:
            state, stats = update(state, *next(batches))
            losses.append(stats["critic_loss"])
    assert_close(losses, golden["critic_loss"])

    frozen = FrozenPolicy(spec.policy.without_collection(), state.policy)
    for mode in (Mode.EVALUATE, Mode.DETERMINISTIC):
        actor = Actor(frozen, mode, make_key_data(1, Stream.ACTING)[None])
        actions = [actor.select_actions(x).get("action")[0] for x in resets[:12]]
        assert_close(actions, golden[mode.name.lower()])
