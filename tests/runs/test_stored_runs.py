"""Runs that earlier releases stored keep every array."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file
from support import ROOT, load_train_state, read_replay_rows

import tenuto
from tenuto.agent.layout import get_named_leaves

SOURCES = {path.parent.name: path for path in sorted(ROOT.glob("tests/runs/format-?/run"))}
SOURCES |= {path.name: path for path in sorted(ROOT.glob("tests/runs/format-5-variants/*"))}
RENAMED_SCALES = {
    "learner.unit": "learner.reward_scale.unit",
    "learner.standardiser.mean": "learner.normalizer.mean",
    "learner.standardiser.deviation": "learner.normalizer.std",
}
FORMAT_1_COUNTERS = {
    "counter.projection": "counter.coder.projection",
    "counter.table": "counter.table.counts",
}
DECIDED = 4


@pytest.fixture(params=SOURCES)
def run(request, monkeypatch):
    monkeypatch.setattr("tenuto.persistence.novelty.tables.CHAIN_COUNT", 64)  # as exact-table has
    return tenuto.load(shutil.copytree(SOURCES[request.param], "run"))


class StoredCheckpoint:
    """Reads the files of an earlier format without Tenuto."""

    def __init__(self, path=Path("run/checkpoint")):
        self.manifest = manifest = json.loads((path / "state.json").read_text())
        self.policy, self.training = (load_file(path / manifest[x]) for x in ("policy", "training"))
        self.envs = [manifest["counters"] | {"replay": manifest["replay"]}]
        self.envs += manifest.get("other_envs", [])
        self.replay = [
            load_file(path / piece["file"]) for env in self.envs for piece in env["replay"]
        ]

    def get_group(self, prefix):
        arrays = self.training.items()
        return {name.removeprefix(prefix): x for name, x in arrays if name.startswith(prefix)}


def assert_identical(actual, expected):
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, name, strict=True)


def test_all_fixtures_are_found():
    assert len(SOURCES) == 11


def test_the_policy_and_the_counts_are_restored(run):
    stored, state = StoredCheckpoint(), jax.device_get(load_train_state(run))
    expected = {RENAMED_SCALES.get(name, name): x for name, x in stored.policy.items()}
    variables = state.policy.get_variables()
    assert_identical({name: variables.pop(name) for name in expected}, expected)
    assert {name.split(".")[1] for name in variables} <= {"reward_scale", "normalizer"}
    assert variables["learner.reward_scale.std"] == stored.policy["learner.unit"]

    counts = stored.get_group("collector.")
    assert bool(counts) == run.record.method.startswith("snap")
    counts = {FORMAT_1_COUNTERS.get(name, name): x for name, x in counts.items()}
    for name in (name for name in counts if name.endswith("entries_log")):  # it has spare rows
        spare_row_count = len(state.rule_state[name]) - len(counts[name])
        counts[name] = np.pad(counts[name], ((0, spare_row_count), (0, 0)))
    assert_identical(state.rule_state, counts)


def test_adam_and_the_update_key_are_restored(run):
    stored, state = StoredCheckpoint(), jax.device_get(load_train_state(run))
    assert_identical({"key": state.key}, {"key": stored.training["optimisers.key"]})
    critic_count = 1 + any(name.startswith("learner.critic.1.") for name in stored.policy)
    modules = {  # the members of each stored optimizer's tuple
        "critic": [f"learner.critic.{index}" for index in range(critic_count)]
        + ["learner.encoder", "learner.trunk"],
        "policy": ["learner.actor", "rule"],
    }
    adam = {role: optimizer[0] for role, optimizer in state.optimizer_state.items()}
    for role, optimizer in adam.items():
        name = "critic" if role == "critic" else "policy"
        assert optimizer.count == stored.training[f"optimisers.{name}.count"] > 0
    for moment in ("mu", "nu"):
        actual = {name: x for each in adam.values() for name, x in getattr(each, moment).items()}
        expected = {}
        for optimizer, members in modules.items():
            for name, array in stored.get_group(f"optimisers.{optimizer}.{moment}.").items():
                index, rest = name.split(".", 1)
                # These are not trained by gradient, and no longer have moments.
                if not rest.startswith(("bandit.", "target.")) and ".running." not in rest:
                    expected[f"{members[int(index)]}.{rest}"] = array
        assert any(array.any() for array in expected.values())
        assert_identical(actual, expected)


def test_every_replay_row_and_counter_is_restored(run):
    stored, state = StoredCheckpoint(), jax.device_get(load_train_state(run))
    assert state.env_step_count == stored.manifest["counters"]["steps"]
    for index, (env, rows) in enumerate(zip(stored.envs, stored.replay, strict=True)):
        [piece], buffer = env["replay"], state.buffer
        assert buffer.stop[index] == piece["stop"]
        indices = np.arange(piece["start"], piece["stop"]) % buffer.capacity
        assert_identical({name: x[index, indices] for name, x in buffer.columns.items()}, rows)
        assert state.episode_state.finished_count[index] == env["episodes"]
        assert state.episode_state.step[index] == env["episode_steps"]


def test_each_envs_key_hold_and_exploration_are_restored(run):
    stored, state = StoredCheckpoint(), jax.device_get(load_train_state(run))
    latest_env = (stored.manifest["counters"]["steps"] - 1) % len(stored.envs)
    for index, rows in enumerate(stored.replay):
        prefix = f"other_envs.{index - 1}." if index else ""
        actor = jax.tree.map(lambda x, index=index: x[index], state.actor_state)
        # `carry` has the key, then float32 bits of: action, memory, first, remaining, wait, debt.
        carry, size = stored.training[f"{prefix}carry"], run.record.spaces.action_size
        assert actor.key.tolist() == carry[:2].tolist()
        action, memory, (first, remaining), limits = np.split(
            carry[2:].view(np.float32).copy(), [size, 2 * size, 2 * size + 2]
        )
        if index != latest_env:  # its action was selected and not executed, which is undone
            assert rows["flags"][-1] & DECIDED
            action, remaining, limits = rows["action"][-2], 0, rows["wait"][-2]
        if run.record.method == "ute":  # λ moved from the bandit to each env
            memory[:] = stored.policy["rule.bandit.current"]
        actual = np.hstack(jax.tree.leaves(actor.hold))
        assert actual.tolist() == [*action, *memory, first, remaining, *limits]
        assert_identical(actor.exploration, stored.get_group(f"{prefix}exploration."))


@pytest.mark.filterwarnings("ignore::tenuto.RunWarning")  # another CPU may round differently
def test_it_evaluates_exports_and_resumes(run):
    stored, evaluations = StoredCheckpoint(), run.evaluations()
    assert run.evaluate(1, best=True).step == stored.manifest["best"]["step"]
    assert run.export(episodes=1).ties == 0

    resumed = tenuto.resume("run", 72, progress=False)
    assert (resumed.record.format_version, resumed.record.status) == (6, "finished")
    assert resumed.evaluations()[: len(evaluations)] == evaluations
    assert resumed.evaluations()[-1]["step"] == 72
    manifest = resumed.directory.checkpoint.manifest()
    assert manifest.counters.updates >= 72 - 20
    for index, (env, rows) in enumerate(zip(stored.envs, stored.replay, strict=True)):
        evicted_count = manifest.replay[0].start - env["replay"][0]["start"]
        for name, column in read_replay_rows(resumed, index).items():
            expected = rows[name][evicted_count:-1]  # the newest row has had a step since
            np.testing.assert_array_equal(column[: len(expected)], expected, name)
    assert all(np.isfinite(x).all() for x in get_named_leaves(load_train_state(resumed)).values())


@pytest.mark.parametrize("version", range(1, 6))
def test_a_controller_gives_the_recorded_actions(version):
    source = SOURCES[f"format-{version}"]
    expected = json.loads((source.parent / "actions.json").read_text())
    controller = tenuto.load(shutil.copytree(source, "run")).controller(deterministic=True)
    actions = [controller(observation) for observation in expected["observations"]]
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-5)


@pytest.mark.filterwarnings("error::tenuto.RunWarning")
def test_an_episode_in_progress_continues():
    """The grid has integer dynamics, so replaying its actions is exact on any CPU."""
    shutil.copytree(SOURCES["wrapped-buffer"], "run")
    episodes = load_train_state(tenuto.resume("run", 63, progress=False)).episode_state
    assert (episodes.finished_count[0], episodes.step[0]) == (5, 8)
