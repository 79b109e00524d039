"""Simulated cohorts for the studies of gene selection."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from dlong.core.cohort import INTERCEPT, Cohort

VISIT_YEARS = np.array([0.0, 3.9, 6.9])


@dataclass(frozen=True)
class ScoresInMemory:
    """A `GeneSource` over standardized scores of shape (people, genes)."""

    Z: np.ndarray

    def scan(self, screen):
        return screen.statistics(self.Z.T)

    def fetch(self, genes):
        return self.Z.take(genes, axis=1)


def standardized(values):
    return (values - values.mean(axis=0)) / values.std(axis=0)


def mixed_genes(rng, n_people, n_genes):
    """Weighted-sum scores of genes with six rare and four common variants, as in the paper."""
    maf = np.hstack([rng.uniform(0.005, 0.05, (n_genes, 6)), rng.uniform(0.05, 0.5, (n_genes, 4))])
    counts = (rng.random((2, n_people, n_genes, 10), np.float32) < maf).sum(axis=0)
    f = counts.mean(axis=0) / 2
    counts = np.where(f > 0.5, 2 - counts, counts)
    return standardized((counts / np.sqrt(np.where(f > 0, f * (1 - f), 1))).sum(axis=2))


def rare_genes(rng, n_people, carriers):
    """Weighted-sum scores of genes with these numbers of carriers, of about three to a variant."""
    scores = np.zeros((n_people, len(carriers)))
    for gene, count in enumerate(carriers):
        variant = rng.integers(0, max(count // 3, 1), count)
        f = np.bincount(variant)[variant] / (2 * n_people)
        scores[rng.choice(n_people, count, replace=False), gene] = 1 / np.sqrt(f * (1 - f))
    return standardized(scores)


def covariates(rng, n_people):
    """Age, sex and smoking at three exams, shape (people, 3, 3), like the paper's Table 3."""
    age = np.clip(rng.normal(53.3, 15.9, (n_people, 1)), 20, 90) + VISIT_YEARS
    sex = np.repeat(rng.random((n_people, 1)) < 81 / 142, 3, axis=1)
    smoking = np.cumprod(rng.random((n_people, 3)) < [0.229, 1 - 0.0145, 1 - 0.0145], axis=1)
    return standardized(np.dstack([age, sex, smoking]).reshape(-1, 3)).reshape(n_people, 3, 3)


def correlation_matrix(kind, rho):
    lag = np.abs(np.subtract.outer(np.arange(3), np.arange(3)))
    return {"ar1": rho**lag, "exchangeable": rho ** np.sign(lag), "independence": np.eye(3)}[kind]


def binary_outcomes(rng, logit, correlation):
    """Draw each visit with a mean that is linear in the earlier ones, which gives `correlation`."""
    mu = expit(logit)
    sd, y = np.sqrt(mu * (1 - mu)), np.zeros(mu.shape)
    for t in range(mu.shape[1]):
        slopes = np.linalg.solve(correlation[:t, :t], correlation[:t, t])
        y[:, t] = rng.random(len(y)) < mu[:, t] + sd[:, t] * (((y - mu) / sd)[:, :t] @ slopes)
    return y


def cohort_of(y, X):
    """Make a cohort from outcomes of shape (people, 3) and the matching `covariates`."""
    return Cohort(
        trait="y",
        sample_id=np.arange(len(y)).astype(str),
        offsets=np.arange(0, y.size + 1, 3),
        time=np.tile(VISIT_YEARS, len(y)),
        y=y.ravel(),
        X=np.column_stack([np.ones(y.size), X.reshape(y.size, -1)]),
        terms=(INTERCEPT, "age", "sex", "smoking"),
    )


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print("|---" * len(names) + "|")
