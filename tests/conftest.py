import itertools
import os

import pytest
from hypothesis import settings
from jaxtyping import install_import_hook

# Shape annotations are checked, and JAX refuses to promote ranks or dtypes silently.
install_import_hook(["tenuto.learners", "tenuto.networks", "tenuto.persistence"], "strict.check")
os.environ |= {"JAX_NUMPY_RANK_PROMOTION": "raise", "JAX_NUMPY_DTYPE_PROMOTION": "strict"}
os.environ["JAX_PLATFORMS"] = "cpu"  # bit-identical runs are promised there
# Test networks are tiny, so LLVM's optimisation would cost a third of the time and save none.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"

settings.register_profile("quick", max_examples=50, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # Most of the suite's time is compilation, and many tests compile the same programs.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(config.cache.mkdir("jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def opengl():
    from support import skip_or_fail

    from tenuto.tasks import gl

    if problem := gl.select_backend():
        skip_or_fail(problem)


@pytest.fixture
def train():
    """`tenuto.train` with the tiny preset, into a new directory."""
    import tenuto

    numbers = itertools.count()

    def run(task, method="sac", steps=60, settings=None, **options):
        options = {"preset": "tiny", "out": f"run-{next(numbers)}", "progress": False} | options
        return tenuto.train(task, method, steps=steps, settings=settings, **options)

    return run


@pytest.fixture
def cli(capsys):
    """Run a command line in this process: (exit code, stdout, stderr)."""
    import shlex

    from tenuto.cli.main import main

    def run(line):
        capsys.readouterr()
        return main(shlex.split(line)), *capsys.readouterr()

    return run
