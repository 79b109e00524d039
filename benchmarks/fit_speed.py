"""Time `dlong.fit` on a table in memory, for the benchmark cohort in FOLDER.

python -m benchmarks.fit_speed FOLDER [default] [slope] [binary] [families] [traits]
    [family_of_3000] [family_of_10000]
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import dlong
from benchmarks import large_families
from benchmarks.cohort import COVARIATES
from benchmarks.measure import Figure, Usage, ratio, run_cases
from benchmarks.study import Study
from dlong.null.models import fit_null
from dlong.options.model import ModelOptions

TARGET_SECONDS, MOST_TIMES = 3, 5


@cache
def table(folder: Path) -> pd.DataFrame:
    visits = pd.read_csv(Study(folder).pheno, sep="\t", engine="pyarrow")
    # Imports and compilation are paid once, and are no part of a fit.
    first = visits[visits.IID.isin(visits.IID.unique()[:100])]
    dlong.fit(first, trait="y", kinship=siblings(first, 2), quiet=True)
    return visits


def timed(visits: pd.DataFrame, trait: str = "y", **options: Any) -> Usage:
    return usage_of(
        partial(dlong.fit, visits, trait=trait, covar=COVARIATES, quiet=True, **options)
    )


def usage_of(work: Callable[[], object]) -> Usage:
    """The memory is the peak of this process so far."""
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return Usage(time.perf_counter() - wall, time.process_time() - cpu, gigabytes)


@cache
def plain(folder: Path) -> Usage:
    return min(timed(table(folder)) for _ in range(2))


def siblings(visits: pd.DataFrame, size: int, share: float = 0.3) -> pd.DataFrame:
    ids = np.asarray(visits.IID.unique())
    families = ids[: int(share * len(ids)) // size * size].reshape(-1, size)
    first, second = (families[:, member].ravel() for member in np.triu_indices(size, 1))
    return pd.DataFrame({"IID1": first, "IID2": second, "kinship": 0.25})


def against_plain(work: str, usage: Usage, folder: Path) -> Figure:
    figure = ratio(work, usage, plain(folder), MOST_TIMES)
    return figure._replace(measured=f"{figure.measured}; {usage.cpu:.1f} s of CPU")


def default(arguments: argparse.Namespace) -> Iterator[Figure]:
    visits, usage = table(arguments.folder), plain(arguments.folder)
    work = f"Null fit, {len(visits):,} visits, {len(COVARIATES) + 2} columns, table in memory"
    yield Figure(work, usage, f"{TARGET_SECONDS} s", usage.wall <= TARGET_SECONDS)


def slope(arguments: argparse.Namespace) -> Iterator[Figure]:
    usage = timed(table(arguments.folder), tests="time")
    yield against_plain("Null fit with a slope", usage, arguments.folder)


def binary(arguments: argparse.Namespace) -> Iterator[Figure]:
    visits = table(arguments.folder)
    visits = visits.assign(y=(visits.y > visits.y.quantile(0.9)).astype(int))
    dlong.fit(visits[:2000], trait="y", family="binomial", quiet=True)
    yield against_plain(
        "Null fit of a binary trait", timed(visits, family="binomial"), arguments.folder
    )


def families(arguments: argparse.Namespace) -> Iterator[Figure]:
    visits = table(arguments.folder)
    usage = timed(visits, kinship=siblings(visits, 3))
    yield against_plain("Null fit with 30% of people in sibships of three", usage, arguments.folder)


def traits(arguments: argparse.Namespace) -> Iterator[Figure]:
    visits, rng = table(arguments.folder), np.random.default_rng(0)
    more = {f"y{k}": visits.y + 0.1 * k * rng.normal(size=len(visits)) for k in range(10)}
    yield Figure("Null fits of ten traits", timed(visits.assign(**more), ",".join(more)))


def family_fits(shape: str, n_people: int, *names: str) -> Iterator[tuple[str, Usage]]:
    rng = np.random.default_rng(1)
    kinship, genetic = getattr(large_families, shape)(n_people, rng)
    for name, cohort in large_families.traits(genetic, rng).items():
        if name in names or not names:
            options = ModelOptions(family="binomial" if name == "binary" else "gaussian")
            # A new object, so that the matrix is checked and repaired each time.
            inputs = {"kinship": kinship.take(slice(None)), "with_slope": name == "slope"}
            yield name, usage_of(partial(fit_null, cohort, options, **inputs))


def one_family(n_people: int, seconds: int, cases: dict[str, tuple[str, ...]]) -> Iterator[Figure]:
    # Compilation is no part of a fit.
    list(family_fits("pedigree", 400))
    for shape, names in cases.items():
        for name, usage in family_fits(shape, n_people, *names):
            work = f"Null fit, a family of {n_people:,}: {shape}, {name}"
            yield Figure(work, usage, f"{seconds} s", usage.wall <= seconds)


def family_of_3000(_: argparse.Namespace) -> Iterator[Figure]:
    return one_family(3000, 10, {"pedigree": (), "isolate": (), "thresholded": ("no serial",)})


def family_of_10000(_: argparse.Namespace) -> Iterator[Figure]:
    return one_family(
        10_000, 120, {"pedigree": ("no serial", "binary"), "isolate": ("slope", "binary")}
    )


if __name__ == "__main__":
    cases = default, slope, binary, families, traits, family_of_3000, family_of_10000
    run_cases(__doc__, {case.__name__: case for case in cases})
