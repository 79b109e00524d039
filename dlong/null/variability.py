"""How far a person's values swing, beyond what their level explains.

The sum of squares is that of the whitened residuals, since close visits differ less and people's
slopes differ. It has df degrees of freedom: the visits, less one for the level and one for every
treatment that the person starts or stops. Another for the slope would leave little of a short
record, so that is paid only by a gene whose carriers' slopes stand out: see the guard on scale.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import digamma

from dlong.core.account import Message, some_names
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.kinds import Kind
from dlong.core.null_model import ABOUT_LINE, CHANGE_RANKS, OWN_SLOPE, TRAIT, PersonScores
from dlong.core.splines import ns
from dlong.null.adjustments import own_scores
from dlong.null.course import ALONG, ONES, Course, swept
from dlong.null.families import Families
from dlong.null.ranks import even, normal
from dlong.null.regression import feature_basis

VARIABILITY = Kind(
    "variability",
    "Variability",
    "how far the trait swings between visits",
    effect="spread",
    unit="log SD",
    plot="spread",
    on_request=True,
)
NOT_FOR_BINARY = Message("Variability is not tested: that of a binary trait follows from its risk.")
# Near a detection limit, the spread follows the mean along a sharp bend.
MEAN_DF, PEOPLE_PER_DF = 6, 50
# Rounded values can lie on a line exactly. No variance is below this share of a large one.
LEAST_VARIANCE = 1e-5
LONG_RECORD, MOST_KURTOSIS = 10, 4.0


def refusal_of_binary(traits: Sequence[str]) -> InputError:
    return InputError(
        f"Variability cannot be tested for {some_names(traits)}: that of a binary trait follows "
        "from its risk. Leave variability out of --tests."
    )


def variability_scores(
    trait: str, course: Course | None, slope: PersonScores | None, families: Families | None
) -> PersonScores:
    """Return scores for the logarithm of the SD. `slope` has the course's own."""
    if course and slope and (scores := _scores(course, slope, families)):
        return scores
    raise InputError(
        f"Too few people have values of {trait} that change between visits, which a test of "
        "variability needs. Leave variability out of --tests."
    )


class _Swings:
    """People's variances on each scale, about the columns at these places of the products."""

    def __init__(self, course: Course, places: list[int]) -> None:
        left, rank = swept(course.products, places)
        visits = course.model.design.cohort.visits
        self.course, self.used = course, visits > rank
        self.df = (visits - rank)[self.used]
        variances = np.diagonal(left)[self.used, course.response_place :].T.clip(min=0) / self.df
        self.fitted, self.on = (
            variances[0],
            dict(zip(course.model.scales, variances[1:], strict=True)),
        )
        self.W = course.model.design.static[self.used]

    def vary(self) -> bool:
        return bool(len(self.df)) and all(np.ptp(v) > 0 for v in (self.fitted, *self.on.values()))

    def fitted_scores(self, families: Families | None = None) -> PersonScores | None:
        """Even out whatever a spread follows: the covariates, the visits and the level."""
        cohort = self.course.model.design.cohort
        mean = normal(cohort.person_means(normal(cohort.y))[self.used])
        level = normal(self.course.own_level[self.used])
        bends = ns(mean, int(np.clip(len(mean) // PEOPLE_PER_DF, 1, MEAN_DF)))
        C = np.c_[self.course.covariates[self.used], feature_basis(np.c_[bends, level, level**2])]
        estimate, a = _cube_roots(self.fitted, self.df)
        return own_scores(
            estimate, {}, self.used, a, self.W, families, lambda z: even(z, a, self.df, C)
        )

    def scores_on(self, scale: str) -> PersonScores | None:
        """Adjust for nothing that a constant on this scale could move.

        That goes for treatment and visits too: they follow high readings, which spread wider.
        """
        model, df = self.course.model, self.df
        # Under heavy tails a short record's SD is too small, as if it had fewer degrees of freedom.
        kurtosis = _excess_kurtosis(model.design.cohort, model.scales[scale].residual())
        estimate = _log_sd(self.on[scale], df / (1 + kurtosis / 2 * df / (df + 1)))
        # Long records belong to low values where high ones end them, so they should not dominate.
        # But the guard has the fitted scale's covariance, and its weights must stay near those.
        a = np.sqrt(_cube_roots(self.on[scale], df)[1] * _cube_roots(self.fitted, df)[1])
        return own_scores(estimate, {}, self.used, a, self.W, None, normal)


def _scores(course: Course, slope: PersonScores, families: Families | None) -> PersonScores | None:
    whole = _Swings(course, [ONES, *course.other_places])
    if not whole.vary() or (scores := whole.fitted_scores(families)) is None:
        return None
    about_line = _Swings(course, [ONES, ALONG, *course.other_places])
    effect = np.zeros(len(scores.u))
    effect[whole.used] = _log_sd(whole.on[TRAIT], whole.df)
    guards = {CHANGE_RANKS if name == TRAIT else name: whole.scores_on(name) for name in whole.on}
    if about_line.vary():
        effect[about_line.used] = _log_sd(about_line.on[TRAIT], about_line.df)
        both = about_line.fitted_scores(), about_line.scores_on(TRAIT)
        guards |= zip(ABOUT_LINE, both, strict=True)
    a = np.where(scores.a > 0, scores.a, np.inf)
    estimates = {TRAIT: effect} | {name: each.u / a for name, each in guards.items() if each}
    # As deviates, the slopes take on the covariance of the tested scores.
    estimates[OWN_SLOPE] = slope.u / np.sqrt(a * np.where(slope.a > 0, slope.a, 1))
    scales = {name: scores.times_Q(x) for name, x in estimates.items() if x.any()}
    return replace(scores, scales=scales)


def _excess_kurtosis(cohort: Cohort, residual: np.ndarray) -> float:
    """Estimate it within long records. These show about half of a skewed trait's."""
    squares = (residual - cohort.person_means(residual)[cohort.person]) ** 2
    second, fourth = cohort.person_means(squares), cohort.person_means(squares**2)
    if not (is_long := (cohort.visits >= LONG_RECORD) & (second > 0)).any():
        return 0.0
    n, excess = cohort.visits[is_long], fourth[is_long] / second[is_long] ** 2 - 3
    unbiased = ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3))
    return float(np.clip(2 * unbiased.mean(), 0, MOST_KURTOSIS))


def _cube_roots(variance: np.ndarray, df: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate each person's log SD to first order, and its inverse variance.

    The cube root of a chi-square is close to normal (Wilson and Hilferty 1931). Its variance is
    that of sampling, plus tau2 of the true values between people.
    """
    expected = 1 - 2 / (9 * df)
    root, sampling = np.cbrt(variance) / expected, 1 / (2 * df * expected**2)
    estimate, a = 1.5 * (root / root.mean() - 1), 1 / sampling
    for _ in range(5):
        tau2 = max(np.average(estimate**2 - sampling, weights=a**2), 0)
        a = 1 / (sampling + tau2)
    return estimate, a


def _log_sd(variance: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Estimate it without bias, so that a mean over carriers is the logarithm of a ratio of SDs."""
    floor = max(LEAST_VARIANCE * np.quantile(variance, 0.99), 1e-300)
    return (np.log(np.maximum(variance, floor)) - digamma(df / 2) + np.log(df / 2)) / 2
