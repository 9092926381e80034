# Every target sets up what it needs, in .venv. ARGS goes to pytest: make test ARGS="-k hinge"
PYTHON ?= python3
CALLER_PATH := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)

NATIVE_SOURCES := $(shell find csrc -type f)
OUT ?= runs/gpu-check

.PHONY: setup demo test lint bench quality gpu-check clean

setup: .venv/.built

demo: setup
	.venv/bin/python -m examples.demo

# Each worker has one core, so tests of threads ask for their own. Huge pages spare large tensors
# most of their page faults.
test: setup
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive THP_MEM_ALLOC_ENABLE=1 \
		.venv/bin/pytest -n 2 --dist worksteal $(ARGS)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/clang-format --dry-run --Werror $$(find csrc tests/backends/native -type f ! -name '*.txt')

bench: setup
	mkdir -p runs/bench
	.venv/bin/pytest benchmarks/speed -q --benchmark-quiet --benchmark-json=runs/bench/speed.json $(ARGS)

quality: setup
	.venv/bin/python -m benchmarks.quality runs/quality

# The exception: this uses $(PYTHON) as it is, and downloads nothing.
gpu-check: PATH := $(CALLER_PATH)
gpu-check:
	$(PYTHON) -m benchmarks.gpu.check "$(OUT)" $(ARGS)

clean:
	rm -rf .venv build dist genfast/*.so genfast.egg-info

.venv/.installed: requirements.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check -r requirements.txt
	@# A peer whose torchvision serves only its image loader, and must match torch's own build.
	.venv/bin/pip install --quiet --disable-pip-version-check --no-deps random-fourier-features-pytorch==1.0.1
	touch $@

.venv/.built: .venv/.installed $(NATIVE_SOURCES) CMakeLists.txt setup.py pyproject.toml
	.venv/bin/pip install --quiet --disable-pip-version-check --no-build-isolation --editable .
	touch $@
