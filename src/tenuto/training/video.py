"""Recording an episode as a video, above a timeline of when each actuator acts or holds."""

import io
import math
import shutil
import subprocess
import tempfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from tenuto.agent.actor import Actor
from tenuto.agent.select import Selection
from tenuto.errors import RunError, UsageError, warn
from tenuto.runs import files
from tenuto.tasks.env import Env, EnvError

SIGNATURE = "Made by Tenuto"
MAX_STEPS, MAX_FPS = 3000, 50  # a GIF frame lasts at least 20 ms
WIDTH, MARGIN, STEP_WIDTH = 480, 60, 3
HEADER_HEIGHT, LANES_HEIGHT, MAX_LANE_HEIGHT = 22, 240, 40
ACT_COLOUR, HOLD_COLOUR, FOREGROUND_COLOUR = "#F0A070", "#ECECEC", "#222222"


def check_video_path(path: Path) -> None:
    files.require_output(path, (".mp4", ".gif"), "--video", SIGNATURE.encode())
    if path.suffix.lower() == ".mp4" and not shutil.which("ffmpeg"):
        raise UsageError(
            "An MP4 needs the program ffmpeg. Install it (apt, brew or conda install ffmpeg), "
            "or give --video a .gif path."
        )


def _renders_images(env: Env) -> bool:
    """Return whether `env`, which has been reset, implements the render mode rgb_array."""
    if env.raw.render_mode != "rgb_array":
        return False
    try:
        return env.render() is not None
    except EnvError as error:
        if isinstance(error.__cause__, NotImplementedError):
            return False
        raise RunError(f"The env failed before the video's first frame: {error}.") from error


class VideoRecorder:
    """A per-step callback of `run_episodes` that records one episode."""

    def __init__(self, env: Env) -> None:
        self._env, self._step_count = env, 0
        self._fps = env.raw.metadata.get("render_fps") or 30
        self._stride = max(1, math.ceil(int(self._fps) / MAX_FPS))
        self._recent_selections: deque[Selection] = deque(maxlen=(WIDTH - MARGIN) // STEP_WIDTH)
        self._frames: list[tuple[bytes, tuple[int, int]]] = []
        self._font = ImageFont.load_default()
        self._has_scene = _renders_images(env)
        if not self._has_scene:
            warn(
                "The env has no rgb_array render mode, so the video shows only the actuator lanes."
            )

    def __call__(self, _: Actor, selection: Selection) -> None:
        if self._step_count > MAX_STEPS:
            return
        self._recent_selections.append(selection)
        if self._step_count == MAX_STEPS:
            warn(f"The video ends after the episode's first {MAX_STEPS:,} steps.")
        elif self._step_count % self._stride == 0:
            frame = self._draw_frame()
            self._frames.append((zlib.compress(frame.tobytes(), 1), frame.size))
        self._step_count += 1

    def _draw_frame(self) -> Image.Image:
        timeline = self._draw_timeline()
        if not self._has_scene:
            return timeline
        scene = Image.fromarray(np.asarray(self._env.render(), np.uint8)).convert("RGB")
        # yuv420p requires even dimensions.
        height = 2 * max(1, round(WIDTH * min(scene.height / scene.width, 1) / 2))
        frame = Image.new("RGB", (WIDTH, height + timeline.height), "white")
        frame.paste(ImageOps.pad(scene, (WIDTH, height), color="white"))
        frame.paste(timeline, (0, height))
        return frame

    def _draw_timeline(self) -> Image.Image:
        """Draw one lane per actuator, coloured where it acted, with a line plot of its value."""
        scale, action_size = self._env.scale, self._env.spaces.action_size
        lane_height = 2 * max(2, min(MAX_LANE_HEIGHT, LANES_HEIGHT // action_size) // 2)
        timeline = Image.new("RGB", (WIDTH, HEADER_HEIGHT + lane_height * action_size), "white")
        draw = ImageDraw.Draw(timeline)
        draw.text((4, 5), f"step {self._step_count}", FOREGROUND_COLOUR, self._font)
        for left, colour, name in (
            (WIDTH - 120, ACT_COLOUR, "acts"),
            (WIDTH - 62, HOLD_COLOUR, "holds"),
        ):
            draw.rectangle((left, 6, left + 10, 16), colour)
            draw.text((left + 15, 5), name, FOREGROUND_COLOUR, self._font)
        values = scale.to_env(
            np.array([selection.action for selection in self._recent_selections])
        ).astype(float)
        fractions = (values - scale.low) / np.where(
            scale.high > scale.low, scale.high - scale.low, 1
        )
        x_edges = MARGIN + STEP_WIDTH * np.arange(len(values) + 1)
        for index in range(action_size):
            top, bottom = (
                HEADER_HEIGHT + lane_height * index,
                HEADER_HEIGHT + lane_height * (index + 1) - 3,
            )
            draw.rectangle((MARGIN, top, int(x_edges[-1]) - 1, bottom), HOLD_COLOUR)
            for left, selection in zip(x_edges.tolist(), self._recent_selections, strict=False):
                if selection.acted[index]:
                    draw.rectangle((left, top, left + STEP_WIDTH - 1, bottom), ACT_COLOUR)
            y_values = bottom - fractions[:, index] * (bottom - top)
            draw.line(
                np.column_stack([x_edges.repeat(2)[1:-1], y_values.repeat(2)]).ravel().tolist(),
                FOREGROUND_COLOUR,
            )
            if lane_height >= 12:
                draw.text(
                    (4, top + lane_height // 2 - 7),
                    f"{index}: {values[-1, index]:.3g}",
                    FOREGROUND_COLOUR,
                    self._font,
                )
        return timeline

    def save(self, path: Path) -> None:
        frames = (
            Image.frombytes("RGB", size, zlib.decompress(data)) for data, size in self._frames
        )
        encode = _encode_gif if path.suffix.lower() == ".gif" else _encode_mp4
        files.make_directory(path.parent.absolute(), path.parent)
        files.write_atomically(path, encode(next(frames), frames, self._fps / self._stride))


def _encode_gif(first_frame: Image.Image, other_frames: Iterator[Image.Image], fps: float) -> bytes:
    first_frame, other_frames = _quantize_frame(first_frame), map(_quantize_frame, other_frames)
    file = io.BytesIO()
    options = {"duration": 1000 / fps, "loop": 0, "comment": SIGNATURE, "optimize": False}
    first_frame.save(file, "GIF", save_all=True, append_images=other_frames, **options)
    return file.getvalue()


def _quantize_frame(frame: Image.Image) -> Image.Image:
    return frame.quantize(method=Image.Quantize.FASTOCTREE)


def _encode_mp4(first_frame: Image.Image, other_frames: Iterator[Image.Image], fps: float) -> bytes:
    input_options = (
        f"-f rawvideo -pix_fmt rgb24 -s {first_frame.width}x{first_frame.height} -r {fps} -i -"
    )
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory, "video.mp4")
        command = ["ffmpeg", "-v", "error", *input_options.split(), "-pix_fmt", "yuv420p"]
        command += ["-metadata", f"comment={SIGNATURE}", str(video_path)]
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE) as ffmpeg:
            assert ffmpeg.stdin
            ffmpeg.stdin.writelines(frame.tobytes() for frame in chain([first_frame], other_frames))
        if ffmpeg.wait():
            raise RunError(
                f"ffmpeg exited with status {ffmpeg.returncode}. Fix the error that it printed, "
                "or give --video a .gif path."
            )
        return video_path.read_bytes()
