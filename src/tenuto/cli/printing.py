"""Prints JSON and aligned tables to stdout."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json


def print_json(value: Any) -> None:
    print(json.dumps(json.loads(to_json(value, inf_nan_mode="null")), indent=2))  # ASCII only


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
