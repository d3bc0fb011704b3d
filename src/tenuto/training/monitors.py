"""Training callbacks: the `Monitor` interface, a progress display and TensorBoard logging."""

import time
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Column

from tenuto.errors import missing_extra_error
from tenuto.runs import files
from tenuto.runs.table import Row
from tenuto.training.evaluation import Evaluation


class Monitor:
    """Receives a run's events. Override the methods that you need."""

    def start(self, title: str, step: int, total: int) -> None:
        """Training begins, or resumes, at `step`."""

    def tick(self, step: int) -> None:
        """Called after every env step, so it must be fast."""

    def trained(self, row: Row) -> None:
        """A row of `train.csv` was written."""

    def evaluated(self, evaluation: Evaluation, wall_s: float) -> None:
        """An evaluation ended. `wall_s` is as in `eval.csv`."""

    def close(self) -> None:
        """Training has finished, failed or been interrupted."""


class ProgressDisplay(Monitor):
    """A live bar on a terminal, and plain lines elsewhere. Both go to stderr."""

    BAR_PERIOD_S, LINE_PERIOD_S = 0.25, 5.0

    def __init__(self) -> None:
        self._console = Console(
            stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True
        )
        self._is_interactive = self._console.is_interactive
        self._refresh_period_s = self.BAR_PERIOD_S if self._is_interactive else self.LINE_PERIOD_S
        self._latest_metrics: dict[str, float] = {}
        self._bar = Progress(
            BarColumn(bar_width=None),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=self._console,
            auto_refresh=False,  # a refresh thread would contend with the loop for the GIL
            transient=True,
            redirect_stdout=False,
        )

    def start(self, title: str, step: int, total: int) -> None:
        self._console.print(title)
        self._total_steps, self._step, self._steps_per_s = total, step, 0.0
        self._last_refresh_step, self._last_refresh_time = step, time.perf_counter()
        self._task_id = self._bar.add_task("starting", total=total, completed=step)
        if self._is_interactive:
            self._bar.start()

    def tick(self, step: int) -> None:
        self._step = step
        if time.perf_counter() - self._last_refresh_time > self._refresh_period_s:
            self._refresh_display()

    def trained(self, row: Row) -> None:
        self._latest_metrics |= row
        if self._step == self._total_steps:
            self._refresh_display()

    def evaluated(self, evaluation: Evaluation, wall_s: float) -> None:
        metrics = evaluation.summary()
        self._console.print(
            f"step {evaluation.step:,}: evaluation return {metrics['return']:.1f}, "
            f"APR {metrics['apr']:.2f}, AFR {metrics['afr']:.3f}"
        )

    def close(self) -> None:
        if self._is_interactive:
            self._bar.stop()

    def _refresh_display(self) -> None:
        now = time.perf_counter()
        if self._step > self._last_refresh_step:
            rate = (self._step - self._last_refresh_step) / (now - self._last_refresh_time)
            # A moving average over about three seconds stabilizes the remaining time.
            weight = min(1, (now - self._last_refresh_time) / 3) if self._steps_per_s else 1
            self._steps_per_s += weight * (rate - self._steps_per_s)
        self._last_refresh_step, self._last_refresh_time = self._step, now
        remaining_time = timedelta(
            seconds=round((self._total_steps - self._step) / self._steps_per_s)
        )
        episode_return = (
            f"{self._latest_metrics['return']:.1f}" if "return" in self._latest_metrics else "-"
        )
        apr = f"{self._latest_metrics['apr']:.2f}" if "apr" in self._latest_metrics else "-"
        text = (
            f"{self._step:,}/{self._total_steps:,}  return {episode_return}  APR {apr}  "
            f"{self._steps_per_s:,.0f} steps/s  {remaining_time} left"
        )
        if self._is_interactive:
            self._bar.update(self._task_id, completed=self._step, description=text, refresh=True)
        else:
            self._console.print(f"step {text}")


class TensorBoard(Monitor):
    def __init__(self, path: Path) -> None:
        self._path = path

    @staticmethod
    def require() -> None:
        if find_spec("tensorboardX") is None:
            raise missing_extra_error("log.tensorboard", "tensorboard")

    def start(self, title: str, step: int, total: int) -> None:
        from tensorboardX import SummaryWriter

        with files.catch_write_error(self._path):
            # Hides what a killed run logged after its last checkpoint.
            self._writer = SummaryWriter(str(self._path), purge_step=step + 1, flush_secs=10)

    def trained(self, row: Row) -> None:
        for name, value in row.items():
            if name != "step":
                self._writer.add_scalar(f"train/{name}", value, int(row["step"]))

    def evaluated(self, evaluation: Evaluation, wall_s: float) -> None:
        metrics = evaluation.summary()
        for name in ("return", "length", "apr", "afr", "act_share"):
            self._writer.add_scalar(f"eval/{name}", metrics[name], evaluation.step)

    def close(self) -> None:
        self._writer.close()
