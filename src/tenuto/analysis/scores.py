"""Normalise returns across tasks: 0 for a random policy, and 1 for the best arm."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tenuto.analysis.results import Result
from tenuto.runs.study import Presentation

# The task groups of the SDAR slides, as prefixes of task names.
DEFAULT_TASK_GROUPS = {
    "Classic control": "Pendulum MountainCar LunarLander BipedalWalker CartPole Acrobot Inverted",
    "Locomotion": "Humanoid Ant Walker2d HalfCheetah Hopper Swimmer",
    "Manipulation": "Pusher Reacher",
}


class Scores(NamedTuple):
    """`by_task[task][arm]` has one score per seed."""

    by_task: dict[str, dict[str, np.ndarray]]
    notes: list[str]

    @property
    def arms(self) -> list[str]:
        return list(dict.fromkeys(arm for arms in self.by_task.values() for arm in arms))

    @property
    def full_tasks(self) -> list[str]:
        """The tasks that every arm has. A mean that included others would be biased."""
        return [task for task, arms in self.by_task.items() if len(arms) == len(self.arms)]

    def of(self, arm: str, tasks: Sequence[str] | None = None) -> list[np.ndarray]:
        return [self.by_task[task][arm] for task in tasks or self.full_tasks]


def compute_scores(
    tasks: Mapping[str, Sequence[Result]],
    metric: str,
    random_returns: Mapping[str, float],
    scale: float | None,
) -> Scores:
    """Return (R − R_random) / (R_best − R_random) of `metric`, or R / `scale` if given."""
    by_task, notes = {}, []
    for task, results in tasks.items():
        if len(results) < 2 and not scale:
            continue
        baseline, reference = (
            (0.0, scale)
            if scale
            else (random_returns.get(task), max(r.mean(metric) for r in results))
        )
        if baseline is None:
            notes.append(
                f"{task} has no normalised scores, as a random policy's return on it is unknown. "
                "Give it with --random TASK=RETURN."
            )
        elif reference <= baseline:
            metric_name = "AUC" if metric == "auc" else "return"
            notes.append(
                f"{task} has no normalised {metric_name}, as no arm's is above a random policy's."
            )
        else:
            by_task[task] = {
                r.arm: (r.values[metric] - baseline) / (reference - baseline) for r in results
            }
    scores = Scores(by_task, notes)
    if incomplete_tasks := [task for task in by_task if task not in scores.full_tasks]:
        notes.append(
            f"Means over tasks leave out {', '.join(incomplete_tasks)}, which some arms lack."
        )
    return scores


def group_tasks(tasks: Sequence[str], presentation: Presentation) -> dict[str, list[str]]:
    if presentation.groups:
        configured_groups = presentation.groups.items()
        groups = {
            group: [task for task in tasks if task.split(" (")[0] in members]
            for group, members in configured_groups
        }
    else:
        groups = {
            group: [task for task in tasks if task.startswith(tuple(prefixes.split()))]
            for group, prefixes in DEFAULT_TASK_GROUPS.items()
        }
    return {group: members for group, members in groups.items() if members}
