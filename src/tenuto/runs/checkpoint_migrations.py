"""Converts the checkpoints of run formats 1 to 5, which share one layout, to the current one."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tenuto.runs.files import CorruptFileError
from tenuto.settings.schema import Settings

if TYPE_CHECKING:
    from tenuto.runs.checkpoint import Manifest

Arrays = dict[str, np.ndarray]
DECIDED_FLAG, KEY_SIZE = 4, 2
HOLD_FIELDS = ("action", "memory", "first", "remaining", "wait", "debt")  # in the order of `carry`
_RENAMED_IN_FORMAT_2 = {
    "collector.counter.projection": "collector.counter.coder.projection",
    "collector.counter.table": "collector.counter.table.counts",
}


def migrate_manifest(manifest: Any) -> Any:
    """Collect the counters and the replay of each env in `legacy_envs`."""
    if not isinstance(manifest, dict) or "replay_rng" not in manifest:
        return manifest
    manifest, counters = dict(manifest), dict(manifest.get("counters", {}))
    del manifest["replay_rng"]  # batches are now drawn from the update key
    first = {name: counters.pop(name, None) for name in ("episodes", "episode_steps")}
    envs = [first | {"replay": manifest.get("replay")}, *manifest.pop("other_envs", ())]
    return manifest | {"counters": counters, "replay": (), "legacy_envs": envs}


def migrate_policy_arrays(arrays: Arrays, step: int) -> Arrays:
    """The scales were fixed after the warm-up. They now adapt, as estimates from `step` steps."""
    if "learner.unit" not in arrays:
        return arrays
    arrays = dict(arrays)
    unit = arrays.pop("learner.unit")
    added = {"reward_scale.unit": unit, "reward_scale.std": unit}
    added |= {"reward_scale.mean": np.array(0), "reward_scale.count": np.array(step)}
    if "learner.standardiser.mean" in arrays:
        added |= {
            "normalizer.mean": arrays.pop("learner.standardiser.mean"),
            "normalizer.std": arrays.pop("learner.standardiser.deviation"),
            "normalizer.update_count": np.array(step),
            "normalizer.max_score": np.array(np.finfo(np.float32).max),  # it had no bound
        }
    return arrays | {f"learner.{name}": value.astype(np.float32) for name, value in added.items()}


class LegacyState(NamedTuple):
    manifest: "Manifest"
    settings: Settings
    read_rows: Callable[[int, int], Arrays]  # of the restored buffer
    policy: Arrays


def migrate_training_arrays(
    stored: Arrays, expected: Arrays, legacy: LegacyState, path: Path
) -> Arrays:
    """Return the arrays of a `training-*` file under the names of `expected`."""
    stored = {_RENAMED_IN_FORMAT_2.get(name, name): array for name, array in stored.items()}
    envs = legacy.manifest.legacy_envs
    arrays = {
        "buffer.stop": np.array([env.replay[-1].stop for env in envs], np.int32),
        "env_step_count": np.array(legacy.manifest.counters.steps, np.int32),
        "episode_state.finished_count": np.array([env.episodes for env in envs], np.int32),
        "episode_state.step": np.array([env.episode_steps for env in envs], np.int32),
    }
    try:
        for name in expected:
            if name.startswith("episode_state.") and name not in arrays:
                arrays[name] = expected[name]  # restoring the env recomputes the reward sums
            elif source := _get_stored_name(name, expected):
                arrays[name] = stored[source]
        actors = [_migrate_actor(stored, expected, legacy, index) for index in range(len(envs))]
    except (KeyError, ValueError) as error:
        raise CorruptFileError(
            path, f"its arrays are not those that run.json calls for ({error})"
        ) from None
    return arrays | {
        f"actor_state.{name}": np.stack([x[name] for x in actors]) for name in actors[0]
    }


def _get_stored_name(name: str, expected: Arrays) -> str | None:
    group, _, rest = name.partition(".")
    if group == "key":
        return "optimisers.key"
    if group == "rule_state":
        return f"collector.{rest}"
    if group != "optimizer_state":
        return None
    role, _, field, *parameter = rest.split(".", 3)
    prefix = f"optimisers.{'critic' if role == 'critic' else 'policy'}.{field}"
    if not parameter:
        return prefix
    # Moments were stored for the tuples (*critics, encoder, trunk) and (actor, rule).
    critics = "optimizer_state.critic.0.mu.learner.critic."
    count = len({x.removeprefix(critics).split(".")[0] for x in expected if x.startswith(critics)})
    positions = {
        "learner.critic.": "",
        "learner.encoder.": f"{count}.",
        "learner.trunk.": f"{count + 1}.",
        "learner.actor.": "0.",
        "rule.": "1.",
    }
    module = next(module for module in positions if parameter[0].startswith(module))
    return f"{prefix}.{positions[module]}{parameter[0].removeprefix(module)}"


def _migrate_actor(stored: Arrays, expected: Arrays, legacy: LegacyState, index: int) -> Arrays:
    """`carry` was the key's two words, then the hold's fields as float32 bits."""
    prefix, env = f"other_envs.{index - 1}." if index else "", legacy.manifest.legacy_envs[index]
    templates = {
        name.removeprefix("actor_state."): array[0]
        for name, array in expected.items()
        if name.startswith("actor_state.")
    }
    key, floats = np.split(stored[f"{prefix}carry"], [KEY_SIZE])
    actor, floats = {"key": key}, floats.view(np.float32)
    for name in (f"hold.{field}" for field in HOLD_FIELDS if f"hold.{field}" in templates):
        values, floats = np.split(floats, [templates[name].size])
        actor[name] = values.reshape(templates[name].shape).astype(templates[name].dtype)
    actor |= {name: stored[prefix + name] for name in templates if name.startswith("exploration.")}
    if "rule.bandit.current" in legacy.policy:  # UTE's λ was shared, and is now each env's own
        actor["hold.memory"] = np.full_like(
            actor["hold.memory"], legacy.policy["rule.bandit.current"]
        )

    task, newest = legacy.settings.task, env.replay[-1].stop - 1
    first_row = newest - env.episode_steps // task.frame_skip
    start = max(0, newest - task.frame_stack)
    rows = {name: x[:, index] for name, x in legacy.read_rows(start, newest + 1).items()}
    skip_remaining = -env.episode_steps % task.frame_skip
    if "skip_remaining" in templates:
        actor["skip_remaining"] = np.array(skip_remaining, np.int32)
    if "frames.history" in templates:
        last_seen = newest if skip_remaining else newest - 1
        numbers = np.arange(last_seen - task.frame_stack + 2, last_seen + 1)
        actor["frames.history"] = rows["observation"][np.maximum(numbers, first_row) - start]
        actor["frames.is_filled"] = np.array(env.episode_steps > 0)

    # All envs but the latest had chosen an action that was not yet carried out. Undo that choice.
    latest = (legacy.manifest.counters.steps - 1) % len(legacy.manifest.legacy_envs)
    if index != latest and env.episode_steps and not skip_remaining:
        was_decided = rows["flags"][-1] & DECIDED_FLAG
        actor["hold.remaining"] = np.array(
            0 if was_decided else actor["hold.remaining"] + 1, np.int32
        )
        actor |= {f"hold.{name}": rows[name][-2] for name in ("action", "wait") if name in rows}
    return actor
