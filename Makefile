PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test quick lint lock

demo: $(READY)
	@$(BIN)/agent-entry demo

# Four workers keep two cores busy, as many tests wait for a limit to pass.
test: $(READY)
	$(BIN)/agent-entry setup
	$(BIN)/pytest --numprocesses 4 --dist loadgroup

quick: $(READY)
	$(BIN)/agent-entry setup
	$(BIN)/pytest --quick --quiet -r fE -m "not slow" --ignore tests/image --numprocesses auto --maxprocesses 4

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Needs uv. The image's lock is a subset of the main one, at the same versions.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate
lock:
	$(LOCK) pyproject.toml --group dev -o requirements.lock
	$(LOCK) --group run --constraint requirements.lock -o container/requirements.lock

# Debian's Python cannot put pip into a new environment without python3-venv, so lend it the outer one.
$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	@echo "Installing the locked Python packages into .venv" >&2
	@$(PYTHON) -m venv .venv >/dev/null 2>&1 || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; }
	@$(BIN)/python -m pip install --quiet --require-hashes -r requirements.lock
	@$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	@touch $@
