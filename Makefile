PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint

demo: $(READY)
	$(BIN)/delid explain examples/relu.cu --arch sm_86 --fast-math
	$(BIN)/delid run examples/relu.cu --grid 1 --block 32 -a x=normal:8 -a y=zeros:8 -a n=8

test: $(READY)
	$(BIN)/pytest -q -n auto --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev,coreml]"
	$(BIN)/python -m compileall -q src
	touch $@
