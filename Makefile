PYTHON ?= python3
BIN := .venv/bin

.PHONY: install up demo test lint bench

install: $(BIN)/uv
	@$(BIN)/uv sync --quiet --all-extras --inexact --python $(BIN)/python

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

up: install
	$(BIN)/allotd up $(ARGS)

demo: install
	$(BIN)/allotd demo $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n auto

bench: install
	$(BIN)/python -m tests.bench $(ARGS)
