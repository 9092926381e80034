# Every target sets up what it needs, in .venv. ARGS goes to pytest: make test ARGS="-k hinge"
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

NATIVE_SOURCES := $(shell find csrc -type f)

.PHONY: setup demo test lint bench quality clean

setup: .venv/.built

demo: setup
	.venv/bin/python -m examples.demo

test: setup
	.venv/bin/pytest $(ARGS)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/clang-format --dry-run --Werror $(NATIVE_SOURCES) $(wildcard tests/native/*.cpp tests/native/*.h)

bench: setup
	mkdir -p runs/bench
	.venv/bin/pytest benchmarks -q --benchmark-quiet --benchmark-json=runs/bench/speed.json $(ARGS)

quality: setup
	.venv/bin/python -m benchmarks.quality runs/quality

clean:
	rm -rf .venv build dist genfast/*.so genfast.egg-info

.venv/.installed: requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt
	touch $@

.venv/.built: .venv/.installed $(NATIVE_SOURCES) CMakeLists.txt setup.py pyproject.toml
	.venv/bin/pip install --quiet --disable-pip-version-check --no-build-isolation --editable .
	touch $@
