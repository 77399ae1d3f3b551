PYTHON ?= python3
BIN := .venv/bin
# Written only once pip has succeeded, so an interrupted install is tried again.
INSTALLED := .venv/.installed

.PHONY: book test browser verify bench lint setup

book: $(INSTALLED)
	$(BIN)/coldpac build

test: $(INSTALLED)
	$(BIN)/python -m pytest

browser: $(INSTALLED)
	$(BIN)/python -m pytest tests/browser/test_book.py

verify: $(INSTALLED)
	$(BIN)/coldpac verify

bench: $(INSTALLED)
	$(BIN)/python tests/benchmarks/run.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@rm -f $@
	@$(BIN)/python -m pip --version >/dev/null 2>&1 || { \
		$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
			echo "coldpac needs Python 3.11 or later. Name one: make PYTHON=python3.12" >&2; exit 1; }; \
		echo "$(PYTHON) -m venv .venv"; $(PYTHON) -m venv .venv; }
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[dev]'
	@touch $@
