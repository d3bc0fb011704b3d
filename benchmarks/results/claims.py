"""The claims, and the rule that gives each its verdict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tenuto.analysis.intervals import Estimate, estimate_mean_over_tasks
from tenuto.analysis.report import Report

HOLDS, FAILS, UNDECIDED, NOT_RUN = "holds", "does not hold", "not decided at this scale", "not run"
EQUIVALENCE_MARGIN = 0.1  # of a normalised score
METRIC_LABELS = {"auc": "AUC", "return": "Return", "switch_rate": "Switch rate", "afr": "AFR"}


def get_values_by_task(report: Report, metric: str) -> dict[str, dict[str, np.ndarray]]:
    """Return the seeds' values of `metric` by task and arm. Returns and AUCs are normalised."""
    if scores := {"auc": report.aucs, "return": report.returns}.get(metric):
        return scores.by_task
    return {
        task: {r.arm: r.values[metric] for r in results} for task, results in report.tasks.items()
    }


def estimate_difference(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    """Return the mean over tasks of `first.mean() - second.mean()`, with Welch's interval."""
    return estimate_mean_over_tasks([2 * x for first, second in pairs for x in (first, -second)])


def judge_superiority(estimate: Estimate) -> str:
    return HOLDS if estimate.low > 0 else FAILS if estimate.high < 0 else UNDECIDED


def judge_equivalence(estimate: Estimate) -> str:
    if estimate.low > -EQUIVALENCE_MARGIN and estimate.high < EQUIVALENCE_MARGIN:
        return HOLDS
    return (
        FAILS
        if estimate.low > EQUIVALENCE_MARGIN or estimate.high < -EQUIVALENCE_MARGIN
        else UNDECIDED
    )


class ClaimResult(NamedTuple):
    verdict: str
    pair: tuple[str, str] = ("", "")
    difference: Estimate = Estimate(np.nan)
    task_count: int = 0


class Claim(NamedTuple):
    """Each arm in `higher` exceeds each in `lower` in `metric`, or is equivalent to it."""

    text: str
    result_set: str
    metric: str
    higher: tuple[str, ...]
    lower: tuple[str, ...]
    is_equivalence: bool = False

    def judge(self, report: Report) -> ClaimResult:
        """Return the result of the least favourable pair, so that a claim must hold for all."""
        tasks, results = get_values_by_task(report, self.metric).values(), []
        for pair in ((a, b) for a in self.higher for b in self.lower):
            pairs = [(arms[pair[0]], arms[pair[1]]) for arms in tasks if {*pair} <= arms.keys()]
            if not pairs:
                return ClaimResult(NOT_RUN)
            estimate = estimate_difference(pairs)
            verdict = (judge_equivalence if self.is_equivalence else judge_superiority)(estimate)
            results.append(ClaimResult(verdict, pair, estimate, len(pairs)))
        return min(results, key=self._get_sort_key)

    def _get_sort_key(self, result: ClaimResult) -> tuple[int, float]:
        difference = result.difference.value
        return (FAILS, UNDECIDED, HOLDS).index(result.verdict), -abs(
            difference
        ) if self.is_equivalence else difference


def _parse_claim(text: str, result_set: str, metric: str, relation: str) -> Claim:
    """`relation` has the form "a > b | c" for superiority, or "a ~ b" for equivalence."""
    is_equivalence = " ~ " in relation
    higher, lower = (
        tuple(side.split(" | ")) for side in relation.split(" ~ " if is_equivalence else " > ")
    )
    return Claim(text, result_set, metric, higher, lower, is_equivalence)


_OPEN_LOOP, _FIXED = "n-rep | temporl | ute", "fixed 1 | fixed 2 | fixed 4"
_ROWS = {
    "sdar": [
        ("SDAR learns faster than SAC", "methods", "auc", "sdar > sac"),
        ("It learns faster than TAAC", "methods", "auc", "sdar > taac"),
        ("It learns faster than the open-loop methods", "methods", "auc", f"sdar > {_OPEN_LOOP}"),
        (
            "It ends with the highest return",
            "methods",
            "return",
            f"sdar > sac | taac | {_OPEN_LOOP}",
        ),
        ("TAAC ends above the open-loop methods", "methods", "return", f"taac > {_OPEN_LOOP}"),
        ("SDAR holds for longer than SAC", "methods", "switch_rate", "sac > sdar"),
        ("It holds for longer than TAAC", "methods", "switch_rate", "taac > sdar"),
        ("Its actions fluctuate less than SAC's and TAAC's", "methods", "afr", "sac | taac > sdar"),
        ("A switch per dimension beats one for all", "switches", "auc", "sdar > sdar, one switch"),
    ],
    "snap": [
        ("Fig. 4: SNAP beats each fixed persistence", "snap-states", "auc", f"snap > {_FIXED}"),
        ("The same, from pixels", "snap-pixels", "auc", "snap > drqv2 | drqv2, twice the skip"),
        ("Fig. 5, 6: it beats ε-greedy", "snap-states", "auc", "snap > epsilon"),
        ("It beats εz-greedy", "snap-states", "auc", "snap > ez-greedy"),
        ("Fig. 7: it helps ε-greedy", "snap-states", "auc", "epsilon + snap > epsilon"),
        ("It helps entropy", "snap-states", "auc", "entropy + snap > entropy"),
        ("It helps NoisyNet", "snap-states", "auc", "noisy-net + snap > noisy-net"),
        ("Fig. 8: novelty beats schedules", "snap-states", "auc", "snap > linear | sigmoid"),
        ("It beats the sketch's own schedule", "snap-pixels", "auc", "snap > snap, null hash"),
        ("Fig. 9: the counter matters little", "snap-states", "auc", "snap ~ quantised | kmeans"),
    ],
    "ours": [
        ("A held warm-up helps SAC", "warm-up", "auc", "sac > sac, white warm-up"),
        ("SDAR adds to a held warm-up", "warm-up", "auc", "sdar > sac"),
        ("SNAP helps SAC", "methods", "auc", "snap > sac"),
        ("SNAP helps SDAR", "methods", "auc", "snap-sdar > sdar"),
        ("Pink noise helps SAC", "methods", "auc", "pink > sac"),
        ("A switch per leg helps SDAR", "switches", "auc", "sdar, a switch per leg > sdar"),
        ("A selection policy transfers", "transfer", "auc", "selection > from nothing"),
        ("It does when frozen", "transfer", "auc", "selection, frozen > from nothing"),
        ("All networks transfer", "transfer", "auc", "all networks > from nothing"),
        ("Our SAC learns as SBX's does", "backbone", "auc", "sac ~ SBX"),
    ],
}
CLAIMS = {source: [_parse_claim(*row) for row in rows] for source, rows in _ROWS.items()}
