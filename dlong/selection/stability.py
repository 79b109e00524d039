"""How often each term is selected from half of the people."""

from dataclasses import dataclass

import numpy as np

from dlong.selection.design import Design
from dlong.selection.search import Procedure, select_terms


@dataclass(frozen=True, eq=False)
class Subsampling:
    """What every subsample shares. `n_genes` counts the genes before screening."""

    design: Design
    procedure: Procedure
    n_genes: int
    seed: int


def select_in_subsample(shared: Subsampling, number: int) -> np.ndarray:
    """Return the terms that are selected from one half of the people.

    Subsamples 2k and 2k + 1 are each other's complement, so everyone is used equally often.
    """
    design = shared.design
    order = np.random.default_rng([shared.seed, number // 2]).permutation(design.n_people)
    # Dealing people out in order of their mean outcome gives each half its share of rare cases.
    if design.binomial:
        means = design.person_sums(design.y) / design.visits
        order = order[np.argsort(means[order], kind="stable")]
    kept = np.zeros(design.n_people, bool)
    kept[order[number % 2 :: 2]] = True
    half = design.take_people(kept)
    if np.ptp(half.y) == 0:
        return np.arange(shared.procedure.n_free(design))
    return select_terms(half, shared.procedure, shared.n_genes).terms
