"""The types of settings, and their parsers for values from flags, files and Python."""

import numbers
import os
import re
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BeforeValidator,
    Field,
    Json,
    JsonValue,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
)


def _parse_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    if isinstance(value, str) and re.fullmatch(r"[\d.]+[eE]\+?\d+", value):
        return float(value)  # so that 1e5 is a valid integer
    return value


def _parse_list(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str):
        return re.split(r"[,\s]+", value.strip("[](), "))
    return [value] if isinstance(value, numbers.Real) else value


def _parse_optional_number(value: Any) -> Any:
    return None if str(value).lower() in ("none", "null", "inf") else _parse_number(value)


def _parse_per_actuator(value: Any) -> Any:
    value = _parse_list(value)
    return [*map(_parse_optional_number, value)] if isinstance(value, list | tuple) else value


def _parse_json(value: Any) -> Any:
    return TypeAdapter(Json).validate_python(value) if isinstance(value, str) else value


def _parse_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _parse_groups(value: Any) -> Any:
    """Return pairs instead of a dict, since a rule's static settings must be hashable."""
    if value in ("each", "all"):
        return value
    actuators = Annotated[tuple[Annotated[Integer, Field(ge=0)], ...], Field(min_length=1)]
    try:
        groups_by_name = dict(value) if isinstance(value, tuple) else _parse_json(value)
        groups_by_name = TypeAdapter(dict[str, actuators]).validate_python(groups_by_name)
    except (TypeError, ValueError):
        example = '{"left": [0, 1], "right": [2, 3]}'
        raise ValueError(f"it must be each, all, or lists of actuators such as {example}") from None
    return tuple(groups_by_name.items())


Real = Annotated[float, BeforeValidator(_parse_number)]
Integer = Annotated[int, BeforeValidator(_parse_number)]
Sizes = Annotated[
    tuple[Annotated[Integer, Field(ge=1, le=8192)], ...],
    Field(min_length=1, max_length=16),
    BeforeValidator(_parse_list),
]
T = TypeVar("T")
NonEmptyTuple = Annotated[
    tuple[T, ...], BeforeValidator(_parse_list), Field(min_length=1, max_length=20)
]
PerActuator = Annotated[tuple[T | None, ...], BeforeValidator(_parse_per_actuator)]
JsonObject = Annotated[dict[str, JsonValue], BeforeValidator(_parse_json)]
PathText = Annotated[str | None, BeforeValidator(_parse_path)]
Groups = Annotated[
    Literal["each", "all"] | tuple[tuple[str, tuple[int, ...]], ...],
    PlainValidator(_parse_groups),
    PlainSerializer(lambda groups: groups if isinstance(groups, str) else dict(groups)),
]
