from pathlib import Path

import pytest
from fake_envs import Factory
from parts import spaces
from support import ROOT

import tenuto
from tenuto.methods.table import METHODS
from tenuto.presets.context import PresetContext
from tenuto.presets.fast import get_fast_overrides
from tenuto.settings.read import (
    FIELDS,
    get_static_settings,
    read_config,
    read_overrides,
    to_settings,
)

CONFIG = 'method = "n-rep"\nsteps = 5\n\n[learner]\ngamma = 0.5\nn_step = 7\n'


def test_flags_override_the_file_which_overrides_the_preset(cli):
    Path("c.toml").write_text(CONFIG)
    assert (
        cli(
            "train Pendulum-v1 --preset tiny --config c.toml --learner.gamma 0.25 --steps 6 --out r"
        )[0]
        == 0
    )
    record = tenuto.load("r").record
    learner = record.settings.learner
    assert (record.method, record.steps) == ("n-rep", 6)
    assert (learner.gamma, learner.n_step, learner.batch_size) == (0.25, 7, 16)
    assert record.settings.persistence.repeat == 4


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CONFIG,
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("n_step", "n-step"),
        'method = "n-rep"\nsteps = 5\nlearner.gamma = 5e-1\n"learner.n_step" = 7.0  # quoted',
    ],
)
def test_bom_crlf_dashes_and_dotted_keys_parse_identically(text):
    Path("c.toml").write_bytes(text.encode())
    expected = {"method": "n-rep", "steps": 5}, {"learner.gamma": 0.5, "learner.n_step": 7}
    assert read_config("c.toml") == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {"learner.gamma": 0.5},
        {"learner": {"gamma": 0.5}},
        {"learner": tenuto.LearnerSettings(gamma=0.5)},
        tenuto.LearnerSettings(gamma=0.5),
        tenuto.Settings(learner=tenuto.LearnerSettings(gamma=0.5)),
    ],
)
def test_typed_settings_override_only_what_they_name(overrides):
    assert read_overrides(overrides) == {"learner.gamma": 0.5}


def test_settings_of_a_run_can_be_passed_to_another(train):
    first = train(Factory(), steps=5, settings={"learner.gamma": 0.5})
    second = train(Factory(), steps=5, settings=first.record.settings, preset="paper")
    assert second.record.settings == first.record.settings


@pytest.mark.parametrize("sizes", ["64 32", "64,32", "[64, 32]", [64, 32], (64.0, 32)])
def test_hidden_sizes_accept_each_syntax(sizes):
    assert to_settings({"learner.hidden_sizes": sizes}).learner.hidden_sizes == (64, 32)


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (spaces(10, 2), ((64, 64), 2, 3e-3, None)),
        (spaces(11, 2), ((128, 128), 4, 1e-3, None)),
        (spaces(24, 4), ((128, 128), 4, 1e-3, None)),
        (spaces(8, 5), ((128, 128), 3, 1e-3, 0.1)),
        (spaces((48, 48, 3), 6), ((128, 128), 5, 1e-3, None)),
        (spaces(24, 1, choices=6), ((64, 64), 3, 7e-4, 0.94)),
    ],
)
def test_fast_preset_depends_on_the_space_sizes(task, expected):
    values = get_fast_overrides(PresetContext(METHODS["snap"], "", task, {}))
    names = "learner.hidden_sizes", "learner.n_step", "learner.critic_lr", "persistence.alpha"
    assert tuple(map(values.get, names)) == expected


@pytest.mark.parametrize("shape", [3, (48, 48, 3)])
def test_fast_preset_is_independent_of_method_and_task_name(shape):
    task = spaces(shape, 1)
    all_values = [
        get_fast_overrides(PresetContext(m, name, task, {"learner.kind": m.learners[0]}))
        for m in tenuto.list_methods()
        for name in ("Hopper-v5", "x")
    ]
    assert all(values == all_values[0] for values in all_values)


def test_docs_list_the_traced_settings():
    section = (
        (ROOT / "docs/settings.md").read_text().split("## Traced settings")[1].split("\n## ")[0]
    )
    settings = to_settings({})
    traced = FIELDS.keys() - get_static_settings(settings).keys() | {"limits.switch_rate"}
    assert {name for name in FIELDS if f"`{name}`" in section} == traced


def test_docs_list_every_setting_with_its_description():
    docs = (ROOT / "docs/settings.md").read_text()
    for name, field in FIELDS.items():
        [line] = [line for line in docs.splitlines() if line.startswith(f"| `{name}` |")]
        assert field.description in line
