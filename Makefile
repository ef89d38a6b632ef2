PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export NEWEST_KUBERNETES ?= 1.38.0-rc.0
export NEWEST_ETCD ?= 3.7.5
export NEWEST_GO ?= 1.27.0

.PHONY: demo test test-newest test-node lint format bench soak interop monitoring lock

demo: $(VENV)/.installed
	$(BIN)/cachesvc demo $(ARGS)

test: lint
	$(BIN)/pytest -n 3 --dist worksteal --ignore tests/monitoring $(ARGS)

test-newest: $(VENV)/.installed
	assets=$$($(BIN)/python -m tests.support.newest) && \
	KUBEBUILDER_ASSETS="$$assets" $(BIN)/pytest -n 3 --dist worksteal tests/integration $(ARGS)

test-node: $(VENV)/.installed
	$(BIN)/pytest tests/node --capture=no $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.installed
	$(BIN)/python -m tests.soak $(ARGS)

interop: $(VENV)/.installed
	$(BIN)/pytest examples/interop $(ARGS)

monitoring: $(VENV)/.installed
	$(BIN)/pytest tests/monitoring $(ARGS)

LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock: $(VENV)/.installed
	$(LOCK) --output-file requirements.txt
	$(LOCK) --extra dev --constraint requirements.txt --output-file requirements-dev.txt

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "cachesvc needs Python 3.11 or later: set PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint requirements-dev.txt --editable '.[dev]'
	touch $@
