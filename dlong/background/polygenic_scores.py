"""Predict people's scores from all common variants at once, leaving out each chromosome.

A person's ``z = u / a`` is regressed on their doses x, with weight a. Each variant's effect comes
from one of two normal distributions, and variational Bayes updates one variant at a time, as in
BOLT-LMM (Loh et al. 2015). With r the residual, s2 its variance and ``n = sum(a x^2) / s2``:

    estimate = beta + sum(a x r) / (s2 n)
    beta     = estimate * sum over the two priors of  P(prior | estimate) n v / (1 + n v)

Chromosomes are swept side by side, as tasks, and their steps are then shortened by as much as
they overlap. So the outcome does not depend on the number of workers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from dlong.background.common_variants import CommonVariants, TwoBitCalls, evenly
from dlong.background.variant_sweep import (
    FREQUENCY_POWER,
    in_lanes,
    in_whole_passes,
    out_of_lanes,
    sweep_variants,
)
from dlong.core.heredity import Predictions
from dlong.core.kinship import Kinship
from dlong.core.null_model import PersonScores
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor

MOST_VARIANTS, FEWEST_PEOPLE = 600_000, 200
# Some people sit out the first sweeps, to show whether the predictions hold for strangers.
TRIAL_SWEEPS, FINAL_SWEEPS = 7, 3
HELD_OUT_SHARE, MOST_HELD_OUT, HELD_OUT_WEIGHT, PREDICTIVE_Z = 0.15, 5000, 1e-4, 2.0
# After the first sweeps, a slope this many errors above 0 moves the prior's variance by this power.
SETTLING_SWEEPS, CALIBRATING_Z, SLOPE_POWER = 2, 6.0, 2.0
# The start: variants with a large effect, the variance that all explain, and the large ones' part.
LARGE_SHARE, EXPLAINED, LARGE_PART = 0.03, 0.25, 0.8
SECONDS_A_CALL = 4e-10
# Targets share each pass over the calls, up to this many people's scores in all.
SCORES_AT_ONCE = 2_000_000


class Target(NamedTuple):
    """Scores to predict, their people's places among those of the variants, and their kinship."""

    scores: PersonScores
    people: np.ndarray
    kinship: Kinship | None = None


@dataclass(frozen=True, eq=False)
class Chromosome:
    """A task's variants: their rows by batch, and each one's mean, variance and effects so far."""

    batches: list[tuple[int, np.ndarray]]
    mean: np.ndarray
    variance: np.ndarray
    beta: np.ndarray


class Regression:
    """One column of the fit. Arrays are over the people of `scores` who have information."""

    def __init__(self, target: Target, columns: np.ndarray, n_chromosomes: int) -> None:
        scores, people, kinship = target
        self.is_used = scores.a > 0
        self.columns, a = columns[people][self.is_used], scores.a[self.is_used]
        self.z = scores.u[self.is_used] / a
        self.covariates = (scores.B[self.is_used] / a[:, None]).astype(np.float32)
        self.information, self.weight = a, a
        self.parts = np.zeros((n_chromosomes, len(a)), np.float32)
        # Relatives are predicted from each other, so only people without any can test a prediction.
        is_alone = np.ones(len(people), bool)
        if kinship is not None:
            is_alone[kinship.first] = is_alone[kinship.second] = False
        is_alone, number = is_alone[self.is_used], min(int(HELD_OUT_SHARE * len(a)), MOST_HELD_OUT)
        self.is_held_out = np.zeros(len(a), bool)
        self.is_held_out[evenly(np.flatnonzero(is_alone | (is_alone.sum() < number)), number)] = (
            True
        )
        self.prior, self.explained, self.n_sweeps = np.zeros(3), 0.0, 0

    def start(self, total_variance: float) -> None:
        # A weight of 0 would lose their predictions, which are read off the weighted residual.
        self.reweigh(np.where(self.is_held_out, HELD_OUT_WEIGHT, 1))
        mean = EXPLAINED * np.average(self.z**2, weights=self.information) / total_variance
        small, large = (1 - LARGE_PART) / (1 - LARGE_SHARE), LARGE_PART / LARGE_SHARE
        self.prior = np.array([LARGE_SHARE, small * mean, large * mean])

    def reweigh(self, factor: np.ndarray) -> None:
        self.weight, self.n_people = self.information * factor, factor.sum()
        self._dual = self.covariates * self.weight[:, None].astype(np.float32)
        gram = (self._dual.T @ self.covariates).astype(float)
        self._dual = self._dual @ np.linalg.pinv(gram, 1e-6, hermitian=True).astype(np.float32)

    def adjusted(self, values: np.ndarray) -> np.ndarray:
        """Take the covariates out of each row."""
        return values - (values.astype(np.float32) @ self._dual) @ self.covariates.T

    def residual(self) -> tuple[np.ndarray, float]:
        """Return r, and s2: at the optimum, ``sum(a z r)`` is s2 for each person."""
        r = self.adjusted(self.z - self.parts.sum(axis=0))
        return r, max(self.weight * self.z @ r, self.weight * r @ r) / self.n_people

    def advance(self, steps: np.ndarray, sums: np.ndarray, noise: float) -> np.ndarray:
        """Add as much of each chromosome's step as helps, given the others. Return those shares."""
        fitted = self.adjusted(steps)
        overlap = (fitted * self.weight.astype(np.float32)) @ fitted.T / noise + np.diag(
            sums[:, -1]
        )
        own = np.diagonal(overlap)
        shares = np.clip(np.linalg.lstsq(overlap, own, rcond=1e-8)[0], 0, 1)
        self.parts += shares[:, None].astype(np.float32) * steps
        if self.n_sweeps < TRIAL_SWEEPS:
            self._learn_prior(sums.sum(axis=0))
        return shares

    def _learn_prior(self, sums: np.ndarray) -> None:
        n_variants, n_large, small, small_freedom, large, large_freedom, _ = sums
        # MacKay's update, which unlike EM's is quick when each variant says little.
        variances = np.array([small / small_freedom, large / large_freedom])
        variances = np.clip(variances, self.prior[1:] / 2, self.prior[1:] * 2)
        share = np.clip(n_large / n_variants, 1e-5, 0.5)
        # It takes linked variants for independent, and so shrinks many small effects too much.
        # Those who were held out show that, by a slope above 1 on their predictions.
        slope, se = self._slope_in_strangers()
        self.n_sweeps += 1
        if self.n_sweeps > SETTLING_SWEEPS and slope > CALIBRATING_Z * se:
            total = np.dot([1 - self.prior[0], self.prior[0]], self.prior[1:])
            wanted = total * np.clip(slope**SLOPE_POWER, 0.5, 2)
            variances[0] = max(variances[0], (wanted - share * variances[1]) / (1 - share))
        self.prior = np.array([share, *variances])

    def _slope_in_strangers(self) -> tuple[float, float]:
        """Regress the z of those who were held out on their prediction. Also return the error."""
        root = np.sqrt(self.information[self.is_held_out])
        z, predicted = (
            root * self.adjusted(x)[self.is_held_out] for x in (self.z, self.parts.sum(axis=0))
        )
        products, squares = z * predicted, max(predicted @ predicted, 1e-300)
        self.explained = products.sum() ** 2 / max(z @ z * squares, 1e-300)
        return products.sum() / squares, float(np.linalg.norm(products) / squares)

    def end_trial(self) -> bool:
        """Let everybody count from now on. Tell whether the predictions held for strangers."""
        slope, se = self._slope_in_strangers()
        self.reweigh(np.ones(len(self.z)))
        return slope > PREDICTIVE_Z * se

    def predictions(self, chromosomes: Sequence[str]) -> Predictions:
        parts = np.zeros((len(self.parts), len(self.is_used)), np.float32)
        parts[:, self.is_used] = self.adjusted(self.parts)
        return Predictions(dict(zip(chromosomes, parts, strict=True)), self.explained)


def seconds_to_predict(common: CommonVariants, n_targets: int) -> float:
    n_calls = min(len(common), MOST_VARIANTS) * common.calls.n_columns
    return SECONDS_A_CALL * n_calls * (TRIAL_SWEEPS + FINAL_SWEEPS) * n_targets


def predict(
    common: CommonVariants,
    targets: Iterator[Target],
    executor: Executor,
    checkpoints: Checkpoints = NOT_KEPT,
) -> Iterator[Predictions | None]:
    """Yield the predictions of each target, or None if the variants do not predict it."""
    while some := list(islice(targets, max(SCORES_AT_ONCE // common.n_people, 2))):
        saved = checkpoints.about(some)
        sweeps = [saved.about(sweep) for sweep in range(TRIAL_SWEEPS + FINAL_SWEEPS)]
        found = saved.kept("predictions", _predict_together, common, some, executor, sweeps)
        for sweep in sweeps:
            sweep.forget_results()
        yield from found


def _predict_together(
    common: CommonVariants, targets: Sequence[Target], executor: Executor, sweeps: list[Checkpoints]
) -> list[Predictions | None]:
    table = common.table.iloc[evenly(np.arange(len(common)), MOST_VARIANTS)]
    groups = dict(list(table.groupby("chrom", observed=True)))
    chromosomes = [
        Chromosome(
            [(batch, rows.to_numpy()) for batch, rows in group.groupby("batch")["row"]],
            group["mean"].to_numpy(),
            group["variance"].to_numpy(),
            np.zeros((len(group), len(targets))),
        )
        for group in groups.values()
    ]
    columns = common.calls.columns
    fits = [Regression(target, columns, len(groups)) for target in targets]
    active = {k: fit for k, fit in enumerate(fits) if len(fit.z) >= FEWEST_PEOPLE}
    for fit in active.values():
        fit.start((table["variance"] ** (1 + FREQUENCY_POWER)).sum())
    for sweep, saved in enumerate(sweeps):
        if sweep == TRIAL_SWEEPS:
            active = {k: fit for k, fit in active.items() if fit.end_trial()}
        if active:
            description = (
                f"Polygenic predictions, sweep {sweep + 1} of {TRIAL_SWEEPS + FINAL_SWEEPS}"
            )
            _sweep_genome(common.calls, chromosomes, active, executor, description, saved)
    return [fit.predictions(list(groups)) if k in active else None for k, fit in enumerate(fits)]


def _sweep_genome(
    calls: TwoBitCalls,
    chromosomes: list[Chromosome],
    fits: dict[int, Regression],
    executor: Executor,
    description: str,
    saved: Checkpoints,
) -> None:
    weights = np.zeros((len(fits), calls.n_columns), np.float32)
    weighted, priors, noises = weights.copy(), np.empty((len(fits), 4)), []
    for k, fit in enumerate(fits.values()):
        r, noise = fit.residual()
        weights[k, fit.columns], weighted[k, fit.columns] = (
            fit.weight / noise,
            fit.weight * r / noise,
        )
        priors[k] = *fit.prior, fit.weight.sum() / noise
        noises.append(noise)
    which = np.array(list(fits))
    shared = calls, in_lanes(weights), in_lanes(weighted), priors, which
    found = executor.map_all(_sweep_chromosome, shared, chromosomes, description, checkpoints=saved)
    for k, fit in enumerate(fits.values()):
        steps = np.array([fallen[k, fit.columns] for _, fallen, _ in found])
        steps /= weights[k, fit.columns]
        shares = fit.advance(steps, np.array([sums[k] for *_, sums in found]), noises[k])
        for chromosome, share, (beta, *_) in zip(chromosomes, shares, found, strict=True):
            chromosome.beta[:, which[k]] += share * (beta[:, k] - chromosome.beta[:, which[k]])


def _sweep_chromosome(
    shared: tuple[TwoBitCalls, np.ndarray, np.ndarray, np.ndarray, np.ndarray], own: Chromosome
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the new effects, the fall in the weighted residuals, and sums for the priors."""
    calls, weights, before, priors, which = shared
    beta, weighted = np.ascontiguousarray(own.beta[:, which]), before.copy()
    sums, start = np.zeros((len(which), 7)), 0
    for batch in own.batches:
        for packed in in_whole_passes(calls.read(*batch)):
            span = slice(start, start := start + len(packed))
            sweep_variants(
                packed,
                own.mean[span],
                own.variance[span],
                beta[span],
                weights,
                weighted,
                priors,
                sums,
            )
    return beta, out_of_lanes(before - weighted), sums
