"""Evaluating a policy. Its own envs, holds and random streams leave training untouched."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from statistics import fmean, pstdev
from typing import Any, NamedTuple

import jax
import numpy as np

from tenuto.agent.actor import Actor, FrozenPolicy
from tenuto.agent.packed import Packed
from tenuto.agent.select import Selection
from tenuto.errors import RunError, warn
from tenuto.persistence.hold import Mode
from tenuto.runs.trace import TRACE_STEPS, Trace
from tenuto.seeds import Stream, get_episode_seed, make_key_data
from tenuto.settings.schema import Settings
from tenuto.tasks.env import Env
from tenuto.tasks.env_batch import EnvBatch, SerialEnvs
from tenuto.training.jax_envs import JaxEnvBatch
from tenuto.training.metrics import PairCounts
from tenuto.training.rollout import Rollout, RolloutError, run_host_rollout, run_jax_rollout

MAX_JAX_EPISODES = 256  # in one compiled rollout


class Episode(NamedTuple):
    episode_return: float
    length: int
    decisions: int  # steps on which any dimension took a fresh value
    counts: PairCounts
    cut: bool  # stopped at eval.max_steps, not by the env
    opening: Selection | None = None  # the first steps, of the first episode only


@dataclass(frozen=True)
class Evaluation:
    """Episodes of the policy from training step `step`. APR, AFR and act share pool all steps."""

    step: int
    episodes: tuple[Episode, ...]
    budget: tuple[float, ...] | None = None  # each actuator's largest switching rate

    @property
    def returns(self) -> list[float]:
        return [episode.episode_return for episode in self.episodes]

    @property
    def mean_return(self) -> float:
        return fmean(self.returns)

    @property
    def counts(self) -> PairCounts:
        return reduce(operator.add, (episode.counts for episode in self.episodes))

    @property
    def budget_met(self) -> bool | None:
        """Whether every actuator kept to its switching rate. None without a budget."""
        rates = self.counts.per_dimension()["switch_rate"]
        return None if self.budget is None else not np.greater(rates, self.budget).any()

    def rows(self, wall_s: float) -> list[dict[str, float]]:
        """Its rows of `eval.csv`."""
        return [
            {
                "step": self.step,
                "episode": index,
                "return": episode.episode_return,
                "length": episode.length,
                **{name: episode.counts.total()[name] for name in ("apr", "afr")},
                "wall_s": round(wall_s, 3),
            }
            for index, episode in enumerate(self.episodes)
        ]

    def trace(self) -> Trace:
        opening = self.episodes[0].opening
        assert opening
        actions = np.asarray(opening.action, float).round(4).tolist()
        return Trace(step=self.step, actions=actions, acted=opening.acted.tolist())

    def summary(self) -> dict[str, Any]:
        """All figures by name. APR is infinite if nothing changed; one-step episodes give NaN."""
        return {
            "return": self.mean_return,
            "length": fmean(episode.length for episode in self.episodes),
            "decisions": fmean(episode.decisions for episode in self.episodes),
            **self.counts.total(),
            **{f"{name}_per_dimension": v for name, v in self.counts.per_dimension().items()},
            "budget": self.budget and list(self.budget),
            "budget_met": self.budget_met,
            "return_std": pstdev(self.returns),
            "returns": self.returns,
            "episodes": len(self.episodes),
            "cut_episodes": sum(episode.cut for episode in self.episodes),
            "step": self.step,
        }


def run_episodes(
    policy: FrozenPolicy,
    env: Env,
    episode_count: int,
    seed: int,
    stream: Stream,
    settings: Settings,
    mode: Mode = Mode.EVALUATE,
    watch: Callable[[Actor, Selection], None] | None = None,
    batch: EnvBatch | None = None,
    check_stop: Callable[[], None] = lambda: None,
) -> tuple[Episode, ...]:
    """Run them on `batch` if there is one, in a compiled loop for a JAX env, or else on `env`.

    `watch` sees each step before `env` does. `eval.max_steps` only ends the episodes of an env
    without a time limit.
    """

    def on_step(actor: Actor, packed: Packed[Selection]) -> None:
        check_stop()
        if watch:
            watch(actor, packed.with_data(packed.data[0]).unpack())

    if env.jax_env and not watch:
        size, envs = MAX_JAX_EPISODES, JaxEnvBatch(env.jax_env, env.spaces, env.time_limit)
        run_rollout = partial(run_jax_rollout, policy, mode, envs, check_stop=check_stop)
    else:
        batch = batch or SerialEnvs([env])
        size, run_rollout = (
            len(batch),
            partial(run_host_rollout, policy, mode, batch, on_step=on_step),
        )

    max_steps, episodes = settings.eval.max_steps, list[Episode]()
    for start in range(0, episode_count, size):
        indices = range(start, min(start + size, episode_count))
        seeds = [get_episode_seed(seed, stream, index) for index in indices]
        keys = np.stack([make_key_data(env_seed, stream) for env_seed in seeds])
        try:
            rollout = run_rollout(seeds, keys, math.inf if env.time_limit else max_steps)
        except RolloutError as error:
            which = f"episodes {start} to {indices[-1]}" if len(indices) > 1 else f"episode {start}"
            raise RunError(
                f"The env failed at step {error.step} of evaluation {which}: {error.__cause__}. "
                "Fix the env."
            ) from error.__cause__
        episodes += (
            _summarize_episode(rollout, index - start, env, index == 0) for index in indices
        )
    if any(episode.cut for episode in episodes):
        warn(format_cut_warning(max_steps))
    return tuple(episodes)


def format_cut_warning(max_steps: int) -> str:
    return (
        f"The env declares no time limit, so evaluation cut its episodes at {max_steps:,} "
        "steps. Set task.max_episode_steps, or raise eval.max_steps."
    )


def _summarize_episode(rollout: Rollout, column: int, env: Env, keep_trace: bool) -> Episode:
    done = rollout.done[:, column]
    length = int(done.argmax()) + 1 if done.any() else len(done)
    steps: Selection = jax.tree.map(lambda x: x[:length, column], rollout.selection)
    return Episode(
        episode_return=float(rollout.reward[:length, column].cumsum()[-1]),
        length=length,
        decisions=int(steps.acted.any(-1).sum()),
        counts=PairCounts.from_steps(steps, env.scale),
        cut=not done.any(),
        opening=jax.tree.map(lambda x: x[:TRACE_STEPS].copy(), steps) if keep_trace else None,
    )
