PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python
EVERYTHING = --editable . --all-extras --requirements pyproject.toml --group test
NPM_SERVERS = $(addprefix @modelcontextprotocol/server-,filesystem@2026.8.31 memory@2026.8.31 everything@2026.8.31)

.PHONY: demo desk test lint bench test-lowest

demo: $(VENV)/demo.installed
	@$(BIN)/python -m examples.booking

desk: $(VENV)/desk.installed
	@$(BIN)/python -m examples.desk

test: $(VENV)/test.installed $(if $(shell command -v npm),$(VENV)/npm.installed)
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile $(TESTS)

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/lint-imports

# The core's tests, with the oldest release of each required dependency that the package allows.
test-lowest: VENV := $(VENV)-lowest
test-lowest:
	$(MAKE) VENV=$(VENV) $(BIN)/uv
	$(INSTALL) --resolution lowest-direct --editable '.[jsonschema,postgres]'
	$(INSTALL) --group test-core
	$(BIN)/python -m pytest --numprocesses auto --dist loadfile tests/core tests/replies tests/planning tests/testing tests/cli

# AIRLINE_RUNS=runs.jsonl adds the replay of recorded runs, and RECORDED="outputs.jsonl replies.jsonl" scores those.
bench: $(VENV)/bench.installed
	for name in reliability overhead scale people faults kills replies reading long_trace proxy; do $(BIN)/python -m benchmarks.$$name || exit; done
	$(if $(AIRLINE_RUNS),$(BIN)/python -m benchmarks.replay $(AIRLINE_RUNS))
	$(if $(RECORDED),$(BIN)/python -m benchmarks.recorded $(RECORDED))

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

$(VENV)/demo.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/desk.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[web]'
	@touch $@

$(VENV)/test.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) $(EVERYTHING)
	@touch $@

# Other people's MCP servers, which the proxy is tested in front of.
$(VENV)/npm.installed: Makefile | $(BIN)/uv
	npm install --silent --no-save --no-audit --no-fund --ignore-scripts --prefix $(VENV) $(NPM_SERVERS)
	@touch $@

$(VENV)/lint.installed $(VENV)/bench.installed: $(VENV)/%.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) $(EVERYTHING) --group $*
	@touch $@
