"""Split a CSV file into a header and rows, and parse its numbers."""

import csv
import io
import itertools
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from tenuto.errors import UsageError

MAX_HEADER_ROW = 20
_DECIMAL_NUMBER = re.compile(r"[-+−]?\d*([.,])\d+([eE][-+−]?\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+−]?[1-9]\d{0,2}([.,])\d{3}")


class Row(NamedTuple):
    line_number: int
    cells: list[str]  # one per header column


class CsvTable(NamedTuple):
    header: list[str]
    rows: list[Row]
    delimiter: str
    preamble: list[str]  # the lines above the header

    def find_column(self, *names: str) -> int | None:
        """Return the index of the first of `names` that the header has, ignoring case."""
        header = [name.casefold() for name in self.header]
        for name in (name.strip().casefold() for name in names):
            if header.count(name) > 1:
                raise UsageError(f"two columns are called {name}. Remove or rename one.")
            if name in header:
                return header.index(name)
        return None


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Convert any error from reading or parsing `path` to a `UsageError` that names it."""
    try:
        yield
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    except (UsageError, csv.Error) as error:
        raise UsageError(f"In {path}: {error}") from None


def read_table(path: Path, known_columns: Collection[str]) -> CsvTable:
    """Read `path`. Its header is the first row with the most `known_columns` (in lower case)."""
    text = unicodedata.normalize("NFKC", path.read_text(encoding="utf-8-sig"))
    delimiter, header_index = _find_header(text, known_columns)
    lines = list(io.StringIO(text))
    # The lines above the header need not be valid CSV: a monitor file has JSON there.
    reader = csv.reader(
        lines[header_index:], delimiter=delimiter, skipinitialspace=True, strict=True
    )
    rows = [
        Row(header_index + reader.line_num, [" ".join(cell.split()) for cell in cells])
        for cells in reader
    ]
    if not rows:
        raise UsageError("the file is empty.")
    header = rows[0].cells
    body = []
    for line_number, cells in rows[1:]:
        if any(cells[len(header) :]):
            raise UsageError(
                f"line {line_number}: it has more cells than the header. "
                f"Quote any cell that contains {delimiter!r}."
            )
        if any(cells) and cells != header:
            body.append(Row(line_number, (cells + [""] * len(header))[: len(header)]))
    return CsvTable(header, body, delimiter, lines[:header_index])


def _find_header(text: str, known_columns: Collection[str]) -> tuple[str, int]:
    """Return the delimiter and the header's line index."""
    scores = {}
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        index = 0
        for cells in itertools.islice(reader, MAX_HEADER_ROW):
            names = {cell.strip().casefold() for cell in cells}
            known_count = sum(name in known_columns for name in names)
            scores[delimiter, index] = known_count, -index, len(cells)
            index = reader.line_num
    return max(scores, key=scores.__getitem__, default=(",", 0))


class _Cell(NamedTuple):
    line_number: int
    text: str


class NumberParser:
    """Parses numbers with one decimal separator for a whole table."""

    def __init__(self, table: CsvTable, column_indices: Iterable[int]) -> None:
        self._is_comma_delimited = table.delimiter == ","
        # By decimal separator, the first cell in which it cannot be a thousands separator.
        self._examples: dict[str, _Cell] = {}
        for row, index in itertools.product(table.rows, column_indices):
            text = row.cells[index]
            if (match := _DECIMAL_NUMBER.fullmatch(text)) and not _AMBIGUOUS_NUMBER.fullmatch(text):
                self._examples.setdefault(match[1], _Cell(row.line_number, text))

    def parse_number(self, text: str, column: str) -> float:
        if match := _DECIMAL_NUMBER.fullmatch(text):
            self._check_separator(text, match[1], column)
        normalized = text.replace("−", "-")
        with suppress(ValueError):
            number = float(normalized if self._is_comma_delimited else normalized.replace(",", "."))
            if math.isfinite(number):
                return number
        raise UsageError(
            f"its {column} is {text!r:.40}. Write a plain finite number, such as -1234.5."
        )

    def _check_separator(self, text: str, separator: str, column: str) -> None:
        advice = "Save the file with commas between cells, and numbers such as 1234.5."
        if self._is_comma_delimited:
            is_decimal = separator == "."
        elif conflict := self._examples.get("," if separator == "." else "."):
            raise UsageError(
                f"its {column} is {text}, but line {conflict.line_number} has {conflict.text}, "
                f"with a different decimal separator. {advice}"
            )
        else:
            is_decimal = separator in self._examples
        if _AMBIGUOUS_NUMBER.fullmatch(text) and (column == "step" or not is_decimal):
            raise UsageError(
                f"its {column} is {text}, which may mean thousands or a fraction. {advice}"
            )
