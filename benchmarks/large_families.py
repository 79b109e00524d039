"""Cohorts that are one family, in which a trait and the number of visits are both heritable."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from dlong.core.cohort import INTERCEPT, Cohort
from dlong.core.kinship import Kinship

GENERATIONS, N_COVARIATES = 4, 10


def pedigree(n_people: int, rng: np.random.Generator) -> tuple[Kinship, np.ndarray]:
    """Return a sparse, connected matrix, and three genetic values for each person."""
    size = n_people // GENERATIONS
    # Each row holds a person's shares of their own and their ancestors' Mendelian samplings.
    rows = [sparse.eye_array(size, n_people, format="csr")]
    for generation in range(1, GENERATIONS):
        couples = rng.permutation(size)[: size // 2 * 2].reshape(-1, 2)
        mother, father = couples[rng.integers(len(couples), size=size)].T
        own = sparse.eye_array(size, n_people, k=generation * size, format="csr")
        rows.append((rows[-1][mother] + rows[-1][father]) / 2 + own * 0.5**0.5)
    root = sparse.vstack(rows)
    return _kinship(root @ root.T), root @ rng.normal(size=(n_people, 3))


def isolate(
    n_people: int, rng: np.random.Generator, n_markers: int = 2000
) -> tuple[Kinship, np.ndarray]:
    """Return a dense matrix, from markers whose frequencies differ between five villages."""
    markers = rng.normal(size=(n_people, n_markers))
    markers += 0.15 * rng.normal(size=(5, n_markers))[rng.integers(5, size=n_people)]
    markers /= np.linalg.norm(markers, axis=1)[:, None]
    return _kinship(markers @ markers.T), markers @ rng.normal(size=(n_markers, 3))


def thresholded(n_people: int, rng: np.random.Generator) -> tuple[Kinship, np.ndarray]:
    """Return the pedigree cut after second-degree relatives, which leaves negative eigenvalues."""
    kinship, values = pedigree(n_people, rng)
    return kinship.take(kinship.relationship > 0.18), values


def _kinship(K: np.ndarray | sparse.sparray) -> Kinship:
    pairs = sparse.triu(K, 1) if sparse.issparse(K) else sparse.coo_array(np.triu(K, 1))
    first, second = (each.astype(np.int64) for each in pairs.coords)
    return Kinship(first, second, pairs.data, K.diagonal().copy())


def traits(genetic: np.ndarray, rng: np.random.Generator) -> dict[str, Cohort]:
    """Return a trait with serial correlation, one without, one with slopes, and a binary one."""
    n_people = len(genetic)
    visits = 2 + rng.poisson(7 * np.exp(0.3 * genetic[:, 2]))
    person, offsets = np.repeat(np.arange(n_people), visits), np.r_[0, np.cumsum(visits)]
    time = rng.uniform(0, 10, len(person))
    time = time[np.lexsort((time, person))]
    serial = rng.normal(size=len(time))
    for visit in np.flatnonzero(np.diff(person) == 0) + 1:
        kept = 0.6 ** (time[visit] - time[visit - 1])
        serial[visit] = kept * serial[visit - 1] + np.sqrt(1 - kept**2) * serial[visit]
    covariates = rng.normal(size=(n_people, N_COVARIATES))[person]
    X = np.column_stack([np.ones(len(time)), time, covariates])
    terms = (INTERCEPT, "time", *(f"x{k}" for k in range(N_COVARIATES)))
    level, slope = (genetic[:, :2] + rng.normal(size=(n_people, 2)))[person].T
    y = 0.1 * X.sum(axis=1) + 0.7 * level + rng.normal(size=len(time))
    ids = np.arange(n_people).astype(str)
    cohort = Cohort("y", ids, offsets, time, y, X, terms, ("time",))
    values = {
        "serial": y + serial,
        "no serial": y,
        "slope": y + serial + 0.1 * slope * (time - 5),
        "binary": 1.0 * (y > np.quantile(y, 0.8)),
    }
    return {name: replace(cohort, y=each) for name, each in values.items()}
