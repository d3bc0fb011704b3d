from dataclasses import replace
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from parts import spaces

from tenuto.replay.buffer import ReplayBuffer
from tenuto.replay.layout import get_row_bytes
from tenuto.replay.sampling import RECENT_ROW_COUNT, RowReader, sample_windows
from tenuto.replay.transfer import read_rows, write_rows
from tenuto.replay.window import Cut, n_step_target
from tenuto.tasks.limits import Limits


def broadcast_to_column(buffer, name, value):
    """Return `value`, a scalar or a row, as one row for each env."""
    column = buffer.columns[name]
    return jnp.broadcast_to(jnp.asarray(value, column.dtype), column[:, 0].shape)


@jax.jit
def begin_episode(buffer, observation=0, mask=True):
    mask = jnp.broadcast_to(mask, buffer.stop.shape)
    return buffer.begin_episode(mask, broadcast_to_column(buffer, "observation", observation))


@jax.jit
def add_step(buffer, observation=0, terminated=False, decided=True, mask=True, **values):
    """`observation` is the one that the step leads to."""
    mask, terminated, decided = (
        jnp.broadcast_to(x, buffer.stop.shape) for x in (mask, terminated, decided)
    )
    values = {
        x: broadcast_to_column(buffer, x, v) for x, v in (values | {"acted": decided[0]}).items()
    }
    observation = broadcast_to_column(buffer, "observation", observation)
    buffer = buffer.write_step(mask, decided, mask, **values)
    return buffer.append_observation(mask, observation, terminated)


_sample_windows = jax.jit(sample_windows, static_argnums=(2, 3))


def sample(buffer, shape, cut, seed=0):
    return jax.device_get(_sample_windows(buffer, jax.random.key(seed), shape, cut))


def read_windows(buffer, rows, cut):
    def read(buffer, rows):
        return RowReader(buffer, jnp.zeros_like(rows)).read_windows(rows, cut)

    return jax.device_get(jax.jit(read)(buffer, np.array(rows)))


allocate = partial(ReplayBuffer.allocate, 1)


@pytest.mark.parametrize(
    ("rewards", "terminated", "expected_return", "weight"),
    [([1, 2, 4, 8], False, 3, 0.125), ([1, 2], False, 2, 0.25), ([1, 2], True, 2, 0)],
)
def test_n_step_targets_match_a_hand_calculation(rewards, terminated, expected_return, weight):
    buffer = allocate(20, spaces(1, 1))
    for episode in (rewards, [100, 100, 100]):
        buffer = begin_episode(buffer)
        for t, reward in enumerate(episode, 1):
            buffer = add_step(buffer, reward=reward, terminated=terminated and t == len(episode))
    window = jax.device_put(read_windows(buffer, [0], Cut(3)))
    assert n_step_target(window, jnp.zeros(1), 0.5) == expected_return
    assert n_step_target(window, jnp.ones(1), 0.5) == expected_return + weight


@given(
    episodes=st.lists(st.tuples(st.integers(1, 9), st.booleans()), min_size=8, max_size=14),
    hold=st.integers(1, 3),
    stack=st.sampled_from([None, 1, 3]),
)
def test_a_tiny_buffer_matches_a_plain_list(episodes, hold, stack):
    """Row n observes n, and its step has the action n + 0.5 and the reward -n."""
    task, depth = spaces((1, 1, 1) if stack else 1, 1), stack or 1
    buffer, rows = allocate(7, task, depth), []

    def get_stack(n):
        return [max(n - back, n - rows[n]["t"]) for back in reversed(range(depth))]

    for length, terminates in episodes:
        buffer = begin_episode(buffer, len(rows))
        rows.append({"t": 0, "stepped": False, "terminal": False})
        for t in range(length):
            n, terminal = len(rows) - 1, terminates and t == length - 1
            buffer = add_step(buffer, n + 1, terminal, t % hold == 0, action=n + 0.5, reward=-n)
            rows[n]["stepped"] = True
            rows.append({"t": t + 1, "stepped": False, "terminal": terminal})

            windows = sample(buffer, (120,), Cut(3), seed=n)
            newest = windows.observation.reshape(120, -1)[:, -1]
            oldest = 0 if len(rows) <= 7 else len(rows) - 7 + max(1, depth - 1)
            starts = {
                n
                for n in range(oldest, len(rows))
                if rows[n]["stepped"] and rows[n]["t"] % hold == 0
            }
            assert set(newest) == starts
            for n in starts:
                end = n + 1
                while end < n + 3 and rows[end]["stepped"]:
                    end += 1
                w = jax.tree.map(itemgetter(np.argmax(newest == n)), windows)
                assert (w.first, w.last_action) == (
                    (True, 0) if rows[n]["t"] == 0 else (False, n - 0.5)
                )
                assert (w.action, w.end_last_action) == (n + 0.5, end - 0.5)
                assert w.observation.ravel().tolist() == get_stack(n)
                assert w.end_observation.ravel().tolist() == get_stack(end)
                assert w.rewards[: w.length].tolist() == [-k for k in range(n, end)]
                assert w.terminated == rows[end]["terminal"]


def sample_whole_windows(length, terminates=False):
    buffer = begin_episode(allocate(50, spaces(1, 1), whole_windows=True))
    for t in range(1, length + 1):
        buffer = add_step(buffer, t, terminates and t == length, reward=1)
    return sample(buffer, (400,), Cut(3))


def test_an_episode_has_l_minus_n_plus_1_whole_windows():
    windows = sample_whole_windows(10)
    assert set(windows.observation[:, 0]) == set(range(10 - 3 + 1))
    # The window that ends at the time limit bootstraps too.
    target = n_step_target(jax.device_put(windows), jnp.full(400, 5.0), 0.99)
    np.testing.assert_allclose(target, 2.9701 + 0.970299 * 5, rtol=1e-6)


def test_whole_windows_include_terminal_steps_and_short_episodes():
    assert set(sample_whole_windows(10, terminates=True).observation[:, 0]) == set(range(10))
    assert set(sample_whole_windows(2).length) == {2}


def test_each_image_is_stored_once_as_uint8():
    task = spaces((84, 84, 3), 6)
    buffer = add_step(begin_episode(allocate(1000, task, 3)), reward=0)
    assert 21e6 < sum(column.nbytes for column in buffer.columns.values()) < 21.3e6
    assert 100_000 * get_row_bytes(task, None) < 2.3e9
    assert sample(buffer, (2,), Cut(3)).observation.shape == (2, 3, 84, 84, 3)


def test_a_million_halfcheetah_steps_fit_in_250_mb():
    assert get_row_bytes(spaces(17, 6), None) == 17 * 4 + 6 * 4 + 6 + 4 + 1 < 250


def make_buffer_of_holds(*holds, terminates=False):
    """Row n observes n and has the reward n. Another episode follows."""
    buffer, n = begin_episode(allocate(99, spaces(1, 1), note_size=1)), 0
    for steps in holds:
        for t in range(steps):
            terminated = terminates and n + 1 == sum(holds)
            buffer, n = add_step(buffer, n + 1, terminated, t == 0, note=steps, reward=n), n + 1
    return begin_episode(buffer, -1)


@given(holds=st.lists(st.integers(1, 5), min_size=1, max_size=5), steps=st.integers(1, 4))
def test_a_window_that_may_overrun_ends_with_a_hold(holds, steps):
    windows = sample(make_buffer_of_holds(*holds), (200,), Cut(steps, overrun=4))
    edges = np.cumsum([0, *holds])
    expected = {
        (start, min(edges[edges >= start + steps], default=edges[-1]), hold)
        for start, hold in zip(edges, holds, strict=False)
    }
    actual = windows.observation[:, 0], windows.end_observation[:, 0], windows.note[:, 0]
    assert set(zip(*actual, strict=True)) == expected


def test_a_hold_of_k_steps_gives_all_its_sub_holds_with_equal_weight():
    cut = Cut(1, anywhere=True, sub_hold=4)
    windows = sample(make_buffer_of_holds(3, 1, 2, terminates=True), (60_000,), cut)
    starts, hold = windows.observation[:, 0], windows.sub_hold
    ends = hold.end_observation[:, 0]
    expected = [(0, 1), (0, 2), (0, 3), (1, 2), (1, 3), (2, 3), (3, 4), (4, 5), (4, 6), (5, 6)]
    assert sorted(set(zip(starts, ends, strict=True))) == expected
    weights = [hold.held[(starts == a) & (ends == b)].sum() / 10_000 for a, b in expected]
    assert weights == pytest.approx([1] * 10, abs=0.05)
    np.testing.assert_array_equal(hold.terminated, ends == 6)
    targets = n_step_target(jax.device_put(hold), jnp.full(60_000, 8.0), 0.5)
    assert targets[np.argmax((starts == 0) & (ends == 3))] == 0 + 1 / 2 + 2 / 4 + 8 / 8


def test_later_steps_stay_inside_the_episode():
    later = read_windows(make_buffer_of_holds(2, 2), [0, 3], Cut(3, later=2)).later
    assert later.observation[..., 0].tolist() == [[1, 2], [4, 4]]
    assert later.acted[0].tolist() == [False, True]


def test_under_limits_a_window_has_the_actuator_state_and_the_switch_costs():
    buffer = allocate(20, spaces(1, 2), limits=Limits((2, 1), None, None, (1, 10)))
    for _ in range(2):
        buffer = begin_episode(buffer)
        for action, wait in zip([(1, 1), (1, 0), (0, 0), (0, 1)], [1, 0, 1, 0], strict=True):
            buffer = add_step(buffer, action=np.array(action), wait=np.array([wait, 0]), reward=100)
    window = read_windows(buffer, [5, 6], Cut(3))
    assert window.rewards.tolist() == [[100, 90, 99], [90, 99, 90]]
    start, end = (x.actuators for x in (window.observation, window.end_observation))
    assert [x.tolist() for x in start] == [[[0, 0], [1, 1]], [True, False], [[0, 0], [1, 0]]]
    assert [x.tolist() for x in end] == [[[0, 0], [0, 1]], [False, False], [[1, 0], [0, 0]]]


def test_a_batch_can_begin_with_recent_rows():
    buffer = begin_episode(allocate(20_000, spaces(1, 1)))
    buffer = jax.lax.fori_loop(1, 3 * RECENT_ROW_COUNT, lambda n, x: add_step(x, n), buffer)
    rows = sample(buffer, (50, 4), Cut(1, recent=3)).observation[..., 0]
    assert rows[:, 3].min() < RECENT_ROW_COUNT < 2 * RECENT_ROW_COUNT <= rows[:, :3].min()


def make_buffer_of_three_envs(capacity):
    """The envs have 9, 6 and 3 steps. Step t of env e observes 10 e + t, and has that reward."""
    numbers = 10 * np.arange(3)
    buffer = begin_episode(ReplayBuffer.allocate(3, capacity, spaces(1, 1)), numbers[:, None])
    for t in range(9):
        mask, column = t < np.array([9, 6, 3]), (numbers + t)[:, None]
        buffer = add_step(buffer, column + 1, mask=mask, action=-column, reward=numbers + t)
    return buffer


def test_a_batch_has_the_rows_of_all_envs_and_no_window_mixes_them():
    window = sample(make_buffer_of_three_envs(20), (2, 1, 3000), Cut(2))
    numbers = window.observation[..., 0]
    assert numbers.shape == (2, 1, 3000)
    assert set(numbers.flat) == {*range(9), *range(10, 16), *range(20, 23)}
    assert np.bincount(numbers.ravel().astype(int) // 10) / 6000 == pytest.approx(
        [1 / 3] * 3, abs=0.04
    )
    assert (window.action[..., 0] == -numbers).all()
    assert (window.rewards[..., 0] == numbers).all()
    assert (window.end_observation[..., 0] == numbers + window.length).all()


def test_a_wrapped_buffer_is_read_in_row_order_and_written_back(monkeypatch):
    monkeypatch.setattr("tenuto.replay.transfer.CHUNK_BYTES", 3 * 3 * 14)  # three rows
    buffer = make_buffer_of_three_envs(5)
    rows = read_rows(buffer, 0, 10)
    assert rows["observation"][..., 0].T.tolist() == [
        [0, 0, 0, 0, 0, 5, 6, 7, 8, 9],
        [0, 0, 12, 13, 14, 15, 16, 0, 0, 0],
        [20, 21, 22, 23, 0, 0, 0, 0, 0, 0],
    ]
    empty = replace(ReplayBuffer.allocate(3, 5, spaces(1, 1)), stop=buffer.stop)
    np.testing.assert_equal(*jax.device_get((write_rows(empty, 0, rows).columns, buffer.columns)))
