# `make demo` and `make test` set up all that they need in .venv.
PYTHON ?= python3
SHELL := bash

# Finds MPI, loading a module if need be, and puts the environment first on PATH.
ENV := source slurm/environment.sh &&
READY := .venv/.ready
PEERS := .venv-bench/.installed

# Keeps the ranks away from a Horovod that is installed but has not passed its self-test.
AVOID_BROKEN_HOROVOD := if [[ ! -e $(READY) ]] && pip show -q horovod 2>/dev/null; then export HPC_TRAIN_BACKEND=torch; fi

# Debian and Ubuntu ship Python without its venv module. Without root, Python's own advice stands.
ADD_VENV := ((EUID == 0)) && { apt-get update; apt-get install -y python3-venv; }

# The tests start hundreds of processes. Without cached bytecode, each would compile the package.
PYTEST := $(ENV) env -u PYTHONDONTWRITEBYTECODE python -m pytest
WORKERS ?= 2

# For `bench` and `gpu`; see docs/internals/performance.md.
ROWS ?= all
REPEATS ?= 3
BENCH = python -m jobs.benchmarks.suite --rows '$(ROWS)' --repeats '$(REPEATS)' $(if $(DATA),--data '$(DATA)') $(BENCH_FLAGS)
MANUAL ?= $(if $(DATA),,docs/internals/performance.md)

.PHONY: demo test-fast test test-slow lint docs setup bench gpu

# The demo does not need Horovod, so it goes on where that cannot be set up.
demo: .venv/.installed
	@$(MAKE) --no-print-directory setup || echo "The demo goes on without Horovod."
	@$(ENV) $(AVOID_BROKEN_HOROVOD) && hpc-train demo $(DEMO_FLAGS)
	@test -e $(READY) || echo "The demo ran without Horovod. To add it, run \`make setup\`, which names what is missing."

# Needs neither Horovod nor Slurm. tests/conftest.py says which tests these are.
test-fast: .venv/.installed
	@$(PYTEST) --fast -m "not slow" -n $(WORKERS) --dist loadfile -r fE

# In the order that tests/conftest.py gives, so that no long file is left for the end.
test: $(READY)
	@$(PYTEST) -m "not slow" -n $(WORKERS) --dist loadfile --no-loadscope-reorder

test-slow: $(READY)
	@$(PYTEST) -m slow --timeout 1800 -o tmp_path_retention_policy=failed

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Writes the reference pages from the code, then the site. A broken link or anchor fails the build.
docs: .venv/.installed
	.venv/bin/python docs/write_reference.py
	.venv/bin/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "The manual: build/docs/index.html"

bench: $(READY) $(PEERS)
	@$(ENV) $(BENCH) $(if $(MANUAL),--manual '$(MANUAL)')

# Needs neither Horovod nor MPI.
gpu: .venv/.installed
	@.venv/bin/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || \
		{ echo "No GPU is visible to torch. Run this on a GPU node, with a CUDA build of torch in .venv."; exit 2; }
	@$(PYTEST) -m gpu --timeout 1800
	@$(MAKE) --no-print-directory $(PEERS)
	@$(ENV) $(BENCH) --device cuda

setup: $(READY)

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "Python 3.11 or later is needed. Load its module, or run: make PYTHON=python3.11"; exit 2; }
	$(PYTHON) -m venv .venv || { $(ADD_VENV) && $(PYTHON) -m venv .venv; }
	.venv/bin/python -m pip install --constraint constraints.txt --editable '.[dev,docs,embed,mlflow,onnx,search,tensorboard,vtk]'
	@touch $@

# Horovod fits one MPI, so $(READY) names it, and is made again when another is in use.
WHICH_MPI := $(ENV) realpath -qe "$$(command -v mpirun)" "$$(command -v mpicxx)" | xargs
ifneq ($(shell cat $(READY) 2>/dev/null),$(shell $(WHICH_MPI)))
.PHONY: $(READY)
endif

$(READY): .venv/.installed
	@rm -f $@
	@bash slurm/install-build-tools.sh $(HOROVOD_FLAGS)
	@$(ENV) hpc-train install-horovod $(if $(HOROVOD_SOURCE),--source '$(HOROVOD_SOURCE)') $(HOROVOD_FLAGS)
	@$(WHICH_MPI) > $@

$(PEERS): jobs/benchmarks/requirements.txt pyproject.toml constraints.txt
	test -x .venv-bench/bin/python || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python -m pip install --constraint constraints.txt --requirement $< --editable .
	@# MeshGraphNet needs torch_scatter, which builds against torch. BUILD_DOCS skips its C++ part.
	BUILD_DOCS=1 .venv-bench/bin/python -m pip install --no-build-isolation --no-deps torch_scatter==2.1.2
	@touch $@
