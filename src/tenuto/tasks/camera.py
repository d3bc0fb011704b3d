"""Configuring an env's `render()` for `task.pixels` and videos."""

import os
import sys
from typing import Any

import gymnasium as gym

from tenuto.errors import UsageError
from tenuto.settings.schema import TaskSettings
from tenuto.tasks import gl

VIDEO_SIZE = 480
ENV_CAMERA = -1  # the value of task.camera that keeps the camera which the env selects itself


def can_render(env: gym.Env) -> bool:
    modes = env.metadata.get("render_modes", ()) if env.render_mode is None else [env.render_mode]
    return "rgb_array" in modes


def configure_rendering(env: gym.Env, name: str, settings: TaskSettings) -> gym.Env:
    base_env: Any = env.unwrapped
    if env.render_mode != "rgb_array":
        if not can_render(env):
            raise UsageError(
                f"task.pixels is set, but {name} does not render in the mode rgb_array. "
                "List it in the env's metadata['render_modes'], and have render() return an image."
            )
        base_env.render_mode = "rgb_array"
    if hasattr(base_env, "suite_env"):
        _configure_mujoco_model(base_env.model, settings)
        base_env.image_size = settings.image_size
        if settings.camera not in (None, ENV_CAMERA):
            base_env.camera_id = settings.camera
    elif hasattr(base_env, "mujoco_renderer"):
        _configure_mujoco_model(base_env.model, settings)
        return _MujocoRenderWrapper(env, settings)
    elif settings.camera not in (None, ENV_CAMERA):
        raise UsageError(f"task.camera is for MuJoCo's envs only, not {name}. Remove the setting.")
    elif sys.platform == "linux":
        # pygame initializes audio and video even offscreen, and logs errors without devices.
        is_headless = not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"))
        for variable_name in ("SDL_AUDIODRIVER", "SDL_VIDEODRIVER") if is_headless else ():
            os.environ.setdefault(variable_name, "dummy")
    return env


def _configure_mujoco_model(model: Any, settings: TaskSettings) -> None:
    gl.require_backend()
    if settings.camera is not None and settings.camera >= model.ncam:
        raise UsageError(
            f"task.camera is {settings.camera}, and the model has {model.ncam} cameras, "
            "indexed from 0. Use a valid index, or remove the setting."
        )
    model.vis.global_.offwidth = model.vis.global_.offheight = settings.image_size
    if settings.render_quality == "plain":
        # Shadows, reflections and fine meshes dominate the cost of software rendering.
        quality = model.vis.quality
        quality.shadowsize, quality.numslices, quality.numstacks, quality.numquads = 0, 8, 4, 1
        model.light_castshadow[:] = model.mat_reflectance[:] = 0


class _MujocoRenderWrapper(gym.Wrapper):
    """Selects the camera, and makes the env's GL context current before rendering and closing.

    Gymnasium's MuJoCo envs otherwise use the most recently created context, even another env's.
    """

    def __init__(self, env: gym.Env, settings: TaskSettings) -> None:
        import mujoco

        super().__init__(env)
        self._renderer = renderer = env.unwrapped.mujoco_renderer  # type: ignore[attr-defined]
        renderer.width = renderer.height = settings.image_size
        if settings.camera is None:
            if renderer.camera_id == -1 and getattr(env.unwrapped, "camera_id", None) is None:
                # Gymnasium's default, the free camera, does not follow the robot. The id of a
                # missing camera is -1, which is the free camera again.
                camera_type = mujoco.mjtObj.mjOBJ_CAMERA
                renderer.camera_id = mujoco.mj_name2id(renderer.model, camera_type, "track")
        elif settings.camera != ENV_CAMERA:
            renderer.camera_id = settings.camera
        # The first render positions the free camera, so do it before any seeded reset.
        mujoco.mj_forward(renderer.model, renderer.data)
        renderer.render("rgb_array")

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)  # without `options=None`, which some envs do not accept

    def render(self) -> Any:
        self._renderer.viewer.make_context_current()
        return self.env.render()

    def close(self) -> None:
        if self._renderer.viewer is not None:
            self._renderer.viewer.make_context_current()
            self._renderer.viewer.con.free()  # on garbage collection it would use another context
        super().close()
        self._renderer.viewer = None
