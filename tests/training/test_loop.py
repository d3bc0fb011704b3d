import json
import math
import os
import pty
import subprocess
import time
from contextlib import suppress
from statistics import fmean

import pytest
from fake_envs import Factory, RecordingEnv
from support import TENUTO, get_learning_state
from tensorboardX.proto.event_pb2 import Event

import tenuto


def test_the_run_directory_has_the_documented_files(train):
    run = train("Pendulum-v1", "snap-sdar", 200)
    record = json.loads((run.path / "run.json").read_text())
    assert (record["format_version"], record["status"]) == (6, "finished")
    assert record["settings"]["learner"]["batch_size"] == 16
    assert {"tenuto", "jax", "gymnasium"} <= record["versions"].keys()
    assert record["hardware"]["device"] == "cpu"
    assert (
        (run.path / "eval.csv")
        .read_text()
        .startswith("step,episode,return,length,apr,afr,wall_s\n")
    )
    logged = {"steps_per_s", "critic_loss", "actor_loss", "temperature", "selection_temperature"}
    assert (
        logged | {"apr", "act_share", "repeat_probability"}
        <= run.directory.training.read()[-1].keys()
    )
    assert {path.suffix for path in (run.path / "checkpoint").iterdir()} == {
        ".json",
        ".safetensors",
    }


def test_wall_time_excludes_evaluation(train, monkeypatch):
    clock, skipped = time.perf_counter, [0]
    monkeypatch.setattr(time, "perf_counter", lambda: clock() + skipped[0])
    envs = Factory()

    class SlowEnv(RecordingEnv):
        def reward(self):
            if len(self.episodes) > 1:  # past the check
                skipped[0] += 1e6 if self is envs.evaluation else 1000
            return 0.0

    envs.kind = SlowEnv
    rows = train(envs, settings={"eval.every": 30}).evaluations()
    assert [row["wall_s"] // 1000 for row in rows] == [20, 20, 50, 50]


def test_best_is_the_policy_of_the_best_evaluation(train):
    envs = Factory()

    class PeakEnv(RecordingEnv):
        def reward(self):
            return super().reward() + 100 * (
                self is envs.evaluation and len(self.episodes) in (4, 5)
            )

    envs.kind = PeakEnv
    run = train(envs, steps=90, settings={"eval.every": 30})
    best = run.directory.checkpoint.manifest().best
    assert best.mean_return == fmean(
        row["return"] for row in run.evaluations() if row["step"] == 60
    )
    assert (run.evaluate(1, best=True).step, run.evaluate(1).step) == (60, 90)
    expected = train(Factory(), steps=60).controller()([1, 1]).tolist()
    assert (
        run.controller(best=True)([1, 1]).tolist() == expected != run.controller()([1, 1]).tolist()
    )


def test_there_is_no_best_without_evaluation(train):
    with pytest.raises(tenuto.UsageError, match="no best policy"):
        train(Factory(), settings={"eval.episodes": 0}).controller(best=True)


def test_a_run_that_ends_in_the_warmup_warns(train):
    with pytest.warns(tenuto.RunWarning, match="untrained.*takes 20 steps"):
        train(Factory(), steps=20)


def test_learning_can_start_without_a_warmup(train):
    run = train(Factory(), "snap", 10, {"loop.warmup_steps": 0})
    assert get_learning_state(run)["counters"]["updates"] == 10


def test_tensorboard_gets_the_same_metrics(train):
    run = train(Factory(), steps=200, settings={"log.tensorboard": True})
    [file] = (run.path / "tensorboard").iterdir()
    data, scalars = file.read_bytes(), {}
    while data:  # records of: length, checksum, event, checksum
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        scalars |= {(value.tag, event.step): value.simple_value for value in event.summary.value}
    assert scalars["train/q", 100] == pytest.approx(run.directory.training.read()[0]["q"])
    assert scalars["eval/return", 200] == pytest.approx(
        fmean(r["return"] for r in run.evaluations())
    )


def test_a_terminal_gets_a_live_bar():
    reader, terminal = pty.openpty()
    command = [*TENUTO, "train", "Pendulum-v1", "--preset", "tiny", "--steps", "400"]
    env = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    output = b""
    with subprocess.Popen(command, stderr=terminal, stdout=subprocess.DEVNULL, env=env) as child:
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(reader, 4096):
                output += chunk
    os.close(reader)
    assert child.returncode == 0
    for part in ("━", "400/400", "return -", "APR ", "steps/s", "left", "\x1b[?25h"):
        assert part in output.decode()


def test_sdar_trains_on_humanoid(train):
    run = train("Humanoid-v5", "sdar", 100)
    summary = run.evaluate(1).summary()
    assert len(summary["apr_per_dimension"]) == 17
    assert 0 < summary["act_share"] < 1
    assert math.isfinite(run.directory.training.read()[-1]["actor_loss"])


def test_the_default_recipe_learns_pendulum(train):
    run = train("Pendulum-v1", "snap-sdar", 6000, preset="fast")
    assert run.evaluate().mean_return > -300  # random actions score about -1200
