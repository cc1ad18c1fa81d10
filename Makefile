PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CLIENTS := @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 \
	@github/copilot@1.0.102 opencode-ai@1.19.5

.PHONY: demo test test-slow lint clients soak bench evaluate docs

demo: $(VENV)/.installed
	@$(BIN)/observer demo

test: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m "not slow"

# Browsers, terminals, real clients, kills and long waits.
test-slow: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto -m slow

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

# The real agents, for the tests that drive them. Without these, those tests are skipped.
clients:
	npm install --prefix .clients --no-audit --no-fund --no-package-lock $(CLIENTS)
	npm install --prefix .clients/opencode2 --no-audit --no-fund --no-package-lock @opencode/cli@2.2.5

soak: $(VENV)/.installed-dev
	SOAK=1 $(BIN)/pytest -n auto $$(grep -rlE --include='test_*.py' 'SOAK|hypothesis' tests)

# DATA is a folder of real transcripts.
bench: $(VENV)/.installed
	$(BIN)/python benchmarks/speed.py $(DATA)

# Scores your curator. CURATOR names another, DATA a labelled history or other labelled files. See OPTIONS=--help.
evaluate: $(VENV)/.installed-dev
	$(BIN)/python benchmarks/evaluate.py $(DATA) $(if $(CURATOR),--curator $(CURATOR)) $(OPTIONS)

docs: $(VENV)/.installed-dev
	$(BIN)/python tests/support/command_reference.py > docs/commands.md

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "observer needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check -e '.[dev]'
	@touch $@ $(VENV)/.installed
