# Each target does its own set-up, in .venv. All it needs is Python 3.11 or later.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# A file stays with one worker, so that its fixtures are built once. conftest.py gives the order.
PYTEST := $(BIN)/pytest --dist loadfile --no-loadscope-reorder
# Quick tests of each package.
FAST := analysis/test_robustness.py::test_differences_on_other_scales_are_averaged_on_the_first \
	cache/test_network_disk.py cli/test_cli.py $(patsubst %,data/test_%.py,data formats sentences transcripts) \
	engine/test_score.py judges/test_protocols.py judges/test_clauses.py media/test_media.py metrics/test_overlap.py \
	models/test_parse.py models/test_parse_forms.py models/test_secrets.py \
	pipelines/test_pipelines.py::test_curation_writes_training_rows_for_the_key_frames prompts rating/test_rate.py \
	reports/test_paper_table.py runs/test_signature.py runs/test_stored_text.py schemas stats/test_statistics.py \
	transcription/test_transcribe_screen.py::test_what_counts_as_another_slide \
	verify/test_replay_edits.py::test_an_edit_is_named

.PHONY: demo test test-fast setup lint

demo: .venv/.demo
	$(BIN)/framejury demo

# Three workers suit even two cores, as many tests wait for a server or a browser.
test: .venv/.setup
	$(PYTEST) --numprocesses 3

# Needs no model, browser or LaTeX.
test-fast: .venv/.setup
	$(PYTEST) --numprocesses 2 -m "not slow" $(addprefix tests/,$(FAST))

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
