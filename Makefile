PYTHON ?= python3
VENV ?= .venv

NATIVE := drnn_jax/engines/native
NATIVE_SOURCES := $(wildcard $(NATIVE)/src/*)
SANITIZED := build/sanitized/library.so

# Few of the installed modules are ever imported, so each is compiled at its first import, and then kept.
export PIP_COMPILE := false
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint lint-native sanitize docs runtime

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

runtime: | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q lazy-loader tomli-w
	$(VENV)/bin/python -m tools.build_runtime

# MkDocs reads one folder, so this one links to the manual and to the files that the manual links to.
docs: $(VENV)/.docs
	mkdir -p build/manual
	ln -sf $(addprefix ../../,README.md CHANGELOG.md docs drnn_jax train) build/manual
	$(VENV)/bin/mkdocs build --strict

lint-native: $(VENV)/.lint
	$(VENV)/bin/clang-format --dry-run --Werror $(NATIVE_SOURCES)
	$(CXX) -std=c++17 -fsyntax-only -DDRNN_CHECKSUM=0 -Wall -Wextra -Wpedantic -Wshadow=local -Wfloat-conversion -Werror \
	  $(filter %.cpp,$(NATIVE_SOURCES))

# The native engine's tests that need no JAX, under GCC's AddressSanitizer and UBSan. Python was not built with them, so
# their runtime is preloaded, and the C++ one for its exceptions. Python's own leaks would hide any of ours.
sanitize: $(VENV)/.test $(SANITIZED)
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
	  ASAN_OPTIONS=detect_leaks=0 DRNN_TEST_LIBRARY=$(abspath $(SANITIZED)) \
	  $(VENV)/bin/pytest -q --capture=sys --confcutdir tests/native --ignore tests/native/test_against_jax.py tests/native

$(SANITIZED): $(NATIVE_SOURCES)
	mkdir -p $(@D)
	$(CXX) -std=c++17 -O0 -g1 -shared -fPIC -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
	  -D_GLIBCXX_ASSERTIONS -DDRNN_CHECKSUM=$$($(PYTHON) $(NATIVE)/checksum.py)u $(filter %.cpp,$^) -o $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# A marker for each set of dependencies that is installed: the package's own, or one of its extras.
# Installing also builds the native engine.
$(VENV)/.%: pyproject.toml setup.py $(NATIVE_SOURCES) | $(VENV)/bin/pip
	$(VENV)/bin/pip install -q -e ".$(if $(filter base,$*),,[$*])"
	touch $@
