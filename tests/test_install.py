"""Installing the package, with its dependencies taken from this environment, and the examples."""

import shutil
import site
import sys
import tomllib
import venv
from pathlib import Path

import pytest
from support import ROOT, run_process

from tenuto.errors import missing_extra_error


def run_checked(*command, **options):
    result = run_process(*command, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(source):
    run_checked(sys.executable, "-m", "build", "--outdir", "dist", source)  # builds the sdist first
    return next(Path("dist").glob("*.whl"))


def make_git_url(source):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*identity, "commit", "--no-gpg-sign", "-m", "test"]):
        run_checked("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("build_package", [build_wheel, make_git_url])
def test_the_package_installs_and_trains_outside_the_checkout(build_package, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    venv.create("env", symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", "env/bin/python")
    run_checked(*pip, "install", "--no-deps", build_package(source))
    shutil.rmtree(source)
    [site_packages] = Path("env").glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))

    assert str(tmp_path) in run_checked(
        "env/bin/python", "-c", "import tenuto; print(tenuto.__file__)"
    )
    assert "Next:" in run_checked(
        "env/bin/tenuto", "train", "Pendulum-v1", "--preset", "tiny", "--steps", 60
    )


@pytest.mark.parametrize(
    ("example", "expected_suffix"), [("heater.py", "°C."), ("lunar_lander.py", "--deterministic")]
)
def test_the_examples_run(example, expected_suffix):
    assert (
        run_checked(sys.executable, ROOT / "examples" / example, 200)
        .strip()
        .endswith(expected_suffix)
    )


def test_the_tanks_example_trains_exports_and_runs(cli):
    tanks = ROOT / "examples/tanks"
    task = f"{tanks}/plant.py:make_env"
    # 30 steps are too few to learn the file's switch budget, and export refuses a policy over it.
    options = f"--config {tanks}/limits.toml --limits.switch-rate 0.9 --preset tiny --steps 30"
    assert cli(f"train {task} {options} --out a")[0] == 0
    assert cli(f"export a --task {task} --episodes 1")[0] == 0
    assert "valve changes" in run_checked(sys.executable, tanks / "drive.py", "a/controller.onnx")
    for name in ("limits.toml", "drive.py"):
        code = (tanks / name).read_text().split('"""\n\n')[-1]
        assert code in (ROOT / "docs/tanks.md").read_text()


def test_the_readme_and_the_error_give_the_same_dm_control_command():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    [requirement] = pyproject["dependency-groups"]["dm-control"]
    command = f'pip install --no-deps "{requirement}"'
    assert command in (ROOT / "README.md").read_text()
    assert command in str(missing_extra_error("dmc:cartpole-balance", "dmc"))
