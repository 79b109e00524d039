"""What the tests need to know of a trait: one score for each person, and their covariance."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from dlong.core.adjustment import Adjustment
from dlong.core.chromosomes import ANY_OTHER, ELSEWHERE, is_autosome
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.kinds import LEVEL, Kind
from dlong.core.kinship import Kinship
from dlong.core.minor_alleles import column_products

TRAIT, LOG, CHANGE_RANKS = "trait", "log", "change_ranks"
OWN_SLOPE, ABOUT_LINE = "own_slope", ("line", "line_trait")
# A value is wild this many widths of the central 98% beyond it.
WILD = 3


def tamed(x: np.ndarray) -> np.ndarray:
    """Pull wild values in, unless nearly all the others are equal."""
    low, high = np.quantile(x, [0.01, 0.99])
    reach = WILD * (high - low)
    return np.clip(x, low - reach, high + reach) if reach > 1e-9 * x.std() else x


@dataclass(frozen=True, eq=False)
class RelatedPairs:
    """The off-diagonal part of A as compressed sparse rows, with both triangles.

    Person i's relatives are ``person[offsets[i]:offsets[i + 1]]`` (int64 offsets, int32 people).
    """

    offsets: np.ndarray
    person: np.ndarray
    value: np.ndarray

    @cached_property
    def row(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1, dtype=np.int32), np.diff(self.offsets))


@dataclass(frozen=True, eq=False)
class ScoreStrata:
    """Scores that are far from normal, and the strata within which people are exchangeable.

    `shrunk` is the variance that the model leaves each score, if B holds random effects.
    """

    residual: np.ndarray
    stratum: np.ndarray
    shrunk: np.ndarray | None = None

    @cached_property
    def variances(self) -> np.ndarray:
        """The mean square in each person's stratum."""
        stratum = np.unique(self.stratum, return_inverse=True)[1]
        return (np.bincount(stratum, self.residual**2) / np.bincount(stratum))[stratum]


@dataclass(frozen=True, eq=False)
class ChromosomeUpdate:
    """The scores for one chromosome, less what the other chromosomes say of them.

    B gains `b`: one column for a covariate, or a matrix for random effects, of which a subtracted
    prediction has none. Then the whole covariance is multiplied by `scale`.
    """

    u: np.ndarray
    b: np.ndarray
    scale: float = 1.0
    strata: ScoreStrata | None = None


@dataclass(frozen=True, eq=False)
class Modifier:
    """The column of an interaction.

    Each person has a `mean` of it, and effects are given at its values `low` and `high`. Between
    people, the scores are the level's times ``mean - centre``, and for a binary trait `strata` are
    that level's.
    """

    mean: np.ndarray
    low: float
    high: float
    centre: float
    strata: ScoreStrata | None = None


@dataclass(frozen=True, eq=False)
class PersonScores:
    """Scores u with ``Cov(u) = A - B B'`` under the null (docs/reference/methods.md).

    Attributes
    ----------
    u, a
        float64, shape (people,). `a` is the diagonal of A.
    B
        float64, shape (people, k), in C order.
    related
        The rest of A, where there are relatives.
    strata
        For saddlepoint tails, where the trait is binary.
    chromosomes
        By normalised chromosome name, where there are leave-one-chromosome-out predictions.
    sides
        bool, shape (groups, people): the groups that a contrast compares, if it is between people.
    scales
        The same scores for the trait on other scales: `TRAIT` as it was measured, and `LOG` if it
        is positive. An effect ``beta`` on that scale gives them the mean ``(A - BB') g beta``, and
        their covariance is about that of u, times their `dispersion`. A change within people also
        has `CHANGE_RANKS`, from people's t statistics on `TRAIT`, which only the guard uses.
        So it does variability's `OWN_SLOPE`, and its scores `ABOUT_LINE`, which no slope enters.
    level_correlation
        The root mean square, over people, of the correlation with their score for the level.
    """

    u: np.ndarray
    a: np.ndarray
    B: np.ndarray
    related: RelatedPairs | None = None
    strata: ScoreStrata | None = None
    chromosomes: dict[str, ChromosomeUpdate] = field(default_factory=dict)
    sides: np.ndarray | None = None
    scales: dict[str, np.ndarray] = field(default_factory=dict)
    level_correlation: float = 0.0
    modifier: Modifier | None = None

    @cached_property
    def rows(self) -> np.ndarray:
        """Each person's a, u, scales and row of B, side by side: one trip to memory has all."""
        return np.column_stack([self.a, self.u, *self.scales.values(), self.B])

    @cached_property
    def dispersions(self) -> dict[str, float]:
        """The `dispersion` of each scale, with wild scores pulled in.

        A slip of a decimal point says nothing of the genes that its person does not carry. The
        scale that was fitted has 1, by the model.
        """
        sd, found = np.sqrt(self.a[self.a > 0]), dict.fromkeys(self.scales, 1.0)
        for name, u in self.scales.items():
            if not np.array_equal(u, self.u):
                found[name] = self.dispersion(tamed(u[self.a > 0] / sd) * sd)
        return found

    @cached_property
    def wild_dispersions(self) -> dict[str, float]:
        """What `dispersions` leaves out."""
        return {
            name: 0.0 if np.array_equal(u, self.u) else self.dispersion(u) - self.dispersions[name]
            for name, u in self.scales.items()
        }

    @cached_property
    def mean_variance(self) -> float:
        """The mean of `a`, over the people whose score has a variance."""
        return float(self.a.sum() / np.count_nonzero(self.a))

    @cached_property
    def spread_power(self) -> float:
        """The power of the mean that the trait's SD follows: 0 if it is normal, 1 if log-normal.

        That is how far from `TRAIT` towards `LOG` the scores lose their skew.
        """
        raw, log = (
            u @ (u * u) / (u @ u) ** 1.5 for u in map(self.scales.__getitem__, (TRAIT, LOG))
        )
        return float(raw / (raw - min(log, 0))) if raw > 0 else 0.0

    def dispersion(self, u: np.ndarray) -> float:
        """Return the sum of squares of some scores, over the expectation that A and B give it."""
        return float(u @ u) / self._trace

    @cached_property
    def _trace(self) -> float:
        return float(self.a.sum() - np.vdot(self.B, self.B))

    def n_informative(self, carriers: np.ndarray) -> int:
        """Count the carriers whose score has a variance: on the smallest side, if it has sides."""
        return min(int(np.count_nonzero(side.take(carriers))) for side in self._informative)

    @cached_property
    def _informative(self) -> np.ndarray:
        return (self.a != 0)[None] & (True if self.sides is None else self.sides)

    def times_A(self, x: np.ndarray) -> np.ndarray:
        """Multiply a vector over people by A."""
        product = self.a * x
        if (pairs := self.related) is not None:
            product += column_products(pairs.offsets, pairs.person, pairs.value, np.array(x, float))
        return product

    def times_Q(self, x: np.ndarray) -> np.ndarray:
        """Multiply a vector over people by ``A - BB'``. Of people's own estimates, that makes u."""
        return self.times_A(x) - self.B @ (x @ self.B)

    def with_covariate(self, x: np.ndarray, redundant: float = 1e-10) -> "PersonScores":
        """Return the scores of the model that also has x, at the same variances.

        With ``Q = A - BB'``, u loses ``Q x x'u / x'Qx``, and B gains ``Q x / sqrt(x'Qx)``. That
        column is 0 if the model leaves no more than the share `redundant` of x's variance.
        """
        weighted = self.times_A(x)
        covariance = weighted - self.B @ (x @ self.B)
        variance = x @ covariance
        weight = variance**-0.5 if variance > redundant * (x @ weighted) else 0.0
        b = covariance * weight

        def adjusted(u: np.ndarray) -> np.ndarray:
            return u - b * (x @ u) * weight

        strata = self.strata and replace(self.strata, residual=adjusted(self.strata.residual))
        scales = {name: adjusted(u) for name, u in self.scales.items()}
        B = np.column_stack([self.B, b])
        return replace(self, u=adjusted(self.u), B=B, strata=strata, scales=scales)

    def for_chromosome(self, chrom: str) -> "PersonScores":
        """Return the scores to test a chromosome's variants against."""
        if chrom not in self.chromosomes and ANY_OTHER in self.chromosomes:
            chrom = ANY_OTHER
        if self.chromosomes and chrom not in self.chromosomes and is_autosome(chrom):
            raise InputError(
                f"The null model's --pred has no prediction for chromosome {chrom}, only for "
                f"{', '.join(name for name in self.chromosomes if name != ELSEWHERE)}. The file "
                "may be cut short, or number them otherwise. Correct it, or choose with --chrom."
            )
        if (update := self.chromosomes.get(chrom, self.chromosomes.get(ELSEWHERE))) is None:
            return self
        related = self.related and replace(self.related, value=self.related.value * update.scale)
        B = np.column_stack([self.B, update.b]) * np.sqrt(update.scale)
        # The prediction is of the tested scale. Effects on the others stay what they were.
        scales = {name: u * update.scale for name, u in self.scales.items()}
        a, strata, b = self.a * update.scale, update.strata, update.b
        if b.ndim == 2 and b.size:
            own = np.where(self.a > 0, self.a, 1)
            scales = {name: u - b @ ((u / own) @ b) for name, u in scales.items()}
            strata = strata and replace(strata, shrunk=a - np.einsum("ij,ij->i", B, B))
        return replace(
            self,
            u=update.u,
            a=a,
            B=B,
            related=related,
            strata=strata,
            chromosomes={},
            scales=scales,
        )


@dataclass(frozen=True)
class Estimates:
    """Parameters of a fitted null model, for one unit of the user's time, which is not centred.

    Components that the model lacks are 0. `covariance` names the structure that was fitted,
    and `candidates` has a row for each structure that was compared.
    """

    covariance: str
    method: str
    beta: dict[str, float]
    se: dict[str, float]
    loglik: float
    aic: float
    bic: float
    converged: bool
    sigma2_a: float = 0.0
    sigma2_r: float = 0.0
    sigma2_e: float = 0.0
    phi: float = 0.0
    sigma2_slope: float = 0.0
    cov_a_slope: float = 0.0
    sigma2_g: float = 0.0
    candidates: tuple[dict[str, str | float], ...] = ()


@dataclass(frozen=True, eq=False)
class NullModel:
    """One trait's fitted null model.

    Attributes
    ----------
    cohort
        The visits as they were read.
    response
        The trait as it was fitted, after any transform; shape (visits,).
    effect_scale
        The unit of effects: ``trait`` or ``log_odds``. A model of ranks that was stored in
        format 1 has no other scales, and keeps ``rank_normal``.
    scores
        For each kind of question that the model can answer. It always has the level.
    notes
        What the fit found that a reader should know, such as an optimum on the boundary.
    identity
        A digest of the data and options that gave this model.
    kinship
        The related pairs that the model was given.
    adjustment
        How it allows for ancestry, relatives and the polygenic background.
    """

    cohort: Cohort = field(repr=False)
    response: np.ndarray = field(repr=False)
    family: str
    transform: str
    effect_scale: str
    estimates: Estimates
    scores: dict[Kind, PersonScores] = field(repr=False)
    notes: tuple[str, ...] = ()
    identity: str = field(default="", repr=False)
    kinship: Kinship | None = field(default=None, repr=False)
    adjustment: Adjustment = field(default_factory=Adjustment, repr=False)

    @property
    def level(self) -> PersonScores:
        return self.scores[LEVEL]

    @cached_property
    def rank_sd(self) -> float:
        """The SD that the covariates leave of the ranked trait, or NaN if it was not ranked."""
        if self.transform != "rank":
            return np.nan
        beta = np.array([self.estimates.beta.get(term, 0.0) for term in self.cohort.terms])
        fitted = self.cohort.split_design().times(beta, self.cohort.visits)
        return float(np.std(self.response - fitted))

    @property
    def trait(self) -> str:
        return self.cohort.trait

    @property
    def n_people(self) -> int:
        return self.cohort.n_people

    @property
    def n_obs(self) -> int:
        return self.cohort.n_obs
