PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench-setup

demo: .venv/.installed
	$(BIN)/phenoloom demo --out demo

test: .venv/.installed-dev
	$(BIN)/pytest -q

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench-setup: .venv/.installed-dev
	$(BIN)/pip install -q -e ".[bench]"
	$(BIN)/pip install -q --no-deps swotted

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q -e ".[dev]"
	touch $@
