# `make demo` and `make test` set up all that they need in .venv.
PYTHON ?= python3
SHELL := bash

# Finds MPI, loading a module if need be, and puts the environment first on PATH.
ENV := source slurm/environment.sh &&
READY := .venv/.ready
PEERS := .venv-bench/.installed

# For `bench` and `gpu`; see docs/benchmark.md.
ROWS ?= all
REPEATS ?= 3
BENCH = python -m jobs.benchmarks.suite --rows '$(ROWS)' --repeats '$(REPEATS)' $(if $(DATA),--data '$(DATA)') $(BENCH_FLAGS)

.PHONY: demo test test-slow lint setup bench gpu

demo: $(READY)
	@$(ENV) hpc-train demo

test: $(READY)
	@$(ENV) python -m pytest -m "not slow"

test-slow: $(READY)
	@$(ENV) python -m pytest -m slow --timeout 1800

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: $(READY) $(PEERS)
	@$(ENV) $(BENCH)

# Needs neither Horovod nor MPI.
gpu: .venv/.installed
	@.venv/bin/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || \
		{ echo "No GPU is visible to torch. Run this on a GPU node, with a CUDA build of torch in .venv."; exit 2; }
	@$(ENV) python -m pytest -m gpu --timeout 1800
	@$(MAKE) --no-print-directory $(PEERS)
	@$(ENV) $(BENCH) --device cuda

setup: $(READY)

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Load its module, or run: make PYTHON=python3.11"; exit 2; }
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable '.[dev,embed,onnx,search,tensorboard,vtk]'
	@touch $@

$(READY): .venv/.installed
	@bash slurm/install-build-tools.sh
	@$(ENV) hpc-train install-horovod $(if $(HOROVOD_SOURCE),--source '$(HOROVOD_SOURCE)') $(HOROVOD_FLAGS)
	@touch $@

$(PEERS): jobs/benchmarks/requirements.txt pyproject.toml constraints.txt
	test -x .venv-bench/bin/python || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --constraint constraints.txt --requirement $< --editable .
	@touch $@
