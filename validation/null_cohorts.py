"""Cohorts with a quantitative trait that is awkward in one way or several."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dlong.core.cohort import INTERCEPT, Cohort, select_visits
from dlong.core.kinship import Kinship
from dlong.core.null_model import NullModel
from dlong.null.models import fit_null
from dlong.options.model import ModelOptions
from dlong.simulate.schedules import Visits
from validation.null_sets import SetDesign

ANCESTRY_SHARES, ANCESTRY_SDS = [0.8, 0.15, 0.05], np.array([1, 1.5, 0.7])


@dataclass(frozen=True)
class Trait:
    """A design. The plain one is Gaussian, with a person effect, serial correlation and noise.

    Attributes
    ----------
    shape
        What is observed: the value, its exponential, the value floored at its 70th percentile,
        or the value with one in 2,000 multiplied by ten.
    uneven_noise, heavy_people, heavy_slopes
        Each person's noise has a log-normal SD; their effect, or their slope, is t on 3 df.
    extreme
        1% of people lie 6 SDs out. With ancestries they all belong to the second.
    ancestries
        Three groups with their own means, and variants private to each. PCs are covariates.
    own_spread, own_slopes
        The groups have SDs of 1, 1.5 and 0.7; or their own mean and SD of slope.
    frequent_vary
        Frequent visitors vary more, and are more often carriers.
    single
        The share of people who are seen once, whatever else.
    sibship, in_families
        This share of people are in sibships of this size. 80% of the variance of their own
        effect, and of their slope, is genetic.
    drug
        People start one for good: at a random visit, or perhaps after each high reading. It lowers
        the value by 1 on average, with an SD of 0.3 between people, and ``--treated`` adds 1 back.
    dropout, leaves_unseen
        After each high reading, people leave with this probability; or just before it.
    visits
        The fewest and the most.
    """

    shape: Literal["gaussian", "lognormal", "limit", "typos"] = "gaussian"
    people: int = 10_000
    uneven_noise: bool = False
    heavy_people: bool = False
    extreme: bool = False
    ancestries: bool = False
    own_spread: bool = False
    frequent_vary: bool = False
    single: float = 0.0
    slope_sd: float = 0.0
    heavy_slopes: bool = False
    own_slopes: bool = False
    sibship: int = 1
    in_families: float = 1.0
    drug: Literal["none", "random", "after high readings"] = "none"
    dropout: float = 0.0
    leaves_unseen: bool = False
    visits: tuple[int, int] = (1, 200)


class Study:
    """People with health-record visits, and their trait before it is observed."""

    def __init__(self, trait: Trait, seed: int) -> None:
        self.trait, self.seed, n = trait, seed, trait.people
        rng, people = np.random.default_rng(seed), np.arange(n)
        in_family = people < trait.in_families * n
        self.family = np.where(in_family, people - people % trait.sibship, people)
        self.group = rng.choice(3, n, p=ANCESTRY_SHARES)[self.family] * trait.ancestries
        self.counts = np.clip(rng.lognormal(1.6, 0.9, n), *trait.visits).astype(int)
        self.counts[rng.random(n) < trait.single] = 1
        self.person = person = np.repeat(people, self.counts)
        years = rng.uniform(0, 15, len(person))
        age = rng.uniform(35, 70, n)[person] + years[np.lexsort((years, person))]
        self.visits = Visits(np.r_[0, np.cumsum(self.counts)], age)

        pcs = np.eye(3)[self.group, 1:] + rng.normal(0, 0.05, (n, 2))
        static = np.column_stack([rng.integers(2, size=n), pcs])[person]
        self.X = np.column_stack([np.ones(len(age)), age, rng.normal(size=len(age)), static])
        self.value = self.X @ [0, 0.02, 0.5, 0.5, 0.5, -0.5] + self._deviations(rng)

    def heritable(self, rng: np.random.Generator) -> np.ndarray:
        own, shared = rng.normal(size=(2, self.trait.people))
        return np.sqrt(0.6) * own + np.sqrt(0.4) * shared[self.family]

    def _deviations(self, rng: np.random.Generator) -> np.ndarray:
        trait, n, person = self.trait, self.trait.people, self.person
        level, slope = self.heritable(rng), self.heritable(rng) * trait.slope_sd
        if trait.heavy_people:
            level /= np.sqrt(rng.chisquare(3, n) / 3)
        if trait.heavy_slopes:
            slope /= np.sqrt(rng.chisquare(3, n) / 3)
        if trait.extreme:
            chance = 0.01 / 0.15 * (self.group == 1) if trait.ancestries else 0.01
            level += 6 * np.sqrt(3) * (rng.random(n) < chance)
        if trait.own_slopes:
            slope = slope * ANCESTRY_SDS[self.group] + trait.slope_sd * (self.group == 1)
        noise = self.visits.serial_noise(rng, 0.75) + rng.normal(size=len(person))
        if trait.uneven_noise:
            noise *= rng.lognormal(0, 0.5, n)[person]
        spread = ANCESTRY_SDS[self.group] if trait.own_spread else np.ones(n)
        if trait.frequent_vary:
            spread = spread * (self.counts / 5) ** 0.25
        self.swing = 0.8 * spread[person] * noise
        own = 0.8 * (level[person] + noise) + slope[person] * (self.visits.time - 60)
        return spread[person] * own

    def _after(self, chance: np.ndarray, stream: int) -> np.ndarray:
        """Mark the visits that follow an event, which each visit brings with its `chance`."""
        event = np.random.default_rng([self.seed, stream]).random(len(chance)) < chance
        before = np.cumsum(event) - event
        return before > before[self.visits.offsets[:-1]][self.person]

    def cohort(
        self,
        effect: np.ndarray | float = 0.0,
        response: np.ndarray | float = 0.0,
        added: np.ndarray | float = 0.0,
    ) -> Cohort:
        """Add `effect` to each visit's value before it is observed, and `response` if treated.

        `added` goes onto the readings, of which the high ones decide what happens next.
        """
        y, treatments = self.value + effect, {}
        untreated = (np.exp(0.6 * y) if self.trait.shape == "lognormal" else y) + added
        is_high = untreated > np.quantile(untreated, 0.75)
        if self.trait.drug != "none":
            chance = (
                0.5 / self.counts[self.person] if self.trait.drug == "random" else 0.3 * is_high
            )
            treatments["drug"] = 1.0 * self._after(chance, 1)
            own = np.random.default_rng([self.seed, 2]).normal(0, 0.3, self.trait.people)
            y += treatments["drug"] * (own[self.person] + response)
        if self.trait.shape == "lognormal":
            y = np.exp(0.6 * y)
        elif self.trait.shape == "limit":
            y = np.maximum(y, np.quantile(y, 0.7))
        elif self.trait.shape == "typos":
            y = (y + 10) * np.where(np.random.default_rng(self.seed).random(len(y)) < 5e-4, 10, 1)
        y = y + added
        ids, visits = np.arange(self.trait.people).astype(str), self.visits
        terms = (INTERCEPT, "time", "dose", "sex", "pc1", "pc2")
        cohort = Cohort("y", ids, visits.offsets, visits.time, y, self.X, terms, ("time",))
        cohort = replace(cohort, free_curve=True, treatments=treatments)
        if not self.trait.dropout:
            return cohort
        # To leave unseen is to leave after the visit before.
        is_high = np.roll(is_high, -1) if self.trait.leaves_unseen else is_high
        return select_visits(cohort, ~self._after(self.trait.dropout * is_high, 3))

    def fit(
        self, effect: np.ndarray | float = 0.0, with_slope: bool = False, transform: str = "rank"
    ) -> NullModel:
        options, kinship = ModelOptions(transform=transform), sibling_kinship(self.family)
        return fit_null(self.cohort(effect), options, kinship=kinship, with_slope=with_slope)

    def sets(self) -> SetDesign:
        return SetDesign(
            probability=self.counts.astype(float) if self.trait.frequent_vary else None,
            groups=self.group if self.trait.ancestries else None,
            families=self.family if self.trait.sibship > 1 else None,
        )


def sibling_kinship(family: np.ndarray) -> Kinship | None:
    """Make siblings of neighbours who share a label."""
    lags = range(1, np.bincount(family).max())
    if not (firsts := [np.flatnonzero(family[:-lag] == family[lag:]) for lag in lags]):
        return None
    second = np.concatenate([first + lag for first, lag in zip(firsts, lags, strict=True)])
    return Kinship(np.concatenate(firsts), second, np.full(len(second), 0.5), np.ones(len(family)))
