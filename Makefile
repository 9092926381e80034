# Every target sets up what it needs, in .venv. ARGS goes to pytest: make test ARGS="-k hinge"
PYTHON ?= python3
CALLER_PATH := $(PATH)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Compiling every installed module takes pip a minute. Python caches those that are imported.
PIP := .venv/bin/pip install --quiet --disable-pip-version-check --no-compile
unexport PYTHONDONTWRITEBYTECODE
SIDE_BY_SIDE := --no-print-directory --jobs=2

# Each worker has one core, so tests of threads ask for their own. Huge pages spare large tensors
# most of their page faults.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive THP_MEM_ALLOC_ENABLE=1 \
	.venv/bin/pytest -n 2 --dist worksteal

NATIVE_SOURCES := $(shell find csrc -type f)
OUT ?= runs/gpu-check

.PHONY: setup demo test test-kernels lint linters docs bench quality gpu-check clean

setup:
	@$(MAKE) $(SIDE_BY_SIDE) --silent .venv/.installed .venv/.built

demo: setup
	.venv/bin/python -m examples.demo

test: setup
	$(PYTEST) --kernel-checks=without $(ARGS)

test-kernels: setup
	$(PYTEST) --kernel-checks=only $(ARGS)

# The linters use one core, so the extension is built on the other.
lint:
	@$(MAKE) $(SIDE_BY_SIDE) --silent linters .venv/.built

linters: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/lint-imports --no-cache
	.venv/bin/mypy
	.venv/bin/clang-format --dry-run --Werror \
		$$(find csrc tests/backends/native -type f ! -name '*.txt')

docs: .venv/.installed
	.venv/bin/mkdocs build --strict --site-dir build/docs

# Huge pages are part of careful PyTorch. OpenBLAS's idle threads would spin into the next turn.
bench: setup .venv/.keops
	mkdir -p runs/bench
	THP_MEM_ALLOC_ENABLE=1 OPENBLAS_THREAD_TIMEOUT=20 .venv/bin/pytest benchmarks/speed -q \
		--benchmark-quiet --benchmark-json=runs/bench/speed.json $(ARGS)

quality: setup
	.venv/bin/python -m benchmarks.quality runs/quality

# The exception: this uses $(PYTHON) as it is, and downloads nothing.
gpu-check: PATH := $(CALLER_PATH)
gpu-check:
	$(PYTHON) -m benchmarks.gpu.check "$(OUT)" $(ARGS)

clean:
	rm -rf .venv build dist genfast/*.so genfast.egg-info

.venv/.build-tools: requirements.txt
	$(PYTHON) -m venv .venv
	$(PIP) --constraint requirements.txt cmake ninja pybind11 setuptools
	touch $@

.venv/.installed: requirements.txt | .venv/.build-tools
	$(PIP) -r requirements.txt
	@# A peer whose torchvision serves only its image loader, and must match torch's own build.
	$(PIP) --no-deps random-fourier-features-pytorch==1.0.1
	touch $@

# Only the benchmarks need it, and it has no wheel.
.venv/.keops: | .venv/.installed
	$(PIP) keopscore==2.3 pykeops==2.3
	touch $@

.venv/.built: $(NATIVE_SOURCES) CMakeLists.txt setup.py pyproject.toml requirements.txt | .venv/.build-tools
	CMAKE_CXX_COMPILER_LAUNCHER="$(CURDIR)/.ci/reuse-objects" \
		CMAKE_CUDA_COMPILER_LAUNCHER="$(CURDIR)/.ci/reuse-objects" \
		$(PIP) --no-deps --no-build-isolation --editable .
	touch $@
