PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint bench soak matrix install-check

demo: .venv/has-demo
	$(BIN)/python examples/demo.py

test: .venv/has-dev
	$(BIN)/python -m pytest

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(PARTS)

soak: .venv/has-bench
	$(BIN)/python -m benchmarks.soak

matrix:
	bash .ci/matrix

install-check: .venv/has-dev
	$(BIN)/python .ci/install_check.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
