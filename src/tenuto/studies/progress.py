"""The progress display of a study. It reads the runs' logs, so it works with every engine."""

import time
from collections.abc import Sequence
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tenuto.runs.directory import RunDirectory
from tenuto.studies.plan import Entry
from tenuto.text import to_printable

MAX_BAR_COUNT, LOG_INTERVAL_S = 12, 30


class StudyProgress:
    """Live bars on a terminal, and plain lines elsewhere. Both go to stderr."""

    def __init__(self, entries: Sequence[Entry], enabled: bool) -> None:
        self._console = Console(stderr=True, quiet=not enabled, soft_wrap=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._run_count, self._start_time = len(entries), time.monotonic()
        self._pending = {entry.planned: entry for entry in entries if not entry.finished}
        self._steps = {run_key: entry.steps_done for run_key, entry in self._pending.items()}
        self._initial_work_s = self._estimate_remaining_work_s()
        self._last_print_time, self._failure_count = self._start_time, 0
        self._print_line(f"{len(self._pending):,} of {len(entries):,} runs to do")
        if self._console.is_interactive and enabled:
            self._live.start()

    def record_result(self, entry: Entry, error: str | None) -> None:
        del self._pending[entry.planned]
        if error is not None:
            self._failure_count += 1
        result = "done" if error is None else f"FAILED: {error}"
        self._print_line(
            f"[{self._run_count - len(self._pending)}/{self._run_count}] {entry.planned}: {result}"
        )

    def refresh(self) -> None:
        is_log_due = time.monotonic() - self._last_print_time > LOG_INTERVAL_S
        if not self._live.is_started and not is_log_due:
            return
        for run_key, entry in self._pending.items():
            self._steps[run_key] = RunDirectory(
                entry.job.output_directory
            ).training.read_last_step()
        done_fraction = 1 - self._estimate_remaining_work_s() / (self._initial_work_s or 1)
        remaining_s = (
            (time.monotonic() - self._start_time) * (1 - done_fraction) / max(done_fraction, 1e-9)
        )
        finished_count = self._run_count - len(self._pending)
        summary = f"{finished_count}/{self._run_count} runs, {max(done_fraction, 0):.0%}"
        if self._failure_count:
            summary += f", {self._failure_count} failed"
        if done_fraction > 0.01:
            summary += f", about {timedelta(seconds=round(remaining_s))} left"
        if not self._live.is_started:
            self._print_line(summary)
            return
        table = Table.grid(padding=(0, 1))
        table.add_row(ProgressBar(1, done_fraction, 12), Text(summary, "bold"))
        active_entries = [
            entry
            for run_key, entry in self._pending.items()
            if self._steps[run_key] != entry.steps_done
        ]
        for entry in active_entries[:MAX_BAR_COUNT]:
            step, total = self._steps[entry.planned], entry.job.steps
            text = to_printable(f"{entry.planned}: {step:,}/{total:,}")
            table.add_row(ProgressBar(total, step, 12), Text(text, no_wrap=True))
        self._live.update(table, refresh=True)

    def close(self) -> None:
        self._live.stop()

    def _estimate_remaining_work_s(self) -> float:
        return sum(
            entry.cost.seconds * entry.get_remaining_fraction(self._steps[run_key])
            for run_key, entry in self._pending.items()
        )

    def _print_line(self, line: str) -> None:
        self._console.print(Text(to_printable(line)))
        self._last_print_time = time.monotonic()
