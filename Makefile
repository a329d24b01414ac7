PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo lint pytest test test-all test-lowest bench reproduce

install: $(INSTALLED)

$(INSTALLED): setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Stillhouse needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[vision,audio,wandb,dev]'
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[visqol]' \
		|| echo 'Going on without ViSQOL, which needs a C++ compiler to install.'
	touch $@

demo: install
	$(BIN)/dora run solver=dmd

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

pytest: install
	$(PYTEST) -m 'not slow'

# What CI runs.
test: lint pytest

test-all: lint
	$(PYTEST)

# The tests on the lowest versions that setup.py allows, in an environment of their own.
LOWEST ?= .venv-lowest
# The lowest transformers draws other weights for the toy text encoder, on which these figures depend.
PINNED := writes_an_mp4 or losses_stay and (ode_init or self_forcing or musicgen or audiogen)
TESTS ?= -m 'not slow' -k 'not ($(PINNED))'
test-lowest:
	test -x $(LOWEST)/bin/pip || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/pip install --quiet --constraint constraints-lowest.txt --editable '.[vision,audio,wandb,dev]'
	$(LOWEST)/bin/pytest $(TESTS)

# `make bench DEVICE=cuda` runs the GPU tests first. BENCH takes names and flags.
DEVICE ?= cpu
bench: install
	@test $(DEVICE) = cpu || $(BIN)/pytest -m gpu
	@$(BIN)/python -u -m benchmarks --device $(DEVICE) $(BENCH)

# Every CPU figure in the docs, but for those of `make bench`. It goes on after a kill.
# STEPS names some of them; benchmarks/reproduce.py lists those, and the packages that they need.
reproduce: install
	@$(BIN)/python -m benchmarks.reproduce $(STEPS)
