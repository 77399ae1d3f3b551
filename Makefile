# The first of these that torch has builds for makes .venv.
PYTHON ?= python3 python3.13 python3.12 python3.11 python3.14
SUITS := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))
INTEL_MAC := import platform, sys; sys.exit((sys.platform, platform.machine()) != ("darwin", "x86_64"))
BIN := .venv/bin
# Written only once pip has succeeded, so an interrupted install is tried again.
INSTALLED := .venv/.installed

.PHONY: book test browser verify bench lint setup

book: $(INSTALLED)
	$(BIN)/coldpac runtime || true # The book builds without it.
	$(BIN)/coldpac build

test: $(INSTALLED)
	$(BIN)/python -m pytest $(TESTS)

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
	@{ $(BIN)/python -m pip --version && $(BIN)/python -c '$(SUITS)'; } >/dev/null 2>&1 || { \
		for python in $(PYTHON) ""; do "$$python" -c '$(SUITS)' 2>/dev/null && break; done; \
		[ -n "$$python" ] || { echo "coldpac needs Python 3.11 to 3.14, and found none among:" \
			"$(PYTHON). Install one, and name it: make PYTHON=/path/to/python3.12" >&2; exit 1; }; \
		! "$$python" -c '$(INTEL_MAC)' || { echo "torch has no build for Intel Macs. On Apple silicon," \
			"name an arm64 Python: make PYTHON=/path/to/python3" >&2; exit 1; }; \
		echo "$$python -m venv .venv"; "$$python" -m venv --clear .venv; }
	$(BIN)/python -m pip install --disable-pip-version-check --editable '.[dev]'
	@touch $@
