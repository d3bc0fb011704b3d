"""Learning from an env's own images."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory, ImageEnv, SampledEnv, make_factory_for
from gymnasium.spaces import Box, Dict
from support import (
    METHODS,
    CallAtStep,
    get_learning_state,
    load_train_state,
    read_all_files,
    read_replay_rows,
)

import tenuto
from tenuto import resources
from tenuto.agent import select
from tenuto.agent.state import ActorState
from tenuto.replay import transfer
from tenuto.replay.buffer import STEPPED
from tenuto.replay.sampling import RowReader

# CrossQ takes no images, and these do nothing with one that another method does not.
EXCLUDED_METHODS = ("crossq", "sac", "snap-sdar", "n-rep", "ute", "ez-greedy", "pink")


@pytest.mark.parametrize("method", [m for m in METHODS if m not in EXCLUDED_METHODS])
@pytest.mark.slow
def test_each_method_trains_resumes_and_controls(train, method):
    envs, settings = make_factory_for(method, ImageEnv), {"task.frame_skip": 2}
    uninterrupted = train(envs, method, 70, settings)
    interrupted = train(make_factory_for(method, ImageEnv), method, 45, settings)
    resumed = tenuto.resume(
        interrupted.path, 70, task=make_factory_for(method, ImageEnv), progress=False
    )
    assert get_learning_state(resumed) == get_learning_state(uninterrupted)
    if method in ("sdar", "pic"):
        return  # a controller draws its switches from a stream of its own
    controller, env = tenuto.load(uninterrupted.path).controller(), ImageEnv()
    observation, _ = env.reset(seed=envs.evaluation.seeds[-1])
    for _ in range(env.length):
        observation, *_ = env.step(controller(observation))
    np.testing.assert_array_equal(env.actions, envs.evaluation.episodes[-1])


@pytest.mark.parametrize("method", ["drqv2", "sdar", "dqn"])
@pytest.mark.slow
def test_it_learns_what_only_the_image_shows(train, method):
    class SignalEnv(ImageEnv):
        def observe(self):
            self.target = self.np_random.choice([-1, 1])
            image = np.zeros((16, 16, 3), np.uint8)
            image[4:12, 4:12, 1 + self.target] = 255
            return image

        def step(self, action):
            reward = float(self.target * ((action[0] - 4) / 2 if action.ndim else action - 4))
            observation, _, *rest = super().step(action)
            return observation, reward, *rest

    settings = {"learner.gamma": 0, "task.frame_stack": 1}
    assert (
        train(make_factory_for(method, SignalEnv), method, 800, settings).evaluate(5).mean_return
        > 7
    )  # of 10


def test_stacks_read_from_replay_are_those_that_the_policy_saw(train):
    settings = {"replay.capacity": 30, "eval.episodes": 0, "task.frame_skip": 2}
    run = train(Factory(ImageEnv), "drqv2", 120, settings)
    state = load_train_state(run)
    buffer, stop = state.buffer, int(state.buffer.stop[0])
    assert stop > 2 * buffer.capacity
    rows = jnp.arange(stop - buffer.capacity + buffer.history, stop)
    reader = RowReader(buffer, jnp.zeros_like(rows))
    stacks = np.asarray(reader.read_observations(rows))[reader.has_flag(STEPPED, rows)]
    # An image's background is its time. An episode's first image fills the stack.
    times = [[0, 0, 0], [0, 0, 2], [0, 2, 4], [2, 4, 6], [4, 6, 8]] * 5
    assert stacks[:, :, 0, 0, 0].tolist() == times[-len(stacks) :]
    frames = ActorState.create(run._policy(best=False)[0].spec, None).frames
    for stack in stacks[-5:]:
        frames, policy_input = select._push_frame(frames, jnp.asarray(stack[-1]))
        np.testing.assert_array_equal(policy_input, stack)
    np.testing.assert_array_equal(state.actor_state.frames.history[0], stacks[-1, 1:])


def make_transformed_factory(space, transform):
    class TransformedEnv(ImageEnv):
        def observe(self):
            return transform(super().observe())

    return Factory(TransformedEnv, observation_space=space)


BUFFER = np.zeros((16, 16, 3), np.uint8)


@pytest.mark.parametrize(
    ("space", "transform"),
    [
        (Box(0, 255, (3, 16, 16), np.uint8), lambda x: x.transpose(2, 0, 1)),
        (Box(0, 1, (16, 16, 3)), lambda x: x / 255),
        (Box(0, 255, (3, 16, 16)), lambda x: np.float32(x.transpose(2, 0, 1))),
        (Dict(camera=Box(0, 255, (16, 16, 3), np.uint8)), lambda x: {"camera": x}),
        (Box(0, 255, (16, 16, 3), np.uint8), lambda x: np.copyto(BUFFER, x) or BUFFER),
    ],
)
def test_the_same_image_in_any_form_gives_the_same_run(train, space, transform):
    other, plain = (
        train(make_transformed_factory(space, transform), "drqv2"),
        train(Factory(ImageEnv), "drqv2"),
    )
    assert get_learning_state(other) == get_learning_state(plain)


def test_an_ambiguous_shape_needs_its_layout(train):
    envs = Factory(SampledEnv, observation_space=Box(0, 255, (9, 10, 12), np.uint8))
    with pytest.raises(tenuto.UsageError, match=r"\(9, 10, 12\).*task\.image_layout to hwc"):
        train(envs)
    for layout, shape in {"hwc": (9, 10, 12), "chw": (10, 12, 9), "flat": (1080,)}.items():
        run = train(envs, steps=5, settings={"task.image_layout": layout})
        assert read_replay_rows(run)["observation"].shape[1:] == shape


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (Box(0, 255, (16, 20), np.uint8), (16, 20, 1)),
        (Box(0, 1, (2, 3, 5)), (30,)),
        (Box(-1, 1, (16, 16, 3)), (768,)),
    ],
)
def test_grey_images_are_images_and_other_arrays_are_not(train, space, shape):
    run = train(Factory(SampledEnv, observation_space=space), steps=5)
    assert read_replay_rows(run)["observation"].shape[1:] == shape


@pytest.mark.parametrize(
    ("envs", "settings", "message"),
    [
        (
            Factory(
                SampledEnv, observation_space=Dict(eye=ImageEnv().observation_space, x=Box(0, 1))
            ),
            {},
            r"observation\['eye'\] is an image.*only member",
        ),
        (
            Factory(SampledEnv, observation_space=Box(0, 255, (4, 16, 16, 3), np.uint8)),
            {},
            "stacks them itself",
        ),
        (make_transformed_factory(Box(0, 1, (16, 16, 3)), np.float32), {}, "pixels outside 0 to 1"),
        (make_transformed_factory(Box(0, 1, (16, 16, 3)), lambda x: x * np.nan), {}, "not finite"),
        (
            make_transformed_factory(ImageEnv().observation_space, lambda x: x[1:]),
            {},
            r"has shape \(15, 16, 3\)",
        ),
        (Factory(), {"task.image_layout": "hwc"}, "no Box with three axes"),
        (Factory(), {"task.pixels": True}, "does not render in the mode rgb_array"),
        (Factory(ImageEnv), {"task.pixels": True, "task.camera": 1}, "is for MuJoCo"),
    ],
)
def test_images_that_cannot_be_used_are_refused(train, envs, settings, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(envs, settings=settings)
    assert not list(Path().iterdir())


def test_a_render_of_any_size_is_resized_for_the_controller_too(train):
    run = train(Factory(ImageEnv, side=64), "drqv2", settings={"task.pixels": True})
    image = ImageEnv(side=16).reset(seed=0)[0]
    enlarged = image.repeat(4, 0).repeat(3, 1)
    np.testing.assert_array_equal(run.controller()(enlarged), run.controller()(image))
    with pytest.raises(ValueError, match=r"rendered image is float64 of shape \(2,\)"):
        run.controller()([0.0, 1.0])


def test_a_checkpoint_writes_only_the_new_images(train, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 8000)

    def get_write_times():
        return {p: p.stat().st_mtime_ns for p in Path("run/checkpoint").glob("replay-*")}

    before = {}
    monitors = [CallAtStep(104, lambda: before.update(get_write_times()))]
    train(
        Factory(ImageEnv),
        "drqv2",
        120,
        {"loop.checkpoint_every": 103},
        out="run",
        monitors=monitors,
    )
    assert len(before) == 12
    assert len(before.items() & get_write_times().items()) == 11


def test_a_replay_beyond_the_memory_is_refused_with_its_size(train, monkeypatch):
    monkeypatch.setattr(resources, "get_free_memory", lambda: 16e9)
    envs, message = Factory(ImageEnv, side=84), r"1,000,000 rows needs 21\.2 GB of memory.*16\.0 GB"
    with pytest.raises(tenuto.UsageError, match=message):
        train(envs, "snap", 3_000_000, preset="paper")
    with pytest.raises(tenuto.UsageError, match=message):
        train(envs, "snap", 5, {"replay.capacity": 1_000_000})
    assert not list(Path().iterdir())
    assert train(envs, "snap", 5, {"learner.hidden_sizes": [4]}, preset="paper").path.exists()


def test_a_replay_beyond_the_disk_is_refused_at_the_start_and_on_resuming(train, monkeypatch):
    run = train(Factory(ImageEnv), "drqv2", out="kept")
    before, usage = read_all_files("kept"), shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=10e6))
    message = r"50,051 rows needs 39\.\d MB on the disk.*10\.0 MB is free"
    with pytest.raises(tenuto.UsageError, match=message):
        train(Factory(ImageEnv), "drqv2", 50_000, out="new/run")
    with pytest.raises(tenuto.UsageError, match=message):
        tenuto.resume(run.path, 50_000, task=Factory(ImageEnv))
    assert read_all_files("kept") == before
    assert not Path("new").exists()
