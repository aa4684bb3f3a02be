PYTHON ?= python3
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install --quiet
# The GPU packages come where there is a driver, or with GPU=1, as on a cluster's login node.
# The rivals that the claims need come with them, unless RIVALS=0. SLURM=1 adds Snakemake's executor.
GPU ?= $(if $(shell nvidia-smi -L 2>/dev/null | grep '^GPU'),1,0)
RIVALS ?= $(GPU)
COMMA := ,
EXTRAS := compiler,dev$(if $(filter 1,$(GPU)),$(COMMA)gpu)$(if $(filter 1,$(SLURM)),$(COMMA)slurm)
READY := .venv/ready-gpu$(GPU)$(if $(filter 1,$(RIVALS)),-rivals)$(if $(filter 1,$(SLURM)),-slurm)
# Apart, and only for its test: with it installed, every start of Snakemake would look for a cluster.
SLURM_EXECUTOR := .venv/slurm/ready
CUDA_FILES = $(shell find kernels src tests -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' -o -name '*.h')
CORES = $(shell getconf _NPROCESSORS_ONLN)

.PHONY: all setup check test lint format

# With a GPU, nothing else may run while a kernel is timed.
all: $(READY)
	$(BIN)/snakemake --cores $(if $(filter 1,$(GPU)),1,$(CORES))

setup: $(READY)

# The linters, and the tests that need no compiler, emulator, harness, workflow or browser.
check: lint
	$(BIN)/pytest --quick -n $(CORES)

# A worker more than there are cores, because some tests wait for Slurm.
test: lint $(SLURM_EXECUTOR)
	$(BIN)/pytest -n $$(($(CORES) + 1))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/snakefmt --check Snakefile workflow
	$(BIN)/clang-format --dry-run --Werror $(CUDA_FILES)
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/snakefmt Snakefile workflow
	$(BIN)/clang-format -i $(CUDA_FILES)

# PyTorch pins the CUDA libraries of 13.0, whose headers lack Tile C++. So the rivals are installed
# first, with PyTorch's own pins, and the other extras then raise those libraries to the lock's.
$(READY): pyproject.toml requirements.lock
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
ifeq ($(RIVALS),1)
	grep -v '^nvidia-' requirements.lock > .venv/rivals.lock
	$(PIP_INSTALL) --constraint .venv/rivals.lock --editable '.[rivals]'
endif
	$(PIP_INSTALL) --constraint requirements.lock --editable '.[$(EXTRAS)]'
	touch $@

$(SLURM_EXECUTOR): requirements.lock | $(READY)
	$(PIP_INSTALL) --constraint requirements.lock --no-deps --upgrade \
	  --target $(@D) snakemake-executor-plugin-slurm snakemake-executor-plugin-slurm-jobstep
	touch $@
