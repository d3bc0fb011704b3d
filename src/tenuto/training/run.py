"""One run's side of training: its logs, evaluations, checkpoints, status and monitors."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from tenuto.agent.actor import FrozenPolicy
from tenuto.agent.state import AgentSpec, TrainState
from tenuto.errors import RunError
from tenuto.runs.checkpoint import Counters
from tenuto.runs.code_changes import drop_outdated_best
from tenuto.runs.directory import RunDirectory
from tenuto.runs.record import Record, Status
from tenuto.seeds import Stream
from tenuto.tasks.env import Env
from tenuto.tasks.env_batch import EnvBatch
from tenuto.training.checkpointing import Checkpointer
from tenuto.training.driver import Driver, StepLog
from tenuto.training.evaluation import Evaluation, format_cut_warning, run_episodes
from tenuto.training.host_envs import HostEnvs
from tenuto.training.jax_driver import make_empty_env_state
from tenuto.training.jax_envs import JaxEnvBatch
from tenuto.training.metrics import CollectionMetrics
from tenuto.training.monitors import Monitor
from tenuto.training.record_writer import RecordWriter


@dataclass
class RunInputs:
    """What a run trains with. The type of `envs` decides the driver."""

    spec: AgentSpec
    state: TrainState
    envs: HostEnvs | JaxEnvBatch
    evaluation_env: Env
    evaluation_batch: EnvBatch | None


class TrainingRun:
    """The run in `directory`, from its checkpoint if it has one. The caller holds its lock.

    `start_time` is when the user's call began.
    """

    def __init__(
        self,
        directory: RunDirectory,
        record: Record,
        inputs: RunInputs,
        monitors: Sequence[Monitor],
        start_time: float,
        resume_command: str,
    ) -> None:
        self.directory, self.record, self.inputs = directory, record, inputs
        self.monitors, self.resume_command = monitors, resume_command
        self.error: BaseException | None = None
        self.start_time, self.step, self.update_count, self.evaluated_at = start_time, 0, 0, 0
        self.env_state: Any = None
        if isinstance(inputs.envs, JaxEnvBatch):
            self.env_state = make_empty_env_state(inputs.envs, record.settings.task.num_envs)
        self._checkpointer = Checkpointer(directory.checkpoint, record.settings)
        if manifest := directory.checkpoint.manifest():
            inputs.state, self.env_state = self._checkpointer.restore(
                drop_outdated_best(manifest, record), inputs.state, self.env_state
            )
            self.start_time -= manifest.wall_s
            self.step, self.update_count = manifest.counters.steps, manifest.counters.updates
            self.evaluated_at = manifest.evaluated_at
        self._saved_at = self._logged_at = self.step
        self._logged_wall_s = 0.0
        self._metrics = CollectionMetrics(inputs.evaluation_env.scale)
        self.record_writer = RecordWriter(directory, record, self.step)

    def get_wall_s(self) -> float:
        return time.perf_counter() - self.start_time

    def start(self, stack: ExitStack) -> None:
        directory, record, step = self.directory, self.record, self.step
        directory.training.rewind(step)
        directory.evaluations.rewind(self.evaluated_at)
        directory.holds.rewind(self.evaluated_at)
        self.record_writer.set_status("running")
        span = f"from step {step:,} to {record.steps:,}" if step else f"for {record.steps:,} steps"
        title = f"Training {record.method} on {record.task} {span}, in {directory.path}"
        for monitor in self.monitors:
            monitor.start(title, step, record.steps)
            stack.callback(monitor.close)
        self._logged_wall_s = self.get_wall_s()

    def fail(self, error: BaseException) -> None:
        status: Status = "failed" if isinstance(error, Exception) else "interrupted"
        with suppress(RunError):  # on a full disk the first error is the one to show
            self.record_writer.set_status(status, str(error) or None)
        self.error = error
        if isinstance(error, RunError) and self._saved_at:
            self.error = RunError(
                f"{error} The checkpoint of step {self._saved_at:,} is intact. "
                f"Go on from it with: {self.resume_command}"
            )
            self.error.__cause__ = error

    def log(self, driver: Driver, index: int, step: int, logs: Sequence[StepLog]) -> None:
        wall_s = self.get_wall_s()
        metrics = self._metrics.summarize(jax.tree.map(lambda x: x[:, index], logs))
        episodes = np.asarray(driver.population.state.episode_state.finished_count)
        row = {
            "step": step,
            "wall_s": round(wall_s, 3),
            "steps_per_s": round((step - self._logged_at) / (wall_s - self._logged_wall_s), 1),
            "episodes": int(episodes.reshape(driver.population.size, -1)[index].sum()),
            **driver.get_losses(index),
            **metrics,
        }
        self.directory.training.append([row])
        for monitor in self.monitors:
            monitor.trained(row)
        self._logged_at, self._logged_wall_s = step, wall_s

    def evaluate(
        self, driver: Driver, index: int, step: int, wall_s: float, check_stop: Callable[[], None]
    ) -> None:
        record, inputs = self.record, self.inputs
        policy = FrozenPolicy(inputs.spec.policy.without_collection(), driver.get_policy(index))
        try:
            episodes = run_episodes(
                policy,
                inputs.evaluation_env,
                record.settings.eval.episodes,
                record.seed,
                Stream.TRAINING_EVALUATION,
                record.settings,
                batch=inputs.evaluation_batch,
                check_stop=check_stop,
            )
        except RunError:
            self.save(driver, index, step)  # training is sound, and a resume evaluates again
            raise
        evaluation = Evaluation(step, episodes, record.budget)
        summary = evaluation.summary()
        if summary["cut_episodes"]:
            self.record_writer.store_warning(format_cut_warning(record.settings.eval.max_steps))
        self.directory.evaluations.append(evaluation.rows(wall_s))
        holds = {name: summary[name] for name in ("step", "act_share", "decisions")}
        if evaluation.budget:
            holds["budget_met"] = int(summary["budget_met"])
        self.directory.holds.append([holds])
        self.directory.write_trace(evaluation.trace())
        within_budget = evaluation.budget_met is not False
        self._checkpointer.offer_best(policy.state, step, evaluation.mean_return, within_budget)
        self.evaluated_at = step
        for monitor in self.monitors:
            monitor.evaluated(evaluation, wall_s)

    def save(self, driver: Driver, index: int, step: int) -> None:
        # The logs go first, so that no checkpoint is ahead of them.
        for table in (self.directory.training, self.directory.evaluations, self.directory.holds):
            table.sync()
        self._checkpointer.save(
            driver.get_state(index),
            driver.get_env_state(index),
            Counters(steps=step, updates=driver.update_count),
            self.evaluated_at,
            self.get_wall_s(),
        )
        self._saved_at = step
