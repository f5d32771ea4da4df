# Each target does its own set-up, in .venv. All it needs is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# Three workers suit even two cores, as many tests wait for a server or a browser.
# A file stays with one worker, so that its fixtures are built once. conftest.py gives the order.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-fast setup lint

demo: .venv/.demo
	$(BIN)/framejury demo

test: .venv/.setup
	$(PYTEST)

# Needs no model, browser or LaTeX. conftest.py lists what is left out.
test-fast: .venv/.setup
	$(PYTEST) -m "not slow"

setup: .venv/.setup

lint: .venv/.setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[local]'
	$(BIN)/python -m compileall -q src
	touch $@

.venv/.setup: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[all,bench,dev]'
	$(BIN)/python -m compileall -q src
	touch $@ .venv/.demo
