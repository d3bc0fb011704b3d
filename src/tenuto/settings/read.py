"""Convert flags, TOML files, dicts and typed objects to one validated dict of dotted names."""

import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from tenuto.errors import UsageError, find_closest_match, unknown_name_error
from tenuto.settings.schema import Group, Job, Settings, get_traced_fields

Overrides = dict[str, Any]
SettingsLike = Mapping[str, Any] | Group

GROUPS: dict[str, type[Group]] = {name: type(group) for name, group in Settings()}
FIELDS: dict[str, FieldInfo] = {
    f"{group}.{name}": field
    for group, schema in GROUPS.items()
    for name, field in schema.model_fields.items()
}


def get_required_parts(name: str) -> list[str]:
    """Return the parts that read the setting `name`. Empty if it always has an effect."""
    extra = FIELDS[name].json_schema_extra
    assert isinstance(extra, dict)
    return str(extra["needs"]).split()


def has_all_settings(overrides: Overrides) -> bool:
    """Whether `overrides` is complete, as another run's settings are."""
    return overrides.keys() == FIELDS.keys()


def read_overrides(overrides: SettingsLike | None) -> Overrides:
    """Return the values that `overrides` sets, by dotted name. Unknown names raise UsageError."""
    if overrides is None:
        return {}
    for group, schema in GROUPS.items():
        if isinstance(overrides, schema):
            overrides = {group: overrides}
    if not isinstance(overrides, Mapping | Settings):
        raise UsageError(
            f"settings must be a dict such as {{'learner.gamma': 0.9}} or a tenuto.Settings, "
            f"not {type(overrides).__name__}."
        )
    values: Overrides = {}
    for name, value in _iterate_settings(overrides, ""):
        if name in values:
            raise UsageError(f"The setting {name} is given twice. Keep one of them.")
        values[name] = value
    return values


def flatten_settings(settings: Settings) -> Overrides:
    """Return every setting's JSON value, by dotted name."""
    return read_overrides(settings.model_dump(mode="json"))


def get_static_settings(settings: Settings) -> Overrides:
    """Return what runs must share to train in one program: all but the traced values."""
    values = flatten_settings(settings)
    for group in ("learner", "persistence"):
        for name in get_traced_fields(GROUPS[group]):
            del values[f"{group}.{name}"]
    return values | {"limits.switch_rate": any(settings.limits.switch_rate)}


def _iterate_settings(
    overrides: Mapping[str, Any] | Group, prefix: str
) -> Iterator[tuple[str, Any]]:
    items = overrides.model_dump(exclude_unset=True) if isinstance(overrides, Group) else overrides
    for key, value in items.items():
        name = prefix + str(key).replace("-", "_")
        if name in FIELDS:
            yield name, value
        elif name in GROUPS and isinstance(value, Mapping | Group):
            yield from _iterate_settings(value, f"{name}.")
        elif name in GROUPS:
            example = next(field for field in FIELDS if field.startswith(f"{name}."))
            raise UsageError(f"'{name}' is a group of settings. Name one, such as {example}.")
        elif isinstance(value, Mapping) and not prefix:
            raise unknown_name_error("group of settings", name, GROUPS)
        else:
            raise unknown_setting_error(name)


def unknown_setting_error(name: str, flag: bool = False) -> UsageError:
    """Return the error for an unknown `name`. With `flag`, the suggestion is a flag."""
    key = name.removeprefix("--").replace("-", "_")
    if key in Job.model_fields:
        return UsageError(f"'{key}' is not a setting of a group. Pass it as a separate argument.")
    # The most common mistake is a valid field with a wrong or missing group.
    same_name = [field for field in FIELDS if field.split(".")[1] == key.split(".")[-1]]
    match = (
        find_closest_match(key, same_name)
        or next(iter(same_name), None)
        or find_closest_match(key, FIELDS)
    )
    if match and flag:
        match = to_flag(match)
    suggestion = f" Did you mean '{match}'?" if match else ""
    return UsageError(
        f"Unknown setting '{name}'.{suggestion} `tenuto train --help` lists them all."
    )


def format_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return " ".join(map(format_value, value)) or "unset"
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value)


def format_variant_name(name: str, values: Overrides) -> str:
    """Return `name` with the `values` that distinguish it from others of that name."""
    listed = ", ".join(f"{setting}={format_value(value)}" for setting, value in values.items())
    return f"{name} ({listed})" if values else name


def to_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def read_request(
    config: str | os.PathLike[str] | None, settings: SettingsLike | None, **arguments: Any
) -> tuple[Job, Overrides]:
    """Return the job and the overrides of a call. Its arguments override the `config` file."""
    file_job, file_settings = ({}, {}) if config is None else read_config(config)
    job = validate_model(Job, file_job | {k: v for k, v in arguments.items() if v is not None})
    return job, file_settings | read_overrides(settings)


def read_config(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Overrides]:
    """Return a TOML file's job fields (method, preset, steps, seed) and its settings."""
    with open_toml(path) as table:
        job = {name: table.pop(name) for name in Job.model_fields if name in table}
        validate_model(Job, job)
        values = read_overrides(table)
        to_settings(values)
    return job, values


@contextmanager
def open_toml(path: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Yield the parsed file. A UsageError inside the context is prefixed with `path`."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        yield tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        # Escaped to ASCII, so that a curly quote or a no-break space is visible.
        lines = [text.split("\n")[int(n) - 1] for n in re.findall(r"at line (\d+)", str(error))]
        excerpt = f": {lines[0]!a:.100}" if lines else ""
        raise UsageError(
            f"{path} is not valid TOML: {error}{excerpt}. Fix it; text needs quotes, as in "
            'method = "sdar", and a decimal number needs a point, as in gamma = 0.9.'
        ) from None
    except UsageError as error:
        raise UsageError(f"In {path}: {error}") from None


def to_settings(values: Overrides) -> Settings:
    """Return the default settings, overridden by `values`."""
    nested: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        group, field = name.split(".")
        nested.setdefault(group, {})[field] = value
    return validate_model(Settings, nested)


def validate_model[G: Group](schema: type[G], values: Mapping[str, Any]) -> G:
    """Build `schema` from the `values` that are not None. UsageError names the first invalid."""
    try:
        return schema.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        raise UsageError(format_validation_error(error)) from None


def format_validation_error(error: ValidationError) -> str:
    """Format Pydantic's first error as a sentence."""
    details = error.errors()[0]
    name = ".".join(part for part in details["loc"] if isinstance(part, str))
    reason = details["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    if details["type"] in ("missing", "json_invalid"):
        return f"{name}: {reason}.".removeprefix(": ")
    return f"{name or 'The value'} cannot be {details['input']!r:.80}: {reason}."
