PYTHON ?= python3
VENV ?= .venv

.PHONY: demo test test-slow lint docs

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

# MkDocs reads one folder, so this one links to the manual and to the files that the manual links to.
docs: $(VENV)/.docs
	mkdir -p build/manual
	ln -sf $(addprefix ../../,README.md CHANGELOG.md docs drnn_jax train) build/manual
	$(VENV)/bin/mkdocs build --strict

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# A marker for each set of dependencies that is installed: the package's own, or one of its extras.
$(VENV)/.%: setup.cfg | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e ".$(if $(filter base,$*),,[$*])"
	touch $@
