PYTHON ?= python3
TORCH ?= torch==2.13.0
HOST_PYTHON ?= 3.12
BIN := .venv/bin

.PHONY: demo test lint gpu-check wheelhouse

demo: .venv/installed
	$(BIN)/megastyle demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Needs no network, and uses the host's own torch. See docs/performance.md.
gpu-check:
	PYTHON=$(PYTHON) bash tools/gpu_check.sh

wheelhouse: .venv/installed
	DS_BUILD_OPS=0 $(BIN)/pip wheel --quiet --no-deps --no-build-isolation -w wheelhouse \
		deepspeed==$$($(BIN)/python -c "from importlib.metadata import version; print(version('deepspeed'))")
	$(BIN)/pip download --quiet --only-binary=:all: --python-version $(HOST_PYTHON) -d wheelhouse \
		--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 pydantic hjson

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip setuptools
	$(BIN)/pip install --quiet "$(TORCH)"
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
