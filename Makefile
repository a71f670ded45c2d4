PYTHON ?= python3
BIN := .venv/bin
# A third worker keeps two cores busy while tests wait for a browser or for Slurm.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo test quick perf boards

demo: .venv/installed
	$(BIN)/cicbench demo --force

# mypy uses only one core, so it runs beside the tests.
test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy & mypy=$$!; $(PYTEST); tests=$$?; wait $$mypy && exit $$tests

quick: .venv/installed-dev
	$(BIN)/ruff check .
	$(PYTEST) -m "not slow"

perf: .venv/installed-dev
	$(BIN)/python perf/run.py

# Rebuilds the boards in leaderboard/ from their results, with the cicbench that PYTHON has.
BOARDS ?= $(notdir $(wildcard leaderboard/results/*))
DATA ?= data
BENCHES ?= $(DATA)/benches
SOURCES_flickr8k := flickr8k flickr30k
SOURCES_mixed := flickr8k flickr30k rsicd
SOURCES_coco-part := coco-part
RECIPE_coco-part := coco-paper
SOURCES_coco-karpathy := coco coco-karpathy
SOURCES_coco-long := coco coco-karpathy
sources = $(or $(SOURCES_$1),$(firstword $(subst -, ,$1)))

# The front page lists the headline board first.
FIRST := flickr8k-topics rsicd mixed flickr8k flickr30k
ALL_BOARDS = $(notdir $(wildcard leaderboard/results/*))
LISTED = $(filter $(ALL_BOARDS),$(FIRST)) $(filter-out $(FIRST),$(ALL_BOARDS))
note = $(foreach file,$(wildcard leaderboard/notes/$1.txt),--note "$$(cat $(file))")
options = $(foreach file,$(wildcard leaderboard/notes/$1.options),$$(cat $(file)))
# This script writes the paper's page, and that of the coco board while it has no rows.
PAGES := $(wildcard leaderboard/pages.py)

boards: $(BOARDS:%=board-%)
	$(if $(PAGES),$(PYTHON) $(PAGES))
	$(PYTHON) -m cicbench site $(addprefix leaderboard/,$(LISTED) $(if $(PAGES),paper coco)) \
		$(call note,index) --out leaderboard/index.html --force

board-%: | $(BENCHES)/%
	$(PYTHON) -m cicbench leaderboard leaderboard/results/$*/* --verify $(BENCHES)/$* \
		$(call note,$*) $(call options,$*) --out leaderboard/$* --force

.PRECIOUS: $(BENCHES)/%
$(BENCHES)/%:
	$(PYTHON) -m cicbench split $(or $(RECIPE_$*),$*) \
		$(addprefix --source $(DATA)/,$(call sources,$*)) --out $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
