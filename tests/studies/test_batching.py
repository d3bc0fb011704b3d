"""Which runs of a study train together in one job."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, SPY, read_stored_steps

import tenuto
from tenuto.studies import worker
from tenuto.studies.engines import local
from tenuto.training import loop

HEADER = f'tasks = ["{SPY}"]\npreset = "tiny"\nsteps = 40\n'


def get_submitted_jobs(monkeypatch, text, together):
    def submit(self, jobs, study_directory):
        raise InterruptedError(jobs)

    Path("s.toml").write_text(HEADER + text)
    monkeypatch.setattr(local.LocalEngine, "submit", submit)
    with pytest.raises(InterruptedError) as submitted:
        tenuto.study("s.toml", out="s", together=together, progress=False)
    return submitted.value.args[0]


@pytest.mark.parametrize(
    ("grid", "together", "expected_sizes"),
    [
        ("learner.gamma = [0.5, 0.9]", None, [1] * 4),
        ("learner.gamma = [0.5, 0.9]", 8, [4]),
        ("learner.gamma = [0.5, 0.9]", 3, [2, 2]),
        ("persistence.selection_entropy = [0.1, 0.2]", 8, [4]),
        ("limits.switch_rate = [0.2, 0.4]", 8, [4]),
        ("learner.batch_size = [8, 16]", 8, [2, 2]),
    ],
)
def test_grid_points_share_a_job_if_only_traced_settings_differ(
    monkeypatch, grid, together, expected_sizes
):
    jobs = get_submitted_jobs(monkeypatch, f'methods = "sdar"\nseeds = 2\ngrid.{grid}', together)
    assert [1 + len(job.batched_jobs) for job in jobs] == expected_sizes
    assert len({run.output_directory for job in jobs for run in job.runs}) == 4


@pytest.mark.parametrize("method", ["sac", "rule.py:Lazy"])
def test_batched_grid_points_form_one_population_and_match_separate_runs(
    monkeypatch, train, method
):
    shutil.copy(ROOT / "examples/lazy.py", "rule.py")
    text = f'methods = "{method}"\nseeds = 1\ngrid.learner.actor_lr = [0.001, 0.05]'
    [job] = get_submitted_jobs(monkeypatch, text, together=2)
    population_sizes, make_driver = [], loop._make_driver

    def record_population(runs):
        population_sizes.append(len(runs))
        return make_driver(runs)

    monkeypatch.setattr(loop, "_make_driver", record_population)
    assert worker.run_job(job).errors == {}
    assert population_sizes == [2]
    actions = [read_stored_steps(tenuto.load(x.output_directory))["action"] for x in job.runs]
    assert not np.allclose(*actions, atol=1e-2)
    for actual, rate in zip(actions, (0.001, 0.05), strict=True):
        expected = read_stored_steps(train(SPY, method, 40, {"learner.actor_lr": rate}))["action"]
        np.testing.assert_allclose(actual, expected, atol=1e-3)
