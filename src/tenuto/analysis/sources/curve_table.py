"""Convert a CSV table to curves, by task, method and seed."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tenuto.analysis.sources.csv_table import CsvTable, NumberParser, Row
from tenuto.analysis.sources.log_formats import WANDB, LogFormat
from tenuto.analysis.sources.series import average_by_step
from tenuto.errors import UsageError
from tenuto.text import to_printable

LABEL_COLUMNS = ("task", "method", "seed")
REQUIRED_COLUMNS = (*LABEL_COLUMNS, "step", "return")
OPTIONAL_COLUMNS = (
    "wall_s", "wall_h", "switch_rate", "afr", "act_share", "budget_met", "random_return",
)  # fmt: skip
# The last word of a column that identifies a run or a row, and so is not a setting.
_IDENTIFIER = re.compile(r"(^|[\W_])(id|run|index|path|dir|file|url|host|time|timestamp|date)$")


class CurveKey(NamedTuple):
    task: str
    method: str
    seed: str


class Curve(NamedTuple):
    steps: np.ndarray
    values: dict[str, np.ndarray]


def _check_unique_wandb_steps(rows: list[Row], step_index: int) -> None:
    """W&B's `_step` never repeats within a run."""
    first_rows: dict[str, Row] = {}
    for row in rows:
        step = row.cells[step_index]
        if step and (first := first_rows.setdefault(step, row)) is not row:
            raise UsageError(
                f"lines {first.line_number} and {row.line_number} both have _step {step}, so the "
                "file has several runs. Name their ID column with --columns seed=NAME."
            )


class CurveTable:
    """`columns` maps Tenuto's column names to the table's. `log_format` supplies the others."""

    def __init__(
        self, table: CsvTable, columns: Mapping[str, str], log_format: LogFormat | None
    ) -> None:
        self._table = table
        self._columns = columns
        self._log_format = log_format
        aliases = {}
        if log_format:
            aliases = {
                "step": log_format.step,
                "return": log_format.returns,
                "wall_s": log_format.elapsed_seconds,
            }
        self.indices: dict[str, int] = {}
        self._qualifiers: dict[str, list[int]] = {}  # the columns after a + in `columns`
        for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS):
            requested, *qualifiers = self._split_names(columns.get(name, ""))
            # The default names still apply, so that one report can have files of several kinds.
            index = table.find_column(*filter(None, [requested]), *aliases.get(name, ()), name)
            if index is not None:
                self.indices[name] = index
            if name in LABEL_COLUMNS:
                self._qualifiers[name] = self._find_columns(qualifiers)
        timestamp_index = table.find_column(*log_format.timestamp) if log_format else None
        self._has_timestamps = False
        if timestamp_index is not None and not self.indices.keys() & {"wall_s", "wall_h"}:
            self.indices["wall_s"] = timestamp_index
            self._has_timestamps = True
        self._numeric = {n: i for n, i in self.indices.items() if n not in LABEL_COLUMNS}
        self._parser = NumberParser(table, self._numeric.values())
        self._spellings: dict[tuple[str, str], str] = {}

    def _split_names(self, names: str) -> list[str]:
        return [names] if names in self._table.header else names.split("+")

    def _find_columns(self, names: list[str]) -> list[int]:
        return [i for name in names if name and (i := self._table.find_column(name)) is not None]

    def get_column_name(self, name: str) -> str:
        return self._table.header[self.indices[name]]

    def parse_curves(self, labels: Mapping[str, str]) -> dict[CurveKey, Curve]:
        """`labels` has the values of absent columns. Rows with the same step are averaged."""
        self._check_required_columns(labels)
        runs: dict[CurveKey, list[tuple[Row, dict[str, float]]]] = {}
        for row in self._table.rows:
            # A log has a row for every write, whichever metrics it had.
            if self._log_format and all(self._is_missing(row, n) for n in ("return", "wall_s")):
                continue
            if self._log_format and all(self._is_missing(row, n) for n in ("return", "step")):
                continue
            try:
                key = CurveKey(*(self._parse_label(row, name, labels) for name in LABEL_COLUMNS))
                runs.setdefault(key, []).append((row, self._parse_numbers(row)))
            except UsageError as error:
                raise UsageError(f"line {row.line_number}: {error}") from None
        if not self._log_format:
            self._check_extra_columns(runs)
        elif self._log_format == WANDB and (index := self._table.find_column("_step")) is not None:
            for run in runs.values():
                _check_unique_wandb_steps([row for row, _ in run], index)
        curves = {key: self._to_curve([numbers for _, numbers in run]) for key, run in runs.items()}
        return {key: curve for key, curve in curves.items() if len(curve.steps)}

    def _check_required_columns(self, labels: Mapping[str, str]) -> None:
        missing = [name for name in REQUIRED_COLUMNS if name not in self.indices | dict(labels)]
        if not missing:
            return
        advice = f"Say which is which, as in --columns {missing[0]}=NAME"
        if missing_labels := [f"{name}=VALUE" for name in missing if name in LABEL_COLUMNS]:
            advice += f", or give constants with --labels {' '.join(missing_labels)}"
        raise UsageError(
            f"there is no column {', '.join(self._columns.get(name, name) for name in missing)}. "
            f"It has: {', '.join(filter(None, self._table.header))[:200]!r}. {advice}."
        )

    def _is_missing(self, row: Row, name: str) -> bool:
        if name not in self.indices:
            return True
        cell = row.cells[self.indices[name]]
        return not cell or (self._log_format is not None and cell.casefold() == "nan")

    def _get_required_cell(self, row: Row, name: str) -> str:
        if self._is_missing(row, name):
            raise UsageError(f"its {name} is empty. Fill it in, or remove the row.")
        return row.cells[self.indices[name]]

    def _parse_label(self, row: Row, name: str, labels: Mapping[str, str]) -> str:
        label = self._get_required_cell(row, name) if name in self.indices else labels[name]
        if name == "seed":
            label = re.sub(r"^(\d+)[.,]0+$", r"\1", label)
        else:
            normalized = to_printable(label).casefold().strip(". ")
            if (first := self._spellings.setdefault((name, normalized), label)) != label:
                raise UsageError(
                    f"its {name} is {label!r}, and earlier {first!r}. Use one spelling."
                )
        qualifiers = [f"{self._table.header[i]}={row.cells[i]}" for i in self._qualifiers[name]]
        return f"{label} ({', '.join(qualifiers)})" if qualifiers else label

    def _parse_numbers(self, row: Row) -> dict[str, float]:
        step = self._get_required_cell(row, "step")
        if not self._log_format:
            self._get_required_cell(row, "return")
        numbers = {
            name: math.nan
            if self._is_missing(row, name)
            else self._parser.parse_number(row.cells[index], name)
            for name, index in self._numeric.items()
        }
        if numbers["step"] < 0 or numbers["step"] % 1:
            raise UsageError(f"its step is {step}. Give whole env steps, from 0 up.")
        return numbers

    def _to_curve(self, rows: list[dict[str, float]]) -> Curve:
        arrays = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        row_steps = arrays.pop("step")
        has_return = np.isfinite(arrays["return"])
        steps = np.unique(row_steps[has_return])
        values = {
            n: average_by_step(row_steps[has_return], x[has_return])[1] for n, x in arrays.items()
        }
        if "wall_h" in values:
            values.setdefault("wall_s", 3600 * values.pop("wall_h"))
        elif self._log_format and (has_time := np.isfinite(arrays.get("wall_s", np.nan))).any():
            # Stable-Baselines3 logs the time and the evaluation return in different rows.
            seconds = arrays["wall_s"][has_time]
            origin = seconds.min() if self._has_timestamps else 0
            time_steps, seconds = average_by_step(row_steps[has_time], seconds - origin)
            values["wall_s"] = np.interp(steps, time_steps, seconds, np.nan, np.nan)
        return Curve(steps, values)

    def _check_extra_columns(
        self, runs: Mapping[CurveKey, list[tuple[Row, dict[str, float]]]]
    ) -> None:
        """Raise if a column that is not read distinguishes rows or seeds that would be averaged."""
        ignored = self._find_columns(self._split_names(self._columns.get("ignore", "")))
        used = {*self.indices.values(), *ignored}
        used.update(index for indices in self._qualifiers.values() for index in indices)
        extra = [
            index for index, name in enumerate(self._table.header) if name and index not in used
        ]
        episode_index = self._table.find_column("episode")
        first_row_by_setting: dict[tuple[str, str, int], Row] = {}
        for key, run in runs.items():
            rows_by_step: dict[float, list[Row]] = {}
            for row, numbers in run:
                rows_by_step.setdefault(numbers["step"], []).append(row)
            for rows in rows_by_step.values():
                if episode_index is None or len({r.cells[episode_index] for r in rows}) < len(rows):
                    self._check_equal_cells(
                        rows,
                        [i for i in extra if i != episode_index],
                        "task, method, seed and step",
                    )
            if len(rows_by_step) < 2:
                continue  # a setting cannot be distinguished from a metric
            for index in extra:
                is_setting = len({row.cells[index] for row, _ in run}) == 1
                if is_setting and not _IDENTIFIER.search(self._table.header[index].casefold()):
                    row = run[0][0]
                    first = first_row_by_setting.setdefault((key.task, key.method, index), row)
                    self._check_equal_cells([first, row], [index], "task and method")

    def _check_equal_cells(self, rows: list[Row], indices: list[int], shared: str) -> None:
        first = rows[0]
        for row in rows[1:]:
            if different := [i for i in indices if row.cells[i] != first.cells[i]]:
                names = "+".join(self._table.header[i] for i in different)
                cells = ", ".join(
                    f"{self._table.header[i]} ({first.cells[i]} and {row.cells[i]})"
                    for i in different
                )
                method = self._columns.get("method", "method")
                raise UsageError(
                    f"lines {first.line_number} and {row.line_number} have the same {shared}, but "
                    f"differ in {cells:.200}. For separate arms, give --columns "
                    f"'method={method}+{names}'. To average them, give --columns 'ignore={names}'."
                )
