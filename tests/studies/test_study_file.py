"""Matching of `per_task` tables, and conflicts between grids and values."""

from pathlib import Path

import pytest

from tenuto import UsageError
from tenuto.studies.spec import read_spec

HEADER = 'tasks = ["envs.py:make_env"]\nmethods = ["sac"]\n'
GRID = "grid.learner.batch_size = [32, 64]\n"


def parse_study(text, scale=None):
    Path("study.toml").write_text(text)
    return read_spec(Path("study.toml"), scale)


def get_batch_sizes(spec):
    return [arm.changes.settings.get("learner.batch_size") for arm in spec.arms]


@pytest.mark.parametrize("path", ["./envs.py", "a/../envs.py", "{cwd}/envs.py", "link.py"])
def test_equivalent_paths_match(path):
    Path("link.py").symlink_to("envs.py")
    task = f"{path.format(cwd=Path.cwd())}:make_env"
    spec = parse_study(f'{HEADER}per_task."{task}".steps = 500')
    assert spec.tasks["envs.py:make_env"].steps == 500
    assert list(spec.part([task], None).tasks) == ["envs.py:make_env"]


def test_dm_control_aliases_match():
    text = 'tasks = "dmc:cup_catch"\nmethods = "sac"\nper_task."dmc:ball_in_cup-catch".steps = 7'
    assert parse_study(text).tasks["dmc:cup_catch"].steps == 7


def test_scale_overrides_per_task_table_with_another_spelling():
    text = f"""{HEADER}
per_task."envs.py:make_env" = {{ steps = 500, preset = "tiny" }}
scales.small.per_task."./envs.py:make_env".steps = 50"""
    changes = parse_study(text, "small").tasks["envs.py:make_env"]
    assert (changes.steps, changes.preset) == (50, "tiny")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('per_task."evns.py:make_env".steps = 6', "per_task 'evns.py:make_env'. Did you mean"),
        ('per_task."envs.py:make".steps = 6', "Unknown task in per_task"),
        ("per_task.Pendulum-v1.steps = 6", "Unknown task in per_task"),
        ("scales.unused.per_task.Pendulum-v1.steps = 6", "Unknown task in per_task"),
        ('per_task."envs.py:make_env" = {}\nper_task."./envs.py:make_env" = {}', "same task"),
        ("per_task.steps = 6", "each entry of per_task as a table"),
        (f"{GRID}arms.sac.learner.batch_size = 512", r"arm 'sac' sets .* = 512, .* \[32, 64\]"),
        (f'{GRID}per_task."envs.py:make_env".learner.batch_size = 8', "per_task .* sets"),
        (f"{GRID}learner.batch_size = 8", "the top level sets"),
        (f"[arms.sac]\n{GRID}learner.batch_size = 8", "its own grid"),
        ("grid = 3", "grid must be a table"),
    ],
)
def test_ignored_value_is_rejected(text, message):
    with pytest.raises(UsageError, match=message):
        parse_study(HEADER + text)


def test_two_spellings_of_one_task_are_rejected():
    with pytest.raises(UsageError, match="in the study twice"):
        parse_study('tasks = ["envs.py:make_env", "./envs.py:make_env"]\nmethods = "sac"')


def test_per_task_may_name_a_task_of_another_scale_or_a_base_file():
    Path("base.toml").write_text("per_task.Pendulum-v1.steps = 6")
    text = f"""extends = "base.toml"\n{HEADER}
per_task."other.py:make".steps = 5
scales.large.tasks = ["other.py:make"]"""
    assert parse_study(text).tasks["envs.py:make_env"].steps is None


def test_later_layer_replaces_an_inherited_value_or_grid():
    Path("base.toml").write_text(f"{HEADER}learner.batch_size = 8")
    text = f'extends = "base.toml"\n{GRID}scales.small.learner.batch_size = 4'
    assert get_batch_sizes(parse_study(text)) == [32, 64]
    small = parse_study(text, "small")
    assert (get_batch_sizes(small), small.common.settings) == ([None], {"learner.batch_size": 4})


def test_arm_grid_takes_precedence_over_the_top_level():
    arm = "arms.sac.grid.learner.batch_size = [1, 2]"
    for top_level in (GRID, "learner.batch_size = 8\n"):
        assert get_batch_sizes(parse_study(HEADER + top_level + arm)) == [1, 2]
