"""The column names of other tools' logs, and the layout of W&B's chart export."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from tenuto.analysis.sources.csv_table import CsvTable, Row
from tenuto.errors import UsageError


class LogFormat(NamedTuple):
    """Each tuple has alternative column names, in order of preference."""

    signature: tuple[str, ...]  # a table with any of these columns has this format
    step: tuple[str, ...]
    returns: tuple[str, ...]
    elapsed_seconds: tuple[str, ...] = ()
    timestamp: tuple[str, ...] = ()


_SB3_STEPS = ("time/total_timesteps", "time/total timesteps")
_SB3_RETURNS = ("eval/mean_reward", "rollout/ep_rew_mean")
WANDB = LogFormat(
    signature=("_step", "_runtime", "_timestamp"),
    step=("global_step", *_SB3_STEPS, "env_step", "env_steps", "step", "_step"),
    returns=(*_SB3_RETURNS, "eval/return", "charts/episodic_return", "episode_reward", "return"),
    elapsed_seconds=("_runtime",),
    timestamp=("_timestamp",),
)
SB3_PROGRESS = LogFormat(_SB3_STEPS, _SB3_STEPS, _SB3_RETURNS, ("time/time_elapsed",))
TENSORBOARD = LogFormat(("wall time",), ("step",), ("value",), timestamp=("wall time",))
_FORMATS = (WANDB, SB3_PROGRESS, TENSORBOARD)
LOG_COLUMNS = {name for log_format in _FORMATS for names in log_format for name in names}
_CHART_COLUMN = re.compile(r"(.+) - (.+)")


def detect_log_format(table: CsvTable) -> LogFormat | None:
    if all(table.find_column(name) is not None for name in ("method", "step", "return")):
        return None
    matches = (
        log_format
        for log_format in _FORMATS
        if table.find_column(*log_format.signature) is not None
    )
    return next(matches, None)


def split_wandb_chart(table: CsvTable) -> dict[str, CsvTable]:
    """Return a table per run, or nothing if `table` is not a W&B chart export.

    The export has the x axis first, then `RUN - METRIC`, with `__MIN` and `__MAX`, for each line.
    """
    matches = {
        index: _CHART_COLUMN.fullmatch(name) for index, name in enumerate(table.header) if name
    }
    matches.pop(0, None)
    if not all(matches.values()):
        return {}
    metrics_by_run: dict[str, dict[int, str]] = {}
    for index, match in matches.items():
        if match and not match[2].endswith(("__MIN", "__MAX")):
            metrics_by_run.setdefault(match[1], {0: table.header[0]})[index] = match[2]
    return {
        run: table._replace(
            header=list(metrics.values()),
            rows=[Row(row.line_number, [row.cells[i] for i in metrics]) for row in table.rows],
        )
        for run, metrics in metrics_by_run.items()
    }


def get_chart_format(run_table: CsvTable, columns: Mapping[str, str]) -> LogFormat:
    """Return the format of one table from `split_wandb_chart`."""
    x_axis, *metrics = run_table.header
    if "step" not in columns and not re.search("step|frame", x_axis, re.IGNORECASE):
        raise UsageError(
            f"the chart's x axis is {x_axis!r}. Export it with env steps as the x axis, or, if "
            f"these are env steps, give --columns 'step={x_axis}'."
        )
    metrics = [metric for metric in metrics if metric not in WANDB.signature]
    return WANDB._replace(
        step=(x_axis,), returns=tuple(metrics) if len(metrics) == 1 else WANDB.returns
    )
