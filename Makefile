PYTHON ?= python3
BIN := .venv/bin
COHORTS ?= build/cohorts

.PHONY: demo test test-system lint bench validate clean

demo: .venv/installed
	$(BIN)/dlong demo -o demo

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

# Needs what .ci/install-services installs.
test-system: .venv/installed-system
	$(BIN)/pytest -m system

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# REGENIE=/path/to/regenie adds the comparison with it.
bench: .venv/installed
	$(BIN)/python -m benchmarks --cohorts $(COHORTS) $(if $(REGENIE),--regenie $(REGENIE))

validate: .venv/installed
	$(BIN)/python -m validation

clean:
	rm -rf .venv build dist

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[sgkit,simulate,cluster,test,lint]'
	$(BIN)/python -m compileall -q dlong
	touch $@

.venv/installed-system: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[sgkit,system]'
	touch $@
