"""The shell around a driver: when to log, evaluate, save and stop."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import jax

from tenuto.errors import Interrupted
from tenuto.settings.read import get_static_settings
from tenuto.training.driver import Driver
from tenuto.training.host_driver import HostDriver
from tenuto.training.jax_driver import JaxDriver
from tenuto.training.jax_envs import JaxEnvBatch
from tenuto.training.run import TrainingRun
from tenuto.training.signals import StopRequested, StopSignals


def train_runs(runs: Sequence[TrainingRun]) -> None:
    """Train each run to its total, as few populations as possible. Failures go to `run.error`."""
    populations: list[tuple[Any, list[TrainingRun]]] = []
    for run in runs:
        key = _get_population_key(run)
        if (members := next((x for other, x in populations if other == key), None)) is None:
            populations.append((key, members := []))
        members.append(run)
    with StopSignals() as signals:
        for _, members in populations:
            TrainingLoop(members, signals).run()


def _get_population_key(run: TrainingRun) -> tuple[Any, ...]:
    """Runs with equal keys can share their programs and their step counter."""
    record, inputs = run.record, run.inputs
    if record.spaces.image and jax.default_backend() == "cpu":
        return (run,)  # `vmap` would lose the CPU's fast convolution
    counters = run.step, run.update_count, int(inputs.state.env_step_count), record.steps
    settings = get_static_settings(record.settings)
    return counters, record.task, type(inputs.envs), settings, inputs.spec


def _make_driver(runs: Sequence[TrainingRun]) -> Driver:
    first, states = runs[0], [run.inputs.state for run in runs]
    seeds = [run.record.seed for run in runs]
    arguments = first.inputs.spec, first.record.settings, states, seeds, first.update_count
    for run in runs:
        del run.inputs.state  # the driver owns it now
    if isinstance(first.inputs.envs, JaxEnvBatch):
        return JaxDriver(*arguments, first.inputs.envs, [run.env_state for run in runs])
    return HostDriver(*arguments, [run.inputs.envs for run in runs])  # type: ignore[misc]


class TrainingLoop:
    """Trains one population. An error in one run ends that run alone."""

    def __init__(self, runs: Sequence[TrainingRun], signals: StopSignals) -> None:
        self._runs, self._signals, self._driver = runs, signals, _make_driver(runs)
        self._settings, self._total = runs[0].record.settings, runs[0].record.steps
        self._step = runs[0].step  # the driver's is ahead by less than one step of all envs
        self._has_monitors = any(run.monitors for run in runs)

    def run(self) -> None:
        with ExitStack() as stack:
            try:
                self._for_each_run(lambda _, run: run.start(stack))
                self._train()
            except BaseException as error:
                for _, run in self._get_live_runs():
                    run.fail(error)
                if not isinstance(error, Exception):
                    raise
            self._for_each_run(lambda _, run: self._finish(run))

    def _train(self) -> None:
        settings, driver = self._settings, self._driver
        periods = [settings.log.every, settings.loop.checkpoint_every, settings.eval.every]
        try:
            for index in driver.restore_episodes():
                self._runs[index].record_writer.warn(
                    "The env could not be restored to where it was, so its episode counts as "
                    "truncated and the hold is cleared. All else resumes exactly."
                )
            self._collect_driver_errors()
            self._evaluate()  # a signal may have cut the one at this step short
            while self._step < self._total:
                events = ((self._step // period + 1) * period for period in periods if period)
                if not self._advance(min(self._total, *events)):
                    return
                if self._is_due(settings.log.every):
                    self._log()
                self._evaluate()
                if self._step < self._total and self._is_due(settings.loop.checkpoint_every):
                    self._save()
        except StopRequested:
            self._log()
        self._save()

    def _advance(self, stop: int) -> bool:
        """Train up to step `stop`. Return False if no run is left."""
        driver = self._driver
        while self._step < stop:
            if len(driver.errors) == len(self._runs):
                return False
            self._signals.check()
            if driver.step <= self._step:
                driver.advance(stop)
                if driver.errors:
                    self._collect_driver_errors()
            start, self._step = self._step, min(stop, driver.step)
            if self._has_monitors:
                self._for_each_run(lambda _, run, start=start: self._tick(run, start))  # type: ignore[misc]
        return len(driver.errors) < len(self._runs)

    def _tick(self, run: TrainingRun, start: int) -> None:
        for step in range(start + 1, self._step + 1):
            for monitor in run.monitors:
                monitor.tick(step)

    def _is_due(self, period: int) -> bool:
        return self._step == self._total or (period > 0 and self._step % period == 0)

    def _needs_evaluation(self, run: TrainingRun) -> bool:
        settings = self._settings.eval
        return (
            settings.episodes > 0 and run.evaluated_at < self._step and self._is_due(settings.every)
        )

    def _log(self) -> None:
        if logs := self._driver.drain_logs():
            self._for_each_run(lambda index, run: run.log(self._driver, index, self._step, logs))

    def _evaluate(self) -> None:
        if not any(self._needs_evaluation(run) for _, run in self._get_live_runs()):
            return
        self._driver.synchronize()
        jax.block_until_ready(self._driver.population.state.key)

        def evaluate(index: int, run: TrainingRun) -> None:
            start_time, wall_s = time.perf_counter(), run.get_wall_s()
            try:
                if self._needs_evaluation(run):
                    run.evaluate(self._driver, index, self._step, wall_s, self._signals.check)
            finally:  # evaluation counts towards no run's time
                duration = time.perf_counter() - start_time
                for other in self._runs:
                    other.start_time += duration

        self._for_each_run(evaluate)

    def _save(self) -> None:
        self._for_each_run(lambda index, run: run.save(self._driver, index, self._step))

    def _finish(self, run: TrainingRun) -> None:
        is_complete = self._step == self._total and not self._needs_evaluation(run)
        run.record_writer.set_status("finished" if is_complete else "interrupted")
        if self._signals.received:
            advice = "The run is complete." if is_complete else f"Go on with: {run.resume_command}"
            message = f"Stopped and saved at step {self._step:,}. {advice}"
            run.error = Interrupted(message, self._signals.received)
        elif not self._driver.update_count:
            run.record_writer.warn_untrained()

    def _get_live_runs(self) -> Iterator[tuple[int, TrainingRun]]:
        return ((index, run) for index, run in enumerate(self._runs) if run.error is None)

    def _for_each_run(self, function: Callable[[int, TrainingRun], None]) -> None:
        for index, run in self._get_live_runs():
            try:
                function(index, run)
            except StopRequested:
                raise
            except Exception as error:
                self._driver.errors[index] = error
                run.fail(error)

    def _collect_driver_errors(self) -> None:
        for index, run in self._get_live_runs():
            if index in self._driver.errors:
                run.fail(self._driver.errors[index])
