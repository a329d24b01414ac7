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

# Every CPU figure in the docs, but for those of `make bench`. It needs Debian's chromium,
# dataset-fashion-mnist, singularity-music, sonic-pi-samples, tuxpaint-stamps-default,
# asterisk-core-sounds-en and asterisk-core-sounds-en-wav.
# Finished runs are reused: set STILLHOUSE_DIR to start afresh.
RUN := OMP_NUM_THREADS=1 $(BIN)/dora run
CIFAR := //pretrained/google/ddpm-cifar10-32
STAMPS := $(or $(STILLHOUSE_DIR),outputs)/stamps
MUSIC := $(or $(STILLHOUSE_DIR),outputs)/music
SOUNDS := $(or $(STILLHOUSE_DIR),outputs)/sounds
FAD := dset=audio evaluate.metrics.fad=true metrics.fad.model=openai/whisper-tiny

reproduce: install
	$(BIN)/python benchmarks/default_run.py
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.preparing
	$(BIN)/python -m benchmarks.published
	$(BIN)/python -m benchmarks.score_controls $(if $(VIDEOS),--videos "$(VIDEOS)")
	OMP_NUM_THREADS=1 $(BIN)/python tests/soak.py --kills 50
	$(BIN)/pytest -q -s -k released_cifar
	OMP_NUM_THREADS=1 $(BIN)/stillhouse grid digits --local
	OMP_NUM_THREADS=1 $(BIN)/stillhouse grid dmd_ablation --local
	OMP_NUM_THREADS=1 $(BIN)/stillhouse grid moving_digits --local
	OMP_NUM_THREADS=1 $(RUN) solver=dmd dset=moving_digits_i2v
	$(RUN) solver=consistency
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.students
	OMP_NUM_THREADS=1 $(BIN)/stillhouse grid few_step --local
	STILLHOUSE_HOME=examples/home $(RUN) solver=reflow model=mlp dset=rings
	STILLHOUSE_HOME=examples/home $(RUN) solver=dmd model=mlp dset=rings
	$(RUN) solver=dmd dset=fashion_mnist
	$(RUN) recipe=dmd_ddpm_cifar10
	$(RUN) recipe=dmd_ddpm_cifar10 continue_from=$(CIFAR) execute_only=valid dataset.valid.num_samples=192
	$(BIN)/stillhouse prepare images /usr/share/tuxpaint/stamps "$(STAMPS)" --pad
	$(RUN) solver=flow dset=images "datasource.train=$(STAMPS)"
	$(RUN) solver=compression dset=asterisk evaluate.metrics.visqol=true
	$(RUN) recipe=compression_asterisk_seanet evaluate.metrics.visqol=true
	$(BIN)/stillhouse prepare audio /usr/share/games/singularity/music "$(MUSIC)"
	$(RUN) recipe=compression_adversarial "datasource.train=$(MUSIC)"
	$(RUN) recipe=compression_adversarial "datasource.train=$(MUSIC)" losses.adv=0 losses.feat=0 \
		schedule.lr_scheduler=null optim.max_updates=300 logging.every=20
	$(RUN) solver=diffusion
	$(RUN) solver=diffusion dset=asterisk optim.epochs=3 dataset.evaluate.num_samples=20
	OMP_NUM_THREADS=1 $(BIN)/stillhouse grid bands --local
	$(RUN) solver=musicgen evaluate.metrics.chroma_cosine=true
	$(RUN) solver=musicgen model.melody=true
	$(RUN) solver=audiogen
	$(RUN) solver=musicgen $(FAD) "datasource.train=$(MUSIC)"
	mkdir -p "$(SOUNDS)_captioned" && cp /usr/share/sonic-pi/samples/*.flac "$(SOUNDS)_captioned"
	cd "$(SOUNDS)_captioned" && for f in *.flac; do basename $$f .flac | tr _ ' ' > $${f%flac}txt; done
	$(BIN)/stillhouse prepare audio "$(SOUNDS)_captioned" "$(SOUNDS)"
	$(RUN) solver=audiogen $(FAD) "datasource.train=$(SOUNDS)"
	$(RUN) solver=tts
	$(RUN) solver=tts dset=asterisk
