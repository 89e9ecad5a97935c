# Every target sets up what it needs in .venv. PYTHON=python3.12 chooses the interpreter of a new one.
VENV := .venv
BIN := $(VENV)/bin
# Under root the sandbox runs as another user, who must be able to read the environment.
PIP_INSTALL := umask 022 && $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# One worker more than there are cores, since many tests wait for a process.
WORKERS := -n $$(($$(getconf _NPROCESSORS_ONLN) + 1)) --maxprocesses 4 --dist worksteal
# Tests start Python thousands of times, often where it can't write bytecode.
PYTEST := $(BIN)/python -m compileall -q src viewer && $(BIN)/python -m pytest $(WORKERS)
COMMA := ,
CPU_EXTRAS := gymnasium jax minigrid ogbench torch
ALL_EXTRAS := dev agents wandb ray slurm $(CPU_EXTRAS)

# `make run agent=x controller.n_episodes=5`: each variable in lower case is a Hydra override.
GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command line,$(origin $(name))),$(name)))
LOWER_CASE := $(addsuffix %,a b c d e f g h i j k l m n o p q r s t u v w x y z +)
OVERRIDES := $(foreach name,$(sort $(filter $(LOWER_CASE),$(GIVEN))),'$(name)=$(subst ','\'',$(value $(name)))')

# A run installs the extra that is named like its problem: `problem=arc_agi` brings `arc`.
WORDS := $(subst ',,$(subst ",,$(value ARGS))) problem=$(problem) agent=$(agent) experiment=$(experiment) protocol=$(protocol)
PROBLEM := $(patsubst problem=%,%,$(filter problem=%,$(WORDS)))
RUN_EXTRAS := $(filter arc $(CPU_EXTRAS),$(subst _, ,$(PROBLEM)))
# It installs an agent's program unless the user has it, and what a trainer or its preset needs.
IS_CHOSEN = $(filter $(1),$(subst $(COMMA), agent=,$(filter agent=%,$(WORDS))) $(filter experiment=% protocol=%,$(WORDS)))
PROGRAM = $(if $(call IS_CHOSEN,agent=$(1)),$(if $(shell command -v $(2))$(filter agent.program=%,$(WORDS)),,$(1)))
RUN_EXTRAS += $(call PROGRAM,claude,claude) $(call PROGRAM,codex,codex) $(call PROGRAM,alan,alancode)
JAX_TRAINERS := looped_actor gps gps_e2e dqn dar temporl
RUN_EXTRAS += $(if $(call IS_CHOSEN,$(foreach name,$(JAX_TRAINERS) mazes,agent=$(name) experiment=$(name)%)),jax)
RUN_EXTRAS += $(if $(call IS_CHOSEN,experiment=llm_sokoban_qwen),vllm)
RUN_EXTRAS += $(if $(call IS_CHOSEN,agent=sft agent=grpo protocol=recipe experiment=llm_sokoban% experiment=recipe%),torch)
RUN_EXTRAS += $(if $(findstring ogbench,$(call IS_CHOSEN,experiment=%)),ogbench)

# The ARC engine needs Python 3.12. Where .venv has 3.11, a second environment is made inside it.
IS_TOO_OLD_FOR_ARC = $(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 12))'
ARC_VENV := .venv/py312
ARC_BIN = $$($(IS_TOO_OLD_FOR_ARC) && echo $(ARC_VENV)/bin || echo $(BIN))

.PHONY: run test check lint test-all test-arc bench agentcheck doctor probe viz install install-all install-arc bubblewrap chromium
.NOTPARALLEL:

run: install $(if $(filter arc,$(RUN_EXTRAS)),install-arc,$(addprefix install-,$(RUN_EXTRAS)))
	@$(if $(filter arc,$(RUN_EXTRAS)),$(MAKE) --no-print-directory --silent VENV=$$(dirname $(ARC_BIN)) \
		$(addprefix install-,$(filter-out arc,$(RUN_EXTRAS))) bubblewrap)
	@$(if $(filter arc,$(RUN_EXTRAS)),$(ARC_BIN),$(BIN))/playfield run $(OVERRIDES) $(value ARGS)

test: install install-dev chromium lint
	$(PYTEST) -m "not exhaustive" $(value ARGS)

check: install install-dev lint
	$(PYTEST) -m "not exhaustive and not slow" $(value ARGS)

test-all: install install-all chromium lint
	$(PYTEST) $(value ARGS)
	@if $(IS_TOO_OLD_FOR_ARC) && [ -d $(ARC_VENV) ]; then $(MAKE) --no-print-directory test-arc; fi

test-arc: install install-arc
	@$(MAKE) --no-print-directory VENV=$$(dirname $(ARC_BIN)) install-gymnasium install-codex install-dev
	@$(ARC_BIN)/python -m pytest $(WORKERS) -k "arc_agi or no_games_source" tests/harness tests/problems tests/protocols

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# A benchmark whose extra can't be installed is listed as not measured.
bench: install
	@$(MAKE) --no-print-directory --keep-going $(addprefix install-,$(CPU_EXTRAS) arc) || true
	@$(BIN)/python -m benchmarks $(value ARGS)

agentcheck doctor probe: install
	@$(BIN)/playfield $@ $(value ARGS)

viz: install
	@$(BIN)/playfield viz '$(or $(EXP),experiments)' --port '$(or $(PORT),8030)' $(value ARGS)

install: $(VENV)/.installed bubblewrap

install-all: $(VENV)/.all-installed
	@$(IS_TOO_OLD_FOR_ARC) || $(MAKE) --no-print-directory install-arc

install-arc: $(VENV)/.installed
	@if $(IS_TOO_OLD_FOR_ARC); then \
		[ -x $(ARC_VENV)/bin/pip ] || (umask 022 && scripts/system.sh venv312 $(ARC_VENV) $(PYTHON312)) && \
		$(MAKE) --no-print-directory --silent VENV=$(ARC_VENV) $(ARC_VENV)/.installed-arc && \
		echo "ARC needs Python 3.12, so its command is $(ARC_VENV)/bin/playfield" >&2; \
	else $(MAKE) --no-print-directory --silent $(VENV)/.installed-arc; fi

install-%: $(VENV)/.installed-%
	@:

# A failure is not fatal here: `doctor` and `sandbox=false` work without it, and a run says what is missing.
bubblewrap:
	@scripts/system.sh bubblewrap || true

# Without it, the viewer's tests in a browser are skipped.
chromium:
	@scripts/system.sh chromium || true

$(BIN)/pip:
	@umask 022 && scripts/system.sh venv $(VENV) $(PYTHON)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Playfield into $(VENV)" >&2
	@$(PIP_INSTALL) -e . >&2
	@touch $@

# In one call of pip, which is minutes quicker than one for each.
$(VENV)/.all-installed: $(VENV)/.installed
	@echo "Installing the extras $(ALL_EXTRAS)" >&2
	@$(PIP_INSTALL) -e '.[$(subst $() ,$(COMMA),$(ALL_EXTRAS))]' >&2
	@touch $(addprefix $(VENV)/.installed-,$(ALL_EXTRAS)) $@

# vLLM pins other versions of PyTorch, numba and FastAPI than the constraints do, and its pins stand.
$(VENV)/.installed-vllm: $(VENV)/.installed
	@echo "Installing the extra 'vllm'" >&2
	@$(filter-out -c constraints.txt,$(PIP_INSTALL)) -e '.[vllm]' >&2
	@touch $(VENV)/.installed-torch $@

.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: $(VENV)/.installed
	@grep -q '^$* = \[' pyproject.toml || { echo "There is no extra named '$*'. See pyproject.toml." >&2; exit 2; }
	@echo "Installing the extra '$*'" >&2
	@$(PIP_INSTALL) -e '.[$*]' >&2
	@touch $@
