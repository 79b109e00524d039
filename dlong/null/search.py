"""Find the global optimum of a likelihood, and put it exactly on any boundary that it touches."""

from dataclasses import replace
from functools import partial

import numpy as np

from dlong.null.design import Design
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
from dlong.null.newton import Minimum, minimise
from dlong.null.structures import Structure
from dlong.null.visits import select_visits

# Modes are sought among about this many repeat visits, of at least this many people.
PILOT_VISITS, PILOT_PEOPLE = 15_000, 200
# In log-likelihood: a mode this far behind in the pilot cannot win on all the data.
HOPELESS = 8.0
MAX_RATES = 12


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


def find_optimum(likelihood: Likelihood, structure: Structure) -> Minimum:
    """Locate the modes in phi on a sample without its kinship, then refine them on everybody."""
    pilot, unrelated = _pilot(likelihood), replace(structure, genetic=False)
    plain = _descend(pilot, unrelated.without_serial(), _first_guess(structure))
    modes = _serial_modes(pilot, unrelated, plain.x) if structure.serial else []
    best = min(found.loss for found in [plain, *modes])
    starts = [_with_genetic(mode.x, structure) for mode in modes if mode.loss < best + HOPELESS]

    found = []
    if plain.loss < best + HOPELESS:
        found.append(
            _descend(likelihood, structure.without_serial(), _with_genetic(plain.x, structure))
        )
        if structure.serial and structure.noise and structure.decay:
            starts += _weak_serial_start(likelihood, found[0])
    found += [_descend(likelihood, structure, x) for x in starts]
    # The first is the simplest, so it wins a draw.
    best = min(minimum.loss for minimum in found) + _negligible(likelihood)
    return _snap(likelihood, structure, next(m for m in found if m.loss <= best))


def is_unbounded(likelihood: Likelihood, optimum: Minimum) -> bool:
    """Say whether the likelihood grows without limit as the variance within people vanishes."""
    if not lacks_within_variance(optimum.x):
        return False
    # Halving the SDs costs log 2 for each degree of freedom that is fitted exactly.
    return likelihood.loss(_with_largest_sd(optimum.x, LARGEST_SD / 2)) - optimum.loss > 0.3


def lacks_within_variance(x: np.ndarray) -> bool:
    return bool(np.abs(np.sinh(x[:NOISE])).max() > 0.999 * LARGEST_SD)


def _descend(
    likelihood: Likelihood, structure: Structure, x: np.ndarray, tolerance: float = 0.0
) -> Minimum:
    directions = partial(_directions, free_coordinates(structure))
    return minimise(
        likelihood.loss, x, directions, rounding=_rounding(likelihood), tolerance=tolerance
    )


def _directions(free: np.ndarray, x: np.ndarray) -> np.ndarray:
    lengths = np.ones(len(x))
    # With close visits, a small share of noise acts on a log scale.
    lengths[NOISE] = np.clip(5 * abs(np.sin(x[NOISE])), 0.02, 1)
    return np.diag(lengths)[free]


def _rounding(likelihood: Likelihood) -> float:
    return 1e-15 * (len(likelihood.y) + 100)


def _negligible(likelihood: Likelihood) -> float:
    return 1e-9 + 100 * _rounding(likelihood)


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
    design, y = likelihood.design, likelihood.y
    cohort = design.cohort
    stride = min((cohort.n_obs - cohort.n_people) // PILOT_VISITS, cohort.n_people // PILOT_PEOPLE)
    if stride > 1:
        # Taking people in order of their number of visits keeps the mix of short and long records.
        chosen = np.zeros(cohort.n_people, bool)
        chosen[np.argsort(cohort.visits, kind="stable")[stride // 2 :: stride]] = True
        kept = np.repeat(chosen, cohort.visits)
        design, y = Design.of(select_visits(cohort, kept)), y[kept]
    elif likelihood.families is None:
        return likelihood
    pilot = Likelihood(
        design, y, slope=likelihood.n_effects == 2, reml=likelihood.reml, families=None
    )
    usable = (
        np.isfinite(pilot.loss(_first_guess(Structure())))
        and pilot.y_scale > 1e-6 * likelihood.y_scale
    )
    return pilot if usable else likelihood


def _rate_grid(likelihood: Likelihood) -> np.ndarray:
    """Span log rates from hardly any decay over a long record to total decay over a short gap."""
    cohort, gap = likelihood.design.cohort, likelihood.gap
    moves = gap[(gap > 0) & np.isfinite(gap)]
    if not len(moves):
        return np.zeros(1)
    spans = cohort.time[cohort.offsets[1:] - 1] - cohort.time[cohort.offsets[:-1]]
    low, high = np.log(0.1 / spans.max()), np.log(2 / np.quantile(moves, 0.005))
    return np.linspace(low, high, min(int(high - low) + 2, MAX_RATES))


def _serial_modes(pilot: Likelihood, structure: Structure, plain: np.ndarray) -> list[Minimum]:
    """Profile the likelihood over phi, and descend from each dip of the profile."""
    x, profile = plain.copy(), []
    for log_rate in _rate_grid(pilot)[::-1] if structure.decay else [np.inf]:
        # A start on a boundary would have no slope to leave it by.
        x[INTERCEPT] = np.copysign(max(abs(x[INTERCEPT]), 0.2), x[INTERCEPT]) * structure.intercept
        angle = np.arcsin(abs(np.sin(x[NOISE])))
        x[NOISE], x[LOG_RATE] = np.clip(angle, 0.1, 1.2) * structure.noise, log_rate
        profile.append(_descend(pilot, replace(structure, decay=False), x, tolerance=0.05))
        x = profile[-1].x.copy()
    losses = np.r_[np.inf, [point.loss for point in profile], np.inf]
    dips = np.flatnonzero((losses[1:-1] <= losses[:-2]) & (losses[1:-1] <= losses[2:]))
    modes: list[Minimum] = []
    for dip in sorted(dips, key=lambda dip: profile[dip].loss)[:3]:
        mode = _descend(pilot, structure, profile[dip].x, tolerance=1e-5)
        if all(abs(mode.loss - other.loss) > 1e-3 for other in modes):
            modes.append(mode)
    return modes or profile[:1]


def _weak_serial_start(likelihood: Likelihood, plain: Minimum) -> list[np.ndarray]:
    """Try a trace of serial correlation at each rate, which a pilot can be too small to see."""
    angle = ALL_NOISE - min(2 * len(likelihood.y) ** -0.25, 0.3) / 2
    trials = [np.r_[plain.x[:NOISE], angle, log_rate] for log_rate in _rate_grid(likelihood)]
    losses = [likelihood.loss(x) for x in trials]
    return [trials[np.argmin(losses)]] if min(losses) < plain.loss else []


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
