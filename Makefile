PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: build tools frameworks run test wheel lint format clean

build: $(VENV)/installed
	$(BIN)/python setup.py --quiet build_ext --inplace

tools: $(VENV)/linters

frameworks: $(VENV)/frameworks

run: build
	$(BIN)/python -m tcgemm $(ARGS)

test: build $(VENV)/testers
	$(BIN)/python -m pytest $(ARGS)

wheel: $(VENV)/linters
	PYTHON=$(BIN)/python scripts/check-wheel

lint: $(VENV)/linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@$(BIN)/clang-format --dry-run --Werror $(NATIVE_FILES)
	$(BIN)/python -m buildsys.circles
	$(BIN)/python -m buildsys.tidy

format: $(VENV)/linters
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(NATIVE_FILES)

clean:
	rm -rf $(VENV) build dist tcgemm.egg-info tcgemm/*.so

NATIVE_FILES = $(shell find csrc benchmarks tests -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')

# The build's own tools live in the environment too, so that a rebuild need not fetch them again.
$(VENV)/installed: pyproject.toml $(VENV)/cuda-$(TCGEMM_CUDA)
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

$(VENV)/cuda-$(TCGEMM_CUDA):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m buildsys.toolchain > $(VENV)/compiler.txt
	$(BIN)/pip install --quiet 'setuptools>=77' 'numpy>=2' --requirement $(VENV)/compiler.txt
	touch $@

$(VENV)/testers: $(VENV)/installed
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[test]'
	touch $@

$(VENV)/linters: $(VENV)/testers
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[lint,audit]'
	touch $@

# Their tests skip without them. Where pip's index has a CPU build of PyTorch, that is enough.
$(VENV)/frameworks: $(VENV)/testers
	$(BIN)/pip install --quiet 'torch==2.13.0' 'transformers>=5' compressed-tensors jax
	touch $@
