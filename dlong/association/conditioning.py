"""Adjust scores for further person-level covariates, such as known variants."""

from dataclasses import replace

import numpy as np

from dlong.association.scores import COLLINEAR
from dlong.core.null_model import PersonScores


def condition(people: PersonScores, columns: np.ndarray) -> PersonScores:
    """Return the scores of the model that also has these columns, at the same variances.

    With ``Q = A - BB'``, a column g takes ``Q g g'u / g'Qg`` from u, and adds
    ``Q g / sqrt(g'Qg)`` to B. A column that the model already explains is passed over.
    """
    u, B, strata = people.u, people.B, people.strata
    for g in columns.T:
        weighted = people.times_A(g)
        image = weighted - B @ (g @ B)
        if (variance := g @ image) <= COLLINEAR * (g @ weighted):
            continue
        u = u - image * (g @ u) / variance
        B = np.column_stack([B, image / np.sqrt(variance)])
        if strata is not None:
            residual = strata.residual - image * (g @ strata.residual) / variance
            strata = replace(strata, residual=residual)
    return replace(people, u=u, B=B, strata=strata)
