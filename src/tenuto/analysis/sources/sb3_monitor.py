"""Stable-Baselines3's monitor files: a JSON comment, then a row per training episode."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, FiniteFloat, ValidationError

from tenuto.analysis.sources.csv_table import CsvTable, NumberParser
from tenuto.errors import UsageError

MONITOR_COLUMNS = ("r", "l", "t")  # return, length, and seconds since t_start
MONITOR_SUFFIX = "monitor.csv"


class _Metadata(BaseModel):
    t_start: FiniteFloat = 0
    env_id: str | None = None


class Monitor(NamedTuple):
    """Each array has one value per episode."""

    path: Path
    env_id: str | None
    start_time: float
    returns: np.ndarray
    lengths: np.ndarray
    end_times: np.ndarray


def parse_monitor(path: Path, table: CsvTable) -> Monitor | None:
    """Return None if `table` lacks any of `MONITOR_COLUMNS`."""
    indices = {name: i for name in MONITOR_COLUMNS if (i := table.find_column(name)) is not None}
    if len(indices) < len(MONITOR_COLUMNS):
        return None
    comment = next((line[1:] for line in table.preamble if line[:2] == "#{"), "{}")
    try:
        metadata = _Metadata.model_validate_json(comment.rstrip(table.delimiter + "\n"))
    except ValidationError:
        raise UsageError("the #{...} line is not valid monitor metadata. Remove it.") from None
    parser, episodes = NumberParser(table, indices.values()), []
    for row in table.rows:
        try:
            episode = {name: parser.parse_number(row.cells[i], name) for name, i in indices.items()}
            if episode["l"] < 1 or episode["l"] % 1:
                raise UsageError(f"its l is {episode['l']}. Give a positive whole episode length.")
        except UsageError as error:
            raise UsageError(f"line {row.line_number}: {error}") from None
        episodes.append(list(episode.values()))
    returns, lengths, seconds = np.reshape(episodes, (-1, len(MONITOR_COLUMNS))).T
    # `t` restarts from zero when a resumed run appends to the file.
    intervals = np.diff(seconds, prepend=0)
    end_times = metadata.t_start + np.where(intervals < 0, seconds, intervals).cumsum()
    env_id = None if metadata.env_id == "None" else metadata.env_id
    return Monitor(path, env_id, metadata.t_start, returns, lengths, end_times)


def group_parallel_envs(monitors: Sequence[Monitor]) -> list[list[Monitor]]:
    """Group the files of each run.

    `make_vec_env` writes `RANK.monitor.csv` for each env of a run. Such files are one run if they
    have the same directory and `env_id`, and overlap in time.
    """
    groups: dict[tuple[Path, str | None], list[list[Monitor]]] = {}
    for monitor in sorted(monitors, key=lambda monitor: monitor.start_time):
        path = monitor.path.absolute()
        has_rank = path.name.removesuffix(f".{MONITOR_SUFFIX}").isdigit()
        runs = groups.setdefault((path.parent if has_rank else path, monitor.env_id), [])
        if runs and any(monitor.start_time < other.end_times[-1] for other in runs[-1]):
            runs[-1].append(monitor)
        else:
            runs.append([monitor])
    return [run for runs in groups.values() for run in runs]


def merge_monitors(monitors: Sequence[Monitor]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return one run's steps and values, with the episodes in order of their end times."""
    end_times = np.concatenate([monitor.end_times for monitor in monitors])
    order = np.argsort(end_times, kind="stable")
    steps = np.concatenate([monitor.lengths for monitor in monitors])[order].cumsum()
    return steps, {
        "return": np.concatenate([monitor.returns for monitor in monitors])[order],
        "wall_s": end_times[order] - min(monitor.start_time for monitor in monitors),
    }
