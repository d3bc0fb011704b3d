"""Storing the runs under studies/ as curves in results/."""

from pathlib import Path

import numpy as np

import tenuto
from benchmarks.jobs import ROOT
from benchmarks.results.sets import RESULTS_DIRECTORY, read_findings
from tenuto.analysis.render.tables import build_curves_table
from tenuto.analysis.report import Report
from tenuto.studies.spec import read_spec


def store_curves(study_path: Path) -> None:
    """Replace the curves of each task and arm whose seeds have all finished."""
    study_directory, csv_path = (
        ROOT / "studies" / study_path.stem,
        RESULTS_DIRECTORY / f"{study_path.stem}.csv",
    )
    if not study_directory.exists():
        return
    spec, findings, report = (
        read_spec(study_path, None),
        read_findings(csv_path),
        tenuto.report(study_directory),
    )
    findings.random |= report.findings.random
    for result in report.results:
        runs = [run for run in result.runs if run.finished and int(run.seed) in spec.seeds]
        if len(runs) < len(spec.seeds) or result.arm not in (arm.name for arm in spec.arms):
            continue
        for run in runs:
            # wall_s is dropped, since these runs do not have dedicated cores.
            run.values = {n: np.round(x, 4) for n, x in run.values.items() if n != "wall_s"}
            run.setup = {}
        other_runs = (r for r in findings.series if (r.task, r.arm) != (result.task, result.arm))
        findings.series = sorted([*other_runs, *runs], key=lambda run: (run.task, run.arm))
    findings.random = {task: round(value, 2) for task, value in findings.random.items()}
    if findings.series:
        csv_path.write_text(
            "\n".join(build_curves_table(Report(findings)).csv().splitlines()) + "\n"
        )
