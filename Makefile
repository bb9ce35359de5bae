PYTHON ?= python3
BIN := .venv/bin
DEMO := outputs/demo
# The simulated probe sees half as many pixels across as a real one.
DEMO_KEYS := data.cohort=$(DEMO)/cohort output=$(DEMO) 'sift.radii=[30]' sift.step=10 \
	data.positive=neoplastic

.PHONY: demo test lint docs acceptance benchmark

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One stamp for each set of extras, so that a target installs only what it needs.
.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[$*]"
	touch $@

demo: .venv/.installed
	rm -rf $(DEMO)
	$(BIN)/pcle simulate $(DEMO)/cohort
	$(BIN)/python train.py $(DEMO_KEYS)
	$(BIN)/python evaluate.py $(DEMO_KEYS)
	$(BIN)/pcle query $(DEMO)/atlas $(DEMO)/cohort/queries/* --pixel-size-um 0.85 --html $(DEMO)/query.html
	@echo
	@echo "The demo ran on simulated data. Open these in a browser next:"
	@echo "  $(DEMO)/report.html  the best method, and the cases that it got wrong"
	@echo "  $(DEMO)/query.html   the answers for new recordings"
	@echo "  $(DEMO)/words.html   the patterns of tissue that were learned"
	@echo "For your own recordings, start at docs/index.md."

# Two processes with a thread each finish sooner than one with two.
test: .venv/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

acceptance: .venv/.installed-test
	$(BIN)/python -m pytest -m acceptance -s

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed-docs
	$(BIN)/python -m mkdocs build --strict
	@echo "Open site/index.html"

benchmark: .venv/.installed-bench
	$(BIN)/python -m benchmarks $(ONLY)
