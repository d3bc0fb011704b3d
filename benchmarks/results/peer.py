"""Runs SBX on the task, seeds and settings of results/backbone.toml, into results/peer.csv."""

import csv

from benchmarks.jobs import ROOT, ResultCache, map_on_cores
from benchmarks.results.sets import RESULTS_DIRECTORY
from benchmarks.runner import install_peers
from tenuto.analysis.sources.curve_table import REQUIRED_COLUMNS
from tenuto.runs.study import StudyDirectory, StudyRecord
from tenuto.settings.read import to_settings
from tenuto.studies.plan import Entry, plan_runs
from tenuto.studies.spec import read_spec

if __name__ == "__main__":
    python, result_cache = install_peers(), ResultCache(ROOT / "runs/peer.jsonl")
    spec = read_spec(RESULTS_DIRECTORY / "backbone.toml", None)
    entries = plan_runs(spec, StudyDirectory(ROOT / "studies/backbone"), StudyRecord())

    def run_entry(entry: Entry, core: int) -> dict:
        settings = to_settings(entry.job.settings).model_dump(mode="json")
        job = entry.job.model_dump(include={"task", "seed", "steps"})
        job |= {"kind": "curve", "library": "sbx", "ours": settings}
        return result_cache.run_job(python, "benchmarks.run_peer", core, job)

    rows = [
        (entry.job.task, "SBX", entry.job.seed, step, round(value, 4))
        for entry, curve in zip(entries, map_on_cores(run_entry, entries, None), strict=True)
        for step, value in curve.items()
    ]
    with (RESULTS_DIRECTORY / "peer.csv").open("w") as file:
        csv.writer(file, lineterminator="\n").writerows([REQUIRED_COLUMNS, *rows])
