"""Resolve a preset and the user's overrides to a run's settings."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tenuto.errors import UsageError, unknown_name_error
from tenuto.methods.table import Method
from tenuto.presets import fast, paper
from tenuto.presets.context import PresetContext
from tenuto.presets.many_envs import get_many_env_overrides
from tenuto.settings.read import Overrides, flatten_settings, read_overrides, to_settings
from tenuto.settings.schema import MAX_PINK_STEPS, Settings, TaskSettings
from tenuto.tasks.spaces import Spaces


class Preset(NamedTuple):
    get_overrides: Callable[[PresetContext], Overrides]
    rendering: Overrides  # separate, since `get_overrides` needs the spaces of the built env

    def resolve_task_settings(self, user_overrides: Overrides) -> TaskSettings:
        pixels = to_settings(user_overrides).task.pixels
        return to_settings(self.rendering | user_overrides if pixels else user_overrides).task

    def resolve_settings(
        self,
        method: Method,
        task: str,
        spaces: Spaces,
        user_overrides: Overrides,
        time_limit: int | None = None,
    ) -> Settings:
        """Merge the defaults, the preset, the method's settings and `user_overrides`."""
        overrides = read_overrides(
            to_settings(method.get_implied_settings(spaces) | user_overrides)
        )
        if overrides.get("init.run") and overrides.get("init.parts") != "selection":
            # Training on random actions alone would degrade the inherited critics.
            overrides.setdefault("loop.warmup_actions", "policy")
        rendering = self.rendering if overrides.get("task.pixels") else {}
        values = (
            rendering
            | self.get_overrides(PresetContext(method, task, spaces, overrides))
            | overrides
        )
        all_values = flatten_settings(to_settings(values))
        values |= get_many_env_overrides(all_values, bool(spaces.image)) | overrides
        if time_limit and values["exploration.kind"] == "pink":
            decisions = math.ceil(time_limit / values.get("task.frame_skip", 1))
            values.setdefault("exploration.pink_steps", min(max(decisions, 2), MAX_PINK_STEPS))
        return to_settings(values)


PRESETS = {
    "fast": Preset(fast.get_fast_overrides, fast.RENDERING),
    "paper": Preset(paper.get_paper_overrides, {}),
    "paper-matched": Preset(paper.get_paper_matched_overrides, {}),
    "tiny": Preset(fast.get_tiny_overrides, fast.RENDERING | {"task.image_size": 16}),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise unknown_name_error("preset", name, PRESETS)
    return PRESETS[name]


def apply_env_count(user_overrides: Overrides, batch_size: int | None) -> Overrides:
    """Set task.num_envs to the `batch_size` of a user's vector env."""
    if batch_size is None:
        return user_overrides
    if (
        "task.num_envs" in user_overrides
        and (count := to_settings(user_overrides).task.num_envs) != batch_size
    ):
        raise UsageError(
            f"task.num_envs is {count}, but the factory returns a vector env with "
            f"num_envs={batch_size}. Remove the setting."
        )
    return user_overrides | {"task.num_envs": batch_size}
