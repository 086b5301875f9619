PYTHON ?= python3
BIN := .venv/bin
export ALLOTD_CLIENTS ?= /var/tmp/allotd-clients
export ALLOTD_KUBERNETES ?= /var/tmp/allotd-kubernetes
export ALLOTD_PEERS ?= /var/tmp/allotd-peers
export ALLOTD_SLURM ?= /var/tmp/allotd-slurm
MACHINE ?= /var/tmp/allotd-machine

.PHONY: install up demo test lint bench compare clients kubernetes peers test-kubernetes test-slurm test-machine

install: $(BIN)/uv
	@$(BIN)/uv sync --quiet --all-extras --inexact --python $(BIN)/python

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

up: install
	$(BIN)/allotd up $(ARGS)

demo: install
	$(BIN)/allotd demo $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -n auto

# The tests' jobs run as another user, so these are outside the checkout and any home folder.
clients:
	/usr/bin/python3 -m venv $(ALLOTD_CLIENTS)
	$(ALLOTD_CLIENTS)/bin/pip install --quiet --requirement tests/slurm/clients.txt

# A real control plane for the tests, from conda-forge.
kubernetes: $(ALLOTD_KUBERNETES)/bin/helm

$(ALLOTD_KUBERNETES)/bin/helm:
	micromamba create --quiet --yes --prefix $(ALLOTD_KUBERNETES) --channel conda-forge \
		kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm etcd

# The comparison with kube-scheduler and the random kills, on many seeds.
SEEDS ?= 50
test-kubernetes: install kubernetes
	ALLOTD_KUBERNETES_SEEDS=$(SEEDS) $(BIN)/pytest tests/kubernetes -k 'exactly_when or killing' $(ARGS)

# The same cases against a real Slurm. It needs root, on Debian 12.
test-slurm: install
	tests/slurm/slurm-up.sh $(ALLOTD_SLURM)
	trap 'tests/slurm/slurm-down.sh $(ALLOTD_SLURM)' EXIT; \
		ALLOTD_REAL_SLURM=$(ALLOTD_SLURM) $(BIN)/pytest tests/slurm $(ARGS)

# The shipped units on a real kernel. It needs root, on Debian 12 with qemu-system-x86 and mmdebstrap.
test-machine: install
	tests/machine/boot.sh $(MACHINE)

bench: install
	$(BIN)/python -m tests.bench $(ARGS)

# Every published ratio to another system.
compare: install peers
	$(BIN)/python -m tests.bench kubernetes speed running slurm $(ARGS)

# Slurm needs root, on Debian 12. Without it the others are still measured.
peers: kubernetes $(ALLOTD_PEERS)/nomad/bin/nomad $(ALLOTD_PEERS)/hyperqueue/bin/python
	-tests/slurm/slurm-up.sh $(ALLOTD_SLURM) --unpack-only

$(ALLOTD_PEERS)/nomad/bin/nomad:
	micromamba create --quiet --yes --prefix $(ALLOTD_PEERS)/nomad --channel conda-forge nomad=1.11

$(ALLOTD_PEERS)/hyperqueue/bin/python:
	$(PYTHON) -m venv $(ALLOTD_PEERS)/hyperqueue
	$(ALLOTD_PEERS)/hyperqueue/bin/pip install --quiet 'hyperqueue==0.27.*' || { rm $@; exit 1; }
