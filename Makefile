PYTHON ?= python3
BIN := .venv/bin

FLOORS := .venv-floors

.PHONY: demo test pytest lint docs browser renderer floors installs

demo: .venv/.installed
	$(BIN)/statemetric compare statemetric/Noisy-v0 --env-arg env=CartPole-v1 \
		--methods raw,raw-replay,random,salient \
		--agent-steps 6000 --train-steps 500 --out out/demo

# The linters use one core, so the tests run beside them.
test: .venv/.installed-for-tests browser renderer
	$(MAKE) -j 3 lint docs pytest

pytest: .venv/.installed-for-tests
	$(BIN)/pytest -n 2 --dist worksteal -q

lint: .venv/.installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-for-tests
	$(BIN)/mkdocs build --strict

# A part of the tests, on the lowest version of everything that pyproject.toml gives a floor.
floors:
	$(PYTHON) -m venv $(FLOORS)
	sed -n '/^dependencies/,/^test = /p' pyproject.toml | grep -oE '[a-z0-9-]+(\[[a-z-]+\])?>=[0-9.]+' \
		| sed 's/\[.*\]//; s/>=/==/' > $(FLOORS)/floors.txt
	$(FLOORS)/bin/pip install --quiet --upgrade --upgrade-strategy eager -c $(FLOORS)/floors.txt \
		-e ".[atari,cluster,dmc,hdf5,minari,minigrid,robotics,sb3]" \
		hypothesis playwright pot pytest sb3-contrib tensorboard
	$(FLOORS)/bin/pytest -q tests/test_released.py tests/files tests/buffers tests/mdp tests/cli \
		tests/integrations tests/metrics/test_solve.py tests/runs/test_cluster.py

installs: .venv/.installed-for-tests
	sh tests/installs.sh

browser:
	@sh tests/install_chromium.sh

renderer:
	@sh tests/install_osmesa.sh

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/.installed-for-tests: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e ".[test]"
	touch $@ .venv/.installed
