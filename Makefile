PYTHON ?= python3
BIN := .venv/bin
# The newest Python for which every dependency has wheels.
NEWEST_PYTHON ?= python3.15

.PHONY: demo demo-newest test test-lowest lint bench-setup

demo: .venv/.installed
	$(BIN)/phenoloom demo --out demo

test: .venv/.installed-dev
	$(BIN)/pytest -q $(TESTS)

# On the lowest versions that pyproject.toml declares. Two versions of Numba cannot share a cache.
test-lowest: .venv/.installed-dev
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest --resolution lowest-direct -r pyproject.toml --extra dev -e .
	NUMBA_CACHE_DIR=$(CURDIR)/.numba_cache .venv-lowest/bin/pytest -q -p no:cacheprovider $(TESTS)

# As a user installs it: from a wheel, with nothing to compile.
demo-newest: .venv/.installed-dev
	$(BIN)/uv venv -q --clear --python $(NEWEST_PYTHON) .venv-newest
	$(BIN)/uv build -q --wheel --out-dir .venv-newest
	$(BIN)/uv pip install -q --python .venv-newest --only-binary :all: .venv-newest/*.whl
	.venv-newest/bin/phenoloom demo --out .venv-newest/demo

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
