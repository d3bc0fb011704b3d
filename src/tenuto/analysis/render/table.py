"""The `Table` type, and its conversion to text, CSV and LaTeX."""

import csv
import io
import math
from collections.abc import Sequence
from typing import NamedTuple

from tenuto import text
from tenuto.analysis.intervals import Estimate

Cell = str | int | float | Estimate


def format_number(value: float, magnitude: float | None = None) -> str:
    """Format `value` with a precision that suits `magnitude`, by default `abs(value)`."""
    if not math.isfinite(value):
        return "" if math.isnan(value) else "inf"
    magnitude = abs(value) if magnitude is None else magnitude
    digits = 0 if magnitude >= 1000 else 1 if magnitude >= 20 else 3 if 0 < magnitude < 0.1 else 2
    return f"{value:z,.{digits}f}"


def format_cell(cell: Cell) -> tuple[str, str]:
    """Return the text of `cell`'s value, and the text of its interval."""
    if isinstance(cell, Estimate):
        magnitude = max(abs(cell.value), 0.1)
        bounds = f"[{format_number(cell.low, magnitude)}, {format_number(cell.high, magnitude)}]"
        return format_number(cell.value, magnitude), "" if math.isnan(cell.low) else bounds
    if isinstance(cell, str):
        return text.to_printable(cell), ""
    return f"{cell:,}" if isinstance(cell, int) else format_number(cell), ""


def _to_csv_value(cell: Cell) -> Cell:
    if isinstance(cell, str):
        return text.escape_spreadsheet(cell)
    return "" if isinstance(cell, float) and math.isnan(cell) else cell


class Table(NamedTuple):
    name: str  # the stem of its file names
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def to_text_rows(self) -> list[list[str]]:
        lines = (self.header, *self.rows)
        return [[" ".join(format_cell(cell)).strip() for cell in row] for row in lines]

    def get_numeric_columns(self) -> list[bool]:
        columns = range(len(self.header))
        return [any(not isinstance(row[i], str) for row in self.rows) for i in columns]

    def csv(self) -> str:
        """Return CSV at full precision, with two extra columns for each interval."""
        interval_columns = [
            any(isinstance(r[i], Estimate) for r in self.rows) for i in range(len(self.header))
        ]

        def expand_intervals(row: Sequence[Cell], is_header: bool) -> list[Cell]:
            cells: list[Cell] = []
            for cell, has_bounds in zip(row, interval_columns, strict=True):
                bounds = (f"{cell} low", f"{cell} high") if is_header else ("", "")
                cells += (
                    cell if isinstance(cell, Estimate) else [cell, *(bounds if has_bounds else ())]
                )
            return [_to_csv_value(cell) for cell in cells]

        lines = [
            expand_intervals(self.header, is_header=True),
            *(expand_intervals(row, is_header=False) for row in self.rows),
        ]
        csv.writer(file := io.StringIO()).writerows(lines)
        return file.getvalue()

    def to_latex(self) -> str:
        """Return a `tabular` environment, which needs the booktabs package."""
        alignment = "".join("r" if is_numeric else "l" for is_numeric in self.get_numeric_columns())

        def format_latex_cell(cell: Cell) -> str:
            value, bounds = format_cell(cell)
            if isinstance(cell, str):
                return text.escape_latex(value)
            value = value.replace("-", "$-$").replace("inf", r"$\infty$")
            return value + (rf" {{\scriptsize {bounds.replace('-', '$-$')}}}" if bounds else "")

        header, *rows = (
            " & ".join(map(format_latex_cell, row)) + r" \\" for row in (self.header, *self.rows)
        )
        lines = [
            f"% {text.to_printable(self.title)}. {text.to_printable(self.caption)}",
            rf"\begin{{tabular}}{{{alignment}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
        ]
        return "\n".join(lines) + "\n"
