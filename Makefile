PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: install demo test test-all lint generate gpu-check

install: .venv/installed

.venv/installed: pyproject.toml envs/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint envs/requirements.txt --editable ".[dev]"
	touch $@

resources/demo/samples.tsv: | .venv/installed
	$(BIN)/slidelogic demo resources/demo

demo: install resources/demo/samples.tsv
	$(BIN)/snakemake
	@echo "Open results/report.html"

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

test-all: install
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: install resources/demo/samples.tsv
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check workflow rules pipeline_lib/cli/template
	$(BIN)/snakemake --lint

gpu-check: install
	@$(BIN)/python benchmarks/gpu_check.py

generate: install
	$(BIN)/python docs/generate.py
