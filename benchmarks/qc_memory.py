"""Measure `dlong qc` on common variants of three populations.

python -m benchmarks.qc_memory FOLDER
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.cohort import BED_MAGIC, write_variants
from benchmarks.measure import DLONG, Figure, measure, run_cases

MOST_GIGABYTES = 4
SHARES = (0.8, 0.15, 0.05)
FST = 0.1
MISSING_RATE = 0.005


def write_genotypes(folder: Path, people: int, variants: int) -> None:
    """Draw each byte of the .bed, four people's calls, from a table for its population."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(1)
    write_variants(folder, np.full(variants // 100, 100), np.char.mod("P%07d", np.arange(people)))
    with (folder / "geno.bed").open("wb") as bed:
        bed.write(BED_MAGIC)
        for ancestral in rng.uniform(0.05, 0.5, variants):
            shapes = np.array([ancestral, 1 - ancestral]) * (1 - FST) / FST
            for share, p in zip(SHARES, rng.beta(*shapes, len(SHARES)), strict=True):
                called = np.array([p**2, 0, 2 * p * (1 - p), (1 - p) ** 2]) * (1 - MISSING_RATE)
                called[1] = MISSING_RATE
                pair = np.outer(called, called).ravel()
                counts = rng.multinomial(round(share * people / 4), np.outer(pair, pair).ravel())
                bed.write(rng.permutation(np.repeat(np.arange(256), counts)).astype(np.uint8))


def _measured(folder: Path, people: int, variants: int) -> Figure:
    cohort = folder / f"qc_{people}_{variants}"
    if not (cohort / "geno.bed").exists():
        write_genotypes(cohort, people, variants)
    usage = measure(DLONG, "qc", "--geno", cohort / "geno.bed", "-o", cohort / "qc", "--quiet")
    work = f"qc of {people:,} people and {variants:,} common variants"
    return Figure(work, usage, f"{MOST_GIGABYTES} GB", usage.gigabytes <= MOST_GIGABYTES)


def biobank(arguments: argparse.Namespace) -> Iterator[Figure]:
    """More variants would not enlarge the panel, which takes most of the memory."""
    yield _measured(arguments.folder, 100_000, 42_000)


def kinship(arguments: argparse.Namespace) -> Iterator[Figure]:
    yield _measured(arguments.folder, 20_000, 20_000)


if __name__ == "__main__":
    run_cases(__doc__, {"biobank": biobank, "kinship": kinship})
