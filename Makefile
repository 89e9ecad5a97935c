# Every target sets up what it needs in .venv. PYTHON=python3.12 chooses the interpreter of a new one.
BIN := .venv/bin
# Under root the sandbox runs as another user, who must be able to read the environment.
PIP_INSTALL := umask 022 && $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/python -m pytest -n auto --maxprocesses 4

# `make run agent=x controller.n_episodes=5`: each variable in lower case is a Hydra override.
GIVEN := $(foreach name,$(.VARIABLES),$(if $(filter command line,$(origin $(name))),$(name)))
LOWER_CASE := $(addsuffix %,a b c d e f g h i j k l m n o p q r s t u v w x y z +)
OVERRIDES := $(foreach name,$(sort $(filter $(LOWER_CASE),$(GIVEN))),'$(name)=$(subst ','\'',$(value $(name)))')

.PHONY: run test check lint test-all bench doctor probe install install-all bubblewrap
.NOTPARALLEL:

run: install
	@$(BIN)/playfield run $(OVERRIDES) $(value ARGS)

test: install install-dev lint
	$(PYTEST) -m "not exhaustive" $(value ARGS)

check: install install-dev lint
	$(PYTEST) -m "not exhaustive and not slow" $(value ARGS)

test-all: install install-all lint
	$(PYTEST) $(value ARGS)

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: install
	@$(BIN)/python -m benchmarks $(value ARGS)

doctor probe: install
	@$(BIN)/playfield $@ $(value ARGS)

install: .venv/.installed bubblewrap

install-all: install-dev

install-%: .venv/.installed-%
	@:

# A failure is not fatal here: `doctor` and `sandbox=false` work without it, and a run says what is missing.
bubblewrap:
	@scripts/system.sh bubblewrap || true

$(BIN)/pip:
	@umask 022 && scripts/system.sh venv .venv $(PYTHON)

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Playfield into .venv" >&2
	@$(PIP_INSTALL) -e . >&2
	@touch $@

.PRECIOUS: .venv/.installed-%
.venv/.installed-%: .venv/.installed
	@grep -q '^$* = \[' pyproject.toml || { echo "There is no extra named '$*'. See pyproject.toml." >&2; exit 2; }
	@echo "Installing the extra '$*'" >&2
	@$(PIP_INSTALL) -e '.[$*]' >&2
	@touch $@
