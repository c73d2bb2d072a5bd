# Every target installs what it needs. `make test PYTHON=python3.13 VENV=.venv-3.13` uses another Python.
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements/constraints.txt
CORE := $(VENV)/.core-installed
DEV := $(VENV)/.dev-installed
PYTEST := -m pytest --quiet --numprocesses auto --maxprocesses 4 --timeout 300
COMPILED := build/compiled
COMPILED_TESTS := tests/engine tests/tools tests/fuzz tests/test_api.py tests/test_builds.py tests/test_conformance.py

.PHONY: help demo test lint docs conformance compiled test-compiled test-engines bench fuzz constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-14s %s\n", $$1, $$2 }' Makefile

demo: $(CORE) ## Replay recordings of a real model through the live view
	@$(BIN)/python scripts/demo.py

test: $(DEV) ## Run the tests that need no engine or model; ARGS goes to pytest
	$(BIN)/python $(PYTEST) $(ARGS)

lint: $(DEV) ## Check style, formatting, types and the order of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports --no-cache --no-logo

docs: $(DEV) ## Write docs/formats.md and docs/problems.md from the source
	$(BIN)/python scripts/formats_page.py
	$(BIN)/python scripts/problems_page.py

conformance: $(DEV) ## Print the table of results on canitoolcall's fixtures
	@$(BIN)/python -m tests.conformance

compiled: $(COMPILED)/built ## Leave a wheel in dist/ whose engine is compiled with mypyc (needs a C compiler)
	@mkdir -p dist
	cp $(COMPILED)/*.whl dist/

test-compiled: $(DEV) compiled ## Run the tests of compiled code against that wheel, and compare the two builds
	PYTHONPATH=$(CURDIR)/$(COMPILED)/site EXPECTED_BUILD=compiled $(BIN)/python $(PYTEST) $(COMPILED_TESTS) $(ARGS)

test-engines: ## Test inside vLLM, SGLang and xgrammar, and with real models (downloads several GB)
	tests/engines/run $(ARGS)

bench: ## Measure unbraid and its peers
	benchmarks/run $(ARGS)

fuzz: ## Fuzz the parser for a bounded time
	fuzz/run $(ARGS)

constraints: $(CORE) ## Pin the development environment anew, for every supported Python
	$(PIP_INSTALL) uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.10 --all-extras --no-annotate \
		--custom-compile-command 'make constraints' --output-file requirements/constraints.txt \
		pyproject.toml requirements/dev.txt $(ARGS)

$(CORE): pyproject.toml requirements/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "unbraid needs Python 3.10 or later; set PYTHON")'
	@echo "Installing unbraid in $(VENV)"
	@test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	@$(PIP_INSTALL) --editable .
	@touch $@

# The wheel is built from an sdist, so that no compiled file is left beside the source to shadow it.
$(COMPILED)/built: $(CORE) $(shell find src -name '*.py')
	@$(PIP_INSTALL) build hatch-mypyc hatchling mypy
	@rm -rf $(COMPILED)
	HATCH_BUILD_HOOK_ENABLE_MYPYC=1 $(BIN)/python -m build --quiet --no-isolation --outdir $(COMPILED)
	@$(PIP_INSTALL) --no-deps --target $(COMPILED)/site $(COMPILED)/*.whl
	@touch $@

# The tests use only the chat templates that trl ships. They never import it, so they need none of its requirements.
$(DEV): $(CORE) requirements/dev.txt
	@echo "Installing the development tools in $(VENV)"
	@$(PIP_INSTALL) --editable '.[serve,tokens]' --requirement requirements/dev.txt
	@$(PIP_INSTALL) --no-compile --no-deps --ignore-requires-python trl==1.20.0
	@touch $@
