PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint

run: .venv/installed
	$(BIN)/fedsweep run perceptron

test: .venv/installed
	$(BIN)/pytest

lint: .venv/installed build/typed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package fedsweep

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

# mypy cannot follow pyproject.toml's package-dir, so it reads the installed layout through links.
build/typed:
	mkdir -p $@/fedsweep
	ln -s $(addprefix ../../../,$(wildcard fedsweep/*.py) orchestrator sweeps trainables) $@/fedsweep
