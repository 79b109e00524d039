"""Change within a person along one column, such as time or a drug, apart from all other change.

Each person has a random intercept and a random slope along the column x. Their own constant, and
their own response to each other column that a gene may act on, are swept out of the products
``V' Sigma^-1 V``. What is left of ``x' Sigma^-1 r`` has the variance a that is left of
``x' Sigma^-1 x``, and no effect on the level or on those other responses enters it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dlong.core.null_model import CHANGE_RANKS, TRAIT, PersonScores
from dlong.null.adjustments import own_scores
from dlong.null.families import Families
from dlong.null.mean_model import MeanModel, changes, changes_within, exposures, with_exposures
from dlong.null.mixed_model import MixedModel, fit_mixed_models
from dlong.null.ranks import even, normal, normal_response
from dlong.null.regression import feature_basis
from dlong.null.triggers import Trigger
from dlong.options.model import ModelOptions

# Below this share of a column's sum of squares, what is left of it is lost in cancellation.
CANCELLED = 1e-7
# The usual spread counts for this many of a person's own degrees of freedom.
PRIOR_DF = 2
# The `own_share` of the guard's test. With 1, a constant added to a skewed trait passes for a
# response; with 0, a strong real response loses a third of its chi-square.
TESTED_SHARE = 0.5
# Places in the products.
ONES, ALONG = 0, 1


def swept(products: np.ndarray, columns: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Regress on these columns within each person. `products` is (columns, columns, people).

    Return the products of the residuals, and the number of columns that each person's visits
    could tell apart.
    """
    rank, left = np.zeros(products.shape[-1], int), products
    for j in columns:
        is_new = left[j, j] > CANCELLED * products[j, j]
        left = left - left[:, None, j] * (left[j] / np.where(is_new, left[j, j], np.inf))
        rank += is_new
    return left, rank


@dataclass(frozen=True, eq=False)
class Course:
    """A model with a random slope, and the other columns that change within people."""

    model: MixedModel
    others: Sequence[np.ndarray]
    is_ranked: bool

    @classmethod
    def fit(
        cls,
        design: MeanModel,
        options: ModelOptions,
        along: np.ndarray | None,
        others: Sequence[np.ndarray],
    ) -> "Course | None":
        """Fit a slope along a column, or along time. Return None if the visits cannot show one.

        Relatives are left out, since their constant effect cancels within people.
        """
        design, rank = with_exposures(design), options.transform == "rank"
        y = normal_response(design, design.cohort.y) if rank else design.cohort.y
        model = fit_mixed_models(design, y, options, None, with_slope=True, along=along)[0]
        return (
            cls(model, others, rank) if model.structure.slope and not model.is_degenerate else None
        )

    @property
    def other_places(self) -> range:
        return range(ALONG + 1, ALONG + 1 + len(self.others))

    @property
    def response_place(self) -> int:
        """The place of the fitted response's residual. Those of the model's `scales` follow."""
        return self.other_places.stop

    @cached_property
    def products(self) -> np.ndarray:
        model = self.model
        others = [changes(model.design.cohort, x) for x in self.others]
        residuals = [each.residual() for each in (model, *model.scales.values())]
        return model.products(np.column_stack([*others, *residuals]))

    @property
    def own_level(self) -> np.ndarray:
        """Each person's standardised level, which says nothing of their slope under the model."""
        return self.products[ONES, self.response_place] / np.sqrt(self.products[ONES, ONES])

    @property
    def centre(self) -> np.ndarray:
        """The value of x at which each person's level is best known, standardised."""
        return self.products[ONES, ALONG] / self.products[ONES, ONES]

    @property
    def covariates(self) -> np.ndarray:
        """Each person's means of the covariates, without the functions of time."""
        design = self.model.design
        return design.person_means[:, ~design.is_time]

    def scores(self, families: Families | None) -> PersonScores | None:
        """Return scores for one unit of x, or None if too few people have a slope."""
        left = swept(self.products, [ONES, *self.other_places])[0][ALONG]
        likelihood = self.model.likelihood
        alone = swept(self.products, [ONES])[0][ALONG, ALONG]
        moves = changes_within(self.model.design.cohort, likelihood.along)
        used = moves & (left[ALONG] > CANCELLED * np.abs(alone)) & (alone > 0)
        a = left[ALONG, used] * likelihood.slope_scale**2
        slope, *on_scales = left[self.response_place :, used] * likelihood.slope_scale / a
        *biases, tested_bias, trend = self._corrections()[:, used] * likelihood.slope_scale / a
        measured = dict(zip(self.model.scales, on_scales, strict=True))
        scales = {name: b - bias for (name, b), bias in zip(measured.items(), biases, strict=True)}
        W = np.column_stack([self.covariates, self.centre])[used]
        if not self.is_ranked:
            if biases[0].any():
                a = a * (a @ slope**2) / (a @ scales[TRAIT] ** 2)
            return own_scores(scales[TRAIT], scales, used, a, W, families, None)

        def evened(z: np.ndarray) -> np.ndarray:
            # Treatment follows high readings, so those before it rise and those after it fall by
            # chance. Given a person's own level, a gene for the level does not change how far.
            level = normal(self.own_level[used])
            return even(z, a, a, np.column_stack([W, level, *([level**2] if self.others else [])]))

        if (scores := own_scores(slope, scales, used, a, W, families, evened)) is None:
            return None
        # A constant added to the trait changes neither these slopes nor the spreads, though it
        # moves the own level. On a skewed trait the ranks of their ratio say far more than a mean.
        # Where the mean's own trend multiplies, it is steeper in those who spread wider.
        spread = self._own_spreads(used)
        t, C = (measured[TRAIT] - tested_bias) / spread, feature_basis(np.c_[trend, trend / spread])
        ranked = own_scores(t, {}, used, a, W, None, lambda z: even(z, a, a, np.c_[W, C]))
        assert ranked is not None
        u = scores.times_Q(ranked.u / np.where(used, ranked.a, 1))
        return replace(scores, scales=scores.scales | {CHANGE_RANKS: u}) if u.any() else scores

    def _corrections(self) -> np.ndarray:
        """Return what is left of ``x' Sigma^-1 v``, with a row for each of these v.

        They are regression to the mean on each scale, then that for a test of the trait as
        measured, and last that trait's fitted mean.
        """
        model, cohort, raw = self.model, self.model.design.cohort, self.model.scales[TRAIT]
        triggers = [Trigger.of(cohort, x) for x in exposures(cohort).values()]
        columns = [changes(cohort, x) for x in self.others]
        for scale, share in [*((each, 1.0) for each in model.scales.values()), (raw, TESTED_SHARE)]:
            biases = (each.bias(scale.likelihood.y, scale.residual(), share) for each in triggers)
            columns.append(sum(biases, np.zeros(cohort.n_obs)))
        columns.append(changes(cohort, cohort.y - raw.residual()))
        products = model.products(np.column_stack(columns))
        return swept(products, [ONES, *self.other_places])[0][ALONG, self.response_place :]

    def _own_spreads(self, used: np.ndarray) -> np.ndarray:
        """Return each person's SD of the trait as measured, slope included, shrunk to the usual."""
        left, rank = swept(self.products, [ONES, *self.other_places])
        place = self.response_place + 1 + list(self.model.scales).index(TRAIT)
        squares = np.abs(left[place, place, used])
        df = np.maximum(self.model.design.cohort.visits - rank, 1)[used]
        usual = np.median(squares / df) or squares.mean() or 1.0
        return np.sqrt((PRIOR_DF * usual + squares) / (PRIOR_DF + df))
