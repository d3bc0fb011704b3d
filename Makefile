# Each target does its own set-up, from any python3 that has venv and pip. That installs uv, and
# uv finds or downloads the interpreter that .python-version names.
PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
UV := .venv-uv/bin/uv
INSTALL_LOCKED := $(UV) pip install --quiet --compile-bytecode --python .venv \
	--constraint requirements.lock pip

# pyenv's shims expose only the selected version, so uv also searches pyenv's other versions.
PYENV_PATH = $(shell root=$$(pyenv root 2> /dev/null) && printf ':%s' "$$root"/versions/*/bin)
CREATE_VENV = PATH="$$PATH$(PYENV_PATH)" $(UV) venv --quiet --no-project --clear

SMOKE_TRAIN := train Pendulum-v1 --method snap-sdar --preset tiny --steps 60

.PHONY: demo test test-slow lint test-python-versions test-python-3.15 test-python-3.12
.PHONY: learning methods limits benchmark benchmark-gpu studies pixels results lock

demo: .venv/demo.stamp
	$(BIN)/python examples/lunar_lander.py

test: .venv/dev.stamp
	$(BIN)/python -m pytest -n auto -m "not slow"

test-slow: .venv/dev.stamp
	$(BIN)/python -m pytest -n auto -m slow

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test-python-versions: test-python-3.15 test-python-3.12

# The base install as users get it: the latest releases, without requirements.lock.
test-python-3.15: $(UV)
	$(CREATE_VENV) --python 3.15 .venv-3.15
	$(UV) pip install --quiet --python .venv-3.15 --reinstall-package tenuto .
	.venv-3.15/bin/tenuto $(SMOKE_TRAIN) --out .venv-3.15/run

# GPU images often have Python 3.12, where Tenuto runs through PYTHONPATH.
test-python-3.12: $(UV)
	$(CREATE_VENV) --python 3.12 .venv-3.12
	$(UV) pip install --quiet --python .venv-3.12 --requirements pyproject.toml
	PYTHONPATH=src .venv-3.12/bin/python -m tenuto $(SMOKE_TRAIN) --out .venv-3.12/run

learning: .venv/dev.stamp
	$(BIN)/python -m benchmarks.learning $(ARGS)

methods: .venv/dev.stamp
	$(BIN)/python -m benchmarks.methods $(ARGS)

limits: .venv/dev.stamp
	$(BIN)/python -m benchmarks.limits $(ARGS)

benchmark: .venv/dev.stamp
	$(BIN)/python -m benchmarks.speed $(ARGS)

benchmark-gpu: .venv/dev.stamp
	$(INSTALL_LOCKED) --editable ".[gpu]"
	$(BIN)/python -m benchmarks.gpu $(ARGS)

studies: .venv/dev.stamp
	$(BIN)/python -m benchmarks.studies $(ARGS)

pixels: .venv/dev.stamp
	$(BIN)/python -m benchmarks.pixels $(ARGS)

results: .venv/dev.stamp
	$(BIN)/python -m benchmarks.results

lock: $(UV)
	$(UV) pip compile --quiet pyproject.toml --extra dev --group dm-control --group installers \
		--upgrade --universal --python-version $(PYTHON_VERSION) \
		--no-header --no-annotate --output-file requirements.lock

# Inside the checkout, pyenv's python3 fails if the version in .python-version is not installed.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet --constraint requirements.lock uv

# An existing .venv is replaced only if it has another Python version.
.venv/python.stamp: .python-version | $(UV)
	$(BIN)/python --version 2> /dev/null | grep -qF "Python $(PYTHON_VERSION)." \
		|| $(CREATE_VENV) --python $(PYTHON_VERSION) .venv
	touch $@

.venv/demo.stamp: pyproject.toml requirements.lock .venv/python.stamp | $(UV)
	$(INSTALL_LOCKED) --editable ".[box2d]"
	touch $@

.venv/dev.stamp: pyproject.toml requirements.lock .venv/python.stamp | $(UV)
	$(INSTALL_LOCKED) --editable ".[dev]" --group dm-control
	touch $@
