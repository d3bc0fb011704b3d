"""An append-only CSV log that can be truncated to a checkpoint's step."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from tenuto.errors import UsageError
from tenuto.runs import files

Row = Mapping[str, float]


class Table:
    """Every row has a `step`. A row with a new key adds a column. Missing values are empty."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        self.path, self._columns = path, list(columns)

    @contextmanager
    def _read_complete_rows(self) -> Iterator[str]:
        """Yield the text without an incomplete last line, and convert parse errors."""
        try:
            text = self.path.read_text(encoding="utf-8-sig") if self.path.exists() else ""
            yield text[: text.rfind("\n") + 1]
        except (ValueError, TypeError, IndexError, csv.Error) as error:
            raise UsageError(
                f"{self.path} is not as Tenuto wrote it ({error}). "
                "Restore it, or move it away to continue with an empty log."
            ) from None

    def read(self) -> list[dict[str, float]]:
        with self._read_complete_rows() as text:
            lines = csv.DictReader(io.StringIO(text))
            rows = [
                {name: _parse_number(cell) for name, cell in line.items() if cell} for line in lines
            ]
            if any(row and "step" not in row for row in rows):
                raise ValueError("a row has no step")
        return [row for row in rows if row]

    def columns(self, *names: str) -> dict[str, np.ndarray]:
        """Return the existing columns in `names`, with NaN for empty cells. Faster than `read`."""
        with self._read_complete_rows() as text:
            header, *rows = [row for row in csv.reader(io.StringIO(text)) if row] or [[]]
            indices = {name: header.index(name) for name in names if name in header}
            if rows and "step" not in header:
                raise ValueError("a row has no step")
            return {
                name: np.array([row[index] or "nan" for row in rows], float)
                for name, index in indices.items()
            }

    def read_last_step(self) -> int:
        """Return the last complete row's step, or 0. Safe while another process appends."""
        with suppress(OSError, ValueError, IndexError), self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - 4096))
            return int(file.read().split(b"\n")[-2].split(b",")[0])
        return 0

    def rewind(self, step: int) -> None:
        """Drop the rows after `step`, which a resumed run will write again."""
        self._rewrite_file([row for row in self.read() if row["step"] <= step])

    def append(self, rows: Sequence[Row]) -> None:
        if any(name not in self._columns for row in rows for name in row):
            self._rewrite_file([*self.read(), *rows])
            return
        with files.catch_write_error(self.path), self.path.open("ab") as file:
            file.write(self._encode_rows(rows))

    def sync(self) -> None:
        with files.catch_write_error(self.path):
            files.fsync_path(self.path)

    def _rewrite_file(self, rows: Sequence[Row]) -> None:
        self._columns = list(dict.fromkeys([*self._columns, *(n for row in rows for n in row)]))
        files.write_atomically(
            self.path, self._encode_rows([{name: name for name in self._columns}, *rows])
        )

    def _encode_rows(self, rows: Sequence[Mapping[str, object]]) -> bytes:
        text = io.StringIO()
        csv.DictWriter(text, self._columns, lineterminator="\n").writerows(rows)
        return text.getvalue().encode()


def _parse_number(cell: str) -> float:
    return int(cell) if cell.isdigit() else float(cell)
