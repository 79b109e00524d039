"""The global optimum of the likelihood, exactly on any boundary that it touches.

Slow serial correlation and the genetic effect both trade against the intercept. In the
likelihood's own coordinates that makes a narrow, bent valley, along which Newton's method crawls.
The pooled coordinates hold the three as one variance between people, so the valley is an axis.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dlong.core.cohort import select_visits
from dlong.null.families import Families
from dlong.null.likelihood import (
    ALL_NOISE,
    GENETIC,
    INTERCEPT,
    LARGEST_SD,
    LOG_RATE,
    NOISE,
    OWN_SLOPE,
    SHARED_SLOPE,
    Likelihood,
)
from dlong.null.mean_model import MeanModel
from dlong.null.newton import Minimum, minimise
from dlong.null.structures import Structure

# Modes are sought among about this many repeat visits, of at least this many people.
PILOT_VISITS, PILOT_PEOPLE = 15_000, 200
# In log-likelihood: a mode this far behind in the pilot cannot win on all the data.
HOPELESS = 8.0
MAX_RATES = 12
# The pooled coordinates have a kink where the intercept's variance reaches 0. This share of
# the pooled variance is clear of it.
CLEAR_OF_KINK = 0.01


def find_optimum(likelihood: Likelihood, structure: Structure) -> Minimum:
    """Locate the modes in phi on a sample without its kinship, then refine them on everybody."""
    pilot, unrelated = _pilot(likelihood), replace(structure, genetic=False)
    plain = descend(pilot, unrelated.without_serial(), _first_guess(structure))
    modes = _serial_modes(pilot, unrelated, plain.x) if structure.serial else []
    best = min(found.loss for found in [plain, *modes])
    starts = [_with_genetic(mode.x, structure) for mode in modes if mode.loss < best + HOPELESS]

    simple = [_with_genetic(plain.x, structure)] if plain.loss < best + HOPELESS else []
    if not (families := likelihood.relatives) or not families.has_large:
        return _best(likelihood, structure, _descents(likelihood, structure, simple, starts))

    def fit(sketched: Families, earlier: list[Minimum]) -> list[Minimum]:
        """Return the optimum, and then the end of each descent."""
        working, ends = likelihood.among(sketched), [found.x for found in earlier[1:]]
        if ends:
            structures = [structure.without_serial()] * len(simple) + [structure] * len(ends)
            found = list(map(partial(descend, working), structures, ends))
        else:
            found = _descents(working, structure, simple, starts)
        return [_best(working, structure, found), *found]

    guess = [Minimum((starts + simple)[0], np.inf)]
    optimum = families.settle(fit, lambda found: likelihood.point(found[0].x), guess)[0]
    return replace(optimum, loss=likelihood.loss(optimum.x))


def _descents(
    likelihood: Likelihood, structure: Structure, simple: list[np.ndarray], starts: list[np.ndarray]
) -> list[Minimum]:
    """Descend without serial correlation from the `simple` start, if any, and then with it."""
    found = [descend(likelihood, structure.without_serial(), x) for x in simple]
    if found and structure.serial:
        starts = _weak_serial_starts(likelihood, structure, found[0], starts)
    return found + [descend(likelihood, structure, x) for x in starts]


def _best(likelihood: Likelihood, structure: Structure, found: list[Minimum]) -> Minimum:
    # The first is the simplest, so it wins a draw.
    best = min(minimum.loss for minimum in found) + _negligible(likelihood)
    optimum = _snap(likelihood, structure, next(m for m in found if m.loss <= best))
    if not optimum.converged:
        # It may have been creeping towards a boundary that it has now reached.
        optimum = _snap(likelihood, structure, descend(likelihood, structure, optimum.x))
    return optimum


def is_unbounded(likelihood: Likelihood, optimum: Minimum) -> bool:
    """Say whether the likelihood grows without limit as the variance within people vanishes."""
    if not lacks_within_variance(optimum.x):
        return False
    # Halving the SDs costs log 2 for each degree of freedom that is fitted exactly.
    return likelihood.loss(_with_largest_sd(optimum.x, LARGEST_SD / 2)) - optimum.loss > 0.3


def lacks_within_variance(x: np.ndarray) -> bool:
    return bool(np.abs(np.sinh(x[:NOISE])).max() > 0.999 * LARGEST_SD)


def _is_large(likelihood: Likelihood) -> bool:
    return len(likelihood.y) > 5 * PILOT_VISITS


def _negligible(likelihood: Likelihood) -> float:
    return 1e-9 + 100 * rounding(likelihood)


def _first_guess(structure: Structure) -> np.ndarray:
    x = np.zeros(6)
    x[INTERCEPT], x[NOISE] = structure.intercept, ALL_NOISE
    if structure.slope:
        x[OWN_SLOPE if structure.own_slope else SHARED_SLOPE] = 0.3
    return x


def _with_genetic(x: np.ndarray, structure: Structure) -> np.ndarray:
    """Give the genetic effect half of the variance between people."""
    x = x.copy()
    if structure.genetic:
        half = np.arcsinh(np.sinh(x[INTERCEPT]) / np.sqrt(2))
        x[INTERCEPT], x[GENETIC] = half, max(abs(half), 0.5)
    return x


def _pilot(likelihood: Likelihood) -> Likelihood:
    design, y, along = likelihood.design, likelihood.y, likelihood.along
    cohort = design.cohort
    stride = min((cohort.n_obs - cohort.n_people) // PILOT_VISITS, cohort.n_people // PILOT_PEOPLE)
    if stride > 1:
        # Taking people in order of their number of visits keeps the mix of short and long records.
        chosen = np.zeros(cohort.n_people, bool)
        chosen[np.argsort(cohort.visits, kind="stable")[stride // 2 :: stride]] = True
        kept = np.repeat(chosen, cohort.visits)
        design, y, along = MeanModel.of(select_visits(cohort, kept)), y[kept], along[kept]
    elif likelihood.families is None:
        return likelihood
    pilot = Likelihood(
        design, y, slope=likelihood.n_effects == 2, reml=likelihood.reml, families=None, along=along
    )
    usable = (
        np.isfinite(pilot.loss(_first_guess(Structure())))
        and pilot.y_scale > 1e-6 * likelihood.y_scale
    )
    return pilot if usable else likelihood


def _rate_grid(likelihood: Likelihood) -> np.ndarray:
    """Span log rates from hardly any decay over a long record to total decay over a short gap."""
    if not len((timeline := likelihood.timeline).moves):
        return np.zeros(1)
    low, high = np.log(0.1 / timeline.spans.max()), np.log(2 / timeline.short_move)
    return np.linspace(low, high, min(int(high - low) + 2, MAX_RATES))


def _serial_modes(pilot: Likelihood, structure: Structure, plain: np.ndarray) -> list[Minimum]:
    """Profile the likelihood over phi, and descend from each dip of the profile."""
    x, profile = plain.copy(), []
    for log_rate in _rate_grid(pilot)[::-1] if structure.decay else [np.inf]:
        # A start on a boundary would have no slope to leave it by.
        x[INTERCEPT] = np.copysign(max(abs(x[INTERCEPT]), 0.2), x[INTERCEPT]) * structure.intercept
        angle = np.arcsin(abs(np.sin(x[NOISE])))
        x[NOISE], x[LOG_RATE] = np.clip(angle, 0.1, 1.2) * structure.noise, log_rate
        profile.append(descend(pilot, replace(structure, decay=False), x, tolerance=0.05))
        x = profile[-1].x.copy()
    losses = np.r_[np.inf, [point.loss for point in profile], np.inf]
    dips = np.flatnonzero((losses[1:-1] <= losses[:-2]) & (losses[1:-1] <= losses[2:]))
    modes: list[Minimum] = []
    for dip in sorted(dips, key=lambda dip: profile[dip].loss)[:3]:
        mode = descend(pilot, structure, profile[dip].x, tolerance=1e-5)
        if all(abs(mode.loss - other.loss) > 1e-3 for other in modes):
            modes.append(mode)
    return modes or profile[:1]


def _weak_serial_starts(
    likelihood: Likelihood, structure: Structure, plain: Minimum, modes: list[np.ndarray]
) -> list[np.ndarray]:
    """Find where to seek serial correlation that is too weak to show in the profile.

    At each rate, a parabola in the serial share of W goes through 0 and two trial shares.
    """
    if _is_large(likelihood) and structure.noise:
        # Following the pilot's chance modes on all the data would take most of the fit's time.
        modes = [x for x in modes if likelihood.loss(x) < plain.loss]
    if not (structure.noise and structure.decay):
        return modes

    def point(share: float, log_rate: float) -> np.ndarray:
        return np.r_[plain.x[:NOISE], np.arccos(np.sqrt(share)), log_rate]

    trial, best_gain, best = 1e-3, 0.0, []
    for log_rate in _rate_grid(likelihood):
        once = likelihood.loss(point(trial / 100, log_rate)) - plain.loss
        if (slope := once / (trial / 100)) >= 0:
            continue
        rise = likelihood.loss(point(trial, log_rate)) - plain.loss - slope * trial
        share = min(-slope * trial**2 / (2 * rise), 0.5) if rise > 0 else 0.5
        if (gain := -slope * share / 2) > best_gain:
            best_gain, best = gain, [point(share, log_rate)]
    return modes + best


def _with_largest_sd(x: np.ndarray, largest: float) -> np.ndarray:
    sd = np.clip(np.sinh(x[:NOISE]), -LARGEST_SD, LARGEST_SD)
    return np.r_[np.arcsinh(sd * largest / np.abs(sd).max()), x[NOISE:]]


def _snap(likelihood: Likelihood, structure: Structure, found: Minimum) -> Minimum:
    """Move onto each nearby boundary where the likelihood is no worse."""

    def attempt(x: np.ndarray) -> Minimum:
        loss = likelihood.loss(x)
        is_as_good = loss <= found.loss + _negligible(likelihood)
        return Minimum(x, loss, found.converged) if is_as_good else found

    for coordinate in free_coordinates(structure):
        x = found.x.copy()
        if coordinate == LOG_RATE:
            for x[LOG_RATE] in likelihood.log_rates:
                found = attempt(x.copy())
        elif 0 < abs(np.sin(x[NOISE]) if coordinate == NOISE else x[coordinate]) < 0.02:
            x[coordinate] = 0
            found = attempt(x)
    if np.abs(np.sinh(found.x[:NOISE])).max() > 20:
        found = attempt(_with_largest_sd(found.x, LARGEST_SD))
    return found


def free_coordinates(structure: Structure) -> np.ndarray:
    return np.flatnonzero(
        [
            structure.intercept,
            structure.slope,
            structure.slope and structure.own_slope,
            structure.genetic,
            structure.serial and structure.noise,
            structure.serial and structure.decay,
        ]
    )


def rounding(likelihood: Likelihood) -> float:
    """Return the rounding error of the loss."""
    return 1e-15 * (len(likelihood.y) + 100)


def descend(
    likelihood: Likelihood, structure: Structure, x: np.ndarray, tolerance: float = 0.0
) -> Minimum:
    """Move the structure's coordinates until a step gains less than `tolerance`."""
    run = partial(
        minimise,
        directions=partial(_directions, free_coordinates(structure)),
        rounding=rounding(likelihood),
        # The step after a gain this small leaves errors of about 1e-8 in the variances.
        tolerance=max(tolerance, 1e-11 * len(likelihood.y)),
        is_costly=_is_large(likelihood),
    )
    if structure.intercept and (structure.genetic or (structure.serial and structure.decay)):
        chart = _Pooled(likelihood)
        found = run(lambda pooled: likelihood.loss(chart.split(pooled)), chart.pool(x))
        x = chart.split(found.x)
        if (
            found.converged
            and chart.intercept_variance(found.x) > CLEAR_OF_KINK * np.sinh(found.x[INTERCEPT]) ** 2
        ):
            return replace(found, x=x)
    return run(likelihood.loss, x)


def _directions(free: np.ndarray, x: np.ndarray) -> np.ndarray:
    lengths = np.ones(len(x))
    # With close visits, a small share of noise acts on a log scale.
    lengths[NOISE] = np.clip(5 * abs(np.sin(x[NOISE])), 0.02, 1)
    return np.diag(lengths)[free]


@dataclass(frozen=True)
class _Pooled:
    """Coordinates relative to the noise plus the serial variance that fades within a record."""

    likelihood: Likelihood

    def pool(self, x: np.ndarray) -> np.ndarray:
        fading, noise = self._fading(x), np.sin(x[NOISE]) ** 2
        within = noise + (1 - noise) * fading
        sd = np.sinh(x[:NOISE]) / np.sqrt(within)
        lasting = (1 - noise) * (1 - fading) / within
        between = sd[INTERCEPT] ** 2 + sd[GENETIC] ** 2 + lasting
        sd[INTERCEPT] = np.copysign(np.sqrt(between), sd[INTERCEPT])
        return np.r_[np.arcsinh(sd), np.arcsin(np.sqrt(noise / within)), x[LOG_RATE]]

    def split(self, pooled: np.ndarray) -> np.ndarray:
        noise, sd = np.sin(pooled[NOISE]) ** 2, np.sinh(pooled[:NOISE])
        serial = (1 - noise) / self._fading(pooled)
        sd[INTERCEPT] = np.copysign(np.sqrt(max(self.intercept_variance(pooled), 0)), sd[INTERCEPT])
        angle = np.arctan2(np.sqrt(noise), np.sqrt(serial))
        return np.r_[np.arcsinh(sd / np.sqrt(serial + noise)), angle, pooled[LOG_RATE]]

    def intercept_variance(self, pooled: np.ndarray) -> float:
        lasting = (1 - np.sin(pooled[NOISE]) ** 2) * (1 / self._fading(pooled) - 1)
        return np.sinh(pooled[INTERCEPT]) ** 2 - np.sinh(pooled[GENETIC]) ** 2 - lasting

    def _fading(self, x: np.ndarray) -> float:
        rate = np.exp(np.clip(x[LOG_RATE], *self.likelihood.log_rates))
        return -np.expm1(-rate * self.likelihood.timeline.typical_lag)
