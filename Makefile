PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-slow lint

demo: $(VENV)/.base
	$(VENV)/bin/drnn demo

test: $(VENV)/.test
	$(VENV)/bin/pytest -q -n 2 --dist worksteal -m "not slow"

test-slow: $(VENV)/.test
	$(VENV)/bin/pytest -q -n 2 --dist worksteal -m slow

lint: $(VENV)/.lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# A marker for each set of dependencies that is installed: the package's own, or one of its extras.
$(VENV)/.%: setup.cfg | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e ".$(if $(filter base,$*),,[$*])"
	touch $@
