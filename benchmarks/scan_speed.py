"""Time scans of the default cohort: 100,000 people, a million visits and 200 genes.

python -m benchmarks.scan_speed FOLDER [CASE ...]
"""

import time

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from threadpoolctl import threadpool_limits

import dlong
from benchmarks.cohort import write_table
from benchmarks.measure import DLONG, Figure, measure, ratio, run_cases
from benchmarks.study import RARE, Study
from dlong.core.account import Account
from dlong.genotypes.sources import open_genotypes
from dlong.options.genotypes import GenotypeOptions

N_TRAITS, N_MASKS = 10, 12


def plain(arguments):
    study = Study.sized(arguments.folder)
    shown = measure(DLONG, "--help", repeats=3)
    yield Figure("`dlong --help`", f"{shown.wall:.2f} s", "0.3 s", shown.wall <= 0.3)
    scan = study.scan(*RARE)
    yield Figure(
        "Scan from the store", scan, "8 s, 1.5 GB", scan.wall <= 8 and scan.gigabytes <= 1.5
    )
    yield Figure("Scan from `.bed`", study.scan(*RARE, geno=study.bed))
    yield Figure("Scan with both default frequency limits", study.scan())
    run = study.run(*RARE)
    yield Figure("Fit, scan and report", run, "25 s", run.wall <= 25)


def further_tests(arguments, genes=200):
    study = Study.sized(arguments.folder, genes=genes)
    base = study.scan(*RARE)
    for name, asked in {
        "Gene by time": ("--tests", "time"),
        "Variability": ("--tests", "variability"),
        "Gene by dose, within people": ("--interaction", "dose"),
        "Gene by sex, between people": ("--interaction", "sex"),
    }.items():
        tests, null = asked * (asked[0] == "--tests"), study.null(asked[1], *asked)
        yield ratio(f"{name}, {genes:,} genes", study.scan(*RARE, *tests, null=null), base, 1.4)
    yield ratio(f"SKAT-O, {genes:,} genes", study.scan(*RARE, "--tests", "skato"), base, 4)


def further_tests_of_1000(arguments):
    """Here starting up is the smaller part."""
    return further_tests(arguments, 1000)


def traits(arguments):
    """Each trait lacks a different twentieth of the people."""
    study, rng = Study.sized(arguments.folder), np.random.default_rng(0)
    names, path = [f"y{number}" for number in range(N_TRAITS)], study.folder / "traits.tsv"
    if not path.exists():
        table = pd.read_csv(study.pheno, sep="\t", engine="pyarrow")
        person = pd.factorize(table["IID"])[0]
        for name in names:
            shift = rng.normal(size=person.max() + 1)
            shift[rng.random(len(shift)) < 0.05] = np.nan
            table[name] = table["y"] + shift[person]
        write_table(table, path)
    null = study.null("traits", "--pheno", path, "--trait", ",".join(names))
    yield ratio("Ten traits in one pass", study.scan(*RARE, null=null), study.scan(*RARE), 7)


def masks(arguments):
    """Variants fall evenly into twelve categories, and mask k has the first k."""
    study = Study.sized(arguments.folder)
    listed = study.variants_by_gene()
    listed["category"] = np.char.mod("c%d", np.arange(len(listed)) % N_MASKS)
    annotations = study.folder / "annotations.txt"
    listed[["id", "gene", "category"]].to_csv(annotations, sep=" ", header=False, index=False)
    nested = [":".join(f"c{each}" for each in range(last + 1)) for last in range(N_MASKS)]
    every, largest = (
        study.scan(*RARE, "--anno-file", annotations, "--masks", ",".join(chosen))
        for chosen in (nested, nested[-1:])
    )
    yield ratio("Twelve masks, against the largest alone", every, largest, 6)


def missing_calls(arguments):
    none, some = (Study.sized(arguments.folder, missing=share) for share in (0, 0.02))
    base, gappy = (study.scan(*RARE, null=none.null()) for study in (none, some))
    yield ratio("2% of calls missing, against none", gappy, base, 2)
    start = none.scan(*RARE, "--genes", "GENE0").cpu
    a_gene = (f"{1000 * (usage.cpu - start) / 200:.1f} ms" for usage in (gappy, base))
    yield Figure("Their CPU for each gene", " against ".join(a_gene))


def floor(arguments):
    """Compare a warm scan on one core with reading the carriers and with LAPACK alone."""
    study = Study.sized(arguments.folder)
    inputs = study.store, dlong.load_null(study.null()), study.regions[1]
    for _ in range(2):
        start = time.process_time()
        sizes = dlong.scan(*inputs, max_maf=0.01, workers=1, quiet=True)["n_variants"].values
        scanning = time.process_time() - start
    genotypes = open_genotypes(GenotypeOptions(geno=study.store), Account())
    start = time.process_time()
    for _ in genotypes.reader.stream(np.arange(len(genotypes.variants))):
        pass
    reading, reducing, eigenvalues = time.process_time() - start, 0.0, 0.0
    with threadpool_limits(1):
        for size in sizes:
            root = np.random.default_rng(size).normal(size=(size, size))
            matrix, start = root @ root.T, time.process_time()
            lapack.dsytrd(matrix, lower=1, lwork=32 * size)
            middle = time.process_time()
            np.linalg.eigvalsh(matrix)
            reducing += middle - start
            eigenvalues += time.process_time() - middle
    yield Figure("CPU of a warm scan", f"{scanning:.2f} s")
    for name, seconds in (("eigenvalues", eigenvalues), ("tridiagonal reduction", reducing)):
        times = scanning / (reading + seconds)
        measured = f"{reading:.2f} + {seconds:.2f} s; the scan is {times:.1f} times that"
        yield Figure(f"Floor: reading, and LAPACK's {name}", measured)


if __name__ == "__main__":
    cases = (plain, further_tests, further_tests_of_1000, traits, masks, missing_calls, floor)
    run_cases(__doc__, {case.__name__: case for case in cases})
