PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint browser

demo: .venv/.installed
	$(BIN)/statemetric compare statemetric/XYSquares-v0 --env-arg step_size=8 \
		--methods random,beta-vae,beta-tvae,ada-tvae,factors --seeds 3 --out out/demo

test: lint browser
	$(BIN)/pytest -n 2 --dist loadfile -q

lint: .venv/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

browser:
	@sh tests/install_chromium.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-for-tests: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[test]"
	touch $@ .venv/.installed
