PYTHON ?= python3
BIN := .venv/bin
COHORTS ?= build/cohorts
STUDIES ?= genetic_background episodes quantitative gene_by_time further_kinds effects binary meta_analysis selection_guards selection_paper paper_size paper_power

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

# REGENIE=/path/to/regenie adds the comparison with it, which needs plink2.
# A miss fails, after the rest have run.
bench: .venv/installed
	@missed=0; run() { echo; echo "$$*"; $(BIN)/python -m "$$@" || missed=1; }; \
	run benchmarks.whole_pipeline $(COHORTS) $(if $(REGENIE),--regenie $(REGENIE)); \
	run benchmarks.scan_speed $(COHORTS); \
	run benchmarks.large_inputs $(COHORTS); \
	run benchmarks.fit_speed $(COHORTS)/100000_200; \
	run benchmarks.import_speed $(COHORTS)/100000_200; \
	run benchmarks.format_speed $(COHORTS); \
	run benchmarks.scaling $(COHORTS)/100000_200; \
	run benchmarks.separate_nodes $(COHORTS); \
	run benchmarks.read_speed; \
	run benchmarks.sets_speed $(COHORTS)/sets; \
	run benchmarks.records_speed $(COHORTS); \
	run benchmarks.zarr_speed; \
	run benchmarks.selection_speed $(COHORTS)/selection; \
	run benchmarks.meta_speed $(COHORTS); \
	run benchmarks.qc_memory $(COHORTS); \
	run benchmarks.many_traits $(COHORTS) hundred; \
	$(if $(REGENIE),run benchmarks.single_variants $(COHORTS) whole --regenie $(REGENIE);) \
	$(if $(REGENIE),run benchmarks.regenie $(COHORTS) --regenie $(REGENIE);) \
	exit $$missed

# Each study runs at the size that docs/reference/validation.md reports.
# MICE=FOLDER adds made-up traits on the genotypes of the Gough Island cross.
validate: .venv/installed
	@missed=0; for study in $(STUDIES); do \
	    case $$study in quantitative | gene_by_time) size='--sets 200000' ;; further_kinds | binary) size='--sets 100000' ;; \
	        genetic_background) size='$(COHORTS) $(if $(MICE),--mice $(MICE))' ;; *) size= ;; esac; \
	    echo; echo $$study; $(BIN)/python -m validation.$$study $$size || missed=1; \
	done; exit $$missed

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
