"""What a summary says of a row: a few numbers that name no variant and describe no small group.

A spectrum would list each rare variant's count, and each singleton's number of visits. So the
kernel test is kept as its p-value, with one scaled chi-square in place of its distribution.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from scipy.special import ndtri_exp

from dlong.association.binary import SaddlepointTails
from dlong.association.disclosure import releasable
from dlong.association.effects import Z_95
from dlong.association.gene import Row
from dlong.association.tail import LOG_10
from dlong.core.jit import kernel
from dlong.core.kinds import Kind

ESTIMATES = (("beta", "se"), ("beta_log", "se_log"), ("beta_sd", "se_sd"))
COUNTS = ("carriers", "mac", "case_carriers")
FIELDS = (
    *("z", "variance", "n_draws", "mlog10p_kernel", "kernel_scale", "kernel_df"),
    *(name for pair in ESTIMATES for name in pair),
    *COUNTS,
)
EVIDENCE = np.dtype([(name, "<f8") for name in FIELDS])
# What the results lack. `row` is a place in the grid of sets, masks and limits, and `source` that
# of the row whose evidence it takes, or `WITHHELD`.
_MOMENTS = ("sign", "variance", "n_draws", "squares", "cubes")
NOTE = np.dtype([(name, float) for name in ("row", "source", "kind", *_MOMENTS)])
MOST_DF, WITHHELD = 100, -1
_TESTED = b"ok", b"burden_collinear"


def no_evidence(shape: int | tuple[int, ...]) -> np.ndarray:
    """Return rows without carriers. One that is withheld has NaN for those too."""
    rows = np.full(shape, np.nan, EVIDENCE)
    rows["carriers"] = 0
    return rows


def is_stand_in(evidence: np.ndarray) -> np.ndarray:
    """Mark the withheld rows that repeat a smaller one."""
    return (evidence["carriers"] > 0) & np.isnan(evidence["mac"])


def gene_notes(
    rows: Mapping[tuple[int, int], Row],
    records: np.ndarray,
    position: int,
    kinds: Sequence[Kind],
    is_own: np.ndarray,
    min_cell: int,
) -> Iterator[tuple[float, ...]]:
    """Yield a `NOTE` for each row and kind of a tested gene.

    `rows` and `records` are by mask and limit. `is_own` marks the variants that no earlier set has.
    A row that may not be shown takes the evidence of the largest one within it that may.
    """
    places = {row: at for at, row in sorted(rows.items(), key=lambda pair: len(pair[1].chosen))}
    first, n_limits, gene = position * records.size, records.shape[1], next(iter(places)).gene
    for k, kind in enumerate(kinds):
        if (people := gene.trait.scores.get(kind)) is None:
            continue
        status = records[kind.column("status")]
        shown = [row for row, at in places.items() if status[at] in _TESTED]
        if min_cell:
            candidates = [(row.chosen, _loudness(row)) for row in shown]
            shown = [
                shown[i] for i in releasable(gene.alleles, people, candidates, is_own, min_cell)
            ]
        own = {row: _moments(row, kind) for row in shown}
        for (mask, limit), row in rows.items():
            place = first + mask * n_limits + limit
            if row in own:
                yield place, place, k, *own[row]
            elif inner := [s for s in shown if min_cell and np.isin(s.chosen, row.chosen).all()]:
                mask, limit = places[inner[-1]]
                yield place, first + mask * n_limits + limit, k, *own[inner[-1]]
            elif min_cell:
                yield place, WITHHELD, k, *[math.nan] * len(_MOMENTS)


def row_evidence(notes: np.ndarray, results: np.ndarray, kinds: Sequence[Kind]) -> np.ndarray:
    """Return one trait's evidence, with the shape of its `results` and a last axis for kinds."""
    found = no_evidence((results.size, len(kinds)))
    for k, kind in enumerate(kinds):
        own = notes[notes["kind"] == k]
        found[own["row"].astype(int), k] = np.nan
        own = own[own["source"] != WITHHELD]
        records = results.ravel()[own["source"].astype(int)]
        found[own["row"].astype(int), k] = _evidence(own, records, kind)
    return found.reshape(*results.shape, len(kinds))


def _evidence(notes: np.ndarray, records: np.ndarray, kind: Kind) -> np.ndarray:
    found, names = np.full(len(notes), np.nan, EVIDENCE), records.dtype.names or ()

    def result(name: str) -> np.ndarray:
        column = kind.column(name)
        return records[column] if column in names else np.full(len(notes), np.nan)

    found["carriers"] = result("n_carriers")
    found["mac"] = np.where(notes["row"] == notes["source"], records["mac"], np.nan)
    if "n_case_carriers" in names:
        found["case_carriers"] = records["n_case_carriers"]
    size = -ndtri_exp(-LOG_10 * result("mlog10p_lbt") - math.log(2))
    found["z"], found["mlog10p_kernel"] = np.copysign(size, notes["sign"]), result("mlog10p_lskat")
    found["variance"], found["n_draws"] = notes["variance"], notes["n_draws"]
    with np.errstate(divide="ignore", invalid="ignore"):
        df = np.rint(notes["squares"] ** 3 / notes["cubes"] ** 2).clip(1, MOST_DF)
        found["kernel_df"] = np.where(notes["cubes"] > 0, df, 1)
        found["kernel_scale"] = np.sqrt(notes["squares"] / found["kernel_df"])
        percent = result("percent_allele")
        found["beta_log"] = middle = np.log1p(np.where(percent > -100, percent, np.nan) / 100)
        found["se_log"] = (np.log1p(result("upper_percent") / 100) - middle) / Z_95
    found["beta"], found["se"] = result("beta_allele"), result("se_allele")
    found["beta_sd"], found["se_sd"] = result("beta_sd"), result("se_sd")
    return found


def _loudness(row: Row) -> np.ndarray:
    """Return the variance that a carrier of each variant adds to the burden, after covariates."""
    level = row.level
    return row.of_each(_left_of(row.burden_weights, level.variance, level.unadjusted))


def _moments(row: Row, kind: Kind) -> tuple[float, ...]:
    tails = row.tails[row.gene.trait.scores[kind]]
    scores = tails.scores
    _, squares, cubes, _ = tails.kernel()[1].power_sums()
    w = row.burden_weights * scores.informative
    if not (variance := scores.burden_variance(w)):
        return math.nan, math.nan, math.nan, squares, cubes
    sign, n_draws = tails.effect(w, variance)[0], _equal_variance(w, scores.variance)
    share = 1.0
    if isinstance(tails, SaddlepointTails):
        # Carriers whose scores cannot vary keep their p of 1, with next to no weight.
        share = tails.observed_variance(w, variance) / variance or 1e-6
    return sign, variance * share, n_draws * share / scores.people.mean_variance, squares, cubes


@kernel
def _left_of(weights: np.ndarray, variance: np.ndarray, unadjusted: np.ndarray) -> np.ndarray:
    return weights**2 * np.maximum(variance, 0.0) / np.maximum(unadjusted, 1e-300)


@kernel
def _equal_variance(weights: np.ndarray, variances: np.ndarray) -> float:
    """Return the variance of the carriers who, with weights of 1, would be as skewed."""
    squares = cubes = 0.0
    for j in range(len(weights)):
        squares += weights[j] ** 2 * variances[j]
        cubes += abs(weights[j]) ** 3 * variances[j]
    return squares**3 / cubes**2
