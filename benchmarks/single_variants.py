"""Time --single-variants on common variants from a .bed, against REGENIE's step 2 on person means.

    python -m benchmarks.single_variants FOLDER --regenie PATH [tenth | whole]

Both test 100,000 people with 13 covariates, on 100,000 variants or a tenth of them.
"""

from functools import partial

import numpy as np

from benchmarks.cohort import BED_MAGIC, COVARIATES, health_records, write_table, write_variants
from benchmarks.measure import DLONG, Figure, measure, run_cases
from benchmarks.regenie import person_means
from benchmarks.study import Study

PEOPLE, MISSING = 100_000, 0.001
THREE_KINDS = ("--tests", "time,variability")


def write_common(folder, n_variants):
    """Write unlinked variants with frequencies from 0.05 to 0.5, on 22 chromosomes."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, ids = np.random.default_rng(1), np.char.mod("P%07d", np.arange(PEOPLE))
    write_variants(folder, np.full(n_variants // 100, 100), ids)
    codes = (np.arange(256)[:, None] >> [0, 2, 4, 6]) & 3
    with (folder / "geno.bed").open("wb") as bed:
        bed.write(BED_MAGIC)
        for f in rng.uniform(0.05, 0.5, n_variants):
            of_code = np.array([f**2, MISSING, 2 * f * (1 - f), (1 - f) ** 2]) / (1 + MISSING)
            # Drawing four calls at once, from a table of bytes, is several times as fast.
            edges = np.rint(np.cumsum(of_code[codes].prod(axis=1)) * 2**16).astype(int)
            table = np.repeat(np.arange(256, dtype=np.uint8), np.diff(edges, prepend=0))
            bed.write(table[rng.integers(2**16, size=PEOPLE // 4, dtype=np.uint16)])
    visits = np.clip(rng.lognormal(1.85, 1, PEOPLE), 1, 500).astype(int)
    write_table(health_records(rng, ids, visits), folder / "pheno.tsv")


def regenie(binary, study):
    means = study.folder / "means.txt"
    if not means.exists():
        table = person_means(study).assign(FID=lambda table: table["IID"])
        table[["FID", "IID", "y", "time", *COVARIATES]].to_csv(means, sep=" ", index=False)
    return measure(
        *(binary, "--step", 2, "--qt", "--ignore-pred", "--bsize", 400, "--threads", 2),
        *("--bed", study.bed.with_suffix(""), "--phenoFile", means, "--phenoCol", "y"),
        *("--covarFile", means, "--covarColList", ",".join(["time", *COVARIATES])),
        *("--out", study.folder / "regenie"),
    )


def speed(n_variants, arguments):
    study = Study(
        arguments.folder / f"common_{n_variants}", partial(write_common, n_variants=n_variants)
    )

    def scan(name, *tests):
        inputs = "--geno", study.bed, "--null", study.null(name, *tests), *tests
        rest = "--single-variants", "--workers", 2, "-o", study.folder / "scan", "--quiet"
        return measure(DLONG, "scan", *inputs, *rest, repeats=2)

    level, three, theirs = (
        scan("null"),
        scan("three", *THREE_KINDS),
        regenie(arguments.regenie, study),
    )
    yield Figure(f"REGENIE, {n_variants:,} variants", theirs)
    times = theirs.cpu / level.cpu
    yield Figure("Level", f"{level}: {times:.1f} times REGENIE in CPU", "5 times", times >= 5)
    times = three.cpu / level.cpu
    yield Figure("Three kinds", f"{three}: {times:.2f} times the level", "1.5 times", times <= 1.5)


if __name__ == "__main__":
    cases = {"tenth": partial(speed, 10_000), "whole": partial(speed, 100_000)}
    run_cases(__doc__, cases, regenie="REGENIE's binary")
