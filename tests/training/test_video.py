import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from fake_envs import Factory, ImageEnv, RecordingEnv
from PIL import Image, ImageColor, ImageSequence
from support import run_process, skip_or_fail

import tenuto
from tenuto.training import video


def read_frames(path):
    with Image.open(path) as gif:
        return [np.array(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]


def test_the_timeline_shows_when_each_actuator_acted(train):
    run = train(Factory(), "sdar")
    with pytest.warns(tenuto.RunWarning, match="only the actuator lanes"):
        evaluation = run.evaluate(2, video="videos/a.gif")
    *earlier_frames, last_frame = read_frames("videos/a.gif")
    assert len(earlier_frames) == 9

    acted = np.array(evaluation.trace().acted)
    step_centres = video.MARGIN + 1 + video.STEP_WIDTH * np.arange(10)
    lanes = last_frame[video.HEADER_HEIGHT :, step_centres].reshape(2, -1, 10, 3)
    coloured = (np.abs(lanes - ImageColor.getrgb(video.ACT_COLOUR)).max(-1) < 20).any(1)
    assert 0 < acted.mean() < 1
    assert (acted == coloured.T).all()


class IgnoredRenderModeEnv(RecordingEnv):
    def __init__(self, render_mode=None):
        super().__init__()
        self.render_mode = render_mode


class HumanOnlyEnv(RecordingEnv):
    def __init__(self, render_mode=None):
        assert render_mode in (None, "human")
        super().__init__()


@pytest.mark.parametrize("env_class", [RecordingEnv, IgnoredRenderModeEnv, HumanOnlyEnv])
def test_a_registered_env_that_cannot_render_gives_only_the_timeline(train, monkeypatch, env_class):
    monkeypatch.setitem(
        gym.registry, "Fake-v0", gym.envs.registration.EnvSpec("Fake-v0", env_class)
    )
    with pytest.warns(tenuto.RunWarning, match="only the actuator lanes"):
        train("Fake-v0", steps=5).evaluate(1, video="a.gif")
    assert read_frames("a.gif")[0].shape == (22 + 2 * 40, 480, 3)


def test_the_scene_is_above_the_timeline_and_recording_changes_no_result(train):
    run = train(Factory(ImageEnv), "drqv2", 5)
    assert run.evaluate(2, video="a.gif").returns == run.evaluate(2).returns
    assert read_frames("a.gif")[0].shape == (480 + 22 + 2 * 40, 480, 3)


def test_an_mp4_has_a_frame_per_step_and_overwrites_only_tenuto_videos(train, cli, tmp_path):
    if not shutil.which("ffmpeg"):
        skip_or_fail("ffmpeg is not installed")
    run = train("Pendulum-v1", steps=5, settings={"task.max_episode_steps": 12})
    for _ in range(2):
        exit_code, stdout, _ = cli(f"eval {run.path} --episodes 1 --video 'my video.mp4'")
        assert (exit_code, stdout.splitlines()[-1]) == (0, "Video: my video.mp4")
    [stream] = json.loads(
        run_process("ffprobe", "-of", "json", "-show_streams", "my video.mp4").stdout
    )["streams"]
    assert (stream["nb_frames"], stream["pix_fmt"]) == ("12", "yuv420p")

    (tmp_path / "user.mp4").write_text("mine")
    assert "Tenuto did not make it" in cli(f"eval {run.path} --video user.mp4")[2]
    assert "ends in .mp4 or .gif" in cli(f"eval {run.path} --video a.avi")[2]


def test_without_ffmpeg_the_error_offers_a_gif(train, monkeypatch):
    run = train(Factory(), steps=5)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(tenuto.UsageError, match=r"needs the program ffmpeg.*\.gif"):
        run.evaluate(video="a.mp4")


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("task", ["Reacher-v5", "dmc:cartpole-swingup"])
def test_a_state_based_run_records_the_simulator_scene(train, task):
    run = train(task, steps=2, settings={"task.max_episode_steps": 2, "eval.episodes": 0})
    run.evaluate(1, video="a.gif")
    assert read_frames("a.gif")[0][:480].std() > 10
