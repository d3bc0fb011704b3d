"""The sets of stored curves that are compared in one report."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from benchmarks.jobs import ROOT
from tenuto.analysis.report import Report
from tenuto.analysis.sources.external_csv import read_curves
from tenuto.analysis.sources.series import ReportData
from tenuto.studies.spec import Spec, read_spec

RESULTS_DIRECTORY = ROOT / "results"


class ResultSet(NamedTuple):
    """The tasks and arms of `studies`, plus `shared_arms` from the curves in `shared_path`."""

    studies: tuple[str, ...]
    shared_arms: tuple[str, ...] = ()
    shared_path: Path = RESULTS_DIRECTORY / "methods.csv"

    @property
    def specs(self) -> dict[str, Spec]:
        return {name: read_spec(RESULTS_DIRECTORY / f"{name}.toml", None) for name in self.studies}

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(task for spec in self.specs.values() for task in spec.tasks))

    @property
    def arms(self) -> list[str]:
        study_arms = (arm.name for spec in self.specs.values() for arm in spec.arms)
        return list(dict.fromkeys([*self.shared_arms, *study_arms]))

    def get_planned_tasks(self, arm: str) -> set[str]:
        """Return the tasks on which this set's studies plan to run `arm`."""
        specs = self.specs.values()
        arm_specs = (s for s in specs if arm in (*self.shared_arms, *(a.name for a in s.arms)))
        return {task for spec in arm_specs for task in spec.tasks}


RESULT_SETS = {
    "methods": ResultSet(("methods", "humanoid")),
    "warm-up": ResultSet(("warm-up",), ("sac", "sdar")),
    "switches": ResultSet(("one-switch", "groups"), ("sdar",)),
    "transfer": ResultSet(("transfer",)),
    "snap-states": ResultSet(("snap-states",)),
    "snap-pixels": ResultSet(("snap-pixels",), ("snap", "drqv2"), ROOT / "docs/figures/pixels.csv"),
    "backbone": ResultSet(("backbone",), ("SBX",), RESULTS_DIRECTORY / "peer.csv"),
}


def read_findings(*paths: Path) -> ReportData:
    findings = ReportData()
    for path in filter(Path.exists, paths):
        read_curves(path, {}, findings)
    return findings


@cache
def build_report(name: str) -> Report:
    result_set = RESULT_SETS[name]
    findings = read_findings(*(RESULTS_DIRECTORY / f"{study}.csv" for study in result_set.studies))
    tasks, arms, shared_findings = (
        result_set.tasks,
        result_set.arms,
        read_findings(result_set.shared_path),
    )
    tasks_with_runs = {run.task for run in findings.series}
    findings.series += [
        r
        for r in shared_findings.series
        if r.arm in result_set.shared_arms and r.task in tasks_with_runs
    ]
    findings.series.sort(key=lambda r: (tasks.index(r.task.split(" (")[0]), arms.index(r.arm)))
    return Report(findings)
