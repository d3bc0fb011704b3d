"""Which edits change a fingerprint. Nothing is trained here."""

import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

import gymnasium
import pytest
from fake_envs import Factory

from tenuto.runs.code_changes import describe_difference
from tenuto.runs.fingerprints import compute_fingerprint

FILES = {
    "plant.py": """import numpy
from plant_parts.physics import step
def make_env():
    import plant_noise
    return step(1)
def make_other():
    return step(2)
if __name__ == "__main__":
    print(10)
""",
    "plant_noise.py": "SCALE = 3",
    "plant_parts/__init__.py": "import gymnasium\n"
    "gymnasium.register('Part-v0', entry_point='plant_parts.lazy:Env')",
    "plant_parts/physics.py": "from . import constants\ndef step(x): return x * constants.GAIN",
    "plant_parts/constants.py": "GAIN = 4",
    "plant_parts/lazy.py": "class Env: reward = 5",
    "plant_unused.py": "SCALE = 6",
}


@pytest.fixture(autouse=True)
def _project(monkeypatch):
    for name, source in FILES.items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(source)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.startswith("plant_")]:
        del sys.modules[name]
    for task_id in ("Part-v0", "Script-v0"):
        gymnasium.registry.pop(task_id, None)


def edit_file(name, old, new):
    path = Path("project", name)
    assert old in path.read_text()
    path.write_bytes(path.read_text().replace(old, new).encode())


@pytest.mark.parametrize(
    ("name", "old", "new", "is_change"),
    [
        ("plant.py", "step(1)", "step(1.5)", True),
        ("plant.py", "step(1)", "step(1", True),
        ("plant_noise.py", "3", "30", True),
        ("plant_parts/constants.py", "4", "40", True),
        ("plant_parts/lazy.py", "5", "50", True),
        ("plant_unused.py", "6", "60", False),
        ("plant.py", "\n", "  # comment\r\n\r\n", False),
        ("plant.py", "step(1)", "step(\n1,\n)", False),
        ("plant.py", "make_env():", "make_env():\n    'Docstring.'", False),
        ("plant.py", "print(10)", "print(20)", False),
    ],
)
def test_only_edits_to_used_code_are_changes(name, old, new, is_change):
    stored = compute_fingerprint("project/plant.py:make_env")
    edit_file(name, old, new)
    difference = describe_difference(stored, compute_fingerprint("project/plant.py:make_env"))
    assert difference == (f"{Path('project', name).resolve()} changed" if is_change else None)


def test_moved_files_are_the_same_code_and_another_factory_is_not():
    stored = compute_fingerprint("project/plant.py:make_env")
    assert len(stored.files) == 6
    shutil.move("project", "moved")
    shutil.move("moved/plant.py", "moved/renamed.py")
    assert describe_difference(stored, compute_fingerprint("moved/renamed.py:make_env")) is None
    other = compute_fingerprint("moved/renamed.py:make_other")
    assert "renamed.py, not make_env" in describe_difference(stored, other)


def test_a_package_id_covers_its_entry_point_and_a_library_id_has_no_files(monkeypatch):
    monkeypatch.syspath_prepend(Path("project").resolve())
    stored = compute_fingerprint("plant_parts:Part-v0")
    edit_file("plant_parts/lazy.py", "5", "50")
    difference = describe_difference(stored, compute_fingerprint("plant_parts:Part-v0"))
    assert difference.endswith("lazy.py changed")
    assert compute_fingerprint("gymnasium.envs:Pendulum-v1").files == {}


SCRIPT = """import gymnasium
import tenuto
from functools import partial
from plant_parts.constants import GAIN
STEPS = 100
OPTIONS = {{}}
OPTIONS["mass"] = 7
class Plant:
    def __init__(self, gain=1):
        self.reward = gain * GAIN * OPTIONS["mass"] + 8
gymnasium.register("Script-v0", entry_point=Plant)
def make_env():
    steps = 9
    return Plant(steps)
def make_local_factory(env_class):
    def factory():
        return env_class()
    return factory
def main():
    tenuto.train(make_env, steps=STEPS)
if __name__ == "__main__":
    steps = 200
    fingerprint = compute_fingerprint({task})
    print("done")
"""


def run_script():
    names = {"compute_fingerprint": compute_fingerprint, "Factory": Factory}
    return runpy.run_path("project/script.py", names, "__main__")["fingerprint"]


@pytest.mark.filterwarnings("ignore:.*Overriding environment")
@pytest.mark.parametrize(
    "task",
    [
        "make_env",
        "Plant",
        "lambda: Plant(2)",
        "partial(Plant, gain=2)",
        "make_local_factory(Plant)",
        "Factory(Plant)",
        "'Script-v0'",
    ],
)
def test_in_a_training_script_only_the_factory_and_its_dependencies_count(task, monkeypatch):
    monkeypatch.syspath_prepend(Path("project").resolve())
    Path("project/script.py").write_text(SCRIPT.format(task=task))
    stored = run_script()
    edit_file("script.py", "tenuto.train(make_env,", "tenuto.resume('run', task=make_env,")
    edit_file("script.py", "STEPS = 100", "import time\nSTEPS = 300")
    edit_file("script.py", "steps = 200", "steps = 400")
    assert describe_difference(stored, run_script()) is None

    edits = [("script.py", "+ 8", "+ 80"), ("script.py", "= 7", "= 70")]
    edits.append(("plant_parts/constants.py", "4", "40"))
    if "2)" in task:
        edits.append(("script.py", "2)", "3)"))
    for name, old, new in edits:
        stored = run_script()
        edit_file(name, old, new)
        assert name in describe_difference(stored, run_script())


def test_an_object_matches_its_file_reference():
    Path("project/script.py").write_text(SCRIPT.format(task="make_env"))
    edit_file("script.py", "from plant_parts.constants import GAIN", "GAIN = 4")
    assert run_script() == compute_fingerprint("project/script.py:make_env")


def test_code_without_a_file_has_no_fingerprint():
    factory = eval("lambda: None")
    assert compute_fingerprint(factory) is None
    assert compute_fingerprint(partial(factory)) is None


def test_hashes_are_the_same_in_every_release_and_python_version():
    Path("fixed.py").write_text(
        "from a import b\nimport c.d\nclass E[T](b):\n"
        '    def f(self, x=0, *y): return [f"{z!r:>3}" for z in y if z is None]\n'
    )
    assert [*compute_fingerprint("fixed.py:E").files.values()] == ["9c24c6ce36e457ba"]
