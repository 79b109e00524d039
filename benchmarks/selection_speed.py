"""Time gene selection under the defaults: one small fit, and two whole runs from the store.

python -m benchmarks.selection_speed FOLDER [small] [people] [genes]

Cohorts are made in FOLDER on the first run. Five genes shift a quantitative and a binary trait.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import dlong
from benchmarks.cohort import COVARIATES, write_cohort, write_table
from dlong.options.selection import SelectionOptions
from dlong.selection.preparation import covariate_design
from dlong.selection.search import Procedure, select_terms
from validation import selection_cohorts as cohorts
from validation.selection_cohorts import print_header, print_row

# People, genes, variants in an average gene, the effect of one SD, and the seconds allowed.
RUNS = {"people": (100_000, 200, 300, 0.03, 30), "genes": (5_000, 20_000, 20, 0.2, 60)}
TRAITS = {"gaussian": "y", "binomial": "case"}
N_CAUSAL, SMALL_FITS, SMALL_SECONDS, MOST_GB = 5, 50, 0.1, 2


def make_cohort(folder, people, genes, gene_size, effect):
    write_cohort(folder, people=people, genes=genes, gene_size=gene_size)
    store, regions = folder / "geno.vcz", folder / "regions.tsv"
    dlong.import_genotypes(folder / "geno.bed", store, quiet=True)
    first_genes = [f"GENE{number}" for number in range(100)]
    scores = dlong.gene_scores(store, regions, pathway=first_genes, quiet=True)
    causal = scores.isel(genes=np.flatnonzero(scores["n_carriers"] >= 200)[:N_CAUSAL])
    shift = pd.Series(effect * causal["score"].to_numpy().sum(axis=1), scores["sample_id"].values)
    table = pd.read_csv(folder / "pheno.tsv", sep="\t", engine="pyarrow").drop(columns="skewed")
    table["y"] += table["IID"].map(shift)
    table["case"] = (table["y"] > table["y"].quantile(0.8)).astype(int)
    write_table(table, folder / "pheno.tsv")
    (folder / "causal.txt").write_text("\n".join(causal["genes"].values))


def time_run(folder, family):
    """Return the wall seconds, CPU seconds and peak GB of `dlong select`, and what it selects."""
    command = [Path(sys.executable).with_name("dlong"), "select", "--quiet", "-o", folder / family]
    command += ["--geno", folder / "geno.vcz", "--regions", folder / "regions.tsv"]
    command += ["--pheno", folder / "pheno.tsv", "--covar", ",".join(COVARIATES)]
    command += ["--trait", TRAITS[family], "--family", family]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    wall = time.perf_counter() - start
    if status:
        sys.exit(f"dlong select failed on {folder}")
    genes = pd.read_csv(folder / family / "selection.tsv", sep="\t").query("kind == 'gene'")
    selected = set(genes.loc[genes["selected"] == 1, "term"])
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9, selected


def whole_runs(folder, people, genes, gene_size, effect, seconds):
    if not (folder / "causal.txt").exists():
        # A child's peak memory counts its parent's, so the parent stays small.
        with get_context("spawn").Pool(1) as pool:
            pool.apply(make_cohort, (folder, people, genes, gene_size, effect))
    causal = set((folder / "causal.txt").read_text().split())
    for family in TRAITS:
        wall, cpu, peak, selected = time_run(folder, family)
        found = f"{len(selected & causal)} of {len(causal)} ({len(selected - causal)})"
        figures = f"{wall:.1f}", f"{cpu:.1f}", f"{peak:.2f}", found, seconds
        yield (
            f"{people:,} people, {genes:,} genes, {family}",
            *figures,
            wall <= seconds and peak < MOST_GB,
        )


def small_fits():
    """Time the selection alone, on the paper's smallest design, with the scores in memory."""
    rng, times = np.random.default_rng(1), []
    procedure = Procedure.of(SelectionOptions(family="binomial"))
    for _ in range(1 + SMALL_FITS):
        X, Z = cohorts.covariates(rng, 142), cohorts.mixed_genes(rng, 142, 17)
        logit = 0.9 * X[:, :, 0] + (Z[:, :3] @ [-0.7, -0.6, 0.5])[:, None]
        y = cohorts.binary_outcomes(rng, logit, cohorts.correlation_matrix("ar1", 0.4))
        start = np.array([time.perf_counter(), time.process_time()])
        select_terms(replace(covariate_design(cohorts.cohort_of(y, X), True), Z=Z), procedure)
        times.append([time.perf_counter(), time.process_time()] - start)
    # The first fit loads the compiled code.
    wall, cpu = np.mean(times[1:], axis=0)
    figures = f"{wall:.3f}", f"{cpu:.3f}", "", "", SMALL_SECONDS
    yield "142 people, 20 terms, one fit", *figures, wall <= SMALL_SECONDS


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=["small", *RUNS])
    arguments, missed = parser.parse_args(), False
    print_header("Case", "Wall s", "CPU s", "Peak GB", "Found (false)", "Target s", "Verdict")
    for case in arguments.cases:
        rows = small_fits() if case == "small" else whole_runs(arguments.folder / case, *RUNS[case])
        for *cells, passed in rows:
            print_row(*cells, "ok" if passed else "MISS")
            missed |= not passed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
