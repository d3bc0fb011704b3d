"""Finds the source run of `init.run`, and checks that it is compatible with the new run."""

from pathlib import Path

from tenuto.errors import UsageError
from tenuto.methods.table import METHODS, Method
from tenuto.runs.directory import RunDirectory
from tenuto.settings.read import Overrides, flatten_settings, format_value, to_settings
from tenuto.settings.requirements import has_effect
from tenuto.settings.schema import Settings
from tenuto.tasks.groups import get_group_members
from tenuto.tasks.spaces import Spaces

# Settings that determine the shape or the meaning of the copied weights, by `init.parts`.
_SELECTION_SETTINGS = "learner.hidden_sizes learner.scale_observations"
_REQUIRED_EQUAL_SETTINGS = {
    "selection": _SELECTION_SETTINGS,
    "all": f"""{_SELECTION_SETTINGS} learner.kind learner.critic_norm learner.value_gain
        learner.min_log_std learner.critic_widening task.frame_stack
        encoder.channels encoder.kernels encoder.strides
        encoder.features encoder.contrast encoder.moments encoder.shared_trunk
        persistence.durations persistence.longest_hold persistence.heads""",
}


def resolve_init_path(overrides: Overrides, base_directory: Path = Path()) -> Overrides:
    """Make `init.run` absolute, since the run may resume from another working directory."""
    run = to_settings(overrides).init.run
    return (
        overrides | {"init.run": str((base_directory / Path(run).expanduser()).resolve())}
        if run
        else overrides
    )


def find_init_source(method: Method, settings: Settings, spaces: Spaces, seed: int) -> RunDirectory:
    """`init.run` is a run directory, or a study's arm, whose run of the same `seed` is used."""
    _require_selection_policy(method, settings, spaces)
    source = RunDirectory(str(settings.init.run))
    if not source.contains_run and any(source.path.glob("seed-*")):
        source = RunDirectory(source.path / f"seed-{seed}")
    try:
        _require_compatible_source(source, method, settings, spaces)
    except UsageError as error:
        raise UsageError(f"Cannot start from {source.path}. {error}") from None
    return source


def _require_selection_policy(method: Method, settings: Settings, spaces: Spaces) -> None:
    init = settings.init
    if not (init.freeze or init.parts == "selection"):
        return
    option = "init.freeze" if init.freeze else "init.parts selection"
    if not method.uses_rule("sdar"):
        cause = f"{method.name} has no selection policy. Use sdar or snap-sdar, or remove it"
    elif spaces.image:
        cause = "on images that policy reads an encoder that is still trained. Remove it"
    elif init.freeze and any(settings.limits.switch_rate):
        cause = "limits.switch_rate is enforced by training that policy. Remove one of the two"
    else:
        return
    raise UsageError(f"{option} applies to SDAR's selection policy, but {cause}.")


def _require_compatible_source(
    source: RunDirectory, method: Method, settings: Settings, spaces: Spaces
) -> None:
    record, manifest = source.read(), source.checkpoint.manifest()
    if not (manifest and manifest.counters.updates):
        raise UsageError("It has saved nothing that it learned. Train it past its warm-up.")
    for name in ("observation", "action"):
        if getattr(record.spaces, name) != getattr(spaces, name):
            raise UsageError(
                f"Its {name} space is another. It has {record.spaces}. This task has {spaces}. "
                "Use a variant of its task with the same spaces."
            )
    if (
        record.method in METHODS
        and not method.user_class
        and METHODS[record.method].rule != method.rule
    ):
        raise UsageError(
            f"It is a run of {record.method}, which has other networks than {method.name}. "
            f"Use the method {record.method}, or another run."
        )
    source_values, target_values = flatten_settings(record.settings), flatten_settings(settings)
    parts = method.get_active_parts(settings, spaces)
    names = [
        name
        for name in _REQUIRED_EQUAL_SETTINGS[settings.init.parts].split()
        if has_effect(name, parts)
    ]
    mismatches = [name for name in names if source_values[name] != target_values[name]]
    groups = (record.settings.persistence.groups, settings.persistence.groups)
    if len({get_group_members(grouping, spaces.action_size) for grouping in groups}) > 1:
        mismatches.append("persistence.groups")
    if mismatches:
        instructions = "; ".join(
            f"{name} to {format_value(source_values[name])}" for name in mismatches
        )
        raise UsageError(f"Its networks were built with other settings. Set {instructions}.")
