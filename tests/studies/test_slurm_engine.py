"""The Slurm engine, against fake sbatch, sacct, squeue and scancel commands."""

import os
import re
from pathlib import Path

import pytest
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission

from tenuto import UsageError
from tenuto.studies.engines import slurm
from tenuto.studies.job import Job

JOB = Job.model_construct(memory=1_000_000_000)
COMMANDS = {
    "sbatch": 'id=$(($(ls scripts | wc -l) + 1)); cp "$1" scripts/$id; echo "Submitted job $id"',
    "sacct": "echo 'JobID|State|NodeList'; cat states",
    "squeue": "cat queue",
    "scancel": 'echo "$@" >> cancelled',
    "srun": "",
}


@pytest.fixture(autouse=True)
def _fake_slurm(monkeypatch, tmp_path):
    for name in ("bin", "scripts"):
        Path(name).mkdir()
    for name, script in COMMANDS.items():
        Path("bin", name).write_text(f"#!/bin/sh\n{script}\n")
        Path("bin", name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setattr(slurm.WatchedJob, "watcher", slurm.StateWatcher())


def submit_jobs(options, job_count=2, workers=None):
    return slurm.SlurmEngine(workers, options).submit([JOB] * job_count, Path("study").absolute())


def read_flags(array_id=1):
    flags = re.findall(r"#SBATCH --(.+?)=(.*)", Path(f"scripts/{array_id}").read_text())
    assert len(dict(flags)) == len(flags)
    return dict(flags)


@pytest.mark.parametrize(
    ("options", "minutes"),
    [
        ({}, 240),
        ({"time": 600}, 600),
        ({"time": "90"}, 90),
        ({"time": "30:01"}, 31),
        ({"time": "04:00:00"}, 240),
        ({"time": "1-12"}, 2160),
        ({"time": "1-0:30"}, 1470),
        ({"time": "2-00:00:30"}, 2881),
        ({"additional_parameters": {"time": "08:00:00"}}, 480),
    ],
)
def test_time_limit_reaches_sbatch_and_the_signal_handler_in_minutes(options, minutes):
    job = submit_jobs(options)[0]
    assert read_flags()["time"] == str(minutes)
    handler = SignalHandler(None, job.paths, DelayedSubmission.load(job.paths.submitted_pickle))
    assert not handler.has_timed_out()
    handler._start_time -= 60 * minutes - 120
    assert handler.has_timed_out()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "4h"}, "time='4h' is not a time limit"),
        ({"time": "02:00"}, "time is 2 min"),
        ({"signal_delay_s": "soon"}, "must be an integer"),
        ({"additional_parameters": "--gpus=1"}, "must be an object"),
        ({"mem": "1G", "additional_parameters": {"mem-per-cpu": "1G"}}, "only one of mem and"),
    ],
)
def test_invalid_option_is_rejected(options, message):
    with pytest.raises(UsageError, match=message):
        slurm.SlurmEngine(None, options)


@pytest.mark.parametrize(
    ("state", "queue", "is_done"),
    [
        *((s, "", False) for s in ("SUSPENDED", "STOPPED", "RESIZING", "CONFIGURING", "RUNNING")),
        *((s, "", True) for s in ("CANCELLED by 1000", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED")),
        ("NODE_FAIL", "1_0", False),
        ("PREEMPTED", "1_0", False),
    ],
)
def test_only_a_terminal_state_ends_a_job(state, queue, is_done):
    job = submit_jobs({})[0]
    Path("states").write_text(f"1_0|{state}|node\n")
    Path("queue").write_text(queue)
    assert job.done() == is_done


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"mem": "1500M", "cpus-per-task": "1"}),
        ({"mem_per_cpu": "2G"}, {"mem-per-cpu": "2G", "cpus-per-task": "1"}),
        (
            {"additional_parameters": {"mem-per-gpu": "8G", "cpus-per-gpu": 4}},
            {"mem-per-gpu": "8G", "cpus-per-gpu": "4"},
        ),
    ],
)
def test_defaults_yield_to_mutually_exclusive_options(options, expected):
    submit_jobs(options)
    assert {k: v for k, v in read_flags().items() if k.startswith(("mem", "cpus"))} == expected


@pytest.mark.parametrize(("workers", "options"), [(2, {}), (None, {"array_parallelism": 2})])
def test_worker_limit_holds_across_arrays(monkeypatch, workers, options):
    monkeypatch.setattr(slurm, "MAX_ARRAY_SIZE", 4)
    engine = slurm.SlurmEngine(workers, options | {"dependency": "afterok:77"})
    assert len(engine.submit([JOB] * 9, Path("study").absolute())) == 9
    assert [(flags.get("array"), flags["dependency"]) for flags in map(read_flags, (1, 2, 3))] == [
        ("0-3%2", "afterok:77"),
        ("0-3%2", "afterany:1"),
        (None, "afterany:2"),
    ]
    engine.close()
    assert Path("cancelled").read_text().split() == ["3", "2", "1"]


def test_arrays_are_independent_without_a_worker_limit(monkeypatch):
    monkeypatch.setattr(slurm, "MAX_ARRAY_SIZE", 2)
    submit_jobs({}, job_count=4)
    assert "dependency" not in read_flags(2)


@pytest.mark.parametrize(
    ("options", "has_gpu"),
    [
        ({"gpus_per_node": 1}, True),
        ({"gres": "tmp:10G,gpu:a100:1"}, True),
        ({"additional_parameters": {"gpus": "h100:1"}}, True),
        ({"additional_parameters": {"gpus-per-task": 1}}, True),
        ({"additional_parameters": {"gres": "gpu"}}, True),
        ({"additional_parameters": {"tres-per-task": "gres/gpu=1"}}, True),
        ({"gpus_per_node": "0", "gres": "gpu:0", "partition": "gpu"}, False),
        ({}, False),
    ],
)
def test_gpu_request_is_detected(options, has_gpu):
    assert slurm.SlurmEngine(None, options).has_gpu == has_gpu
