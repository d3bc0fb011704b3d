"""Compiled programs are reused and freed, and only training changes process-wide settings."""

import gc
import logging
import os
import sys
from pathlib import Path

import jax
import pytest
from fake_envs import RecordingEnv
from fake_jax_envs import DriftEnv
from support import TENUTO, run_process

from tenuto.agent import actor
from tenuto.training import host_driver

TRACED_VALUES = {
    "learner.gamma": 0.9,
    "learner.tau": 0.1,
    "learner.actor_lr": 0.01,
    "learner.critic_lr": 0.02,
    "learner.temperature_lr": 0.03,
    "learner.target_entropy": -0.5,
    "persistence.selection_entropy": 0.2,
    "limits.switch_rate": 0.1,
}


@pytest.mark.parametrize("task", [RecordingEnv, DriftEnv])
def test_a_run_that_differs_only_in_traced_values_compiles_nothing(train, caplog, task):
    def get_compilations(function):
        caplog.clear()
        with caplog.at_level(logging.DEBUG, "jax._src.interpreters.pxla"):
            function()
        return [message[:80] for message in caplog.messages if message.startswith("Compiling")]

    assert get_compilations(lambda: jax.jit(lambda x: x + 1)(1))
    train(task, "sdar", 45, {"limits.switch_rate": 0.3})
    assert get_compilations(lambda: train(task, "sdar", 60, TRACED_VALUES, seed=1)) == []


def test_importing_and_controlling_change_no_process_wide_setting(train):
    script = """
import gc, sys, jax
def get_settings():
    return dict(jax.config.values), gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()
expected = get_settings()
import tenuto, tenuto.parts
tenuto.load(sys.argv[1]).controller()([0, 0])
values, *gc_settings = get_settings()
assert ({name: values[name] for name in expected[0]}, *gc_settings) == expected
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    process = run_process(sys.executable, "-c", script, train(RecordingEnv).path, env=env)
    assert process.returncode == 0, process.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="the cache follows XDG_CACHE_HOME only there")
def test_the_disk_cache_is_private_and_a_second_process_uses_it(tmp_path):
    env = {name: value for name, value in os.environ.items() if "_CACHE" not in name}
    env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "JAX_LOG_COMPILES": "1"}
    arguments = "train Pendulum-v1 --method sac --preset tiny --steps 30 --eval.episodes 0"
    logs = [run_process(*TENUTO, *arguments.split(), env=env).stderr for _ in range(2)]
    hit = "Persistent compilation cache hit for 'jit_record_and_update'"
    assert [hit in log for log in logs] == [False, True]
    assert (tmp_path / "cache/tenuto").stat().st_mode & 0o777 == 0o700


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's mappings")
def test_evicted_programs_free_their_memory_mappings(train):
    caches = (
        host_driver._compile_select,
        host_driver._compile_record_and_update,
        actor._compile_select,
    )
    size = actor.PROGRAM_CACHE_SIZE
    assert [cache.cache_info().maxsize for cache in caches] == [2 * size, size, size]

    def count_mappings():
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    def evict_programs():
        for cache in caches:
            cache.cache_clear()

    train(RecordingEnv, "snap")
    evict_programs()
    baseline = count_mappings()
    train(RecordingEnv, "snap", settings={"persistence.alpha": 0.123})
    added_count = count_mappings() - baseline
    evict_programs()
    assert added_count > 50
    assert count_mappings() - baseline < 0.1 * added_count
