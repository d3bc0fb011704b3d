"""Reject a setting that has no effect because no active part reads it."""

from collections.abc import Collection, Mapping

from tenuto.errors import UsageError
from tenuto.settings.read import Overrides, get_required_parts, has_all_settings
from tenuto.settings.schema import Settings

# How to enable each part. The table of methods adds the learners and the rules.
ENABLE_HINTS = {
    "policy-step": "use a method with an actor or a learned rule",
    "states": "use a task with state observations",
    "images": "learn from images, as with task.pixels",
    "rendering": "set task.pixels",
    "random-warmup": "set loop.warmup_actions to random",
    "novelty": "use the method snap or snap-sdar with the schedule novelty",
    "image-novelty": "use the method snap or snap-sdar on images, with the schedule novelty",
    "sketch": "use snap or snap-sdar with persistence.backend sketch",
    "categorical": "use a task with MultiBinary or MultiDiscrete actions",
    "init": "name a run with --init-from",
    "budget": "set limits.switch_rate",
    **{
        kind: f"set exploration.kind to {kind}"
        for kind in ("epsilon", "epsilon-zeta", "noisy-net", "pink")
    },
    **{k: f"use snap or snap-sdar with the schedule {k}" for k in ("linear", "sigmoid")},
    **{
        kind: f"use snap or snap-sdar with the counter {kind}"
        for kind in ("simhash", "quantised", "kmeans", "null")
    },
}


def get_active_parts(
    method_parts: Collection[str], settings: Settings, has_images: bool
) -> set[str]:
    """Return `method_parts` and the parts that `settings` enables."""
    config = settings.persistence
    parts = {*method_parts, settings.learner.kind, settings.exploration.kind}
    parts |= {"images" if has_images else "states", f"{settings.loop.warmup_actions}-warmup"}
    if any(settings.limits.switch_rate):
        parts.add("budget")
    if settings.init.run:
        parts.add("init")
    if settings.task.pixels:
        parts.add("rendering")
    if "snap" in parts:
        parts.add(config.schedule)
    if "novelty" in parts:
        parts |= {config.counter, "image-novelty"} if has_images else {config.counter}
        if config.counter != "kmeans":
            parts.add(config.backend)
    return parts


def has_effect(name: str, parts: set[str]) -> bool:
    return not get_required_parts(name) or not parts.isdisjoint(get_required_parts(name))


def reject_unused_settings(
    overrides: Overrides, parts: set[str], method: str, enable_hints: Mapping[str, str]
) -> None:
    if has_all_settings(overrides):
        return
    for name in overrides:
        if not has_effect(name, parts):
            advice = enable_hints[get_required_parts(name)[0]]
            raise UsageError(
                f"{name} has no effect on {method} as it is set up. Remove it, or {advice}."
            )
