PYTHON ?= python3
PYTEST_ARGS ?= -n 3 --dist loadfile
BIN := .venv/bin
export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/$(BIN):$(PATH)
# Tests start the command hundreds of times, which is slow without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-floors test-3.13 lint chaos bench lock models docs

demo: .venv/installed .tools/bin/temporal
	@$(BIN)/python examples/demo/demo.py

test: lint .tools/bin/temporal .tools/bin/promtool
	scripts/install-services.sh
	$(BIN)/pytest $(PYTEST_ARGS)

test-floors test-3.13: test-%: .tools/%/installed .tools/bin/temporal .tools/bin/promtool
	scripts/install-services.sh
	PATH="$(CURDIR)/.tools/$*/bin:$$PATH" .tools/$*/bin/pytest $(PYTEST_ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

chaos: .venv/installed-dev .tools/bin/temporal
	scripts/install-services.sh
	$(BIN)/python -m tests.chaos --runs 10000

bench: .venv/installed-dev .tools/bin/temporal .tools/peers/installed
	scripts/install-services.sh
	for part in compare shapes actions failures wide features scale console incidents sql; do $(BIN)/python -m benchmarks.$$part || exit; done

models: .venv/installed-dev
	$(BIN)/python scripts/write_models.py

docs: .venv/installed-dev
	$(BIN)/python scripts/write_docs.py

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

# Each dependency at its floor. The test tools stay as they are locked, where that fits.
# check-jsonschema needs a newer click, so the tests use the one in .venv.
.tools/floors/installed: pyproject.toml requirements.lock | .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --seed --python 3.11 $(@D)
	$(BIN)/uv pip compile --quiet --python $(@D) --resolution lowest-direct --all-extras \
		pyproject.toml -o $(@D)/floors.txt
	cp requirements.lock $(@D)/all.txt
	$(BIN)/uv pip compile --quiet --python $(@D) --group dev $(@D)/floors.txt -o $(@D)/all.txt
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $(@D)/all.txt --editable .
	$(BIN)/uv pip uninstall --quiet --python $(@D) check-jsonschema
	@touch $@

.tools/3.13/installed: pyproject.toml requirements.lock | .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --seed --python 3.13 $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement requirements.lock --editable .
	@touch $@

.tools/bin/temporal: | .venv/installed
	scripts/install-temporal.sh

.tools/bin/promtool:
	scripts/install-promtool.sh

.tools/peers/installed: benchmarks/peers.txt | .venv/installed
	scripts/install-peers.sh
