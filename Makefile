PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/$(BIN):$(PATH)
# Tests start the command hundreds of times, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint chaos bench lock

demo: .venv/installed .tools/bin/temporal
	@$(BIN)/python examples/demo/demo.py

test: lint .tools/bin/temporal .tools/bin/promtool
	scripts/install-services.sh
	$(BIN)/pytest -n 3 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

chaos: .venv/installed-dev .tools/bin/temporal
	scripts/install-services.sh
	$(BIN)/python -m tests.chaos --runs 2000

bench: .venv/installed-dev .tools/bin/temporal .tools/peers/installed
	scripts/install-services.sh
	for part in compare failures wide scale console; do $(BIN)/python -m benchmarks.$$part || exit; done

lock: .venv/installed-dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml -o requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable .
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --requirement requirements.lock
	@touch $@

.tools/bin/temporal: | .venv/installed
	scripts/install-temporal.sh

.tools/bin/promtool:
	scripts/install-promtool.sh

.tools/peers/installed: benchmarks/peers.txt | .venv/installed
	scripts/install-peers.sh
